#include "delay.cuh"

using namespace gpu_sync;

// Each thread sends `count` messages. The high half of each is `first` plus the thread's rank, and
// the low half counts that thread's messages.
__device__ void send_numbers(Sender<uint64_t> channel, uint32_t first, uint32_t count,
                             uint32_t closes, Span<uint32_t> sent) {
  const uint64_t rank = block_rank() * thread_count() + thread_rank();
  uint32_t number = 0;
  while (number < count && channel.thread_send((first + rank) << 32 | number)) ++number;
  sent[rank] = number;
  if (closes) channel.close();
}
GPU_SYNC_KERNEL(send_numbers);

// Each thread logs at most `most` messages, with its own number. `log[0]` counts the entries.
__device__ void log_numbers(Receiver<uint64_t> channel, uint32_t first, uint32_t most,
                            uint32_t closes, Span<unsigned long long> log) {
  uint64_t message;
  for (uint32_t taken = 0; taken < most && channel.thread_receive(message); ++taken) {
    const size_t entry = atomicAdd(&log[0], 1ull);
    log[1 + 2 * entry] = first + block_rank() * thread_count() + thread_rank();
    log[2 + 2 * entry] = message;
  }
  if (closes) channel.close();
}
GPU_SYNC_KERNEL(log_numbers);

// Thread 0 sends a message every so many microseconds, and each thread of block 1 takes one.
__device__ void trickle(Sender<uint64_t> out, Receiver<uint64_t> in, uint32_t microseconds) {
  uint64_t message = 0;
  if (block_rank() == 1) (void)in.thread_receive(message);
  if (block_rank() + thread_rank() != 0) return;
  for (; message < thread_count() && out.thread_send(message); ++message) delay(microseconds);
}
GPU_SYNC_KERNEL(trickle);

struct Page {
  uint32_t words[1000];
};

// Page n has n + i in word i. A block stalls halfway through the one numbered `spoilt`.
__device__ void send_pages(Grid& grid, Watch& watch, Sender<Page> channel, uint32_t count,
                           uint32_t spoilt) {
  for (uint32_t number = block_rank(); number < count; number += block_count()) {
    const auto fill = [&](Page& page) {
      if (number == spoilt && !watch.wait_until([] { return false; }, Deadline::milliseconds(1)))
        return;
      if (thread_rank() == number % thread_count()) delay(2);
      for (uint32_t i = thread_rank(); i < 1000; i += thread_count()) page.words[i] = number + i;
    };
    if (!channel.send_with(fill)) return;
  }
  if (grid.sync() && block_rank() + thread_rank() == 0) channel.close();
}
GPU_SYNC_KERNEL(send_pages);

// Copies from one channel's slots straight into another's.
__device__ void forward_pages(Grid& grid, Receiver<Page> from, Sender<Page> into) {
  bool is_sent = true;
  const auto forward = [&](const Page& source) {
    is_sent = into.send_with([&](Page& target) {
      for (uint32_t i = thread_rank(); i < 1000; i += thread_count())
        target.words[999 - i] = source.words[999 - i];
    });
  };
  while (from.receive_with(forward) && is_sent) {
  }
  if (from.is_closed() && grid.sync() && block_rank() + thread_rank() == 0) into.close();
}
GPU_SYNC_KERNEL(forward_pages);

// Counts the right words of each page.
__device__ void check_pages(Receiver<Page> channel, Span<uint32_t> right_words) {
  const auto check = [&](const Page& page) {
    uint32_t right = 0;
    for (uint32_t i = thread_rank(); i < 1000; i += thread_count())
      right += page.words[i] == page.words[0] + i;
    atomicAdd(&right_words[page.words[0]], right);
  };
  while (channel.receive_with(check)) {
  }
}
GPU_SYNC_KERNEL(check_pages);

// So large that the host is in the middle of a send for most of the time.
struct Slab {
  uint64_t words[8192];
};

// Takes `count` messages, closes the channel, and takes those that were sent before that.
__device__ void close_and_drain(Receiver<Slab> channel, uint32_t count, Span<uint32_t> taken) {
  const auto take = [&](const Slab&) { taken[0] += 1; };
  taken[0] = 0;
  while (taken[0] < count && channel.receive_with(take)) {
  }
  channel.close();
  while (channel.receive_with(take)) {
  }
}
GPU_SYNC_KERNEL(close_and_drain);

__device__ void pass_on(Receiver<uint32_t> in, Sender<uint32_t> out) {
  for (uint32_t message; in.thread_receive(message) && out.thread_send(message);) {
  }
}
GPU_SYNC_KERNEL(pass_on);
