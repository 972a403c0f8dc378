// `Predecessor`: programmatic dependent launch, in which a kernel starts while the one before it is
// finishing.
#pragma once

#include "detail/parameter.cuh"

namespace gpu_sync {

// A kernel that takes this parameter may start before the previous kernel on its stream has ended.
// It never finishes first, even if it does not call `wait`. Where the device or the image cannot
// overlap kernels, it is ordered as usual.
class Predecessor {
 public:
  // Returns when the stream's earlier work has ended and its writes are visible. Each thread calls
  // it before it touches any buffer that the earlier work uses.
  GPU_SYNC_INLINE void wait() const { platform::wait_for_predecessor(); }

 private:
  template <class>
  friend struct detail::Parameter;

  GPU_SYNC_INLINE Predecessor() {}
};

// Once every block has called this or ended, a dependent launch may start and a programmatic event
// may fire. It publishes no data.
GPU_SYNC_INLINE void release_dependents() { platform::release_dependents(); }

namespace detail {

template <>
struct Parameter<Predecessor> : Description<void, void, Flag::kPredecessor> {
  static constexpr const char* kKind = "Predecessor";

  GPU_SYNC_INLINE static Predecessor make(Context&, const void*) { return {}; }
};

}  // namespace detail
}  // namespace gpu_sync
