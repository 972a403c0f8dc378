// `Watch`: spin waits that cannot hang. The other primitives wait in the same way.
//
// A wait that passes its deadline has *stalled*. A stall, a bad index or a cancel by the host
// *stops the stream*: every wait on that stream then fails soon, and the host gets an error. A wait
// that has failed returns false, and the kernel should then return.
#pragma once

#include "detail/cluster.cuh"
#include "detail/diagnosis.cuh"

namespace gpu_sync {

// How long one wait may last. `Deadline{}` means the deadline of the kernel's plan.
class Deadline {
 public:
  constexpr Deadline() = default;

  GPU_SYNC_INLINE static constexpr Deadline microseconds(uint64_t count) {
    return count < kPlan / 1000 ? Deadline(count * 1000) : cancel_only();
  }
  GPU_SYNC_INLINE static constexpr Deadline milliseconds(uint64_t count) {
    return count < kPlan / 1000 ? microseconds(count * 1000) : cancel_only();
  }
  // Only a cancel, or another wait's stall, ends the wait.
  GPU_SYNC_INLINE static constexpr Deadline cancel_only() { return Deadline(abi::kNoDeadline); }

 private:
  friend class Watch;

  static constexpr uint64_t kPlan = abi::kNoDeadline - 1;

  GPU_SYNC_INLINE explicit constexpr Deadline(uint64_t ns) : ns_(ns) {}

  // The timeout in nanoseconds, scaled by GPU_SYNC_DEADLINE.
  GPU_SYNC_INLINE uint64_t resolve(const abi::Launch& launch) const {
    if (ns_ == kPlan) return launch.deadline_ns;
    if (ns_ == abi::kNoDeadline || launch.deadline_scale == 1) return ns_;
    const float scaled = static_cast<float>(ns_) * launch.deadline_scale;
    // The comparison also fails for 0 × infinity, which must mean "off" too.
    return scaled < 0x1p63f ? static_cast<uint64_t>(scaled) : abi::kNoDeadline;
  }

  uint64_t ns_ = kPlan;
};

namespace detail {
// In place of abi::kFastPolls, for a wait whose polls are quick, or whose slow path costs much.
constexpr uint32_t kManyFastPolls = 256;

class Barrier;
class Endpoint;
class GridWatch;
class ScopedWatch;
struct Context;
}  // namespace detail

// Gives a kernel's own spin loops a deadline. Take it as a `Watch&` parameter.
//
// Each wait calls a predicate until that returns true. The wait returns false at its deadline, or
// soon after the host has cancelled or anything on the stream has failed. It adds no acquire, so
// the predicate must bring its own memory ordering. The predicate must not synchronise with other
// threads.
class Watch {
 public:
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // Called by the whole block, which gets one result. Thread 0 polls `predicate`.
  template <class Predicate>
  [[nodiscard]] GPU_SYNC_INLINE bool wait_until(Predicate predicate, Deadline deadline = {},
                                                Site site = Site::here()) {
    if (thread_rank() == 0) (void)thread_wait_until(predicate, deadline, site);
    return sync_block(site);
  }

  // Called by a whole warp, which gets one result. Lane 0 polls `predicate`.
  template <class Predicate>
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait_until(Predicate predicate, Deadline deadline = {},
                                                     Site site = Site::here()) {
    if (thread_rank() % detail::kWarpSize == 0) (void)thread_wait_until(predicate, deadline, site);
    return sync_warp(site);
  }

  // Called by one thread, for itself. Threads may get different results, so take care with any
  // `__syncthreads` that follows.
  template <class Predicate>
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait_until(Predicate predicate, Deadline deadline = {},
                                                       Site site = Site::here()) {
    spin(predicate, deadline, {abi::Fault::kWait, site}, detail::NoHooks{});
    return !failed_;
  }

  // As cooperative groups' `cluster.sync()`, with a deadline. Every thread of the cluster calls it,
  // and each block gets one result. With no clusters it is a block barrier. A `Watch` from a handle
  // has it only if that is a grid's.
  [[nodiscard]] GPU_SYNC_INLINE bool sync_cluster(Deadline deadline = {},
                                                  Site site = Site::here()) {
    using namespace detail;
    if (!reporter_.has_kernel_reporting()) fail(abi::Fault::kWrongShape, site, 0, 0);
    if (!sync_block(site)) return false;
    const uint32_t blocks = platform::cluster_size();
    ClusterBarrier& barrier = ClusterBarrier::of_block();
#pragma unroll 1
    for (uint32_t rank = thread_rank(); blocks > 1 && rank < blocks; rank += thread_count()) {
      barrier.arrivals.arrive_in(rank);
    }
    if (thread_rank() == 0) {
      const uint32_t target = barrier.target += blocks;
      int32_t missing = 0;
      const auto is_full = [&] {
        if (blocks > 1) missing = target - barrier.arrivals.poll();
        return missing <= 0;
      };
      const auto progress = [&] { return abi::WaitProgress{0, blocks, blocks - missing}; };
      spin(is_full, deadline, {abi::Fault::kClusterBarrier, site, 0, thread_count()},
           hooks_of(Nothing<>{}, [] { return has_peer_left(); }, progress), kManyFastPolls);
      platform::acquire_polled();
    }
    return sync_block(site);
  }

