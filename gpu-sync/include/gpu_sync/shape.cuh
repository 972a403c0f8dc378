// A thread's position in a launch of any shape, and its block's dynamic shared memory. Any thread
// may call these, and they need no kernel parameter.
#pragma once

#include "detail/platform.cuh"

namespace gpu_sync {

// This thread's number in its block, with x varying fastest.
GPU_SYNC_INLINE uint32_t thread_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// The threads in a block.
GPU_SYNC_INLINE uint32_t thread_count() { return blockDim.x * blockDim.y * blockDim.z; }

// This block's number in the grid, with x varying fastest.
GPU_SYNC_INLINE size_t block_rank() {
  return size_t{blockIdx.z * gridDim.y + blockIdx.y} * gridDim.x + blockIdx.x;
}

// The blocks in the grid.
GPU_SYNC_INLINE size_t block_count() { return size_t{gridDim.y * gridDim.z} * gridDim.x; }

// The SM that runs this block now. Ids may have gaps, and preemption can move a block.
GPU_SYNC_INLINE uint32_t sm_id() { return platform::sm_id(); }

// The block's dynamic shared memory, aligned to 16 bytes.
template <class T>
GPU_SYNC_INLINE T* dynamic_shared() {
  static_assert(alignof(T) <= 16, "dynamic shared memory is aligned to 16 bytes");
  return reinterpret_cast<T*>(platform::dynamic_shared());
}

// The size of the block's dynamic shared memory: at least what the plan asked for, and more when
// the plan pads it.
GPU_SYNC_INLINE uint32_t dynamic_shared_bytes() { return platform::dynamic_shared_bytes(); }

namespace detail {

// The range that `grid_stride` returns.
struct StrideRange {
  struct Iterator {
    GPU_SYNC_INLINE size_t operator*() const { return index; }
    GPU_SYNC_INLINE void operator++() { index += step; }
    GPU_SYNC_INLINE bool operator!=(size_t end) const { return index < end; }

    size_t index;
    size_t step;
  };

  GPU_SYNC_INLINE Iterator begin() const {
    return {block_rank() * thread_count() + thread_rank(), block_count() * thread_count()};
  }
  GPU_SYNC_INLINE size_t end() const { return count; }

  size_t count;
};

// `block_count` and `block_rank` for a grid whose blocks are all resident. Such a grid is small, so
// 32-bit arithmetic is enough.
GPU_SYNC_INLINE uint32_t grid_blocks() { return gridDim.x * gridDim.y * gridDim.z; }
GPU_SYNC_INLINE uint32_t grid_block() {
  return (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

constexpr uint32_t kWarpSize = 32;
constexpr uint32_t kAllLanes = 0xffffffff;

// The threads in this warp. The last warp of a block may be short.
GPU_SYNC_INLINE uint32_t lane_count() {
  const uint32_t from_here = thread_count() - thread_rank() / kWarpSize * kWarpSize;
  return from_here < kWarpSize ? from_here : kWarpSize;
}

GPU_SYNC_INLINE uint32_t lane_mask() { return kAllLanes >> (kWarpSize - lane_count()); }

}  // namespace detail

// This thread's indices below `count`, for a grid-stride loop: `for (size_t i : grid_stride(n))`.
GPU_SYNC_INLINE detail::StrideRange grid_stride(size_t count) { return {count}; }

}  // namespace gpu_sync
