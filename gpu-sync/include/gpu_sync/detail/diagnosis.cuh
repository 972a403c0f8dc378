// What a wait does once it has lasted a while: it finds out whether it can ever end, and in time it
// tells the host what it is waiting for.
#pragma once

#include "census.cuh"

namespace gpu_sync::detail {

// What a wait is for.
struct Wait {
  abi::Fault fault;
  Site site;
  uint32_t round = 0;  // Of a grid's barrier or all-reduce.
  // The threads that can do nothing until it ends, or 0 if that is not for the census to count:
  // nobody knows what may end a wait on a predicate.
  uint32_t threads = 0;
  uint64_t key = 0;  // See `abi::StatusRecord::deadlocked`.
};

// The callbacks of a wait.
template <class OnCheck, class IsBlockAbsent, class GetProgress>
struct Hooks {
  OnCheck on_check;  // Called now and then while the wait lasts.
  // Whether a block that the wait needs has exited, or waits elsewhere.
  IsBlockAbsent is_block_absent;
  GetProgress progress;  // Gives the numbers for a report.
};

// A callback that gives a zero `T`.
template <class T = void>
struct Nothing {
  GPU_SYNC_INLINE T operator()() const { return T(); }
};

using NoHooks = Hooks<Nothing<>, Nothing<bool>, Nothing<abi::WaitProgress>>;

template <class OnCheck, class IsBlockAbsent, class GetProgress>
GPU_SYNC_INLINE Hooks<OnCheck, IsBlockAbsent, GetProgress> hooks_of(OnCheck on_check,
                                                                    IsBlockAbsent is_block_absent,
                                                                    GetProgress progress) {
  return {on_check, is_block_absent, progress};
}

// How long a wait has lasted, and what has been done about that.
class Diagnosis {
 public:
  GPU_SYNC_INLINE bool has_lasted(uint64_t nanoseconds) const { return state_ >= nanoseconds; }
  GPU_SYNC_INLINE bool is_past(uint64_t timeout_ns) const { return state_ > timeout_ns; }
  GPU_SYNC_INLINE void add_time(uint32_t nanoseconds) { state_ += (nanoseconds | kFlags) + 1; }

  // Called now and then once the wait has lasted kSuspectNs. If it can never end, this skips to
  // just before its timeout.
  template <class WaitHooks>
  GPU_SYNC_INLINE void check(const Reporter& reporter, const Wait& wait, uint64_t timeout_ns,
                             const WaitHooks& hooks) {
    const abi::Launch& launch = reporter.launch;
    if (wait.threads) {
      if (!(state_ & kIsCounted)) census::block(wait.threads);
      state_ |= kIsCounted;
      census::take(launch, reporter.has_grid());
    }
    if (state_ & kDeadlock) return;
    if (has_lasted(abi::kLongWaitNs)) show(launch, wait, hooks);
    if (timeout_ns == abi::kNoDeadline) return;
    if (hooks.is_block_absent())
      state_ |= uint32_t(abi::Deadlock::kBlockAbsent);
    else if (wait.threads) {
      const uint64_t key = platform::load(&launch.state->deadlocked);
      if (key == abi::kEveryKey) state_ |= uint32_t(abi::Deadlock::kCycle);
      if (wait.key && key == wait.key) state_ |= uint32_t(abi::Deadlock::kPeerGone);
    }
    if (state_ & kDeadlock && !has_lasted(timeout_ns - kGraceNs)) {
      state_ = ((timeout_ns - kGraceNs) & ~uint64_t{kFlags}) | (state_ & kFlags);
    }
  }

  // An `abi::Deadlock`.
  GPU_SYNC_INLINE uint32_t deadlock() const { return state_ & kDeadlock; }

  // Called when the wait ends, however it does.
  GPU_SYNC_INLINE void end(const abi::Launch& launch, const Wait& wait) const {
    if (state_ & kIsCounted) census::unblock(launch, wait.threads);
    if (!(state_ & kIsShown)) return;
    stamp(launch, 0);
    platform::store<Order::kRelease, Scope::kSystem>(&launch.state->has_long_wait, 0u);
  }

 private:
  // The low bits of the time are flags, which would otherwise take a register each.
  static constexpr uint32_t kDeadlock = 3;
  static constexpr uint32_t kIsCounted = 4;  // By the census.
  static constexpr uint32_t kIsShown = 8;    // In the status page.
  static constexpr uint32_t kFlags = 15;
  // A wait that can never end polls for this much longer. What its last peer did may still be on
  // its way, and the other blocks of a barrier then have time to say where they are.
  static constexpr uint32_t kGraceNs = 120'000'000;

  // Describes the wait to the host, unless the stream has a long wait already.
  template <class WaitHooks>
  GPU_SYNC_INLINE void show(const abi::Launch& launch, const Wait& wait, const WaitHooks& hooks) {
    uint32_t* claim = &platform::assume_global(launch.state)->has_long_wait;
    if (platform::load(claim) || atomicExch(claim, 1u)) return;
    state_ |= kIsShown;
    // The host must see the last wait's stamp cleared before any of these stores.
    __threadfence_system();
    abi::Report& record = platform::assume_global(launch.record)->long_wait;
    record.sequence = sequence_of(launch);
    record.kernel = launch.kernel;
    record.fault = wait.fault;
    record.bound = wait.round;
    record.line = wait.site.line;
    record.thread = thread_rank();
    record.block = block_rank();
    record.progress = hooks.progress();
    write_file_name(record, wait.site.file);
    stamp(launch, platform::nanoseconds() | 1);
  }

  GPU_SYNC_INLINE static void stamp(const abi::Launch& launch, uint64_t value) {
    platform::store<Order::kRelease, Scope::kSystem>(&launch.record->long_wait_stamp, value);
  }

  uint64_t state_ = 0;
};

}  // namespace gpu_sync::detail
