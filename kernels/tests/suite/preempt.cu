#include "delay.cuh"

using namespace gpu_sync;

struct Walk {
  uint32_t step;
  uint32_t hash;
};

// Each thread takes so many steps, and counts them where a repeated one would show. It then adds a
// hash of them all. Each item has two words for each thread.
__device__ void walk(Item<Walk> item, uint32_t steps, uint32_t microseconds, Span<uint32_t> words) {
  const size_t own = item.rank() * thread_count() + thread_rank();
  Walk walk{0, static_cast<uint32_t>(own)};
  item.resume(walk);
  while (walk.step < steps) {
    if (thread_rank() == 0 && microseconds) delay(microseconds);
    words[2 * own] += 1;
    walk = {walk.step + 1, walk.hash * 31 + walk.step};
    if (item.yield(walk)) return;
  }
  words[2 * own + 1] += walk.hash;
}
GPU_SYNC_KERNEL(walk);

// Each item lasts until `flag` is set, and at most 20 s. The first `unyielding` blocks of each
// launch reach no yield point meanwhile, and the first `quick` items end at once.
__device__ void hold(Item<uint32_t> item, HostWord<uint32_t> flag, uint32_t unyielding,
                     uint32_t quick, Span<uint32_t> visits) {
  uint32_t looks = 0;
  item.resume(looks);
  while (item.rank() >= quick && ++looks < 20'000) {
    if (__syncthreads_or(thread_rank() == 0 && flag.load(Ordering::kRelaxed))) break;
    if (thread_rank() == 0) delay(1000);
    if (blockIdx.x >= unyielding && item.yield(looks)) return;
  }
  if (thread_rank() == 0) visits[item.rank()] += 1;
}
GPU_SYNC_KERNEL(hold);

// For each part of the grid, counts the items whose coordinates agree with their rank.
__device__ void count_items(Item<> item, uint32_t part_bits, Span<uint32_t> counts) {
  if (thread_rank() > 0) return;
  const Coordinates at = item.index(), size = item.extents();
  const bool is_right = (at.z * size.y + at.y) * size.x + at.x == item.rank() && at.x < size.x &&
                        at.y < size.y && at.z < size.z && item.count() == size.x * size.y * size.z;
  atomicAdd(&counts[item.rank() >> part_bits], is_right);
}
GPU_SYNC_KERNEL(count_items);

// Sums the ranks of every 2^20th item, which leaves the rest next to nothing to do.
__device__ void sample(Item<> item, Span<unsigned long long> sum) {
  if (item.rank() % (1 << 20) == 0 && thread_rank() == 0) atomicAdd(&sum[0], 0ull + item.rank());
}
GPU_SYNC_KERNEL(sample);

// Item 5 makes the mistake. The others run until they are told to stop.
__device__ void make_mistake(Item<uint32_t> item, Watch& watch, uint32_t mistake,
                             Span<uint32_t> words) {
  if (item.rank() != 5) {
    (void)watch.wait_until([] { return false; }, Deadline::cancel_only());
  } else if (mistake == 0) {
    words[words.size()] = 1;
  } else if (mistake == 1) {
    (void)watch.wait_until([] { return false; });
  } else if (thread_rank() < 32 && item.yield(0)) {  // the yield that some threads miss
    return;
  }
}
GPU_SYNC_KERNEL(make_mistake);

__device__ void report_each(Item<> item, Sender<uint64_t> ranks) {
  (void)ranks.send_with([&](uint64_t& slot) { slot = item.rank(); });
}
GPU_SYNC_KERNEL(report_each);

__device__ void await_word(Item<>, Watch& watch, Counter<uint32_t> word) {
  (void)watch.wait_until([&] { return word.load() > 0; });
}
GPU_SYNC_KERNEL(await_word);

// It ends only if all its blocks are resident together.
__device__ void rendezvous(Grid& grid, Span<uint32_t> met) {
  if (grid.sync() && thread_rank() == 0) atomicAdd(&met[0], 1);
}
GPU_SYNC_KERNEL(rendezvous);
