// One launch of a preemptible grid's blocks, and how they hear which of them may stay.
//
// The host's order only ever tightens, so a block that is dismissed need not look again. To grow a
// job, the host launches another wave.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail {

// One thread of a block makes each call.
class Generation {
 public:
  GPU_SYNC_INLINE explicit Generation(const abi::RawJob& job) : job_(job) {}

  // When the job is to have fewer blocks.
  GPU_SYNC_INLINE static bool is_first_to_exit() { return blockIdx.x == gridDim.x - 1; }

  // Returns the rank of this block's SM among those that the wave has reached.
  GPU_SYNC_INLINE uint32_t enter() const {
    const uint32_t sm = sm_id();
    const uint32_t sm_rank = rank_sm(state().sm_ranks[sm % abi::kMaxSmIds]);
    publish_location(sm << 16 | (sm_rank + 1));
    // The wave may have been dismissed while it was queued.
    while (read_budget() == 0) platform::relax();

    atomicAdd(&state().blocks_started, 1u);
    if (job_.is_picking_sms && !allows(sm_rank)) {
      // If it left at once, the blocks that are still to come would follow it through this SM.
      const uint32_t start = platform::nanoseconds();
      while (platform::load(&state().blocks_started) < gridDim.x &&
             platform::nanoseconds() - start < kPlacementNs) {
        platform::relax();
      }
    }
    return sm_rank;
  }

  GPU_SYNC_INLINE bool allows(uint32_t sm_rank) const {
    const uint64_t budget = read_budget();
    const uint32_t limits = ~static_cast<uint32_t>(budget);
    return budget >> 32 == job_.generation_number && blockIdx.x < limits >> 16 &&
           sm_rank < (limits & 0xffff);
  }

  // The last block out sees every count, and the host has its report before it sees it gone.
  GPU_SYNC_INLINE void leave() const {
    __threadfence();
    if (atomicAdd(&state().blocks_exited, 1u) == gridDim.x - 1) {
      __threadfence();
      publish_progress();
      __threadfence_system();
    }
    publish_location(0);
  }

 private:
  // Reads of host memory queue up, so blocks take turns to relay the order to the rest. No block
  // owns that role: it falls to the first one to find the last reading old. Most leave it for
  // longer, so that they do not all compete. The block that is first to go always reads for itself.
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
      const uint64_t mirrored = platform::load(&state().budget);
      const uint32_t budget_read_at = platform::load(&state().budget_read_at);
      const uint32_t interval =
          blockIdx.x % kEagerReaderStride == 0 ? kEagerRefreshNs : kLazyRefreshNs;
      // Another block may have read the clock a little later than we did.
      const bool is_fresh = now - budget_read_at + interval < 2 * interval;
      if (is_fresh || atomicCAS(&state().budget_read_at, budget_read_at, now) != budget_read_at)
        return mirrored;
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

  // Each block has a word of its own, since atomics on host memory would queue up.
  GPU_SYNC_INLINE void publish_location(uint32_t location) const {
    uint64_t* word = reinterpret_cast<uint64_t*>(job_.mailbox + 1) + blockIdx.x;
    platform::store<Order::kRelaxed, Scope::kSystem>(
        word, uint64_t{job_.generation_number} << 32 | location);
  }

  // `entry` holds the rank plus one, once the first block to come has drawn that.
  GPU_SYNC_INLINE uint32_t rank_sm(uint32_t& entry) const {
    constexpr uint32_t kBeingRanked = ~uint32_t{0};
    uint32_t seen = atomicCAS(&entry, 0u, kBeingRanked);
    if (seen == 0) platform::store(&entry, seen = atomicAdd(&state().sms, 1u) + 1);
    for (; seen == kBeingRanked; seen = platform::load(&entry)) platform::relax();
    return seen - 1;
  }

  const abi::RawJob& job_;
};

}  // namespace gpu_sync::detail
