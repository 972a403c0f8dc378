// The library's side of the benchmark's exchange rows. stock_exchanges.cu has the baselines.
#include <gpu_sync.cuh>

#include "exchange_jobs.cuh"

using namespace gpu_sync;

struct Triple {
  uint32_t words[3];
};

__device__ void all_gather(Exchange<Triple> cells, uint32_t rounds, Span<uint32_t> results) {
  constexpr uint32_t kEach = kGatheredWords / 3;
  __shared__ Triple gathered[kMaxGatherBlocks * kEach];
  const uint32_t own = blockIdx.x * kEach + threadIdx.x;
  const uint32_t sampled = sampled_word();
  uint32_t result = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    const uint32_t word = gathered_word(round, 3 * own);
    if (threadIdx.x < kEach) cells.publish(own, {word, word + 1, word + 2});
    if (!cells.all_gather(gathered)) return;
    result += reinterpret_cast<const uint32_t*>(gathered)[sampled];
    cells.next_round();
  }
  results[blockIdx.x * kJobThreads + threadIdx.x] = result;
}
GPU_SYNC_KERNEL(all_gather, kJobThreads, 1);

__device__ void scans(Grid& grid, uint32_t rounds, Span<uint32_t> results) {
  uint32_t result = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    // With the block's last thread, every thread's sum is that of the earlier blocks.
    uint32_t value = threadIdx.x == kJobThreads - 1 ? scanned_number(round) : 0;
    uint32_t total;
    if (!grid.exclusive_scan_relaxed(value, total)) return;
    result += value ^ total;
  }
  results[blockIdx.x * kJobThreads + threadIdx.x] = result;
}
GPU_SYNC_KERNEL(scans, kJobThreads, 1);

__device__ void recurrent(Exchange<float> cells, Span<const float> matrix, uint32_t steps,
                          Span<float> state) {
  __shared__ __align__(16) float shared_state[kRecurrentWidth];
  const RecurrentRow row(matrix.data());
  float element = state[row.index()];
  for (uint32_t step = 0; step < steps; ++step) {
    if (threadIdx.x % 32 == 0) cells.publish(row.index(), element);
    if (!cells.all_gather(shared_state)) return;
    element = row.step(shared_state);
    cells.next_round();
  }
  if (threadIdx.x % 32 == 0) state[row.index()] = element;
}
GPU_SYNC_KERNEL(recurrent, kJobThreads, 1);

// `order` lists the tasks so that each comes after its inputs.
__device__ void wavefront(Exchange<uint32_t> cells, Span<const uint32_t> order,
                          Span<uint32_t> last) {
  const uint32_t tasks = order.size();
  uint32_t value = 0;
  uint32_t task = order[blockIdx.x];
  for (uint32_t position = blockIdx.x; position < tasks; position += gridDim.x) {
    const uint32_t next = order.unchecked(min(position + gridDim.x, tasks - 1));
    const uint32_t own = task * kJobThreads + threadIdx.x;
    const uint32_t above = task < kWavefrontSide ? kNoCell : own - kWavefrontSide * kJobThreads;
    const uint32_t left = task % kWavefrontSide == 0 ? kNoCell : own - kJobThreads;
    uint32_t inputs[2] = {0, 0};
    if (!cells.thread_wait({above, left}, inputs)) return;
    value = max(inputs[0], inputs[1]) + 1;
    cells.publish(own, value);
    task = next;
  }
  if ((tasks - 1) % gridDim.x == blockIdx.x) last[threadIdx.x] = value;
}
GPU_SYNC_KERNEL(wavefront, kJobThreads, 1);

// Member 1 sends a count to member 0, which adds 1 and sends it back. Their cells are in different
// cache lines.
__device__ void send_and_reply(Exchange<uint32_t> cells, uint32_t member, uint32_t rounds,
                               Span<uint32_t> completed) {
  const uint32_t half = cells.size() / 2;
  uint32_t count = 0;
  if (member == 1) {
    for (uint32_t round = 0; round < rounds; ++round, cells.next_round()) {
      cells.publish(0, count);
      if (!cells.thread_wait(half, count)) return;
    }
  } else {
    for (uint32_t round = 0; round < rounds; ++round, cells.next_round()) {
      if (!cells.thread_wait(0, count)) return;
      cells.publish(half, ++count);
    }
  }
  completed[0] = count;
}
GPU_SYNC_KERNEL(send_and_reply);
