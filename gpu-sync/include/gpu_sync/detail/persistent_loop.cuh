// What the blocks of a preemptible grid and of a service share: they call one body many times.
#pragma once

#include "endpoint.cuh"

namespace gpu_sync::detail {

class PersistentLoop : protected Endpoint {
 protected:
  GPU_SYNC_INLINE explicit PersistentLoop(Watch& watch) : Endpoint(watch) {}

  // Calls `body` for as long as `prepare`, which the whole block calls first, leaves
  // `keeps_running` set. That is in shared memory, and nothing else runs during `prepare`.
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
      // A thread that has returned early may be meeting others in a wait of the body's. It stays
      // here until all have returned, and votes so that the wait reports it as missing.
      atomicAdd(&returned, 1u);
      platform::syncthreads_count_unaligned(false);
      bool have_all_returned;
      do {
        // A stale count only costs a turn. The barriers order memory.
        have_all_returned = *static_cast<volatile uint32_t*>(&returned) == thread_count();
      } while (platform::syncthreads_count_unaligned(have_all_returned) != thread_count() ||
               !have_all_returned);
    }
  }
};

}  // namespace gpu_sync::detail
