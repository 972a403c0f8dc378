#include "delay.cuh"

using namespace gpu_sync;

// Writes 7 to the first half, and waits for the host. If that stores 1 it fails, and otherwise it
// writes the rest.
__device__ void write_halves(HostWord<uint32_t> order, Span<uint32_t> x) {
  for (size_t i = 0; i < x.size() / 2; ++i) x[i] = 7;
  holds_within(3'000'000, [&] { return order.load() != 0; });
  if (order.load() == 1) {
    x[x.size()] = 7;
    return;
  }
  for (uint32_t& word : x) word = 7;
}
GPU_SYNC_KERNEL(write_halves);

__device__ void write_halves_as_job(Item<>, HostWord<uint32_t> order, Span<uint32_t> x) {
  write_halves(order, x);
}
GPU_SYNC_KERNEL(write_halves_as_job);

// Passes its input on in every way that a kernel can.
__device__ void pass_on(Span<const uint32_t> x, Sender<uint32_t>& messages, Mapped<uint32_t> words,
                        Notifier written) {
  for (size_t i = 0; i < x.size(); ++i) words.store(i, x[i]);
  written.thread_notify(0);
  for (uint32_t word : x) {
    if (!messages.thread_send(word)) return;
  }
  messages.close();
}

__device__ void forward(Span<const uint32_t> x, Sender<uint32_t> messages, Mapped<uint32_t> words,
                        Notifier written) {
  pass_on(x, messages, words, written);
}
GPU_SYNC_KERNEL(forward);

__device__ void forward_as_job(Item<>, Span<const uint32_t> x, Sender<uint32_t> messages,
                               Mapped<uint32_t> words, Notifier written) {
  pass_on(x, messages, words, written);
}
GPU_SYNC_KERNEL(forward_as_job);

__device__ void forward_as_service(Request<uint32_t, uint32_t>, Span<const uint32_t> x,
                                   Sender<uint32_t> messages, Mapped<uint32_t> words,
                                   Notifier written) {
  pass_on(x, messages, words, written);
}
GPU_SYNC_KERNEL(forward_as_service);

__device__ void add_messages(Receiver<uint32_t> messages, Span<uint32_t> sum) {
  for (uint32_t message; messages.thread_receive(message);) sum[0] += message;
}
GPU_SYNC_KERNEL(add_messages);

__device__ void count_words(Span<const uint32_t> x, Counter<uint32_t> total) {
  for (uint32_t word : x) total.add(word);
}
GPU_SYNC_KERNEL(count_words);

__device__ void count_beyond_end(Item<>, Span<const uint32_t> x, Counter<uint32_t> total) {
  total.add(x[x.size()] | 1);
}
GPU_SYNC_KERNEL(count_beyond_end);
