// Reductions within one block of any shape, always in the same order.
#pragma once

#include <type_traits>

#include "abi.cuh"
#include "shape.cuh"

namespace gpu_sync::detail {

struct Add {
  // -0.0, because 0.0 would change the sum of negative zeros.
  template <class T>
  GPU_SYNC_INLINE static T identity() {
    return static_cast<T>(-0.0);
  }
  template <class T>
  GPU_SYNC_INLINE static T apply(T a, T b) {
    return a + b;
  }
  GPU_SYNC_INLINE static float apply(float a, float b) { return platform::ieee_add(a, b); }
};

// For unsigned keys.
struct Larger {
  template <class T>
  GPU_SYNC_INLINE static T identity() {
    return 0;
  }
  template <class T>
  GPU_SYNC_INLINE static T apply(T a, T b) {
    return a > b ? a : b;
  }
};

// Gives every lane of a full warp the reduction of `width` lanes, a power of two. The lanes beyond
// `width` must repeat the first ones.
template <class Op, class T>
GPU_SYNC_INLINE T reduce_full_warp(T value, uint32_t width) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, uint32_t>) {
    if constexpr (std::is_same_v<Op, Larger>) return __reduce_max_sync(kAllLanes, value);
    return __reduce_add_sync(kAllLanes, thread_rank() % kWarpSize < width ? value : 0);
  } else
#endif
  {
#pragma unroll
    for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
      if (distance >= width) break;
      value = Op::apply(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }
}

// Gives lane 0 the reduction of a warp that may be short.
template <class Op, class T>
GPU_SYNC_INLINE T reduce_short_warp(T value) {
#pragma unroll 1
  for (uint32_t distance = 1; distance < lane_count(); distance *= 2) {
    const T other = __shfl_down_sync(lane_mask(), value, distance);
    if (thread_rank() % kWarpSize + distance < lane_count()) value = Op::apply(value, other);
  }
  return value;
}

// Called by the whole block. Leaves the block's reductions in every lane of its first warp. A block
// barrier must separate two calls.
template <class Op, class T, uint32_t kCount>
GPU_SYNC_INLINE void reduce_to_first_warp(T (&values)[kCount]) {
  __shared__ T of_warp[kCount][kWarpSize];
  const uint32_t rank = thread_rank();
  if (thread_count() % kWarpSize == 0) {
#pragma unroll
    for (T& value : values) value = reduce_full_warp<Op>(value, kWarpSize);
  } else {
#pragma unroll
    for (T& value : values) value = reduce_short_warp<Op>(value);
  }
  if (rank % kWarpSize == 0) {
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) of_warp[i][rank / kWarpSize] = values[i];
  }
  __syncthreads();
  if (rank >= kWarpSize) return;

  const uint32_t warps = (thread_count() + kWarpSize - 1) / kWarpSize;
  const uint32_t width = 1u << (32 - __clz(warps - 1));
  const uint32_t warp = rank & (width - 1);
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    values[i] = warp < warps ? of_warp[i][warp] : Op::template identity<T>();
  }
  if (warps == 1) return;  // The first warp may be short only then.
#pragma unroll
  for (T& value : values) value = reduce_full_warp<Op>(value, width);
}

}  // namespace gpu_sync::detail
