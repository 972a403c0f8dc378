// `Grid`: barriers, all-reduces and scans across a cooperative grid, whose blocks are all resident
// and so may wait for each other. It takes the place of cooperative groups' `grid.sync()`.
#pragma once

#include "detail/all_reduce.cuh"
#include "detail/barrier.cuh"
#include "operations.cuh"
#include "team.cuh"

namespace gpu_sync {

namespace detail {
class ScopedGrid;
}  // namespace detail

// An all-reduce at which the block has arrived. Pass it to `Grid::all_reduce_wait`.
template <class Op, bool kOrdered, class Values>
class [[nodiscard]] PendingAllReduce {
  friend class Grid;

  GPU_SYNC_INLINE explicit PendingAllReduce(uint32_t round) : round_(round) {}

  uint32_t round_;
};

// Take it as a `Grid&` parameter; the kernel then needs a cooperative plan.
//
// Every thread of every block makes the same calls in the same order. A call gives one result for
// the whole block: false at its deadline, or soon after the host has cancelled or anything on the
// stream has failed. The kernel should then return.
class Grid {
 public:
  Grid(const Grid&) = delete;
  Grid& operator=(const Grid&) = delete;

  // Waits for every block. What any thread wrote before it, every thread can read after it.
  [[nodiscard]] GPU_SYNC_INLINE bool sync(Deadline deadline = {}, Site site = Site::here()) {
    const detail::CollectiveCall call{abi::Fault::kBarrier, deadline, site};
    return begin_round(call) && barrier().sync(call);
  }

  // The first half of `sync`: publishes this block's writes, and returns without waiting.
  GPU_SYNC_INLINE void arrive(Site site = Site::here()) {
    if (!begin_round({abi::Fault::kBarrier, {}, site})) return;
    barrier().arrive();
    is_wait_pending_ = true;
  }

  // The second half of `sync`: waits until every block has arrived. If the kernel leaves it out,
  // the grid's next call waits first.
  [[nodiscard]] GPU_SYNC_INLINE bool wait(Deadline deadline = {}, Site site = Site::here()) {
    if (is_reduce_pending_) barrier().fail_as_out_of_turn(site);
    is_wait_pending_ = false;
    return barrier().wait({abi::Fault::kBarrier, deadline, site});
  }

  // Replaces each thread's value with the reduction of all threads' values, and orders memory as
  // `sync` does. `values` is a 32- or 64-bit integer or float, or an array of them, which is
  // reduced element by element. Up to four elements take one round trip. After a false result,
  // `values` holds nothing useful.
  template <class Op = Sum, class Values>
  [[nodiscard]] GPU_SYNC_INLINE bool all_reduce(Values& values, Deadline deadline = {},
                                                Site site = Site::here()) {
    return reduce<Op, true>(values, {abi::Fault::kAllReduce, deadline, site});
  }

  // As `all_reduce`, but it orders no other memory, which makes a sum faster.
  template <class Op = Sum, class Values>
  [[nodiscard]] GPU_SYNC_INLINE bool all_reduce_relaxed(Values& values, Deadline deadline = {},
                                                        Site site = Site::here()) {
    return reduce<Op, false>(values, {abi::Fault::kAllReduce, deadline, site});
  }

  // The first half of `all_reduce`, for up to four values: it contributes them, and returns without
  // waiting. The block's next barrier or all-reduce across the grid must be `all_reduce_wait`.
  template <class Op = Sum, class Values>
  GPU_SYNC_INLINE auto all_reduce_arrive(const Values& values, Site site = Site::here()) {
    return arrive_with<Op, true>(values, site);
  }

  // The first half of `all_reduce_relaxed`.
  template <class Op = Sum, class Values>
  GPU_SYNC_INLINE auto all_reduce_arrive_relaxed(const Values& values, Site site = Site::here()) {
    return arrive_with<Op, false>(values, site);
  }

