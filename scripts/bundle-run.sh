#!/usr/bin/env bash
# Runs the tests or an example of the bundle that holds this script.
set -euo pipefail
shopt -s nullglob

bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
export GPU_SYNC_EXAMPLES=$bundle/bin

# The archive goes only once it is unpacked whole.
if [[ -f $bundle/programs.tar.xz ]]; then
  tar --extract --xz --file="$bundle/programs.tar.xz" --directory="$bundle"
  rm "$bundle/programs.tar.xz"
fi

usage() {
  local examples=("$GPU_SYNC_EXAMPLES"/*)
  cat <<END
Usage: run test [LIBTEST ARGS...]  Run all tests, including those that need a GPU
       run sanitize TOOL           Run the suite under memcheck, racecheck or synccheck
       run NAME [ARGS...]          Run an example: ${examples[*]##*/}

Each test binary gets GPU_SYNC_TEST_TIMEOUT seconds, 300 by default.
END
}

# Which test binaries to run, and under what.
prefix=
wrapper=()

run_tests() {
  local binaries=("$bundle/tests/$prefix"*) binary failures=()
  if ((${#binaries[@]} == 0)); then
    echo "error: $bundle/tests holds no tests" >&2
    exit 1
  fi
  export GPU_SYNC_DEVICE=${GPU_SYNC_DEVICE:-gpu}
  # `timeout` makes a process group, to end a test's children too. Ctrl-C does not reach that.
  trap 'kill $!; exit 130' INT TERM
  for binary in "${binaries[@]}"; do
    echo "==> ${binary##*/}" >&2
    timeout --verbose --kill-after=10 "${GPU_SYNC_TEST_TIMEOUT:-300}" \
      "${wrapper[@]}" "$binary" "$@" &
    wait $! || failures+=("${binary##*/} (status $?)")
  done
  if ((${#failures[@]} > 0)); then
    printf 'failed: %s\n' "${failures[@]}" >&2
    exit 1
  fi
}

run_sanitizer() {
  # The modules that test device code.
  local modules=(arguments atomics barrier channels conditionals dependent floats graphs groups jobs
    lock memory preempt reclamation reduce service signals stalls)
  local skipped=(
    trap dead_context                                # They kill the context on purpose.
    the_process_ends                                 # The tool takes the signal.
    a_dependent_starts a_dependent_that_never_waits  # The tool keeps kernels from overlapping,
    the_most_members an_urgent_grid                  # or from being resident together.
    a_quiesced_service                               # Each launch outlasts the time between two recalls.
  )
  case $1 in
    memcheck) skipped+=(atomics:: lock:: signals:: groups::) ;; # It refuses atomics on host memory.
    racecheck)
      skipped+=(
        a_loop_ends_at_a_stall          # It hangs on an endless loop in a graph.
        more_futures_than_the_ring      # Its memory grows with each launch until the host synchronises.
        a_job_keeps_to_whole_sms        # Blocks start too slowly to fill the chosen SMs.
        another_library_frees_and_loads # It loses track of launches beside another thread's loads.
      )
      ;;
    synccheck) skipped+=(one_items_failure a_request_that_fails) ;; # Threads miss a barrier on purpose.
  esac
  prefix=suite
  wrapper=(env GPU_SYNC_TEST_SMALL=1 compute-sanitizer "--tool=$1" --report-api-errors=no --error-exitcode=1)
  run_tests --test-threads=1 "${modules[@]/%/::}" "${skipped[@]/#/--skip=}"
}

if [[ ${1:-} == test ]]; then
  run_tests --include-ignored "${@:2}"
elif [[ ${1:-} == sanitize && ${2:-} =~ ^(memcheck|racecheck|synccheck)$ ]]; then
  run_sanitizer "$2"
elif [[ -f $GPU_SYNC_EXAMPLES/${1:-} ]]; then
  exec "$GPU_SYNC_EXAMPLES/$1" "${@:2}"
elif [[ ${1:-help} =~ ^(help|--help|-h)$ ]]; then
  usage
else
  echo "error: there is no example named \`$1\`" >&2
  usage >&2
  exit 2
fi
