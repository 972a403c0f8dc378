// The base class of the primitives that wait or signal. It gives them the private parts of the
// thread's `Watch`, which watch.cuh documents.
#pragma once

#include "../watch.cuh"

namespace gpu_sync::detail {

class Endpoint : DeviceOnly {
 protected:
  GPU_SYNC_INLINE explicit Endpoint(Watch& watch) : watch_(&watch) {}

  GPU_SYNC_INLINE const abi::Launch& launch() const { return watch_->reporter_.launch; }
  GPU_SYNC_INLINE bool failed() const { return watch_->failed_; }
  GPU_SYNC_INLINE bool sync_block(Site site) const { return watch_->sync_block(site); }
  GPU_SYNC_INLINE bool all_done(bool is_done) const { return watch_->all_done(is_done); }
  GPU_SYNC_INLINE bool sync_warp(Site site) const { return watch_->sync_warp(site); }
  GPU_SYNC_INLINE void begin_repeating() const { watch_->is_repeating_ = true; }

  GPU_SYNC_INLINE bool is_stream_stopped() const {
    return platform::load(&launch().state->stopped);
  }

  // A release fence, at system or device scope. Returns false if the stream has stopped. The caller
  // must then publish nothing, or half-written output could pass for a result on another stream.
  // Any failure that matters here has already set the stop flag, which is loaded before the fence
  // so that the two overlap.
  GPU_SYNC_INLINE bool release(bool to_system) const {
    const bool is_stopped = is_stream_stopped();
    to_system ? platform::release<Scope::kSystem>() : platform::release();
    return !is_stopped;
  }

  // Fails this thread's waits, as one does that finds the stream stopped.
  GPU_SYNC_INLINE void note_stop() const { watch_->failed_ = true; }

  GPU_SYNC_INLINE bool can_begin_collective(Site site) const {
    return watch_->can_begin_collective(site);
  }

  GPU_SYNC_INLINE bool fail(abi::Fault fault, Site site, uint64_t value, uint64_t bound) const {
    return watch_->fail(fault, site, value, bound);
  }

  GPU_SYNC_INLINE abi::Report& report() const { return watch_->reporter_.report(); }

  // Fails, and returns false, unless `index` is below `size`.
  GPU_SYNC_INLINE bool check_index(abi::Fault fault, Index index, size_t size) const {
    if (__builtin_expect(index.value < size, true)) return true;
    fail(fault, index.site, index.value, size);
    return false;
  }

  // Waits, in one thread, until `ready()`. Check `failed()` afterwards.
  template <class Ready, class WaitHooks = NoHooks>
  GPU_SYNC_INLINE void spin(const Wait& wait, Deadline deadline, Ready ready,
                            const WaitHooks& hooks = {}) const {
    watch_->spin(ready, deadline, wait, hooks);
  }

  // The steps of `spin`, for a wait whose fast path has a simpler poll than its slow path.
  GPU_SYNC_INLINE bool count_wait() const { return watch_->count_wait(); }

  template <class Ready>
  GPU_SYNC_INLINE static bool spin_fast(Ready ready, uint32_t most = abi::kFastPolls) {
    return Watch::spin_fast(ready, most);
  }

  template <class Ready, class WaitHooks>
  GPU_SYNC_INLINE void spin_slow(bool check_is_due, const Wait& wait, Deadline deadline,
                                 Ready ready, const WaitHooks& hooks) const {
    if (!failed()) watch_->spin_slow(ready, check_is_due, deadline, wait, hooks);
  }

 private:
  Watch* watch_;
};

// Calls `read` unless another thread holds `lock`. Reads of host memory queue up on the bus, so
// this lets one thread at a time poll it.
template <class Read>
GPU_SYNC_INLINE void try_with_lock(uint32_t& lock, Read read) {
  // Relaxed, since the lock only limits traffic, and guards no data.
  if (platform::load(&lock) || atomicExch(&lock, 1u)) return;
  read();
  platform::store(&lock, 0u);
}

}  // namespace gpu_sync::detail