  // Waits until an mbarrier in the block's shared memory has completed its phase of that `parity`,
  // 0 or 1, and acquires as `mbarrier.try_wait.parity` does. Called by the whole block, which gets
  // one result. It needs compute capability 8.0, and stalls on an older GPU.
  [[nodiscard]] GPU_SYNC_INLINE bool wait_for_mbarrier(const uint64_t* mbarrier, uint32_t parity,
                                                       Deadline deadline = {},
                                                       Site site = Site::here()) {
    if (thread_rank() == 0) (void)thread_wait_for_mbarrier(mbarrier, parity, deadline, site);
    return sync_block(site);
  }

  // The same for a whole warp, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait_for_mbarrier(const uint64_t* mbarrier,
                                                            uint32_t parity, Deadline deadline = {},
                                                            Site site = Site::here()) {
    if (thread_rank() % detail::kWarpSize == 0)
      (void)thread_wait_for_mbarrier(mbarrier, parity, deadline, site);
    return sync_warp(site);
  }

  // The same for one thread, by itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait_for_mbarrier(const uint64_t* mbarrier,
                                                              uint32_t parity,
                                                              Deadline deadline = {},
                                                              Site site = Site::here()) {
    const auto is_complete = [&] { return platform::test_mbarrier(mbarrier, parity % 2); };
    spin(is_complete, deadline, {abi::Fault::kMbarrier, site}, detail::NoHooks{},
         detail::kManyFastPolls);
    if (__builtin_expect(!failed_, true)) return true;
    for (const uint32_t start = platform::nanoseconds();
         platform::nanoseconds() - start < abi::kLingerNs;) {
      __nanosleep(abi::kCheckIntervalNs);
    }
    return false;
  }

  // Whether the stream has stopped, so that the kernel should return. Called by the whole block,
  // which gets one result. Use it in long stretches of work that have no wait in them.
  [[nodiscard]] GPU_SYNC_INLINE bool is_stopped(Site site = Site::here()) {
    if (thread_rank() == 0 && !failed_) failed_ = detail::stop_requested(reporter_.launch);
    return !sync_block(site);
  }

 private:
  friend class detail::Barrier;
  friend class detail::Endpoint;
  friend class detail::GridWatch;
  friend class detail::ScopedWatch;
  friend struct detail::Context;

  // A kernel whose waits all succeed at once must still notice a stop. So one wait in
  // kWaitsPerClock reads the clock, and checks for a stop if a new period, of about a millisecond,
  // has begun.
  static constexpr uint32_t kWaitsPerClock = 8;
  static constexpr uint32_t kPeriodNs = 1 << 20;

  GPU_SYNC_INLINE explicit Watch(detail::Reporter& reporter) : reporter_(reporter) {}

  // A block barrier that returns false in every thread if any has failed. It also fails if a thread
  // has returned from the kernel, since that thread may have been the one to poll, or to supply a
  // value.
  GPU_SYNC_INLINE bool sync_block(Site site) {
    const uint32_t present = count_votes(!failed_);
    if (is_unanimous(present)) return true;
    return fail_vote(site, present);
  }

  // Whether the block may go on to plain block barriers and shuffles. In a `PersistentLoop` they
  // would hang on a thread that has returned from the body, since it has not exited. So there the
  // block votes first.
  GPU_SYNC_INLINE bool can_begin_collective(Site site) {
    return !is_repeating_ || sync_block(site);
  }

  // Fails the launch, and this thread's later waits. If this is the stream's first fault, it
  // returns true, and the caller may add to the report.
  GPU_SYNC_INLINE bool fail(abi::Fault fault, Site site, uint64_t value, uint64_t bound) {
    failed_ = true;
    return reporter_.fault(fault, site, value, bound);
  }

  // Called when only `present` threads of the block have voted that they are there and have not
  // failed.
  GPU_SYNC_INLINE bool fail_vote(Site site, uint32_t present) {
    // If the missing threads had failed, they have already stopped the stream, and this reports
    // nothing.
    if (!failed_) reporter_.fault(abi::Fault::kPartialBlock, site, present, thread_count());
    failed_ = true;
    return false;
  }

  // A block barrier that returns true if every thread is there, has not failed, and passes true.
  GPU_SYNC_INLINE bool all_done(bool is_done) {
    return is_unanimous(count_votes(is_done && !failed_));
  }

  GPU_SYNC_INLINE uint32_t count_votes(bool vote) const {
    return is_repeating_ ? platform::syncthreads_count_unaligned(vote) : __syncthreads_count(vote);
  }

  GPU_SYNC_INLINE bool is_unanimous(uint32_t votes) {
    if (__builtin_expect(votes != thread_count(), false)) return false;
    failed_ = false;  // It is false already. Saying so lets the compiler drop later tests.
    return true;
  }

  // As `sync_block`, for a warp.
  GPU_SYNC_INLINE bool sync_warp(Site site) {
    __syncwarp(detail::lane_mask());  // A vote alone would not order memory.
    const uint32_t present = __ballot_sync(detail::lane_mask(), !failed_);
    if (__builtin_expect(present == detail::lane_mask(), true)) return true;
    return fail_vote(site, thread_count() - detail::lane_count() + __popc(present));
  }

  // Counts a wait, and returns whether it must check for a stop even if its condition already
  // holds.
  GPU_SYNC_INLINE bool count_wait() {
    if (__builtin_expect(++period_and_waits_ % kWaitsPerClock != 0, true)) return false;
    const uint32_t last_period = period_and_waits_ - kWaitsPerClock;
    period_and_waits_ = platform::nanoseconds() & -kPeriodNs;
    return last_period != 0 && last_period != period_and_waits_;
  }

  // The library's spin loop, for one thread. It polls `ready`, and sets `failed_` if the wait
  // fails. `hooks` is a `detail::Hooks`.
  template <class Ready, class WaitHooks>
  GPU_SYNC_INLINE void spin(Ready& ready, Deadline deadline, const detail::Wait& wait,
                            const WaitHooks& hooks, uint32_t fast_polls = abi::kFastPolls) {
    if (failed_) return;
    const bool check_is_due = count_wait();
    if (__builtin_expect(!check_is_due && spin_fast(ready, fast_polls), true)) return;
    spin_slow(ready, check_is_due, deadline, wait, hooks);
  }

  // The fast path of `spin`: a few polls, with no look at the clock. Returns whether `ready` held.
  template <class Ready>
  GPU_SYNC_INLINE static bool spin_fast(Ready& ready, uint32_t most = abi::kFastPolls) {
#pragma unroll 1
    for (uint32_t polls = 0; polls < most; ++polls) {
      if (__builtin_expect(ready(), true)) return true;
    }
    return false;
  }

  // The slow path of `spin`, which keeps time and checks for a stop. The thread must not have
  // failed.
  template <class Ready, class WaitHooks>
  GPU_SYNC_INLINE void spin_slow(Ready& ready, bool check_is_due, Deadline deadline,
                                 const detail::Wait& wait, const WaitHooks& hooks) {
    const abi::Launch& launch = reporter_.launch;
    const uint64_t timeout_ns = deadline.resolve(launch);
    uint32_t checked_at = platform::nanoseconds() - (check_is_due ? abi::kCheckIntervalNs : 0);
    detail::Diagnosis diagnosis;
    while (true) {
      const uint32_t gap = platform::nanoseconds() - checked_at;
      if (gap >= abi::kCheckIntervalNs) {
        failed_ = detail::stop_requested(launch);
        if (failed_) break;
        hooks.on_check();
        checked_at += gap;
        const uint32_t max_gap = timeout_ns / abi::kMinChecks < abi::kMaxGapNs
                                     ? static_cast<uint32_t>(timeout_ns) / abi::kMinChecks + 1
                                     : abi::kMaxGapNs;
        // Time does not count while the host process is paused, as by a debugger: the wait may be
        // for the host.
        if (!platform::load(&launch.state->is_host_paused))
          diagnosis.add_time(gap < max_gap ? gap : max_gap);
        if (__builtin_expect(diagnosis.has_lasted(abi::kSuspectNs), false)) {
          diagnosis.check(reporter_, wait, timeout_ns, hooks);
        }
      }
      if (ready()) break;
      if (!diagnosis.is_past(timeout_ns)) continue;
      failed_ = true;
      if (reporter_.stall(wait.fault, wait.site, timeout_ns, wait.round)) {
        reporter_.report().progress = hooks.progress();
        reporter_.report().deadlock = diagnosis.deadlock();
      }
      break;
    }
    diagnosis.end(launch, wait);
  }

  detail::Reporter& reporter_;
  bool failed_ = false;
  // Whether a `PersistentLoop` calls the kernel's body. A thread that returns from the body then
  // does not exit, but votes at another block barrier, which `__syncthreads_count` does not allow.
  bool is_repeating_ = false;
  // The start of the period in which the clock was last read, plus the number of waits since.
  uint32_t period_and_waits_ = 0;
};

}  // namespace gpu_sync
