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
  GPU_SYNC_INLINE bool agree(const Meeting& meeting) { return watch_.agree(meeting.site); }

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
    grid.arrivals = static_cast<uint32_t>(origin);
    for (auto& words : grid.sums) {
      for (uint64_t& word : words) word = origin;
    }
    for (auto& cells : grid.maxima) {
      for (auto& cell : cells) cell = 0;
    }
  }

  GPU_SYNC_INLINE uint32_t round() const { return round_; }
  GPU_SYNC_INLINE void next_round() { ++round_; }

  // In each of these, the block barrier puts every thread's writes before the release, and the one
  // in `agree` puts every thread's reads after the acquire.

  GPU_SYNC_INLINE void arrive() {
    target_ += grid_blocks();
    __syncthreads();
    if (thread_rank() == 0 && !failed()) platform::add<Order::kRelease>(counter(), 1u);
  }

  GPU_SYNC_INLINE bool wait(const Meeting& meeting) {
    if (thread_rank() == 0) await_all(target_ - 1, meeting);
    return agree(meeting);
  }

  // Waiting for the add's result keeps polls from delaying other blocks' adds, and the last block
  // to arrive needs none.
  GPU_SYNC_INLINE bool sync(const Meeting& meeting) {
    target_ += grid_blocks();
    __syncthreads();
    if (thread_rank() == 0 && !failed()) {
      await_all(platform::add_and_poll<true>(counter(), 1u) + 1, meeting);
    }
    return agree(meeting);
  }

  template <class Ready>
  GPU_SYNC_INLINE void spin(Place place, const Meeting& meeting, Ready ready) {
    watch_.spin(ready, meeting.deadline, meeting.site, meeting.fault, round_,
                [&] { record_long_wait(record(), round_, place, meeting.fault, meeting.site); });
  }

 private:
  // For thread 0, whose offset is zero. Were the address the same for every lane, the compiler
  // would spend 50 ns on merging the lanes' adds.
  GPU_SYNC_INLINE uint32_t* counter() const { return &state().arrivals + threadIdx.x; }

  GPU_SYNC_INLINE void await_all(uint32_t seen, const Meeting& meeting) {
    // A signed difference stays right when the counter wraps.
    const auto is_full = [&](uint32_t count) { return static_cast<int32_t>(count - target_) >= 0; };
    spin(Place::kCounter, meeting,
         [&] { return is_full(seen) || is_full(platform::poll<true>(counter())); });
    platform::acquire_polled();
  }

  Watch& watch_;
  uint32_t target_ = 0;
  uint32_t round_ = 0;
};

}  // namespace gpu_sync::detail
