// `Grid`: barriers and all-reduces across a cooperative grid, whose blocks are all resident and so
// may wait for each other. It takes the place of cooperative groups' `grid.sync()`.
#pragma once

#include "detail/all_reduce.cuh"
#include "detail/barrier.cuh"

namespace gpu_sync {

// The operations of `Grid::all_reduce`.
struct Sum;  // Integers wrap. Floats give the same bits for the same input and launch shape.
struct Min;  // NaN wins, and -0.0 is below 0.0.
struct Max;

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
    if (thread_rank() == 0)
      platform::store(&barrier().own_state().split_arrival, barrier().round());
    is_wait_pending_ = true;
  }

  // The second half of `sync`: waits until every block has arrived. If the kernel leaves it out,
  // the grid's next call waits first.
  [[nodiscard]] GPU_SYNC_INLINE bool wait(Deadline deadline = {}, Site site = Site::here()) {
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

 private:
  friend struct detail::Context;

  GPU_SYNC_INLINE explicit Grid(Watch& watch) : all_reduce_(watch) {}

  GPU_SYNC_INLINE detail::Barrier& barrier() { return all_reduce_.barrier(); }

  GPU_SYNC_INLINE bool begin_round(const detail::CollectiveCall& call) {
    // If this wait fails, so does the round that follows, which returns false for both.
    if (is_wait_pending_) (void)wait(call.deadline, call.site);
    barrier().next_round();
    return barrier().can_begin(call);
  }

  template <class Op, bool kOrdered, class T>
  GPU_SYNC_INLINE bool reduce(T& value, const detail::CollectiveCall& call) {
    return reduce_batch<Op, kOrdered, 1>(&value, call);
  }

  template <class Op, bool kOrdered, uint32_t kDone = 0, class T, size_t kCount>
  GPU_SYNC_INLINE bool reduce(T (&values)[kCount], const detail::CollectiveCall& call) {
    if constexpr (kCount - kDone <= abi::kMaxReduceValues) {
      return reduce_batch<Op, kOrdered, kCount - kDone>(values + kDone, call);
    } else {
      return reduce_batch<Op, kOrdered, abi::kMaxReduceValues>(values + kDone, call) &&
             reduce<Op, kOrdered, kDone + abi::kMaxReduceValues>(values, call);
    }
  }

  template <class Op, bool kOrdered, uint32_t kCount, class T>
  GPU_SYNC_INLINE bool reduce_batch(T* values, const detail::CollectiveCall& call) {
    static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                  "all_reduce takes 32- and 64-bit integers and floats");
    if (!begin_round(call)) return false;
    T(&batch)[kCount] = *reinterpret_cast<T(*)[kCount]>(values);
    if constexpr (std::is_same_v<Op, Sum>) {
      return all_reduce_.sum<kOrdered>(batch, call);
    } else {
      static_assert(std::is_same_v<Op, Min> || std::is_same_v<Op, Max>, "use Sum, Min or Max");
      return all_reduce_.min_max<std::is_same_v<Op, Min>>(batch, call);
    }
  }

  detail::AllReduce all_reduce_;
  bool is_wait_pending_ = false;
};

}  // namespace gpu_sync
