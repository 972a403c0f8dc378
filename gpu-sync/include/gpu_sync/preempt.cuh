// `Item`: a preemptible grid, which gives up SMs while it runs. A few resident blocks work through
// the blocks of a larger, logical grid, which are called items. They exit when the host tells them
// to, and others take over their work.
#pragma once

#include <type_traits>

// nvcc lays out `__shared__` variables in the order in which they are defined. With the context's
// word before the worker's, there is no padding between them.
#include "detail/parameter.cuh"
#include "detail/worker.cuh"

namespace gpu_sync {

// A position in a logical grid, or the grid's size.
struct Coordinates {
  uint64_t x, y, z;
};

// One block of a logical grid. The library calls a kernel that takes it in a whole block for each
// item, and every item is completed exactly once. Use `index` and `extents`: `blockIdx`, `gridDim`
// and `grid_stride` describe the resident blocks, not the items.
//
// A thread may return early, as from a plain kernel. The library's waits and yields need the whole
// block, so they then fail.
//
// `State` is what each thread saves at a yield point. Shared memory is not saved.
template <class State = void>
class Item {
 public:
  // The item's number, with x varying fastest, and the number of items.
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

  // A yield point, at which a long item can be preempted. Called by the whole block, which gets one
  // result. False means carry on. True means that the kernel must return at once: `state` has been
  // saved, and some block will call the kernel for this item again, unless the job has failed.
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

namespace detail {

template <class State>
struct Parameter<Item<State>>
    : Description<
          abi::RawJob,
          std::conditional_t<std::is_void_v<State>, void, Bytes<sizeof(VoidAsChar<State>), 1>>,
          Flag::kItem> {
  static constexpr const char* kKind = "Item";

  static_assert(std::is_trivially_copyable_v<VoidAsChar<State>>, "a state is saved as plain bytes");
  static_assert(alignof(VoidAsChar<State>) <= 256, "saved states are aligned to 256 bytes");

  GPU_SYNC_INLINE static Item<State> make(Context& context, const void* wire) {
    return Item<State>({context.watch, *static_cast<const abi::RawJob*>(wire)});
  }

  // The entry calls this, to run the kernel's body in a loop.
  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE static void repeat(Context& context, const void* wire, Body body) {
    make(context, wire).worker_.run(body);
  }

  GPU_SYNC_INLINE static void abandon(const void* wire) {
    Worker::abandon(*static_cast<const abi::RawJob*>(wire));
  }
};

}  // namespace detail
}  // namespace gpu_sync
