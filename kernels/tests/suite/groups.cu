#include "delay.cuh"

using namespace gpu_sync;

// Each block counts itself in, and waits until `everyone` has. Then it notes its SM.
__device__ void gather(Notifier arrive, Listener arrived, uint64_t everyone, Span<uint32_t> sms) {
  arrive.notify(0, 1);
  if (arrived.wait(0, everyone)) atomicExch(&sms[block_rank()], sm_id());
}
GPU_SYNC_KERNEL(gather);

// In each round, the blocks from `first` write their cells, and read another member's.
__device__ void exchange(Group& group, uint32_t first, uint32_t rounds, uint32_t seed,
                         Span<uint32_t> cells, Span<uint32_t> right_rounds) {
  const uint32_t own = first + block_rank(), other = cells.size() - 1 - own;
  uint32_t right = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    if (own == round % cells.size() && round < 9) delay(30);
    if (thread_rank() == thread_count() - 1) cells[own] = seed + own + round;
    if (!group.sync()) return;  // The first barrier.
    right += cells[other] == seed + other + round;
    if (!group.sync()) return;
  }
  if (thread_rank() == 0) right_rounds[own] = right;
}
GPU_SYNC_KERNEL(exchange);

// Counts the grid's threads in each round.
__device__ void count_threads(Grid& grid, uint32_t rounds, Span<uint32_t> total) {
  for (uint32_t round = 0; round < rounds; ++round) {
    uint32_t threads = 1;
    if (!grid.all_reduce(threads)) return;
    if (block_rank() + thread_rank() == 0) total[0] += threads;
  }
}
GPU_SYNC_KERNEL(count_threads);

// Holds its SMs as another library's kernel would: the library does not know that it waits.
__device__ void occupy_sms(Mapped<uint32_t> flags) {
  if (thread_rank() != 0) return;
  flags.store(1 + block_rank(), 1);
  holds_within(3'900'000, [&] { return flags.load(0); });
}
GPU_SYNC_KERNEL(occupy_sms);
