// Programmatic dependent launch: a kernel starts while the one before it is finishing.
#pragma once

#include "detail/common.cuh"

namespace gpu_sync {

// A kernel that takes this parameter may start before the previous kernel on its stream has ended.
// It never finishes first, even if it does not call `wait`. Where the device or the image cannot
// overlap kernels, it is ordered as usual.
class Predecessor {
 public:
  // Called by each thread before it touches any buffer that earlier work uses. Returns when that
  // work has ended and its writes are visible.
  GPU_SYNC_INLINE void wait() const { platform::wait_for_predecessor(); }

 private:
  template <class>
  friend struct detail::Parameter;

  GPU_SYNC_INLINE Predecessor() {}
};

// Once every block has called this or ended, a dependent launch may start and a programmatic event
// may fire. It publishes no data.
GPU_SYNC_INLINE void release_dependents() { platform::release_dependents(); }

}  // namespace gpu_sync
