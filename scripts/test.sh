# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets gpu_packages and root.
# `./dev test`: runs all the tests, or those that match a filter.

readonly test_binary_seconds=1200
# Always selected together. Another selection would change their dependencies' features, and Cargo
# would then compile every kernel again.
readonly kernel_packages=("${gpu_packages[@]}" gpu-sync-{kernels,fuzz,samples,cli,c})
readonly kernels=("${kernel_packages[@]/#/--package=}")
# One selection, so that they are compiled once. The examples in gpu-sync's API reference launch the
# kernels of gpu-sync-fixtures.
readonly libraries=(--workspace "${kernel_packages[@]/#/--exclude=}"
  --features="gpu-sync/nvrtc,gpu-sync-sys/runtime,gpu-sync-ptx/waits")
# The models include gpu-sync's files, whose examples cannot run there.
readonly documented=("${libraries[@]}" --exclude=gpu-sync-models)

# A test binary that hangs is ended and named, and the rest still run.
cargo_test() {
  local runner="timeout --foreground --verbose --kill-after=10 $test_binary_seconds"
  cargo test --no-fail-fast --config="target.'cfg(all())'.runner = '$runner'" "$@"
}

# Under a runner, rustdoc would run all the examples in one process, where they share one device.
doc_test() {
  timeout --foreground --verbose --kill-after=10 "$test_binary_seconds" \
    cargo test --no-fail-fast --doc "$@"
}

use_test_tools() {
  use_toolkit
  use_cuda_runtime
  use_cuobjdump
  use_nvrtc
  # The simulator takes only registers from machine code, and `./dev portability` builds for each GPU.
  uses_gpu || export GPU_SYNC_ARCHITECTURES=${GPU_SYNC_ARCHITECTURES:-sm_90}
}

test_all() {
  local gpu_tests=()
  if uses_gpu; then
    gpu_tests=(--include-ignored)
  else
    say "not using a GPU: tests that need one will show as ignored"
  fi
  # Doc tests run apart, since --include-ignored would also compile blocks marked `ignore`.
  attempt "library tests" cargo_test "${libraries[@]}" --tests -- --include-ignored
  attempt "API reference" doc_test "${documented[@]}"
  attempt "kernel tests" cargo_test "${kernels[@]}" --tests -- "${gpu_tests[@]}"
  attempt "kernel doc tests" doc_test "${kernels[@]}"
  attempt "C and C++ tests" test_cpp
  CARGO=$root/scripts/cargo_for_wheel.sh GPU_SYNC_TESTED_PACKAGES=${libraries[*]} \
    attempt "Python tests" test_python
}

test_as_turing() {
  use_test_tools
  local -x GPU_SYNC_DEVICE=sim GPU_SYNC_SIM_PROFILE=turing
  attempt "API reference on the Turing-like simulator" doc_test "${documented[@]}"
  attempt "kernel tests on the Turing-like simulator" cargo_test "${kernels[@]}" --tests
}

# test_matching PACKAGE [FILTERS AND LIBTEST OPTIONS...]
test_matching() {
  local package=$1 selection arguments=("${@:2}") names
  case $package in
    gpu-sync-suite) selection=("${kernels[@]}" --test=suite) ;;
    gpu-sync-cli) selection=("${kernels[@]}" --test=commands) ;;
    gpu-sync) selection=(--package="$package" --features=nvrtc --tests) ;;
    gpu-sync-sys) selection=(--package="$package" --features=runtime --tests) ;;
    gpu-sync-ptx) selection=(--package="$package" --features=waits --tests) ;;
    *) selection=(--package="$package" --tests) ;;
  esac
  if uses_gpu || [[ " ${gpu_packages[*]} " != *" $package "* ]]; then
    arguments+=(--include-ignored)
  fi

  # To Cargo, a filter that matches nothing is a success.
  names=$(cargo_test "${selection[@]}" -- --list "${arguments[@]}")
  [[ $names == *": test"* ]] ||
    die "no test of $package matches \`${*:2}\`; to try another package, put \`-p PACKAGE\` first"
  attempt "tests of $package" cargo_test "${selection[@]}" -- "${arguments[@]}"
}

# dev_test [-p PACKAGE] [FILTERS AND LIBTEST OPTIONS...]
dev_test() {
  use_test_tools
  if (($# == 0)); then
    test_all
  elif [[ $1 == -p && ${2:-} == python ]]; then
    attempt "Python tests" test_python "${@:3}"
  elif [[ $1 == -p && ${2:-} == cpp ]]; then
    attempt "C and C++ tests" test_cpp "${@:3}"
  elif [[ $1 == -p ]]; then
    (($# > 1)) || die "expected: ./dev test -p PACKAGE [FILTER]"
    test_matching "${@:2}"
  else
    test_matching gpu-sync-suite "$@"
  fi
}
