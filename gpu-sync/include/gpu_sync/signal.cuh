// Signals: arrays of counters that only rise, like timeline semaphores. A `Notifier` adds to one,
// and a `Listener` waits until it has reached a count. The two may be in different kernels, and the
// host may be either. For a flag, add 1 and wait for 1.
#pragma once

#include "detail/endpoint.cuh"
#include "detail/parameter.cuh"

namespace gpu_sync {
namespace detail {

// Whether the index is in bounds and the signal is in device memory. That is the usual case, and
// this tests for it with one branch.
GPU_SYNC_INLINE bool is_on_device(const abi::RawSignals& signals, Index index) {
  return index.value < (signals.host ? 0 : signals.size);
}

}  // namespace detail

class LaunchSignals;

// Adds to signals. What was written before a call is visible to whoever waits for that call.
//
// It adds nothing once its stream has stopped: after a stall, a bad index, or a cancel that a wait
// has noticed. So no listener takes a failed kernel's output for a result.
class Notifier : detail::Endpoint {
 public:
  GPU_SYNC_INLINE size_t size() const { return raw_.size; }

  // Called by the whole block. It adds `count` once, and publishes every thread's writes.
  GPU_SYNC_INLINE void notify(detail::Index index, uint64_t count = 1) const {
    if (sync_block(index.site) && thread_rank() == 0) thread_notify(index, count);
  }

  // Called by one thread. It adds `count`, and publishes that thread's writes.
  GPU_SYNC_INLINE void thread_notify(detail::Index index, uint64_t count = 1) const {
    if (__builtin_expect(detail::is_on_device(raw_, index), true)) {
      // After a stop, adding 0 is quicker than a branch.
      const unsigned long long addend = release(false) ? count : 0;
      // Always 0. If the compiler knew that every lane has the same address, it would merge their
      // adds, which costs 30 ns a round trip.
      const uint32_t offset = threadIdx.x >= blockDim.x;
      platform::add<detail::Order::kRelaxed>(&raw_.cells[index.value].count + offset, addend);
    } else if (check_index(abi::Fault::kNoSuchSignal, index, size()) && release(true)) {
      // The host and the device each add to a word of their own, since over PCIe they could lose
      // each other's updates.
      atomicAdd_system(&raw_.host[index.value].by_device, 0ull + count);
    }
  }

 private:
  friend class LaunchSignals;
  friend struct detail::Parameter<Notifier>;

  GPU_SYNC_INLINE Notifier(Watch& watch, const abi::RawSignals& raw) : Endpoint(watch), raw_(raw) {}

  abi::RawSignals raw_;
};

// Waits until a signal is at least `count`, and acquires what its notifiers wrote.
//
// A wait returns false if it stalls, if the stream has stopped, or if the index is out of bounds.
// The kernel should then return.
class Listener : detail::Endpoint {
 public:
  GPU_SYNC_INLINE size_t size() const { return raw_.size; }

  // Called by the whole block, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool wait(detail::Index index, uint64_t count = 1,
                                          Deadline deadline = {}) const {
    bool check_is_due = false;
    if (all_done(thread_rank() != 0 || wait_fast(index, count, check_is_due))) return true;
    // After that vote, no thread of the block can be about to notify anyone.
    if (thread_rank() == 0) wait_slow(index, count, deadline, check_is_due, thread_count());
    return sync_block(index.site);
  }

