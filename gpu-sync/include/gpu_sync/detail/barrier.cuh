// The barrier of a cooperative grid. Thread 0 of each block adds 1 to a counter, and polls it until
// it has risen by the number of blocks. The counter is reset only between launches.
#pragma once

#include "../watch.cuh"
#include "attendance.cuh"
#include "tags.cuh"

namespace gpu_sync::detail {

// One call that the whole grid makes, with what is needed to time it and to report its stall.
struct CollectiveCall {
  abi::Fault fault;
  Deadline deadline;
  Site site;
};

// A thread's view of the grid's arrival counter. Every thread of a block holds the same one.
class Barrier {
 public:
  GPU_SYNC_INLINE explicit Barrier(Watch& watch) : watch_(watch) {}

  GPU_SYNC_INLINE const abi::Launch& launch() const { return watch_.reporter_.launch; }
  GPU_SYNC_INLINE abi::GridState& state() const {
    return *platform::assume_global(launch().counters.grid);
  }
  GPU_SYNC_INLINE abi::BlockState& own_state() const { return block_state(launch(), grid_block()); }
  GPU_SYNC_INLINE bool failed() const { return watch_.failed_; }
  GPU_SYNC_INLINE bool sync_block(const CollectiveCall& call) {
    return watch_.sync_block(call.site);
  }

  GPU_SYNC_INLINE bool can_begin(const CollectiveCall& call) {
    return watch_.can_begin_collective(call.site);
  }

  GPU_SYNC_INLINE void fail_as_out_of_turn(Site site) {
    watch_.fail(abi::Fault::kOutOfTurn, site, 0, 0);
  }

  GPU_SYNC_INLINE void enter() {
    target_ = static_cast<uint32_t>(state().origin);
    if (thread_rank() == 0) clear(own_state());
  }

  // Called by the last thread to leave the grid. It restores the state that a launch expects,
  // however this one has ended.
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
    expire_tags(grid.tags, team_cells(launch()), grid_blocks() * abi::kTeamBytesPerBlock);
  }

  GPU_SYNC_INLINE uint32_t round() const { return round_; }
  GPU_SYNC_INLINE void next_round() { ++round_; }

  // Tells a report that the block has arrived in this round, although it is not waiting.
  GPU_SYNC_INLINE void record_split_arrival(WaitPoint wait_point) const {
    if (thread_rank() != 0) return;
    platform::store(&own_state().split_arrival, arrival_at(round_, wait_point));
  }

  // In `arrive`, `wait` and `sync`, only thread 0 releases and acquires. The `__syncthreads` puts
  // every thread's writes before its release, and the vote that ends the wait puts every thread's
  // reads after its acquire.

  GPU_SYNC_INLINE void arrive() {
    target_ += grid_blocks();
    __syncthreads();
    if (thread_rank() == 0 && !failed()) platform::add<Order::kRelease>(counter(), 1u);
    record_split_arrival(WaitPoint::kCounter);
  }

  GPU_SYNC_INLINE bool wait(const CollectiveCall& call) {
    return await_all(call, [&] { return platform::poll<true>(counter()); });
  }

  // Unlike `arrive`, this waits for the add's result before it polls. That keeps its polls from
  // delaying other blocks' adds, and the last block to arrive need not poll at all.
  GPU_SYNC_INLINE bool sync(const CollectiveCall& call) {
    target_ += grid_blocks();
    __syncthreads();
    return await_all(call, [&] { return platform::add_and_poll<true>(counter(), 1u) + 1; });
  }

  // The steps of a wait, which `SumExchange` uses too. The polling threads call `try_fast`, and the
  // block votes with `all_done`. Only if that fails do they call `wait_slow`, and the block
  // `sync_block`. So the usual path has few branches, each of which costs 10 ns.

  GPU_SYNC_INLINE void begin_wait() { check_is_due_ = false; }

  GPU_SYNC_INLINE void count_wait() { check_is_due_ = watch_.count_wait(); }

  // `is_met` tests the value last read, and `poll` reads again. Returns false if the slow path is
  // needed.
  template <class IsMet, class Poll>
  GPU_SYNC_INLINE bool try_fast(IsMet is_met, Poll poll) {
    count_wait();
    const auto ready = [&] { return poll(), is_met(); };
    return (is_met() || Watch::spin_fast(ready)) && !check_is_due_;
  }

  GPU_SYNC_INLINE bool all_done(bool is_done) { return watch_.all_done(is_done); }

  template <class Ready>
  GPU_SYNC_INLINE void wait_slow(WaitPoint wait_point, const CollectiveCall& call, Ready ready) {
    if (failed()) return;
    const auto record = [&] {
      record_long_wait(own_state(), round_, wait_point, call.fault, call.site);
    };
    const auto is_block_absent = [&] { return samples_absent_block(launch(), round_, wait_point); };
    // Every thread of the block has been through a barrier since it last did anything else.
    const uint32_t threads = thread_rank() == 0 ? thread_count() : 0;
    watch_.spin_slow(ready, check_is_due_, call.deadline, {call.fault, call.site, round_, threads},
                     hooks_of(record, is_block_absent, Nothing<abi::WaitProgress>{}));
  }

 private:
  // Only thread 0 calls this, so the offset is 0. If the compiler knew that every lane has the same
  // address, it would spend 50 ns on merging the lanes' adds.
  GPU_SYNC_INLINE uint32_t* counter() const { return &state().arrivals + threadIdx.x; }

  template <class FirstRead>
  GPU_SYNC_INLINE bool await_all(const CollectiveCall& call, FirstRead first_read) {
    uint32_t seen;
    // A signed difference stays right when the counter wraps.
    const auto is_full = [&] { return static_cast<int32_t>(seen - target_) >= 0; };
    const auto poll = [&] { seen = platform::poll<true>(counter()); };
    bool is_done = true;
    begin_wait();
    if (thread_rank() == 0 && !failed()) {
      seen = first_read();
      is_done = try_fast(is_full, poll);
      platform::acquire_polled();
    }
    if (all_done(is_done)) return true;

    if (thread_rank() == 0) {
      wait_slow(WaitPoint::kCounter, call, [&] { return poll(), is_full(); });
      platform::acquire_polled();
    }
    return sync_block(call);
  }

  Watch& watch_;
  uint32_t target_ = 0;
  uint32_t round_ = 0;
  bool check_is_due_ = false;
};

}  // namespace gpu_sync::detail
