#include <gpu_sync.cuh>

#include "delay.cuh"

using namespace gpu_sync;

template <size_t kSize, class Unit = uint8_t>
struct Array {
  Unit units[kSize];
};

// Every byte depends on the salt, the round and the cell.
__device__ uint8_t byte_of(uint32_t salt, uint32_t round, uint32_t cell, uint32_t byte) {
  return (salt + 31 * round + 7 * cell + byte) * 2654435761u >> 24;
}

template <class T>
__device__ void fill(T& value, uint32_t salt, uint32_t round, uint32_t cell) {
  auto* bytes = reinterpret_cast<uint8_t*>(&value);
  for (uint32_t byte = 0; byte < sizeof(T); ++byte) bytes[byte] = byte_of(salt, round, cell, byte);
}

template <class T>
__device__ bool is_right(const T& value, uint32_t salt, uint32_t round, uint32_t cell) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(&value);
  bool all = true;
  for (uint32_t byte = 0; byte < sizeof(T); ++byte) {
    all &= bytes[byte] == byte_of(salt, round, cell, byte);
  }
  return all;
}

enum Callers : uint32_t { kThread, kWarp, kBlock, kAll };

// Each thread exchanges values with the same thread of the blocks on either side.
template <class T>
__device__ void ring(Exchange<T> cells, uint32_t first_block, uint32_t callers, uint32_t rounds,
                     uint32_t salt, Span<uint32_t> matches) {
  const uint32_t count = cells.size();
  const uint32_t own = (first_block + block_rank()) * thread_count() + thread_rank();
  const uint32_t left = (own + count - thread_count()) % count;
  const uint32_t right = (own + thread_count()) % count;
  uint32_t matched = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    // Late enough for the others to leave their fast paths.
    if (round == 1 && own == 0) delay(300);
    T seen[2];
    fill(seen[0], salt, round, own);
    cells.publish(own, seen[0]);
    const bool has_both = callers == kThread ? cells.thread_wait({left, right}, seen)
                          : callers == kWarp ? cells.warp_wait({left, right}, seen)
                                             : cells.wait({left, right}, seen);
    if (!has_both) return;
    matched += is_right(seen[0], salt, round, left) && is_right(seen[1], salt, round, right);
    cells.next_round();
  }
  atomicAdd(&matches[0], matched);
}
GPU_SYNC_KERNEL_AS(ring_u16, ring<uint16_t>);
GPU_SYNC_KERNEL_AS(ring_odd, ring<Array<13>>);

// Each block publishes its share of the cells, and gathers them all.
template <class T>
__device__ void share(Exchange<T> cells, uint32_t callers, uint32_t rounds,
                      Span<uint32_t> matches) {
  T* values = dynamic_shared<T>();
  const uint32_t count = cells.size();
  const uint32_t each = count / block_count();
  const uint32_t first = block_rank() * each;
  const uint32_t threads = callers == kWarp ? min(thread_count(), 32u) : thread_count();
  if (thread_rank() >= threads) return;
  uint32_t matched = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    if (round == 1 && first == 0) delay(300);
    for (uint32_t i = thread_rank(); i < each; i += threads) fill(values[i], 0, round, first + i);
    callers == kWarp ? cells.warp_publish(first, each, values) : cells.publish(first, each, values);
    const bool has_all = callers == kWarp    ? cells.warp_gather(0, count, values)
                         : callers == kBlock ? cells.gather(0, count, values)
                                             : cells.all_gather(values);
    if (!has_all) return;
    for (uint32_t i = thread_rank(); i < count; i += threads) {
      matched += is_right(values[i], 0, round, i);
    }
    cells.next_round();
  }
  atomicAdd(&matches[0], matched);
}
GPU_SYNC_KERNEL_AS(share_u16, share<uint16_t>);
GPU_SYNC_KERNEL_AS(share_large, (share<Array<25, uint64_t>>));

// Counts the paths to each point of a square lattice, with a block for each point.
__device__ void count_paths(Exchange<uint64_t> cells, uint32_t side, Span<uint64_t> last) {
  for (uint32_t task = block_rank(); task < side * side; task += block_count()) {
    uint64_t paths[2] = {task == 0, 0};
    const int above = task < side ? kNoCell : task - side;
    if (!cells.wait({above, task % side ? task - 1 : kNoCell}, paths)) return;
    if (thread_rank() != 0) continue;
    cells.publish(task, paths[0] + paths[1]);
    if (task == side * side - 1) last[0] = paths[0] + paths[1];
  }
}
GPU_SYNC_KERNEL(count_paths);

// Publishes each round's number in a cell, in the rounds from `from` up to `to`.
__device__ void publish_in(Exchange<uint32_t> cells, uint64_t cell, uint32_t from, uint32_t to) {
  for (uint32_t round = 1; round < to; ++round) {
    if (round >= from) cells.publish(cell, round);  // The publication.
    cells.next_round();
  }
}
GPU_SYNC_KERNEL(publish_in);

// Only the block's last thread waits for `cell`.
__device__ void wait_in(Exchange<uint32_t> cells, uint64_t cell, uint32_t round,
                        uint32_t microseconds, Span<uint32_t> seen) {
  delay(microseconds);
  for (uint32_t skipped = 1; skipped < round; ++skipped) cells.next_round();
  const bool is_last = thread_rank() == thread_count() - 1;
  uint32_t values[2] = {};
  if (!cells.wait({kNoCell, is_last ? cell : kNoCell}, values)) return;  // The wait.
  if (is_last) seen[0] = values[1];
}
GPU_SYNC_KERNEL(wait_in);

__device__ void gather_range(Exchange<uint32_t> cells, uint64_t first, uint32_t count,
                             uint32_t threads) {
  __shared__ uint32_t values[8];
  if (thread_rank() < threads) (void)cells.gather(first, count, values);
}
GPU_SYNC_KERNEL(gather_range);

// The mistake: the cell is used as a flag for plain memory.
__device__ void guard_with_cell(Exchange<uint32_t> cells, Span<uint32_t> data) {
  uint32_t flag;
  if (block_rank() == 0) {
    data[0] = 7;
    cells.publish(0, 1);
  } else if (cells.thread_wait(0, flag)) {
    data[1] = data[0];
  }
}
GPU_SYNC_KERNEL(guard_with_cell);

// Each block but `absent` waits for its turn, and adds to a plain word.
__device__ void take_turns(LaunchSignals turns, uint32_t first_block, uint32_t absent,
                           Span<uint32_t> history) {
  const uint32_t own = first_block + block_rank();
  if (own == absent || (own > 0 && !turns.wait(own - 1))) return;
  if (thread_rank() == 0) history[0] = history[0] * 31 + own + 1;
  turns.notify(own);
}
GPU_SYNC_KERNEL(take_turns);

__device__ void raise_then_wait(LaunchSignals raised, LaunchSignals awaited, uint32_t count) {
  raised.notify(0, count);
  (void)awaited.wait(0);
}
GPU_SYNC_KERNEL(raise_then_wait);
