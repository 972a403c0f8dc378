#include "delay.cuh"

using namespace gpu_sync;

__device__ void scale_add(uint32_t factor, uint32_t term, Span<uint32_t> x) {
  for (size_t i : grid_stride(x.size())) x[i] = x[i] * factor + term;
}
GPU_SYNC_KERNEL(scale_add);

// It is slow, so that a node that fails to follow it finds the old values.
__device__ void add_into(Span<const uint32_t> from, Span<uint32_t> into) {
  delay(200);
  for (size_t i : grid_stride(from.size())) into[i] += from[i];
}
GPU_SYNC_KERNEL(add_into);

// An ordinary kernel that lasts until `flag` reaches `count`, and at most 20 s.
__device__ void run_until(HostWord<uint32_t> flag, uint32_t count) {
  for (int wait = 0; wait < 10 && !holds_within(2'000'000, [&] { return flag.load() >= count; });) {
    ++wait;
  }
}
GPU_SYNC_KERNEL(run_until);

__device__ void trap() { __trap(); }
GPU_SYNC_KERNEL(trap);

__device__ void poke(Span<const uint32_t> index, Span<uint32_t> x) { x[index[0]] += 1; }
GPU_SYNC_KERNEL(poke);

// Counts the grid's threads, unless `absent` names a block.
__device__ void count_threads(Grid& grid, Span<const uint32_t> absent, Span<uint32_t> total) {
  uint32_t count = 1;
  if (block_rank() == absent[0] || !grid.all_reduce(count)) return;  // the sum
  if (block_rank() + thread_rank() == 0) total[0] += count;
}
GPU_SYNC_KERNEL(count_threads);

__device__ void note_place(Span<uint32_t> sms, Span<uint32_t> cluster_blocks) {
  sms[block_rank()] = sm_id();
#if __CUDA_ARCH__ >= 900
  cluster_blocks[0] = __clusterSizeInBlocks();
#endif
}
GPU_SYNC_KERNEL(note_place);

__device__ void follow(Predecessor predecessor, Span<uint32_t> x) {
  predecessor.wait();
  x[0] *= 3;
}
GPU_SYNC_KERNEL(follow);

// Passes the input on slowly: one word through a buffer and a flag, and one through a channel.
__device__ void produce(Span<const uint32_t> input, Span<uint32_t> passed, Notifier ready,
                        Sender<uint32_t> sender) {
  delay(100);
  passed[0] = input[0];
  ready.thread_notify(0);
  delay(100);
  (void)sender.thread_send(input[1]);
}
GPU_SYNC_KERNEL(produce);

__device__ void consume(Span<const uint32_t> passed, Listener ready, Receiver<uint32_t> receiver,
                        Span<uint32_t> output) {
  if (!ready.thread_wait(0)) return;
  output[0] = *static_cast<const volatile uint32_t*>(passed.data());
  (void)receiver.thread_receive(output[1]);
}
GPU_SYNC_KERNEL(consume);

__device__ void is_odd(Span<const uint32_t> x, Condition<bool> condition) {
  condition.set(x[0] % 2);
}
GPU_SYNC_KERNEL(is_odd);

__device__ void exceeds(Span<const uint32_t> x, uint32_t bound, Condition<bool> condition) {
  condition.set(x[0] > bound);
}
GPU_SYNC_KERNEL(exceeds);

__device__ void choose(Span<const uint32_t> x, Condition<uint32_t> condition) {
  condition.set(x[0]);
}
GPU_SYNC_KERNEL(choose);

__device__ void halve(Span<uint32_t> x) { x[0] /= 2; }
GPU_SYNC_KERNEL(halve);

// It stalls, and so never sets its condition.
__device__ void stall_before_setting(Watch& watch, Condition<bool> condition) {
  if (watch.wait_until([] { return false; })) condition.set(false);
}
GPU_SYNC_KERNEL(stall_before_setting);

// As `poke`, but only in the last thread of the grid.
__device__ void poke_last(Span<const uint32_t> index, Span<uint32_t> x) {
  if (block_rank() == block_count() - 1 && thread_rank() == thread_count() - 1) poke(index, x);
}
GPU_SYNC_KERNEL(poke_last);
