// The barrier of a cooperative grid. Thread 0 of each block adds 1 to a counter, and polls it until
// it has risen by the number of blocks. The counter is reset only between launches.
//
// A *small* grid is one block, or one cluster whose blocks have a thread for each block. There each
// block has a copy of the counter in its shared memory, to which one thread of every block adds.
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

constexpr uint32_t kMaxSmallBlocks = 16;

// A block's shared memory for a grid that is one cluster.
struct SmallGrid {
  GPU_SYNC_INLINE static SmallGrid& of_block() {
    __shared__ SmallGrid grid;
    return grid;
  }

  uint64_t sums[2];  // The mbarriers of small_sum.cuh.
  ClusterCounter arrivals;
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

  // A barrier of the cluster must follow, if there is one.
  GPU_SYNC_INLINE void enter() {
    target_ = static_cast<uint32_t>(state().origin);
    const uint32_t blocks = grid_blocks();
    const bool is_small = blocks == platform::cluster_size() &&
                          blocks <= min(thread_count(), platform::kMaxClusterBlocks);
    small_blocks_ = platform::opaque(is_small ? blocks : 0);
    if (thread_rank() != 0) return;
    clear(own_state());
    SmallGrid& small = SmallGrid::of_block();
    small.arrivals.count = target_;
    for (uint64_t& mbarrier : small.sums) platform::init_mbarrier(&mbarrier);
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

  // The blocks of a small grid, or else 0.
  GPU_SYNC_INLINE uint32_t small_blocks() const { return small_blocks_; }
  GPU_SYNC_INLINE bool is_small() const { return __builtin_expect(small_blocks_ != 0, false); }

  GPU_SYNC_INLINE uint32_t round() const { return round_; }
  GPU_SYNC_INLINE void next_round() { ++round_; }

  // Tells a report that the block has arrived in this round, although it is not waiting.
  GPU_SYNC_INLINE void record_split_arrival(WaitPoint wait_point) const {
    if (thread_rank() != 0) return;
    platform::store(&own_state().split_arrival, arrival_at(round_, wait_point));
  }

  // In `arrive`, `wait` and `sync`, only the first threads release and acquire. The
  // `__syncthreads` puts every thread's writes before a release, and the vote that ends the wait
  // puts every thread's reads after an acquire.

  GPU_SYNC_INLINE void arrive() {
    target_ += grid_blocks();
    __syncthreads();
    if (is_small()) {
      if (thread_rank() < small_blocks_ && !failed()) arrive_in_small_grid();
    } else if (thread_rank() == 0 && !failed()) {
      platform::add<Order::kRelease>(counter(), 1u);
    }
    record_split_arrival(WaitPoint::kCounter);
  }

  GPU_SYNC_INLINE bool wait(const CollectiveCall& call) { return await_all<true>(call); }

  GPU_SYNC_INLINE bool sync(const CollectiveCall& call) {
    target_ += grid_blocks();
    __syncthreads();
    return await_all<false>(call);
  }

  // Ends a wait whose fast path has given the thread `is_done`. The block gets one result.
  template <class Ready>
  GPU_SYNC_INLINE bool finish_wait(bool is_done, WaitPoint wait_point, const CollectiveCall& call,
                                   Ready ready) {
    if (all_done(is_done)) return true;
    if (thread_rank() == 0) {
      wait_slow(wait_point, call, ready);
      platform::acquire_polled();
    }
    return sync_block(call);
  }

  // The steps of a wait, which `SumExchange` uses too. The polling threads call `try_fast`, and the
  // block votes with `all_done`. Only if that fails do they call `wait_slow`, and the block
  // `sync_block`. So the usual path has few branches, each of which costs 10 ns.

  GPU_SYNC_INLINE void begin_wait() { check_is_due_ = false; }

  GPU_SYNC_INLINE void count_wait() { check_is_due_ = watch_.count_wait(); }

  // `is_met` tests the value last read, and `poll` reads again. Returns false if the slow path is
  // needed.
  template <class IsMet, class Poll>
  GPU_SYNC_INLINE bool try_fast(IsMet is_met, Poll poll, uint32_t polls = abi::kFastPolls) {
    count_wait();
    const auto ready = [&] { return poll(), is_met(); };
    return (is_met() || Watch::spin_fast(ready, polls)) && !check_is_due_;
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

  GPU_SYNC_INLINE void arrive_in_small_grid() const {
    if (small_blocks_ > 1) SmallGrid::of_block().arrivals.arrive_in(thread_rank());
  }

  GPU_SYNC_INLINE uint32_t poll_small_grid() const {
    const uint32_t count = SmallGrid::of_block().arrivals.poll();
    return small_blocks_ > 1 ? count : target_;
  }

  template <bool kHasArrived>
  GPU_SYNC_INLINE bool await_all(const CollectiveCall& call) {
    uint32_t seen;
    // A signed difference stays right when the counter wraps.
    const auto is_full = [&] { return static_cast<int32_t>(seen - target_) >= 0; };
    const auto poll = [&] { seen = platform::poll<true>(counter()); };
    const auto poll_small = [&] { seen = poll_small_grid(); };
    bool is_done = true;
    begin_wait();
    if (is_small()) {
      if (thread_rank() < small_blocks_ && !failed()) {
        if (!kHasArrived) arrive_in_small_grid();
        poll_small();
        is_done = try_fast(is_full, poll_small, kManyFastPolls);
        platform::acquire_polled();
      }
    } else if (thread_rank() == 0 && !failed()) {
      // Waiting for the add's result keeps this block's polls from delaying other blocks' adds, and
      // the last block to arrive need not poll at all.
      kHasArrived ? poll() : void(seen = platform::add_and_poll<true>(counter(), 1u) + 1);
      is_done = try_fast(is_full, poll);
      platform::acquire_polled();
    }
    return finish_wait(is_done, WaitPoint::kCounter, call,
                       [&] { return is_small() ? poll_small() : poll(), is_full(); });
  }

  Watch& watch_;
  uint32_t target_ = 0;
  uint32_t round_ = 0;
  uint32_t small_blocks_ = 0;
  bool check_is_due_ = false;
};

}  // namespace gpu_sync::detail
