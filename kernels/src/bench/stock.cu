// The benchmark's baselines: the jobs of speed.cu in plain CUDA, with no reports or checks.
#include <cstdint>

#include "layer.cuh"
#include "stock_flags.cuh"
#include "stock_grid.cuh"
#include "workload.cuh"

namespace {

__device__ void add_releasing(uint32_t* word) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(word) : "memory");
}

template <class T>
__device__ void sums(uint32_t rounds, T* totals, T* cells) {
  StockGrid<T> grid(cells);
  const uint32_t rank = blockIdx.x * blockDim.x + threadIdx.x;
  T total = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    T value = rank + round;
    grid.all_reduce(value);
    total += value;
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}

}  // namespace

extern "C" __global__ void accumulate(const float* a, const float* b, float* sum, uint32_t count) {
  const uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) sum[i] += a[i] + b[i];
}

struct Forty {
  const float* terms[40];
};

extern "C" __global__ void accumulate_forty(Forty forty, float* sum) {
  float total = 0;
  for (const float* term : forty.terms) total += term[threadIdx.x];
  sum[threadIdx.x] += total;
}

extern "C" __global__ void increment(uint32_t* word) { ++*word; }

extern "C" __global__ void layer(const float* matrix, const float* x, float* y) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  const LayerRow row(matrix);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  row.multiply(x, y);
}

// The unused third parameter gives it the same signature as `sums_u32`.
extern "C" __global__ void barriers(uint32_t rounds, uint32_t* passed, uint32_t*) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  uint32_t round = 0;
  for (; round < rounds; ++round) grid.sync();
  if (threadIdx.x == 0) passed[blockIdx.x] = round;
}

extern "C" __global__ void sums_f64(uint32_t rounds, double* totals, double* cells) {
  sums(rounds, totals, cells);
}

extern "C" __global__ void sums_u32(uint32_t rounds, uint32_t* totals, uint32_t* cells) {
  sums(rounds, totals, cells);
}

extern "C" __global__ void ping_pong(const uint32_t* in, uint32_t* out, uint32_t lead,
                                     uint32_t rounds, uint32_t* completed) {
  uint32_t round = 0;
  while (round < rounds && spin_until(in, round + 1 - lead)) {
    store_releasing(out, ++round);
  }
  *completed = round;
}

extern "C" __global__ void sync_group(uint32_t* arrivals, uint32_t target, uint32_t round,
                                      uint32_t* passed) {
  __syncthreads();
  if (threadIdx.x == 0) {
    add_releasing(arrivals);
    if (spin_until(arrivals, target)) passed[blockIdx.x] = round;
  }
  __syncthreads();
}

struct Quad {
  uint32_t words[4];
};

// `scratch` has the four sums and a count of blocks, which are zero between launches. The last
// block gives the sums to the host.
extern "C" __global__ void weighted_sum(const __grid_constant__ Quad request, uint32_t* scratch,
                                        uint32_t* answer) {
  if (threadIdx.x >= 4) return;
  atomicAdd(&scratch[threadIdx.x], request.words[threadIdx.x] * (blockIdx.x + 1));
  __threadfence();
  __syncwarp(0xf);
  const bool is_last = threadIdx.x == 0 && atomicInc(&scratch[4], gridDim.x - 1) == gridDim.x - 1;
  if (__any_sync(0xf, is_last)) answer[threadIdx.x] = atomicExch(&scratch[threadIdx.x], 0);
}

extern "C" __global__ void __launch_bounds__(kWorkloadThreads, 1)
    run_workload(Workload work, uint32_t* sums) {
  uint4 value = Workload::start();
  for (uint32_t step = 0; step < work.steps; ++step) value = work.step(value);
  atomicAdd(&sums[blockIdx.x], Workload::finish(value));
}

extern "C" __global__ void mark_start(volatile uint32_t* started, uint32_t value) {
  if (threadIdx.x == 0) *started = value;
}

// Odd blocks send, and even ones receive. Tickets come from an add for each warp, whose lanes are
// all there or else only one. `ring` has two cursors on lines of their own, and each slot's turn.
extern "C" __global__ void pass_quads(uint32_t* ring, uint4* slots, uint32_t capacity,
                                      uint32_t count, uint32_t* sum) {
  const bool sends = blockIdx.x % 2;
  uint32_t* turns = ring + 1024;
  uint32_t ours = 0;
  for (uint32_t i = 0; i < count; ++i) {
    uint32_t ticket;
    if (threadIdx.x == 0) ticket = atomicAdd(ring + 256 * sends, blockDim.x);
    if (blockDim.x > 1) ticket = __shfl_sync(~0u, ticket, 0) + threadIdx.x;
    const uint32_t slot = ticket & (capacity - 1);
    const uint32_t turn = (ticket >> __popc(capacity - 1)) * 2 + !sends;
    if (!spin_until(turns + slot, turn)) return;
    if (sends) {
      slots[slot] = {i, i, i, i};
    } else {
      const uint4 quad = __ldcg(slots + slot);
      ours += quad.x + quad.y + quad.z + quad.w;
    }
    store_releasing(turns + slot, turn + 1);
  }
  if (!sends) atomicAdd(sum, ours);
}

// One warp adds up `count` words from a ring in host memory. `cursors` has the host's head, and a
// cache line later this kernel's tail.
extern "C" __global__ void receive_from_host(const volatile uint64_t* slots, uint32_t capacity,
                                             volatile uint32_t* cursors, uint32_t count,
                                             unsigned long long* sum) {
  uint64_t ours = 0;
  for (uint32_t tail = 0, polls = 0; tail < count && polls < 1 << 22; ++polls) {
    const uint32_t head = __shfl_sync(~0u, cursors[0], 0);
    if (head == tail) continue;
    __threadfence_system();
    for (uint32_t i = tail + threadIdx.x; i < head; i += 32) ours += slots[i % capacity];
    __threadfence_system();
    __syncwarp();
    tail = head;
    if (threadIdx.x == 0) cursors[32] = tail;
  }
  atomicAdd(sum, ours);
}
