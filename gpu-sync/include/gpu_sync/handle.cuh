// `Handle`: deadlines and reports inside a `__global__` function of your own, whatever launches it.
//
//   __global__ void step(float* x, gpu_sync::Handle handle) {
//     GPU_SYNC_GRID(grid, handle);
//     ...
//     if (!grid.sync()) return;
//   }
#pragma once

#include "detail/context.cuh"

// These are macros because each declares several variables. A single object would point into
// itself, and so be kept in local memory.

// Declares a `Watch`, from any handle. A thread may do so anywhere in the kernel, by itself.
#define GPU_SYNC_WATCH(name, handle)                      \
  ::gpu_sync::detail::Reporter gpu_sync_reporter_##name = \
      ::gpu_sync::detail::reporter_of(handle, false);     \
  ::gpu_sync::detail::ScopedWatch name(gpu_sync_reporter_##name)

// Declares a `Grid`, from a handle that was made for this kernel and this shape. Every thread does
// so once, in the kernel's first statement, and may return at any point after that. `name.watch()`
// gives a `Watch` for the kernel's own spin loops.
#define GPU_SYNC_GRID(name, handle)                                              \
  ::gpu_sync::detail::Reporter gpu_sync_reporter_##name =                        \
      ::gpu_sync::detail::reporter_of(handle, true);                             \
  ::gpu_sync::detail::GridWatch gpu_sync_watch_##name(gpu_sync_reporter_##name); \
  ::gpu_sync::detail::ScopedGrid name(gpu_sync_watch_##name, handle)

namespace gpu_sync {

// What the host passes to such a kernel. Take it by value.
struct Handle {
  abi::RawHandle raw;
};

namespace detail {

GPU_SYNC_INLINE Reporter reporter_of(const Handle& handle, bool has_grid) {
  // If the host's library is of another version, it could not read a report.
  if (handle.raw.version != abi::kVersion) __trap();
  // A grid's handle has that grid's state where another launch counts its started blocks.
  return {handle.raw.launch, has_grid, has_grid || handle.raw.blocks != 0};
}

// The reporter would refer to a temporary.
void reporter_of(Handle&&, bool) = delete;

class ScopedWatch : public Watch {
 public:
  GPU_SYNC_INLINE explicit ScopedWatch(Reporter& reporter) : Watch(reporter) {
    failed_ = platform::load(&reporter.launch.state->stopped);
  }

  GPU_SYNC_INLINE ~ScopedWatch() {
    if (reporter_.owns_report()) reporter_.complete();
  }
};

class GridWatch : public Watch {
 public:
  GPU_SYNC_INLINE explicit GridWatch(Reporter& reporter) : Watch(reporter) {}

  // Fails the launch, and ends the thread before it has touched the grid's state.
  GPU_SYNC_INLINE void give_up(abi::Fault fault, Site site, uint64_t value, uint64_t bound) {
    if (fail(fault, site, value, bound)) reporter_.complete();
    platform::exit();
  }
};

class ScopedGrid : public Grid {
 public:
  GPU_SYNC_INLINE ScopedGrid(GridWatch& watch, const Handle& handle, Site site = Site::here())
      : Grid(watch), watch_(watch) {
    // The state has room for no other grid, and is restored once every thread has been counted.
    if (block_count() != handle.raw.blocks || thread_count() != handle.raw.threads) {
      watch.give_up(abi::Fault::kWrongShape, site, handle.raw.blocks, handle.raw.threads);
    }
    const uint32_t present = __syncthreads_count(true);
    if (present != thread_count()) {
      watch.give_up(abi::Fault::kPartialBlock, site, present, thread_count());
    }
    if (!is_cluster_whole(handle.raw.launch)) {
      watch.give_up(abi::Fault::kPartialBlock, site, 0, thread_count());
    }
    Context::begin(watch, *this);
  }

  GPU_SYNC_INLINE ~ScopedGrid() { Context::end(watch_, *this); }

  GPU_SYNC_INLINE Watch& watch() { return watch_; }

 private:
  Watch& watch_;
};

}  // namespace detail
}  // namespace gpu_sync
