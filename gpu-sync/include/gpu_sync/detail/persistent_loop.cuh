// The loop of a persistent kernel, which calls the kernel's body many times in one launch.
// Preemptible grids and services both use it.
#pragma once

#include "endpoint.cuh"

namespace gpu_sync::detail {

class PersistentLoop : protected Endpoint {
 protected:
  GPU_SYNC_INLINE explicit PersistentLoop(Watch& watch) : Endpoint(watch) {}

  // The whole block calls `prepare(is_first)` and then `body()`, until `prepare` leaves
  // `keeps_running`, which is in shared memory, at 0. No thread is in the body while another is in
  // `prepare`.
  template <class Prepare, class Body>
  GPU_SYNC_INLINE void repeat(const uint32_t& keeps_running, Prepare prepare, Body body) const {
    __shared__ uint32_t returned;
    begin_repeating();
    for (bool is_first = true;; is_first = false) {
      if (thread_rank() == 0) returned = 0;
      prepare(is_first);
      __syncthreads();
      if (!keeps_running) return;
      body();
      // If this thread has returned early, others may be at a block barrier in one of the body's
      // waits, and the barriers below pair with that one. So the thread stays here until all have
      // returned, and votes false, which makes such a wait report it as missing.
      atomicAdd(&returned, 1u);
      platform::syncthreads_count_unaligned(false);
      bool have_all_returned;
      do {
        // A stale count only costs another iteration. The barriers order memory.
        have_all_returned = *static_cast<volatile uint32_t*>(&returned) == thread_count();
      } while (platform::syncthreads_count_unaligned(have_all_returned) != thread_count() ||
               !have_all_returned);
    }
  }
};

}  // namespace gpu_sync::detail
