#include "delay.cuh"

using namespace gpu_sync;

enum Mistake : uint32_t { kSlow, kExit, kSum, kArriveAndExit };

// The last block misses the barrier. Block 0 first works for so many microseconds.
__device__ void miss_barrier(Grid& grid, Mistake mistake, uint32_t microseconds) {
  if (block_rank() == 0 && thread_rank() == 0) delay(microseconds);
  if (block_rank() == block_count() - 1) {
    uint32_t value = 1;
    if (mistake == kSum) (void)grid.all_reduce(value);
    if (mistake == kArriveAndExit) grid.arrive();
    if (mistake != kSlow) return;
  }
  (void)grid.sync();  // The missed barrier.
}
GPU_SYNC_KERNEL(miss_barrier);

// Block 0 works for so many microseconds, and the odd blocks for about half of that.
__device__ void straggle(Grid& grid, uint32_t sums, uint32_t microseconds) {
  if (block_rank() == 0) delay(microseconds);
  if (block_rank() % 2 == 1) delay(microseconds / 2 + 1000 * block_rank());
  uint32_t value = 1;
  (void)(sums ? grid.all_reduce(value) : grid.sync());
}
GPU_SYNC_KERNEL(straggle);

__device__ void meet_unless(Group& group, uint32_t exits) {
  if (!exits) (void)group.sync();
}
GPU_SYNC_KERNEL(meet_unless);

// Only the first thread of the first block does anything.
__device__ void relay_alone(Listener from, Notifier onward) {
  if (block_rank() + thread_rank() == 0 && from.thread_wait(0)) onward.thread_notify(0);
}
GPU_SYNC_KERNEL(relay_alone);

// The last thread works and then notifies, while the rest of its block is already waiting.
__device__ void notify_late(Listener from, Notifier onward, uint32_t microseconds) {
  if (thread_rank() == thread_count() - 1) {
    delay(microseconds);
    onward.thread_notify(0);
  }
  (void)from.wait(0);
}
GPU_SYNC_KERNEL(notify_late);

// Each block waits for its turn, works, and gives the other kernel a turn. `first` is the count
// that block 0 waits for.
__device__ void take_turns(Listener from, Notifier onward, uint32_t first, uint32_t microseconds) {
  if (!from.wait(0, first + block_rank())) return;
  delay(microseconds);
  onward.notify(0);
}
GPU_SYNC_KERNEL(take_turns);

__device__ void close_late(Sender<uint64_t> channel, uint32_t microseconds) {
  delay(microseconds);
  channel.close();
}
GPU_SYNC_KERNEL(close_late);

__device__ void forward(Receiver<uint32_t> from, Sender<uint32_t> onward) {
  uint32_t message;
  if (from.thread_receive(message)) (void)onward.thread_send(message);
}
GPU_SYNC_KERNEL(forward);

// Adds up `input` after each signal, so it must read the values afresh.
__device__ void sum_each_delivery(Listener delivered, Notifier taken, uint32_t rounds,
                                  Span<const uint32_t> input, Span<uint32_t> sums) {
  for (uint32_t round = 0; round < rounds; ++round) {
    if (!delivered.wait(0, round + 1)) return;
    for (size_t i : grid_stride(input.size())) atomicAdd(&sums[round], input[i]);
    taken.notify(0);
  }
}
GPU_SYNC_KERNEL(sum_each_delivery);

__device__ void await_word(Watch& watch, Span<const uint32_t> word, Span<uint32_t> seen) {
  const auto read = [&] { return *static_cast<const volatile uint32_t*>(&word[0]); };
  if (watch.wait_until([&] { return read() != 0; })) seen[0] = read();
}
GPU_SYNC_KERNEL(await_word);
