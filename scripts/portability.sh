# shellcheck shell=bash
# shellcheck disable=SC2154 # ./dev sets published_packages.
# `./dev portability`: checks the GPUs, the nvcc and the system that `./dev test` does not.

readonly windows=x86_64-pc-windows-msvc
readonly header_architectures=(75 80 90 120)
# Templates make no code until they are used. These use every primitive; the slowest is first.
readonly covering_kernels=(
  kernels/tests/suite/{reduce,arguments,atomics,attributes,barrier,graphs,groups}.cu
  kernels/tests/suite/{exchanges,handles,teams,work_queues}.cu
  kernels/tests/suite/{payloads,preempt,service,signals,stalls}.cu
  kernels/src/overlap.cu
  kernels/tests/suite/hopper.cu
  '-rdc=true kernels/src/quicksort.cu'
  kernels/tests/suite/capacity.cu
)

# Runs nvcc, on all cores, with the arguments on each line of standard input:
# compile_each_with NVCC FLAGS...
compile_each_with() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  xargs --max-lines=1 --max-procs="$(nproc)" \
    sh -c '"$0" "$@" || { echo "failed: nvcc $*" >&2; exit 1; }' \
    "$@" -std=c++17 -O3 -Werror=all-warnings -Igpu-sync/include -cubin
}

# The same with the pinned nvcc, since an installed one may not know sm_120.
compile_each() {
  local toolkit
  toolkit=$(fetch_toolkit) || return
  compile_each_with "$toolkit/bin/nvcc"
}

# Compiles, in FOLDER, a file for each header that includes nothing else.
compile_headers() {
  local header unit architecture
  for header in gpu-sync/include/{gpu_sync.cuh,gpu_sync/{,detail/}*.cuh}; do
    unit=$1/$(basename "$header" .cuh)
    echo "#include <${header#gpu-sync/include/}>" >"$unit.cu"
    for architecture in "${header_architectures[@]}"; do
      echo "-arch=sm_$architecture $unit.cu -o $unit.$architecture.cubin"
    done
  done | compile_each
}

# Compiles the covering kernels into FOLDER, and checks that no header's code is left out.
compile_primitives() {
  local kernel header unused=()
  for kernel in "${covering_kernels[@]}"; do
    echo "-arch=sm_120 -lineinfo $kernel -o $1/${kernel##*/}bin"
    [[ $kernel == */hopper.cu ]] || echo "-arch=sm_75 $kernel -o $1/turing-${kernel##*/}bin"
  done | compile_each || return
  # Line tables name the files that code came from.
  for header in gpu-sync/include/gpu_sync/{,detail/}*.cuh; do
    # These leave no instruction.
    [[ $header == */@(site|common|rewriting).cuh ]] && continue
    if grep -q GPU_SYNC_INLINE "$header" && ! grep -qF "${header##*/}" "$1"/*.cubin; then
      unused+=("${header##*/}")
    fi
  done
  ((${#unused[@]} == 0)) && return
  echo "error: add a kernel that uses ${unused[*]} to covering_kernels in ${BASH_SOURCE[0]}" >&2
  return 1
}

# Compiles the covering kernels into FOLDER with the oldest nvcc.
compile_with_oldest_nvcc() {
  local toolkit kernel
  toolkit=$(fetch_oldest_toolkit) || return
  for kernel in "${covering_kernels[@]}"; do
    # It takes a Condition, which needs nvcc 12.3.
    [[ $kernel == */graphs.cu ]] || echo "-arch=sm_90 $kernel -o $1/${kernel##*/}bin"
  done | compile_each_with "$toolkit/bin/nvcc" -ccbin="$toolkit/bin/x86_64-conda-linux-gnu-g++"
}

# Prints a sysroot that has the standard library for Windows, or fails if none can be had.
windows_sysroot() {
  local own release fetched
  own=$(rustc --print=sysroot)
  release=$(rustc --version --verbose | sed -n 's/^release: //p')
  fetched=$(tool_folder rust-std "rust-std-$windows==$release")
  if [[ -d $own/lib/rustlib/$windows ]]; then
    echo "$own"
  elif [[ -d $fetched ]]; then
    echo "$fetched"
  elif command -v rustup >/dev/null && timeout 120 rustup target add "$windows" >&2 &&
    [[ -d $own/lib/rustlib/$windows ]]; then
    echo "$own"
  else
    fetch_with install_conda_packages rust-std "rust-std-$windows==$release"
  fi
}

# check_windows SYSROOT
check_windows() {
  # cudarc builds only once its CUDA version is chosen.
  CARGO_ENCODED_RUSTFLAGS=--sysroot=$1 cargo clippy --locked --target="$windows" --all-targets \
    "${published_packages[@]/#/--package=}" --all-features --features=cudarc/cuda-12050 \
    -- -D warnings
}

dev_portability() {
  local folder=target/portability sysroot
  rm -rf "$folder"
  mkdir -p "$folder"/{headers,kernels,oldest}
  attempt "each header by itself, for ${header_architectures[*]/#/sm_}" \
    compile_headers "$folder/headers"
  attempt "every primitive, for sm_120" compile_primitives "$folder/kernels"
  if command -v micromamba >/dev/null && [[ $HOSTTYPE == x86_64 ]]; then
    attempt "the primitives, with nvcc 12.0" compile_with_oldest_nvcc "$folder/oldest"
  else
    say "NVCC 12.0 WAS NOT CHECKED: that needs micromamba, on x86-64"
  fi
  if sysroot=$(windows_sysroot); then
    attempt "the published crates, for Windows" check_windows "$sysroot"
  else
    say "WINDOWS WAS NOT CHECKED: neither rustup nor micromamba could install $windows"
  fi
  test_as_turing
}