  // The second half: waits until every block has arrived, and sets `values` to the reduction.
  template <class Op, bool kOrdered, class Values>
  [[nodiscard]] GPU_SYNC_INLINE bool all_reduce_wait(PendingAllReduce<Op, kOrdered, Values> pending,
                                                     Values& values, Deadline deadline = {},
                                                     Site site = Site::here()) {
    if (!is_reduce_pending_ || pending.round_ != barrier().round())
      barrier().fail_as_out_of_turn(site);
    is_reduce_pending_ = false;
    return reduce<Op, kOrdered, Halves::kWait>(values, {abi::Fault::kAllReduce, deadline, site});
  }

  // Replaces each thread's value with the sum over the grid's earlier threads, in the order of
  // their blocks and then of their ranks, and sets `total` to the sum over all of them. It takes
  // the same numbers as `all_reduce`, but no arrays, and orders memory as `sync` does.
  template <class T>
  [[nodiscard]] GPU_SYNC_INLINE bool exclusive_scan(T& value, T& total, Deadline deadline = {},
                                                    Site site = Site::here()) {
    return whole_.exclusive_scan(value, total, deadline, site);
  }

  // As `exclusive_scan`, but it orders no other memory, which makes it faster.
  template <class T>
  [[nodiscard]] GPU_SYNC_INLINE bool exclusive_scan_relaxed(T& value, T& total,
                                                            Deadline deadline = {},
                                                            Site site = Site::here()) {
    return whole_.exclusive_scan_relaxed(value, total, deadline, site);
  }

  // The blocks whose index differs from this one's only in x.
  GPU_SYNC_INLINE Team& row() { return row_; }

  // The blocks whose index differs from this one's only in y.
  GPU_SYNC_INLINE Team& column() { return column_; }

 private:
  friend class detail::ScopedGrid;
  friend struct detail::Context;

  using Halves = detail::Halves;

  GPU_SYNC_INLINE explicit Grid(Watch& watch)
      : all_reduce_(watch),
        row_(watch, Team::kRow),
        column_(watch, Team::kColumn),
        whole_(watch, Team::kWholeGrid) {}

  GPU_SYNC_INLINE detail::Barrier& barrier() { return all_reduce_.barrier(); }

  GPU_SYNC_INLINE void enter() {
    barrier().enter();
    row_.enter();
    column_.enter();
    whole_.enter();
  }

  GPU_SYNC_INLINE void leave() const {
    row_.round_.finish();
    column_.round_.finish();
    whole_.round_.finish();
  }

  GPU_SYNC_INLINE bool begin_round(const detail::CollectiveCall& call) {
    // If either of these fails, so does the round that follows, which returns false for both.
    if (is_reduce_pending_) barrier().fail_as_out_of_turn(call.site);
    if (is_wait_pending_) (void)wait(call.deadline, call.site);
    barrier().next_round();
    return barrier().can_begin(call);
  }

  template <class Op, bool kOrdered, Halves kHalves = Halves::kBoth, class Values>
  GPU_SYNC_INLINE bool reduce(Values& values, const detail::CollectiveCall& call) {
    return detail::for_each_batch<Op>(values, [&](auto& batch) GPU_SYNC_INLINE_LAMBDA {
      if (!(kHalves == Halves::kWait ? barrier().can_begin(call) : begin_round(call))) return false;
      if constexpr (std::is_same_v<Op, Sum>) {
        return all_reduce_.sum<kOrdered, kHalves>(batch, call);
      } else {
        return all_reduce_.min_max<std::is_same_v<Op, Min>, kHalves>(batch, call);
      }
    });
  }

  template <class Op, bool kOrdered, class Values>
  GPU_SYNC_INLINE PendingAllReduce<Op, kOrdered, Values> arrive_with(const Values& values,
                                                                     Site site) {
    static_assert(std::extent_v<Values> <= abi::kMaxReduceValues,
                  "a split all-reduce takes at most four values");
    // The first half does not write them. If it fails, so does the second.
    reduce<Op, kOrdered, Halves::kArrive>(const_cast<Values&>(values),
                                          {abi::Fault::kAllReduce, {}, site});
    is_reduce_pending_ = true;
    return PendingAllReduce<Op, kOrdered, Values>(barrier().round());
  }

  detail::AllReduce all_reduce_;
  Team row_;
  Team column_;
  Team whole_;
  bool is_wait_pending_ = false;
  bool is_reduce_pending_ = false;
};

}  // namespace gpu_sync
