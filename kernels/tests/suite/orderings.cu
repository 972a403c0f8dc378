// Each kernel passes a plain word through one primitive, with no other synchronisation. So the race
// checker notices if that primitive lacks its release or its acquire.
#include "delay.cuh"

using namespace gpu_sync;

constexpr uint32_t kValue = 7;

// Block 0 writes its cell and raises a flag. Every other block waits for that, and copies the cell.
template <class Raise, class Wait>
__device__ void pass(Span<uint32_t> cells, Raise raise, Wait wait) {
  const bool is_last = thread_rank() == thread_count() - 1;
  if (block_rank() > 0) {
    if (wait() && is_last) cells[block_rank()] = cells[0];
  } else if (is_last) {
    delay(5000);  // Long enough for each wait to take its slow path.
    cells[0] = kValue;
    raise();
  }
}

enum Flag : uint32_t { kStore, kUpdate, kCounter, kMapped };

__device__ void pass_by_word(Watch& watch, Flag flag, DeviceWord<uint32_t> word,
                             Counter<uint32_t> counter, Mapped<uint32_t> mapped,
                             Span<uint32_t> cells) {
  const auto raise = [&] {
    if (flag == kStore) word.store(1, Ordering::kRelease);
    if (flag == kUpdate) (void)word.fetch_add(1, Ordering::kRelease);
    if (flag == kCounter) counter.add(1, Ordering::kRelease);
    if (flag == kMapped) mapped.store(0, 1);
  };
  const auto is_raised = [&] {
    if (flag == kStore) return word.load(Ordering::kAcquire);
    if (flag == kUpdate) return word.fetch_add(0, Ordering::kAcquire);
    return flag == kCounter ? counter.load(Ordering::kAcquire) : mapped.load(0);
  };
  const bool is_last = thread_rank() == thread_count() - 1;
  pass(cells, raise, [&] { return is_last && watch.thread_wait_until(is_raised); });
}
GPU_SYNC_KERNEL(pass_by_word);

__device__ void pass_by_signal(Notifier notifier, Listener listener, Span<uint32_t> cells) {
  pass(cells, [&] { notifier.thread_notify(0); }, [&] { return listener.warp_wait(0); });
}
GPU_SYNC_KERNEL(pass_by_signal);

__device__ void pass_by_sum(Grid& grid, Span<uint32_t> cells) {
  uint32_t term = 1;
  pass(cells, [] {}, [&] { return grid.all_reduce(term); });
  if (block_rank() == 0) (void)grid.all_reduce(term);
}
GPU_SYNC_KERNEL(pass_by_sum);

// The rest take the word by its address, so that the library does not order their launches.
__device__ uint32_t& word_at(uint64_t address) { return *reinterpret_cast<uint32_t*>(address); }

__device__ void write_word(uint64_t address) { word_at(address) = kValue; }
GPU_SYNC_KERNEL(write_word);

__device__ void read_word(uint64_t address, Span<uint32_t> cells) { cells[0] = word_at(address); }
GPU_SYNC_KERNEL(read_word);

__device__ void read_once_closed(Receiver<uint32_t> channel, uint64_t address,
                                 Span<uint32_t> cells) {
  uint32_t message;
  if (!channel.thread_receive(message) && channel.is_closed())
    cells[block_rank()] = word_at(address);
}
GPU_SYNC_KERNEL(read_once_closed);

// Block 0 closes the channel, and each other block waits to find it closed.
__device__ void pass_by_close(Sender<uint32_t> sender, Receiver<uint32_t> receiver,
                              Span<uint32_t> cells) {
  const auto is_closed = [&] {
    // The later blocks find the close as an earlier one has left it.
    delay(block_rank() > 1 ? 10'000 : 0);
    uint32_t message;
    return !receiver.thread_receive(message) && receiver.is_closed();
  };
  pass(cells, [&] { sender.close(); }, is_closed);
}
GPU_SYNC_KERNEL(pass_by_close);

// It takes mapped words, so its answers release to the host.
__device__ void write_on_request(Request<uint64_t, uint32_t> request, Mapped<uint32_t>) {
  word_at(request.message()) = kValue;
}
GPU_SYNC_KERNEL(write_on_request);

// It takes a `Watch`, so it tells the host itself that it has finished.
__device__ void write_and_finish(Watch&, Span<uint32_t> cells) { cells[0] = kValue; }
GPU_SYNC_KERNEL(write_and_finish);
