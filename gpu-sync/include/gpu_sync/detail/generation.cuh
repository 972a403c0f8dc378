// One launch of a preemptible grid's blocks, and how they hear which of them may stay.
//
// The host's order only ever tightens, so a block that is dismissed need not look again. To grow a
// job, the host launches another wave.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail {

// One thread of a block makes each call.
class Wave {
 public:
  GPU_SYNC_INLINE explicit Wave(const abi::RawJob& job) : job_(job) {}

  // When the job is to have fewer blocks.
  GPU_SYNC_INLINE static bool is_first_to_go() { return blockIdx.x == gridDim.x - 1; }

  // Returns the rank of this block's SM among those that the wave has reached.
  GPU_SYNC_INLINE uint32_t enter() const {
    const uint32_t sm = sm_id();
    const uint32_t sm_rank = enrol(state().sm_ranks[sm % abi::kMaxSmIds]);
    announce(sm << 16 | (sm_rank + 1));
    // The wave may have been dismissed while it was queued.
    while (hear() == 0) platform::relax();

    atomicAdd(&state().blocks_in, 1u);
    if (job_.is_picking_sms && !allows(sm_rank)) {
      // If it left at once, the blocks that are still to come would follow it through this SM.
      const uint32_t start = platform::nanoseconds();
      while (platform::load(&state().blocks_in) < gridDim.x &&
             platform::nanoseconds() - start < kPlacingNs) {
        platform::relax();
      }
    }
    return sm_rank;
  }

  GPU_SYNC_INLINE bool allows(uint32_t sm_rank) const {
    const uint64_t order = hear();
    const uint32_t limits = ~static_cast<uint32_t>(order);
    return order >> 32 == job_.wave_number && blockIdx.x < limits >> 16 &&
           sm_rank < (limits & 0xffff);
  }

  // The last block out sees every count, and the host has its report before it sees it gone.
  GPU_SYNC_INLINE void leave() const {
    __threadfence();
    if (atomicAdd(&state().blocks_out, 1u) == gridDim.x - 1) {
      __threadfence();
      tell_progress();
      __threadfence_system();
    }
    announce(0);
  }

 private:
  // Reads of host memory queue up, so blocks take turns to relay the order to the rest. No block
  // owns that role: it falls to the first one to find the last reading old. Most leave it for
  // longer, so that they do not all compete. The block that is first to go always reads for itself.
  static constexpr uint32_t kEagerRelayStride = 16;
  static constexpr uint32_t kEagerRelayNs = 2'000;
  static constexpr uint32_t kLazyRelayNs = 30'000;
  static constexpr uint32_t kPlacingNs = 100'000;

  GPU_SYNC_INLINE abi::WaveState& state() const { return *platform::assume_global(job_.wave); }

  GPU_SYNC_INLINE uint64_t hear() const {
    const uint32_t now = platform::nanoseconds();
    if (!is_first_to_go()) {
      const uint64_t mirrored = platform::load(&state().order);
      const uint32_t heard_at = platform::load(&state().heard_at);
      const uint32_t interval = blockIdx.x % kEagerRelayStride == 0 ? kEagerRelayNs : kLazyRelayNs;
      // Another block may have read the clock a little later than we did.
      const bool is_fresh = now - heard_at + interval < 2 * interval;
      if (is_fresh || atomicCAS(&state().heard_at, heard_at, now) != heard_at) return mirrored;
    }
    platform::store(&state().heard_at, now);
    const uint64_t order = platform::load<Order::kRelaxed, Scope::kSystem>(&job_.record->order);
    tell_progress();
    atomicMax(&state().order, 0ull + order);
    return order;
  }

  GPU_SYNC_INLINE void tell_progress() const {
    const uint64_t done = platform::load(&job_.state->items_done);
    platform::store<Order::kRelaxed, Scope::kSystem>(&job_.record->items_done, done);
  }

  // Each block has a word of its own, since atomics on host memory would queue up.
  GPU_SYNC_INLINE void announce(uint32_t whereabouts) const {
    uint64_t* seat = reinterpret_cast<uint64_t*>(job_.record + 1) + blockIdx.x;
    platform::store<Order::kRelaxed, Scope::kSystem>(
        seat, uint64_t{job_.wave_number} << 32 | whereabouts);
  }

  // `entry` holds the rank plus one, once the first block to come has drawn that.
  GPU_SYNC_INLINE uint32_t enrol(uint32_t& entry) const {
    constexpr uint32_t kDrawing = ~uint32_t{0};
    uint32_t seen = atomicCAS(&entry, 0u, kDrawing);
    if (seen == 0) platform::store(&entry, seen = atomicAdd(&state().sms, 1u) + 1);
    for (; seen == kDrawing; seen = platform::load(&entry)) platform::relax();
    return seen - 1;
  }

  const abi::RawJob& job_;
};

}  // namespace gpu_sync::detail
