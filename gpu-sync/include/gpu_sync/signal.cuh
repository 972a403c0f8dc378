// Arrays of counters that only rise. A flag is a counter that is awaited at 1.
#pragma once

#include "detail/endpoint.cuh"

namespace gpu_sync {
namespace detail {

// The usual case, which one branch tells from all the others.
GPU_SYNC_INLINE bool is_on_device(const abi::RawSignals& signals, Index index) {
  return index.value < (signals.host ? 0 : signals.size);
}

}  // namespace detail

// The end that raises signals. What was written before a call is visible to whoever waits for it.
//
// It raises nothing once its stream has stopped: after a stall, a bad index, or a cancel that a
// wait has noticed.
class Notifier : detail::Endpoint {
 public:
  GPU_SYNC_INLINE size_t size() const { return raw_.size; }

  // Called by the whole block. It adds `count` once, and publishes every thread's writes.
  GPU_SYNC_INLINE void notify(detail::Index index, uint64_t count = 1) const {
    if (sync_block(index.site) && thread_rank() == 0) thread_notify(index, count);
  }

  // Called by one thread. It publishes that thread's writes.
  GPU_SYNC_INLINE void thread_notify(detail::Index index, uint64_t count = 1) const {
    if (__builtin_expect(detail::is_on_device(raw_, index), true)) {
      // Adding nothing is quicker than a branch.
      const unsigned long long addend = release(false) ? count : 0;
      // Zero, but were the address known to be the same in every lane, the compiler would merge
      // their adds, at 30 ns a round trip.
      const uint32_t offset = threadIdx.x >= blockDim.x;
      platform::add<detail::Order::kRelaxed>(&raw_.cells[index.value].count + offset, addend);
    } else if (check_signal(index, size()) && release(true)) {
      // The host adds to a word of its own, since over PCIe the two would lose updates.
      atomicAdd_system(&raw_.host[index.value].by_device, 0ull + count);
    }
  }

 private:
  friend struct detail::Parameter<Notifier>;

  GPU_SYNC_INLINE Notifier(Watch& watch, const abi::RawSignals& raw) : Endpoint(watch), raw_(raw) {}

  abi::RawSignals raw_;
};

// The end that waits until a signal is at least `count`. Its waits end as a `Watch`'s do.
class Listener : detail::Endpoint {
 public:
  GPU_SYNC_INLINE size_t size() const { return raw_.size; }

  // Called by the whole block, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool wait(detail::Index index, uint64_t count = 1,
                                          Deadline deadline = {}) const {
    if (thread_rank() == 0) (void)thread_wait(index, count, deadline);
    return sync_block(index.site);
  }

  // Called by a whole warp, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait(detail::Index index, uint64_t count = 1,
                                               Deadline deadline = {}) const {
    if (thread_rank() % detail::kWarpSize == 0) (void)thread_wait(index, count, deadline);
    return sync_warp(index.site);
  }

  // Called by one thread, for itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait(detail::Index index, uint64_t count = 1,
                                                 Deadline deadline = {}) const {
    uint64_t seen = 0;
    const auto is_raised = [&] {
      return platform::poll<true>(&raw_.cells[index.value].count) >= count;
    };
    const bool check_is_due = count_wait();
    if (__builtin_expect(detail::is_on_device(raw_, index) & !failed() & !check_is_due, true) &&
        spin_fast(is_raised)) {
      platform::acquire_polled();
      return true;
    }

    if (!check_signal(index, size())) return false;
    spin_slow(
        check_is_due, abi::Fault::kSignal, deadline, index.site,
        [&] { return (seen = poll(index.value, count)) >= count; }, [] {},
        [&] { return abi::WaitProgress{index.value, count, seen}; });
    platform::acquire_polled();
    return !failed();
  }

 private:
  friend struct detail::Parameter<Listener>;

  GPU_SYNC_INLINE Listener(Watch& watch, const abi::RawSignals& raw) : Endpoint(watch), raw_(raw) {}

  // For a signal in host memory, the cell mirrors the most that any thread has seen there.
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
      // It acquires from the notifier, and releases to those that read the mirror.
      __threadfence_system();
      atomicMax_system(&cell.count, 0ull + now);
      seen = now;
    });
    return seen;
  }

  abi::RawSignals raw_;
};

}  // namespace gpu_sync
