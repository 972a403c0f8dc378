// How the blocks of a cooperative grid meet.
#pragma once

#include "attendance.cuh"
#include "watch.cuh"

namespace gpu_sync::detail {

// One collective call on a grid, as a report describes it.
struct Meeting {
  abi::Fault fault;
  Deadline deadline;
  Site site;
};

// A thread's view of the grid's arrival counter. Every thread of a block holds the same one.
class Barrier {
 public:
  GPU_SYNC_INLINE explicit Barrier(Watch& watch) : watch_(watch) {}

  GPU_SYNC_INLINE const abi::Launch& launch() const { return watch_.reporter_.launch; }
  GPU_SYNC_INLINE abi::GridState& state() const { return *platform::assume_global(launch().grid); }
  GPU_SYNC_INLINE abi::BlockRecord& record() const { return block_record(launch(), grid_block()); }
  GPU_SYNC_INLINE bool failed() const { return watch_.failed_; }
  GPU_SYNC_INLINE bool agree() { return watch_.agree(); }

  GPU_SYNC_INLINE void enter() {
    target_ = static_cast<uint32_t>(state().origin);
    if (thread_rank() != 0) return;
    platform::store(&record().round, 0u);
    platform::store(&record().split_arrival, 0u);
    platform::store(&record().exited, 0u);
  }

  // Called by the last thread of the grid. It leaves the state as a launch expects to find it,
  // however this one ended.
  GPU_SYNC_INLINE void reset() {
    abi::GridState& grid = state();
    const uint64_t origin = grid.origin;
    for (auto& counter : grid.counters) counter.arrivals = static_cast<uint32_t>(origin);
    for (auto& words : grid.sums) {
      for (uint64_t& word : words) word = origin;
    }
    for (auto& cells : grid.maxima) {
      for (auto& cell : cells) cell = 0;
    }
  }

  GPU_SYNC_INLINE uint32_t round() const { return round_; }
  GPU_SYNC_INLINE void next_round() { ++round_; }

  // The block barrier puts every thread's writes before the release.
  GPU_SYNC_INLINE void arrive() {
    target_ += grid_blocks();
    __syncthreads();
    if (thread_rank() >= replicas() || failed()) return;
#pragma unroll 1
    for (uint32_t replica = thread_rank(); replica < replicas(); replica += thread_count()) {
      platform::add<Order::kRelease>(&state().counters[replica].arrivals, 1u);
    }
  }

  // The block barrier in `agree` puts every thread's reads after the acquire.
  GPU_SYNC_INLINE bool wait(const Meeting& meeting) {
    if (thread_rank() == 0) {
      const uint32_t replica = grid_block() & (replicas() - 1);
      const uint32_t* arrivals = &state().counters[replica].arrivals;
      spin(Place::kCounter, meeting, [&] {
        // A signed difference stays right when the counter wraps.
        return static_cast<int32_t>(platform::load<Order::kAcquire>(arrivals) - target_) >= 0;
      });
    }
    return agree();
  }

  template <class Ready>
  GPU_SYNC_INLINE void spin(Place place, const Meeting& meeting, Ready ready) {
    watch_.spin(ready, meeting.deadline, meeting.site, meeting.fault, round_,
                [&] { record_long_wait(record(), round_, place, meeting.fault, meeting.site); });
  }

 private:
  // With more blocks than this, polls of one counter delay the arrivals at it.
  static constexpr uint32_t kMostBlocksOnOneCounter = 256;

  GPU_SYNC_INLINE static uint32_t replicas() {
    return grid_blocks() > kMostBlocksOnOneCounter ? abi::kCounterReplicas : 1;
  }

  Watch& watch_;
  uint32_t target_ = 0;
  uint32_t round_ = 0;
};

}  // namespace gpu_sync::detail
