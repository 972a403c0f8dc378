# shellcheck shell=bash
# `./dev bundle`: packs the examples and GPU tests for a host with no Rust toolchain.

readonly bundle_marker=.gpu-sync-bundle
readonly bundle_limit_mib=60

# Copies the binaries listed on standard input into a new folder, without their symbols.
copy_stripped() {
  local folder=$1 binary
  mkdir "$folder"
  while IFS= read -r binary; do
    strip -o "$folder/${binary##*/}" "$binary"
  done
}

may_hold_bundle() {
  [[ ! -e $1 || -f $1/$bundle_marker ]] || [[ -d $1 && -z $(ls --almost-all "$1") ]]
}

# dev_bundle DIR [--peers]
dev_bundle() {
  local destination=$1 bytes features=()
  may_hold_bundle "$destination" ||
    die "$destination exists and is not a bundle; choose a new or empty folder"
  use_toolkit
  if (($# > 1)); then
    use_peer_tools
    features=(--features=gpu-sync-examples/peers)
  fi

  # Assembled elsewhere, so that a failed build leaves the previous bundle whole.
  staging=$(mktemp --directory)
  trap 'rm -rf "$staging"' EXIT
  # One build for both, since two would differ in their features and compile every kernel twice.
  # shellcheck disable=SC2154 # ./dev sets gpu_packages.
  local build=(test --release --no-run --tests "${gpu_packages[@]/#/--package=}" "${features[@]}")
  built program "${build[@]}" | copy_stripped "$staging/bin"
  # The test binaries that are filtered out never use a GPU.
  built test "${build[@]}" | grep -Ev '/(model|races|loaded_ptx|faults|gpu_sync_examples)-[^/]*$' | copy_stripped "$staging/tests"
  # The programs share most of their code, and only a large dictionary finds that.
  tar --create --remove-files --directory="$staging" bin tests |
    xz --lzma2=preset=1,dict=64MiB >"$staging/programs.tar.xz"
  install --mode=755 scripts/bundle-run.sh "$staging/run"

  bytes=$(du --summarize --bytes "$staging" | cut --fields=1)
  ((bytes < bundle_limit_mib << 20)) ||
    die "the bundle takes $((bytes >> 20)) MiB; it must stay under $bundle_limit_mib MiB"

  mkdir -p "$destination"
  touch "$destination/$bundle_marker"
  # Only what a bundle consists of: anything else in there is its user's.
  rm -rf "${destination:?}"/{bin,tests,run,programs.tar.xz}
  mv "$staging"/* "$destination"
  say "packed $((bytes >> 10)) KiB; on the GPU host, try: $destination/run test"
}
