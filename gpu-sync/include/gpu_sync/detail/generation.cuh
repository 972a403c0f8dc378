// A *generation* is one launch of a preemptible grid's resident blocks. The host gives it a
// *budget*: how many blocks, on how many SMs, may keep running. This header is how its blocks learn
// the budget, and tell the host where they are.
//
// The job's own blocks read the budget from the host. A separate kernel that only relayed it would
// slow the job more.
//
// A budget only ever shrinks, so a block that is over it need not look again. To grow a job, the
// host launches another generation.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail {

// One thread of a block makes each call.
class Generation {
 public:
  GPU_SYNC_INLINE explicit Generation(const abi::RawJob& job) : job_(job) {}

  // Whether this is the first block to be over the budget when the host lowers the number of
  // blocks.
  GPU_SYNC_INLINE static bool is_first_to_exit() { return blockIdx.x == gridDim.x - 1; }

  // Registers the block. Returns its SM's rank: SMs are numbered in the order in which the
  // generation reached them.
  GPU_SYNC_INLINE uint32_t enter() const {
    const uint32_t sm = sm_id();
    const uint32_t sm_rank = rank_sm(state().sm_ranks[sm % abi::kMaxSmIds]);
    publish_location(sm << 16 | (sm_rank + 1));
    // Wait for the first reading of the budget, which the host may have cut while the launch was
    // queued.
    while (read_budget() == 0) continue;

    atomicAdd(&state().blocks_started, 1u);
    if (job_.is_picking_sms && !allows(sm_rank)) {
      // Hold this SM until all blocks have started. If this block exited at once, the blocks still
      // to come would start here too and exit in turn, and the SMs that are to be kept would not
      // fill.
      const uint32_t start = platform::nanoseconds();
      while (platform::load(&state().blocks_started) < gridDim.x &&
             platform::nanoseconds() - start < kPlacementNs) {
      }
    }
    return sm_rank;
  }

  // Whether this block is within the budget. `abi::MailboxRecord` gives the format.
  GPU_SYNC_INLINE bool allows(uint32_t sm_rank) const {
    const uint64_t budget = read_budget();
    const uint32_t limits = ~static_cast<uint32_t>(budget);
    return budget >> 32 == job_.generation_number && blockIdx.x < limits >> 16 &&
           sm_rank < (limits & 0xffff);
  }

  // The count passes every block's items on to the last block to exit. The fence lets the host see
  // their total before it sees the block gone.
  GPU_SYNC_INLINE void leave() const {
    if (platform::add_and_poll<true>(&state().blocks_exited, 1u) == gridDim.x - 1) {
      platform::acquire_polled();
      publish_progress();
      __threadfence_system();
    }
    publish_location(0);
  }

 private:
  // Reads of host memory queue up on the bus, so the budget is cached in device memory. No block
  // owns the job of refreshing it: the first to find it old does so. One block in
  // kEagerReaderStride finds it old sooner than the rest, so that they do not all compete. The
  // block that is first to exit always reads the host's word itself.
  static constexpr uint32_t kEagerReaderStride = 16;
  static constexpr uint32_t kEagerRefreshNs = 2'000;
  static constexpr uint32_t kLazyRefreshNs = 30'000;
  static constexpr uint32_t kPlacementNs = 100'000;

  GPU_SYNC_INLINE abi::GenerationState& state() const {
    return *platform::assume_global(job_.generation);
  }

  GPU_SYNC_INLINE uint64_t read_budget() const {
    const uint32_t now = platform::nanoseconds();
    if (!is_first_to_exit()) {
      const uint64_t cached = platform::load(&state().budget);
      const uint32_t budget_read_at = platform::load(&state().budget_read_at);
      const uint32_t interval =
          blockIdx.x % kEagerReaderStride == 0 ? kEagerRefreshNs : kLazyRefreshNs;
      // Another block may have read the clock a little later than this one, so the age may be
      // negative.
      const bool is_fresh = now - budget_read_at + interval < 2 * interval;
      if (is_fresh || atomicCAS(&state().budget_read_at, budget_read_at, now) != budget_read_at)
        return cached;
    }
    platform::store(&state().budget_read_at, now);
    const uint64_t budget = platform::load<Order::kRelaxed, Scope::kSystem>(&job_.mailbox->budget);
    publish_progress();
    atomicMax(&state().budget, 0ull + budget);
    return budget;
  }

  GPU_SYNC_INLINE void publish_progress() const {
    const uint64_t done = platform::load(&job_.state->items_done);
    platform::store<Order::kRelaxed, Scope::kSystem>(&job_.mailbox->items_done, done);
  }

  // Tells the host where this block runs. Each block has a word of its own, since atomics on host
  // memory would queue up.
  GPU_SYNC_INLINE void publish_location(uint32_t location) const {
    uint64_t* word = reinterpret_cast<uint64_t*>(job_.mailbox + 1) + blockIdx.x;
    platform::store<Order::kRelaxed, Scope::kSystem>(
        word, uint64_t{job_.generation_number} << 32 | location);
  }

  // Returns an SM's rank. The first block to start on the SM assigns it, and stores it, plus one,
  // in `entry`.
  GPU_SYNC_INLINE uint32_t rank_sm(uint32_t& entry) const {
    constexpr uint32_t kBeingRanked = ~uint32_t{0};
    uint32_t seen = atomicCAS(&entry, 0u, kBeingRanked);
    if (seen == 0) platform::store(&entry, seen = atomicAdd(&state().sms, 1u) + 1);
    while (seen == kBeingRanked) seen = platform::load(&entry);
    return seen - 1;
  }

  const abi::RawJob& job_;
};

}  // namespace gpu_sync::detail
