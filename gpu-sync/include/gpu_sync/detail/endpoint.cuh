// What the primitives that wait are built from.
#pragma once

#include "../watch.cuh"

namespace gpu_sync::detail {

class End : DeviceOnly {
 protected:
  GPU_SYNC_INLINE explicit End(Watch& watch) : watch_(&watch) {}

  GPU_SYNC_INLINE const abi::Launch& launch() const { return watch_->reporter_.launch; }
  GPU_SYNC_INLINE bool failed() const { return watch_->failed_; }
  GPU_SYNC_INLINE bool agree(Site site) const { return watch_->agree(site); }
  GPU_SYNC_INLINE bool agree_in_warp(Site site) const { return watch_->agree_in_warp(site); }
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

  // Waits as one thread. If that is the stream's first stall, `count` gives the report's numbers.
  template <class Ready, class OnLongWait, class GetCount>
  GPU_SYNC_INLINE void spin(abi::Fault fault, Deadline deadline, Site site, Ready ready,
                            OnLongWait on_long_wait, GetCount count) const {
    if (watch_->spin(ready, deadline, site, fault, 0, on_long_wait)) {
      watch_->reporter_.report().count = count();
    }
  }

  // The parts of that, for a wait whose usual case has a simpler poll.
  GPU_SYNC_INLINE bool count_wait() const { return watch_->count_wait(); }

  template <class Ready>
  GPU_SYNC_INLINE static bool poll_briefly(Ready ready) {
    return Watch::poll_briefly(ready);
  }

  template <class Ready, class OnLongWait, class GetCount>
  GPU_SYNC_INLINE void persist(bool check_is_due, abi::Fault fault, Deadline deadline, Site site,
                               Ready ready, OnLongWait on_long_wait, GetCount count) const {
    if (!failed() && watch_->persist(ready, check_is_due, deadline, site, fault, 0, on_long_wait)) {
      watch_->reporter_.report().count = count();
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
GPU_SYNC_INLINE void in_turn(uint32_t& turn, Read read) {
  // Relaxed, since the turn only limits traffic, and guards no data.
  if (platform::load(&turn) || atomicExch(&turn, 1u)) return;
  read();
  platform::store(&turn, 0u);
}

}  // namespace gpu_sync::detail
