#include "delay.cuh"

using namespace gpu_sync;

enum Flag { kConsumerStarted, kOverlapped };

// Releases its dependents, waits up to `timeout_us` for one of them to start, and only then writes.
__device__ void produce(Mapped<uint32_t> flags, uint32_t timeout_us, uint32_t value,
                        Span<uint32_t> product) {
  release_dependents();
  if (thread_rank() == 0) {
    const bool overlapped = holds_within(timeout_us, [&] { return flags.load(kConsumerStarted); });
    if (block_rank() == 0) flags.store(kOverlapped, overlapped);
    delay(50);
  }
  __syncthreads();
  for (size_t i : grid_stride(product.size())) product[i] = value;
}
GPU_SYNC_KERNEL(produce);

// The address is known before the wait, so only the wait keeps the load below it.
__device__ void consume(Predecessor predecessor, Mapped<uint32_t> flags,
                        Span<const uint32_t> product, Span<uint32_t> copy) {
  const size_t i = block_rank() * thread_count() + thread_rank();
  const uint32_t& source = product[i];
  if (i == 0) flags.store(kConsumerStarted, 1);
  predecessor.wait();
  copy[i] = source;
}
GPU_SYNC_KERNEL(consume);

__device__ void never_wait(Predecessor, Mapped<uint32_t> flags) {
  flags.store(kConsumerStarted, 1);
}
GPU_SYNC_KERNEL(never_wait);

// Sets `kOverlapped` at its end, unless something has stopped it by then.
__device__ void outlast(Watch& watch, Mapped<uint32_t> flags, uint32_t timeout_us) {
  release_dependents();
  holds_within(timeout_us, [&] { return flags.load(kConsumerStarted); });
  delay(2000);
  if (!watch.is_stopped()) flags.store(kOverlapped, 1);
}
GPU_SYNC_KERNEL(outlast);

__device__ void fail_early(Predecessor, Mapped<uint32_t> flags) {
  flags.store(kConsumerStarted, 1);
  flags.store(flags.size(), 1);
}
GPU_SYNC_KERNEL(fail_early);

// Releases its dependents, gives one of them time to fail, and only then fails itself.
__device__ void fail_late(Mapped<uint32_t> flags, uint32_t timeout_us) {
  release_dependents();
  flags.store(kOverlapped, holds_within(timeout_us, [&] { return flags.load(kConsumerStarted); }));
  delay(200);
  flags.store(flags.size(), 1);
}
GPU_SYNC_KERNEL(fail_late);

// One layer of a chain. Its kernels take only spans, so their replays are counted.
__device__ void layer(Predecessor predecessor, Span<const uint32_t> index,
                      Span<const uint32_t> from, Span<uint32_t> into) {
  release_dependents();
  const uint32_t source = index[0];
  predecessor.wait();
  delay(5);
  into[0] = from[source] + 1;
}
GPU_SYNC_KERNEL(layer);

__device__ void announce(Predecessor, Mapped<uint32_t> flags, Notifier done) {
  flags.store(kConsumerStarted, 1);
  done.notify(0);
}
GPU_SYNC_KERNEL(announce);
