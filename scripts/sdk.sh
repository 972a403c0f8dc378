# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets root and kernels.
# `./dev sdk`, and the tests of what it installs.

readonly cpp_test_seconds=240

# install_sdk DIR CARGO_BUILD_OPTIONS...
install_sdk() {
  local prefix=$1 products built version template
  products=$(built program build "${@:2}") || return
  built=$(dirname "$(grep '/gpu-sync$' <<<"$products")")
  version=$("$built/gpu-sync" --version) && version=${version##* } || return

  install -D --strip "$built/gpu-sync" "$prefix/bin/gpu-sync" &&
    install -D "$built/libgpu_sync_c.so" "$prefix/lib/libgpu_sync.so.${version%%.*}" &&
    ln --symbolic --force "libgpu_sync.so.${version%%.*}" "$prefix/lib/libgpu_sync.so" &&
    install --mode=644 "$built/libgpu_sync_c.a" "$prefix/lib/libgpu_sync.a" &&
    install -D --mode=644 --target-directory="$prefix/share/doc/gpu_sync" LICENSE-* &&
    mkdir -p "$prefix"/{include,lib/{cmake/gpu_sync,pkgconfig}} &&
    cp --recursive gpu-sync/include/* bindings/c/include/* "$prefix/include" || return
  for template in bindings/c/cmake/*; do
    sed "s/@GPU_SYNC_VERSION@/$version/" "$template" >"$prefix/lib/cmake/gpu_sync/${template##*/}" || return
  done
  sed "s/@GPU_SYNC_VERSION@/$version/" bindings/c/gpu_sync.pc >"$prefix/lib/pkgconfig/gpu_sync.pc"
}

dev_sdk() {
  use_toolkit
  install_sdk "$1" --release --package=gpu-sync-c --package=gpu-sync-cli || die "cannot install to $1"
  say "installed; give CMake -DCMAKE_PREFIX_PATH=$1"
}

# Builds the tests and the examples as a user would, against a debug SDK outside the checkout. The
# host's code has AddressSanitizer: test_cpp [CTEST OPTIONS...]
test_cpp() (
  local cmake scratch toolkit sanitize=-fsanitize=address,undefined labels=(--label-exclude gpu)
  cmake=$(fetch_cmake) || exit
  scratch=$(mktemp --directory)
  trap 'rm -rf "$scratch"' EXIT
  # With the selection of the kernel tests, nothing is compiled again.
  install_sdk "$scratch/sdk" "${kernels[@]}" --lib --bins --tests || exit
  cp --recursive --dereference bindings/c/tests "$scratch/tests"
  cp --recursive examples/cpp "$scratch/tests/examples"
  cp docs/cpp.md docs/fixtures/kernels/*.cu "$scratch/tests"

  CUDACXX=$(installed_nvcc)
  toolkit=${CUDACXX%/*/*}
  # NVIDIA's wheels have their libraries where nvcc does not look.
  export PKG_CONFIG_PATH=$scratch/sdk/lib/pkgconfig
  export CUDACXX LIBRARY_PATH=$toolkit/lib${LIBRARY_PATH:+:$LIBRARY_PATH}
  export CFLAGS="$sanitize -fno-sanitize-recover=all" CXXFLAGS="$sanitize -fno-sanitize-recover=all"
  # CUDA's driver maps memory where AddressSanitizer would keep a gap.
  export ASAN_OPTIONS=protect_shadow_gap=0
  if uses_gpu; then labels=(); else export CUDAARCHS=90; fi
  "$cmake/cmake" -S "$scratch/tests" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/sdk" \
    -DCMAKE_EXE_LINKER_FLAGS="$sanitize" --log-level=WARNING &&
    "$cmake/cmake" --build "$scratch/build" --parallel "$(nproc)" &&
    "$cmake/ctest" --test-dir "$scratch/build" --output-on-failure --no-tests=error \
      --timeout "$cpp_test_seconds" "${labels[@]}" "$@"
)
