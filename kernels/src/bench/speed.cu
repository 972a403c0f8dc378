// The library's side of each benchmark row. stock.cu has the baselines.
#include <gpu_sync.cuh>

#include "layer.cuh"
#include "workload.cuh"

using namespace gpu_sync;

__device__ void accumulate(Span<const float> a, Span<const float> b, Span<float> sum) {
  for (size_t i : grid_stride(sum.size())) sum[i] += a[i] + b[i];
}
GPU_SYNC_KERNEL(accumulate);

__device__ void increment(Span<uint32_t> word) { ++word[0]; }
GPU_SYNC_KERNEL(increment);

__device__ void layer(Predecessor predecessor, Span<const float> matrix, Span<const float> x,
                      Span<float> y) {
  release_dependents();
  const LayerRow row(matrix.data());
  predecessor.wait();
  row.multiply(x.data(), y.data());
}
GPU_SYNC_KERNEL(layer);

__device__ void barriers(Grid& grid, uint32_t rounds, Span<uint32_t> passed) {
  uint32_t round = 0;
  while (round < rounds && grid.sync()) ++round;
  if (threadIdx.x == 0) passed[blockIdx.x] = round;
}
GPU_SYNC_KERNEL(barriers);

template <class T, bool kOrdered>
__device__ void sums(Grid& grid, uint32_t rounds, Span<T> totals) {
  const uint32_t rank = blockIdx.x * blockDim.x + threadIdx.x;
  T total = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    T value = rank + round;
    if (!(kOrdered ? grid.all_reduce(value) : grid.all_reduce_relaxed(value))) return;
    total += value;
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = total;
}
GPU_SYNC_KERNEL_AS(sums_f64, (sums<double, true>));
GPU_SYNC_KERNEL_AS(relaxed_sums_f64, (sums<double, false>));
GPU_SYNC_KERNEL_AS(relaxed_sums_u32, (sums<uint32_t, false>));

// The kernel that signals first has a `lead` of 1.
__device__ void ping_pong(Listener in, Notifier out, uint32_t lead, uint32_t rounds,
                          Span<uint32_t> completed) {
  uint32_t round = 0;
  while (round < rounds && in.thread_wait(0, round + 1 - lead)) out.thread_notify(0), ++round;
  completed[0] = round;
}
GPU_SYNC_KERNEL(ping_pong);

__device__ void sync_group(Group& group, uint32_t round, Span<uint32_t> passed) {
  if (group.sync() && threadIdx.x == 0) passed[blockIdx.x] = round;
}
GPU_SYNC_KERNEL(sync_group);

struct Quad {
  uint32_t words[4];
};

__device__ void weighted_sum(Request<Quad, Quad> request) {
  if (threadIdx.x >= 4) return;
  const uint32_t word = request.message().words[threadIdx.x];
  atomicAdd(&request.answer().words[threadIdx.x], word * (blockIdx.x + 1));
}
GPU_SYNC_KERNEL(weighted_sum);

struct Progress {
  uint4 value;
  uint32_t steps;
};

__device__ void run_workload(Item<Progress> item, Workload work, Span<uint32_t> sums) {
  Progress now{Workload::start(), 0};
  item.resume(now);
  while (true) {
    now = {work.step(now.value), now.steps + 1};
    if (now.steps >= work.steps) break;
    if (item.yield(now)) return;
  }
  atomicAdd(&sums[item.rank()], Workload::finish(now.value));
}
GPU_SYNC_KERNEL(run_workload, kWorkloadThreads, 1);

__device__ void mark_start(DeviceWord<uint32_t> started, uint32_t value) {
  if (threadIdx.x == 0) started.store(value, Ordering::kRelaxed);
}
GPU_SYNC_KERNEL(mark_start);

// Each thread sends or receives `count` messages.

__device__ void send_quads(Sender<Quad> out, uint32_t count) {
  for (uint32_t i = 0; i < count && out.thread_send({i, i, i, i});) ++i;
}
GPU_SYNC_KERNEL(send_quads);

__device__ void receive_quads(Receiver<Quad> in, uint32_t count, Span<uint32_t> sum) {
  uint32_t ours = 0;
  Quad quad;
  for (uint32_t i = 0; i < count && in.thread_receive(quad); ++i) {
    for (uint32_t word : quad.words) ours += word;
  }
  atomicAdd(&sum[0], ours);
}
GPU_SYNC_KERNEL(receive_quads);

__device__ void receive_words(Receiver<uint64_t> in, Span<unsigned long long> sum) {
  uint64_t ours = 0;
  for (uint64_t word; in.thread_receive(word);) ours += word;
  atomicAdd(&sum[0], ours);
}
GPU_SYNC_KERNEL(receive_words);

// Each block sends or receives `count` messages.

constexpr uint32_t kLargeMessageThreads = 1024;

struct LargeMessage {
  uint4 rows[4][kLargeMessageThreads];
};

__device__ void send_large(Sender<LargeMessage> out, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) {
    const auto fill = [&](LargeMessage& message) {
      for (auto& row : message.rows) row[threadIdx.x] = {i, i, i, i};
    };
    if (!out.send_with(fill)) return;
  }
}
GPU_SYNC_KERNEL(send_large, kLargeMessageThreads);

__device__ void receive_large(Receiver<LargeMessage> in, uint32_t count, Span<uint32_t> sum) {
  uint32_t ours = 0;
  const auto add_up = [&](const LargeMessage& message) {
    for (const auto& row : message.rows) {
      const uint4 quad = row[threadIdx.x];
      ours += quad.x + quad.y + quad.z + quad.w;
    }
  };
  for (uint32_t i = 0; i < count && in.receive_with(add_up);) ++i;
  atomicAdd(&sum[0], ours);
}
GPU_SYNC_KERNEL(receive_large, kLargeMessageThreads);
