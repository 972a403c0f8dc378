// What the primitives that wait are built from.
#pragma once

#include "../watch.cuh"

namespace gpu_sync::detail {

class Endpoint : DeviceOnly {
 protected:
  GPU_SYNC_INLINE explicit Endpoint(Watch& watch) : watch_(&watch) {}

  GPU_SYNC_INLINE const abi::Launch& launch() const { return watch_->reporter_.launch; }
  GPU_SYNC_INLINE bool failed() const { return watch_->failed_; }
  GPU_SYNC_INLINE bool sync_block(Site site) const { return watch_->sync_block(site); }
  GPU_SYNC_INLINE bool sync_warp(Site site) const { return watch_->sync_warp(site); }
  GPU_SYNC_INLINE void begin_repeating() const { watch_->is_repeating_ = true; }

  GPU_SYNC_INLINE bool is_stream_stopped() const {
    return platform::load(&launch().state->stopped);
  }

  // Releases earlier accesses, and says whether they can be trusted: half-written output must not
  // pass for a result on another stream. Whatever has failed has stopped this one, and the load of
  // that overlaps the fence.
  GPU_SYNC_INLINE bool release(bool to_system) const {
    const bool is_stopped = is_stream_stopped();
    to_system ? __threadfence_system() : platform::release();
    return !is_stopped;
  }

  // Fails the launch, and this thread's later waits, unless `index` is one of `size` signals.
  GPU_SYNC_INLINE bool check_signal(Index index, size_t size) const {
    if (__builtin_expect(index.value < size, true)) return true;
    watch_->reporter_.fault(abi::Fault::kNoSuchSignal, index.site, index.value, size);
    watch_->failed_ = true;
    return false;
  }

  // Waits as one thread. If that is the stream's first stall, `progress` gives the report's
  // numbers.
  template <class Ready, class OnLongWait, class GetProgress>
  GPU_SYNC_INLINE void spin(abi::Fault fault, Deadline deadline, Site site, Ready ready,
                            OnLongWait on_long_wait, GetProgress progress) const {
    if (watch_->spin(ready, deadline, site, fault, 0, on_long_wait)) {
      watch_->reporter_.report().progress = progress();
    }
  }

  // The parts of that, for a wait whose usual case has a simpler poll.
  GPU_SYNC_INLINE bool count_wait() const { return watch_->count_wait(); }

  template <class Ready>
  GPU_SYNC_INLINE static bool spin_fast(Ready ready) {
    return Watch::spin_fast(ready);
  }

  template <class Ready, class OnLongWait, class GetProgress>
  GPU_SYNC_INLINE void spin_slow(bool check_is_due, abi::Fault fault, Deadline deadline, Site site,
                                 Ready ready, OnLongWait on_long_wait, GetProgress progress) const {
    if (!failed() &&
        watch_->spin_slow(ready, check_is_due, deadline, site, fault, 0, on_long_wait)) {
      watch_->reporter_.report().progress = progress();
    }
  }

  // A whole wait that has no numbers.
  template <class Ready>
  GPU_SYNC_INLINE void spin(abi::Fault fault, Deadline deadline, Site site, Ready ready) const {
    watch_->spin(ready, deadline, site, fault, 0, [] {});
  }

 private:
  Watch* watch_;
};

// Reads of host memory queue up, so threads take turns. Calls `read` unless another has the turn.
template <class Read>
GPU_SYNC_INLINE void try_with_lock(uint32_t& lock, Read read) {
  // Relaxed, since the turn only limits traffic, and guards no data.
  if (platform::load(&lock) || atomicExch(&lock, 1u)) return;
  read();
  platform::store(&lock, 0u);
}

}  // namespace gpu_sync::detail
