# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets root.
# `./dev wheel`, and the tests of the Python package.

readonly python_test_seconds=600

# build_wheel DIR [MATURIN OPTIONS...]
build_wheel() {
  local maturin
  maturin=$(fetch_maturin)
  "$maturin" build --manifest-path=bindings/python/Cargo.toml --out="$1" "${@:2}"
}

dev_wheel() { build_wheel "$1" --release; }

# Tests a debug wheel as a user would have it, installed outside the checkout:
# test_python [PYTEST OPTIONS...]
test_python() (
  local tools nvrtc toolkit scratch
  tools=$(fetch_python_test_tools) && nvrtc=$(fetch_nvrtc) && toolkit=$(fetch_toolkit) || exit
  # The package finds NVRTC and CUDA's headers itself, as it does when pip has installed them.
  tools+=:${nvrtc%/nvidia/*}:${toolkit%/nvidia/*}
  unset GPU_SYNC_NVRTC
  scratch=$(mktemp --directory)
  trap 'rm -rf "$scratch"' EXIT
  # Compressing a debug library would take longer than the tests.
  build_wheel "$scratch" --profile=dev --compatibility=linux --compression-method=stored || exit
  install_wheels "$scratch/site" --no-index "$scratch"/*.whl || exit
  cd "$scratch" || exit
  PYTHONPATH=$scratch/site:$tools${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1 \
    timeout --foreground --verbose --kill-after=10 "$python_test_seconds" \
    python3 -m pytest -p no:cacheprovider "$root/bindings/python/tests" "$@"
)
