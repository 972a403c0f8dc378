// Preemptible grids: resident blocks draw the items of a logical grid, and leave when told to.
#pragma once

#include <type_traits>

#include "detail/worker.cuh"

namespace gpu_sync {

// A place in a logical grid, or its size.
struct Coordinates {
  uint64_t x, y, z;
};

// One block of a logical grid. A kernel that takes it is called by a whole block for each item, and
// every item is completed exactly once. `blockIdx`, `gridDim` and `grid_stride` mean nothing in it.
//
// A thread that returns early does not exit. So its block must make no later barrier, wait or
// yield, and its warp no later shuffle or vote that names it.
//
// `State` is what each thread keeps at a yield point. Shared memory is not kept.
template <class State = void>
class Item {
 public:
  // Its number, with x varying fastest, and the number of items.
  GPU_SYNC_INLINE uint64_t rank() const { return detail::Worker::item(); }
  GPU_SYNC_INLINE uint64_t count() const { return worker_.job.items; }

  // What `blockIdx` and `gridDim` are to an ordinary grid.
  GPU_SYNC_INLINE Coordinates index() const {
    const Coordinates size = extents();
    const uint64_t row = rank() / size.x;
    return {rank() % size.x, row % size.y, row / size.y};
  }
  GPU_SYNC_INLINE Coordinates extents() const {
    return {worker_.job.extent[0], worker_.job.extent[1], worker_.job.extent[2]};
  }

  // If the item has yielded before, replaces `state` with this thread's and returns true. Call it
  // before the first yield point.
  template <class S = State>
  GPU_SYNC_INLINE bool resume(std::enable_if_t<true, S>& state) const {
    if (detail::Worker::is_resumed()) state = saved();
    return detail::Worker::is_resumed();
  }

  // Called by the whole block, which gets one result. If that is true, `state` has been saved and
  // the kernel must return at once. Some block then calls it for this item again.
  template <class S = State>
  [[nodiscard]] GPU_SYNC_INLINE bool yield(const std::enable_if_t<true, S>& state,
                                           Site site = Site::here()) const {
    return worker_.yield([&] { saved() = state; }, site);
  }

 private:
  friend struct detail::Parameter<Item>;

  GPU_SYNC_INLINE explicit Item(detail::Worker worker) : worker_(worker) {}

  GPU_SYNC_INLINE auto& saved() const {
    static_assert(!std::is_void_v<State>, "take an Item<State> to have yield points");
    const size_t index = size_t{detail::Worker::slot()} * thread_count() + thread_rank();
    return platform::assume_global(static_cast<State*>(worker_.job.saved))[index];
  }

  detail::Worker worker_;
};

}  // namespace gpu_sync
