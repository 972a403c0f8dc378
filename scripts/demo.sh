# shellcheck shell=bash
# `./dev demo`: a tour of the examples, built for this machine's device alone.

readonly demo_seconds=120
readonly tour=(
  'unchanged:A plain CUDA kernel hangs in grid.sync(). gpu-sync ends it, and names the line'
  'stall:A block misses a grid-wide sum, and the report names that block'
  'solve:Conjugate gradient in one cooperative kernel'
  'heat:A stencil whose blocks exchange their edges, with no grid barrier'
  'bfs:A graph search in one kernel, on a scan and on a work queue'
  'signal:Kernels wait on a flag, and a kernel that has never been launched releases them'
  'overlap:A transfer kernel feeds a compute kernel through a channel, each on its own SMs'
  'serve:A persistent kernel answers queries, compared with a launch for each'
  'preempt:Urgent kernels interrupt a long render, compared with stream priority alone'
  'callbacks:One stream keeps running while a host step holds another'
  'nested:Kernels launch kernels inside a CUDA graph'
)

# sed scripts for the examples' output. The simulator's times would only mislead.
readonly drop_device='/^device /d'
readonly drop_times='/^caught /!{/[0-9] ?(ns|µs|ms|s)\b|times mean nothing/d}'

dev_demo() {
  local programs folder stop name device filter=$drop_device
  use_toolkit
  if uses_gpu; then
    export GPU_SYNC_ARCHITECTURES=${GPU_SYNC_ARCHITECTURES:-native}
    device="the GPU"
  else
    export GPU_SYNC_ARCHITECTURES=none
    device="the CPU simulator; times are shown only on a GPU"
    filter+=";$drop_times"
  fi

  say "building the examples; the first build takes a minute or two"
  programs=$(built program build --quiet --profile=demo --package=gpu-sync-examples \
    --no-default-features --bins)
  folder=$(dirname "${programs%%$'\n'*}")

  say "running them on $device"
  for stop in "${tour[@]}"; do
    name=${stop%%:*}
    printf '\n%s: %s\n' "$name" "${stop#*:}"
    timeout --foreground --verbose --kill-after=10 "$demo_seconds" "$folder/$name" |
      sed --regexp-extended "$filter;s/^/    /" || failures+=("$name")
  done
  cat <<'END'

Each is one file in examples/src/bin/. For its options, and for times from a fully optimised build:
    ./dev cargo run --release --bin NAME -- --help
END
}
