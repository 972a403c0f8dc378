// A small kernel of every kind, for `doctor`, `soak`, the fuzzer and the suite. Most add to each
// word, and only once their waits have succeeded.
#include <gpu_sync.cuh>

using namespace gpu_sync;

__device__ void add(uint32_t amount, Span<uint32_t> words) {
  for (size_t i : grid_stride(words.size())) words[i] += amount;
}
GPU_SYNC_KERNEL(add);

__device__ void add_after_sum(Grid& grid, uint32_t amount, Span<uint32_t> words) {
  uint32_t threads = 1;
  if (grid.all_reduce(threads) && threads == block_count() * thread_count()) add(amount, words);
}
GPU_SYNC_KERNEL(add_after_sum);

__device__ void add_after_group_sync(Group& group, uint32_t amount, Span<uint32_t> words) {
  if (group.sync()) add(amount, words);
}
GPU_SYNC_KERNEL(add_after_group_sync);

__device__ void add_after_signal(Listener signals, uint64_t count, uint32_t amount,
                                 Span<uint32_t> words) {
  if (signals.wait(0, count)) add(amount, words);
}
GPU_SYNC_KERNEL(add_after_signal);

// It spins in a loop of its own, so the build rewrites it.
__device__ void add_after_spin(HostWord<uint32_t> flag, uint32_t amount, Span<uint32_t> words) {
  while (flag.load() == 0) continue;
  add(amount, words);
}
GPU_SYNC_KERNEL(add_after_spin);

// Each block gets the amount and a signal from the next, and then takes words from the queue.
__device__ void add_after_exchange(Grid& grid, Exchange<uint32_t> cells, LaunchSignals turns,
                                   WorkQueue<uint32_t> queue, uint32_t amount,
                                   Span<uint32_t> words) {
  const uint32_t next = (block_rank() + 1) % block_count();
  if (thread_rank() == 0) cells.publish(block_rank(), amount);
  turns.notify(block_rank());
  uint32_t received;
  if (!cells.wait(next, received) || !turns.wait(next)) return;
  for (size_t i : grid_stride(words.size())) queue.push(i);
  (void)queue.drain(grid, [&](uint32_t i) { words[i] += received; });
}
GPU_SYNC_KERNEL(add_after_exchange);

__device__ void notify(Notifier signals) { signals.notify(0); }
GPU_SYNC_KERNEL(notify);

__device__ void send(Sender<uint32_t> channel, uint32_t message) {
  (void)channel.thread_send(message);
}
GPU_SYNC_KERNEL(send);

// Each thread takes a message, unless the channel is closed.
__device__ void receive(Receiver<uint32_t> channel) {
  uint32_t message;
  (void)channel.thread_receive(message);
}
GPU_SYNC_KERNEL(receive);

// An item is a word, and yields after each unit of `amount`.
__device__ void add_in_steps(Item<uint32_t> item, uint32_t amount, Span<uint32_t> words) {
  uint32_t steps = 0;
  item.resume(steps);
  while (steps < amount) {
    __nanosleep(2'000);
    if (item.yield(++steps)) return;
  }
  if (thread_rank() == 0) words[item.rank()] += steps;
}
GPU_SYNC_KERNEL(add_in_steps);

// Each block adds the message and the first word to the answer.
__device__ void answer(Request<uint32_t, uint32_t> request, Span<const uint32_t> words) {
  if (thread_rank() == 0) atomicAdd(&request.answer(), request.message() + words[0]);
}
GPU_SYNC_KERNEL(answer);

// The last block counts the launch, and leaves the others at a barrier.
__device__ void skip_barrier(Grid& grid, DeviceWord<uint32_t> launches, Span<uint32_t> words) {
  if (block_rank() == block_count() - 1) {
    if (thread_rank() == 0) launches.fetch_add(1);
  } else if (grid.sync()) {
    add(1, words);
  }
}
GPU_SYNC_KERNEL(skip_barrier);
