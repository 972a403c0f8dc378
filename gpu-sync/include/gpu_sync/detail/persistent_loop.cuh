// What the blocks of a preemptible grid and of a service share: they call one body many times.
#pragma once

#include "endpoint.cuh"

namespace gpu_sync::detail {

class Repeater : protected End {
 protected:
  GPU_SYNC_INLINE explicit Repeater(Watch& watch) : End(watch) {}

  // Calls `body` for as long as `prepare`, which the whole block calls first, leaves `goes_on` set.
  // That is in shared memory, and nothing else runs during `prepare`.
  template <class Prepare, class Body>
  GPU_SYNC_INLINE void repeat(const uint32_t& goes_on, Prepare prepare, Body body) const {
    __shared__ uint32_t returned;
    begin_repeating();
    for (bool is_first = true;; is_first = false) {
      if (thread_rank() == 0) returned = 0;
      prepare(is_first);
      __syncthreads();
      if (!goes_on) return;
      body();
      // A thread that has returned early may be meeting others in a wait of the body's. It stays
      // here until all have returned, and votes so that the wait reports it as missing.
      atomicAdd(&returned, 1u);
      platform::count_votes_anywhere(false);
      bool are_all_back;
      do {
        // A stale count only costs a turn. The barriers order memory.
        are_all_back = *static_cast<volatile uint32_t*>(&returned) == thread_count();
      } while (platform::count_votes_anywhere(are_all_back) != thread_count() || !are_all_back);
    }
  }
};

}  // namespace gpu_sync::detail
