// How the blocks of a cooperative grid meet.
#pragma once

#include "../watch.cuh"
#include "attendance.cuh"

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

  // Whether a round may use plain barriers and shuffles, which would hang on a thread that has
  // returned but not exited.
  GPU_SYNC_INLINE bool can_begin(const Meeting& meeting) {
    return !watch_.is_repeating_ || agree(meeting);
  }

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
    return await_all(meeting, [&] { return platform::poll<true>(counter()); });
  }

  // Waiting for the add's result keeps polls from delaying other blocks' adds, and the last block
  // to arrive needs none.
  GPU_SYNC_INLINE bool sync(const Meeting& meeting) {
    target_ += grid_blocks();
    __syncthreads();
    return await_all(meeting, [&] { return platform::add_and_poll<true>(counter(), 1u) + 1; });
  }

  // A wait is first tried briefly, and the block votes with `are_all`. Only if that fails does it
  // `persist`, and then `agree`. So the usual path has few branches, each of which costs 10 ns.

  GPU_SYNC_INLINE void begin_wait() { check_is_due_ = false; }

  GPU_SYNC_INLINE void count_wait() { check_is_due_ = watch_.count_wait(); }

  // `is_met` looks at what has been read, and `poll` reads again.
  template <class IsMet, class Poll>
  GPU_SYNC_INLINE bool try_briefly(IsMet is_met, Poll poll) {
    count_wait();
    const auto ready = [&] { return poll(), is_met(); };
    return (is_met() || Watch::poll_briefly(ready)) && !check_is_due_;
  }

  GPU_SYNC_INLINE bool are_all(bool is_done) { return watch_.are_all(is_done); }

  template <class Ready>
  GPU_SYNC_INLINE void persist(Place place, const Meeting& meeting, Ready ready) {
    if (failed()) return;
    watch_.persist(ready, check_is_due_, meeting.deadline, meeting.site, meeting.fault, round_,
                   [&] { record_long_wait(record(), round_, place, meeting.fault, meeting.site); });
  }

 private:
  // For thread 0, whose offset is zero. Were the address the same for every lane, the compiler
  // would spend 50 ns on merging the lanes' adds.
  GPU_SYNC_INLINE uint32_t* counter() const { return &state().arrivals + threadIdx.x; }

  template <class FirstLook>
  GPU_SYNC_INLINE bool await_all(const Meeting& meeting, FirstLook first_look) {
    uint32_t seen;
    // A signed difference stays right when the counter wraps.
    const auto is_full = [&] { return static_cast<int32_t>(seen - target_) >= 0; };
    const auto poll = [&] { seen = platform::poll<true>(counter()); };
    bool is_done = true;
    begin_wait();
    if (thread_rank() == 0 && !failed()) {
      seen = first_look();
      is_done = try_briefly(is_full, poll);
      platform::acquire_polled();
    }
    if (are_all(is_done)) return true;

    if (thread_rank() == 0) {
      persist(Place::kCounter, meeting, [&] { return poll(), is_full(); });
      platform::acquire_polled();
    }
    return agree(meeting);
  }

  Watch& watch_;
  uint32_t target_ = 0;
  uint32_t round_ = 0;
  bool check_is_due_ = false;
};

}  // namespace gpu_sync::detail