  // Called by a whole warp, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait(detail::Index index, uint64_t count = 1,
                                               Deadline deadline = {}) const {
    __syncwarp(detail::lane_mask());
    bool check_is_due = false;
    if (thread_rank() % detail::kWarpSize == 0 && !wait_fast(index, count, check_is_due)) {
      wait_slow(index, count, deadline, check_is_due, detail::lane_count());
    }
    return sync_warp(index.site);
  }

  // Called by one thread, for itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait(detail::Index index, uint64_t count = 1,
                                                 Deadline deadline = {}) const {
    bool check_is_due = false;
    if (__builtin_expect(wait_fast(index, count, check_is_due), true)) return true;
    wait_slow(index, count, deadline, check_is_due, 1);
    return !failed();
  }

 private:
  friend class LaunchSignals;
  friend struct detail::Parameter<Listener>;

  GPU_SYNC_INLINE Listener(Watch& watch, const abi::RawSignals& raw) : Endpoint(watch), raw_(raw) {}

  // A few polls of a signal in device memory. Returns false if `wait_slow` is needed.
  GPU_SYNC_INLINE bool wait_fast(detail::Index index, uint64_t count, bool& check_is_due) const {
    const auto is_raised = [&] {
      return platform::poll<true>(&raw_.cells[index.value].count) >= count;
    };
    check_is_due = count_wait();
    if (__builtin_expect(detail::is_on_device(raw_, index) & !failed() & !check_is_due, true) &&
        spin_fast(is_raised)) {
      platform::acquire_polled();
      return true;
    }
    return false;
  }

  // `threads` can do nothing until it returns.
  GPU_SYNC_INLINE void wait_slow(detail::Index index, uint64_t count, Deadline deadline,
                                 bool check_is_due, uint32_t threads) const {
    using namespace detail;
    if (!check_index(abi::Fault::kNoSuchSignal, index, size())) return;
    uint64_t seen = 0;
    const auto key = reinterpret_cast<uint64_t>(raw_.cells);
    const auto progress = [&] { return abi::WaitProgress{index.value, count, seen}; };
    spin_slow(
        check_is_due, {abi::Fault::kSignal, index.site, 0, threads, key}, deadline,
        [&] { return (seen = poll(index.value, count)) >= count; },
        hooks_of(Nothing<>{}, Nothing<bool>{}, progress));
    platform::acquire_polled();
  }

  // Reads the signal's count. For a signal in host memory, the cell caches the highest count that
  // any thread has read there.
  GPU_SYNC_INLINE uint64_t poll(size_t index, uint64_t wanted) const {
    using namespace detail;
    abi::SignalCell& cell = raw_.cells[index];
    if (!raw_.host) return platform::poll<true>(&cell.count);

    uint64_t seen = platform::load<Order::kAcquire, Scope::kSystem>(&cell.count);
    if (seen >= wanted) return seen;
    try_with_lock(cell.poll_lock, [&] {
      const abi::HostSignal& words = raw_.host[index];
      const uint64_t now = platform::load<Order::kRelaxed, Scope::kSystem>(&words.by_device) +
                           platform::load<Order::kRelaxed, Scope::kSystem>(&words.by_host);
      if (now <= seen) return;
      // Acquires from the notifier, and releases to the threads that read the cached count.
      __threadfence_system();
      atomicMax_system(&cell.count, 0ull + now);
      seen = now;
    });
    return seen;
  }

  abi::RawSignals raw_;
};

// Signals that are 0 at the start of each launch or replay, so a kernel keeps no count of its
// launches. They are for the blocks of one grid, or the members of one group.
class LaunchSignals : public Notifier, public Listener {
 public:
  using Notifier::size;

 private:
  friend struct detail::Parameter<LaunchSignals>;

  GPU_SYNC_INLINE LaunchSignals(Watch& watch, const abi::RawSignals& raw)
      : Notifier(watch, raw), Listener(watch, raw) {}
};

namespace detail {

template <>
struct Parameter<LaunchSignals>
    : Description<abi::RawTagged, void, Flag::kWaits, Flag::kRaisesSignals, Flag::kHasTags> {
  static constexpr const char* kKind = "&LaunchSignals";

  // Launches alternate between two sets of signals, and each zeroes the set that it does not use.
  GPU_SYNC_INLINE static LaunchSignals make(Context& context, const void* wire) {
    const auto& raw = *static_cast<const abi::RawTagged*>(wire);
    abi::TaggedState* state = platform::assume_global(raw.state);
    auto* cells = reinterpret_cast<abi::SignalCell*>(state + 1);
    const size_t set = state->tags.origin / abi::kTagStep % 2;
    // Atomic, since each member of a group does it.
    for (size_t i : grid_stride(raw.size))
      platform::store(&cells[(1 - set) * raw.size + i].count, 0ull);
    return {context.watch, {cells + set * raw.size, nullptr, raw.size}};
  }
};

template <>
struct Parameter<Notifier> : Description<abi::RawSignals, void, Flag::kRaisesSignals,
                                         Flag::kHasPartners, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Notifier";

  GPU_SYNC_INLINE static Notifier make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawSignals*>(wire)};
  }
};

template <>
struct Parameter<Listener>
    : Description<abi::RawSignals, void, Flag::kWaits, Flag::kHasPartners, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Listener";

  GPU_SYNC_INLINE static Listener make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawSignals*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
