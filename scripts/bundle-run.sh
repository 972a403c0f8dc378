#!/usr/bin/env bash
# Runs the tests or an example of the bundle that holds this script.
set -euo pipefail
shopt -s nullglob

bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export GPU_SYNC_EXAMPLES=$bundle/bin

usage() {
  local examples=("$GPU_SYNC_EXAMPLES"/*)
  cat <<END
Usage: run test [LIBTEST ARGS...]  Run all tests, including those that need a GPU
       run NAME [ARGS...]          Run an example: ${examples[*]##*/}

Each test binary gets GPU_SYNC_TEST_TIMEOUT seconds, 300 by default. They are unpacked into TMPDIR.
END
}

run_tests() {
  local binaries=("$bundle"/tests/*.gz) packed binary failures=()
  if ((${#binaries[@]} == 0)); then
    echo "error: $bundle/tests holds no tests" >&2
    exit 1
  fi
  export GPU_SYNC_DEVICE=${GPU_SYNC_DEVICE:-gpu}
  # `timeout` makes a process group, to end a test's children too. Ctrl-C does not reach that.
  trap 'kill $!; exit 130' INT TERM
  unpacked=$(mktemp --directory)
  trap 'rm -rf "$unpacked"' EXIT
  for packed in "${binaries[@]}"; do
    binary=$unpacked/$(basename "$packed" .gz)
    gzip --decompress --stdout "$packed" >"$binary"
    chmod +x "$binary"
    echo "==> ${binary##*/}" >&2
    timeout --verbose --kill-after=10 "${GPU_SYNC_TEST_TIMEOUT:-300}" \
      "$binary" --include-ignored "$@" &
    wait $! || failures+=("${binary##*/} (status $?)")
  done
  if ((${#failures[@]} > 0)); then
    printf 'failed: %s\n' "${failures[@]}" >&2
    exit 1
  fi
}

if [[ ${1:-} == test ]]; then
  run_tests "${@:2}"
elif [[ -f $GPU_SYNC_EXAMPLES/${1:-} ]]; then
  exec "$GPU_SYNC_EXAMPLES/$1" "${@:2}"
elif [[ ${1:-help} =~ ^(help|--help|-h)$ ]]; then
  usage
else
  echo "error: there is no example named \`$1\`" >&2
  usage >&2
  exit 2
fi
