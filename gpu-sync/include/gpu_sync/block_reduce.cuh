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

// Gives every lane of a full warp its reduction.
template <class Op, class T>
GPU_SYNC_INLINE T reduce_full_warp(T value) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, uint32_t>) {
    if constexpr (std::is_same_v<Op, Larger>) return __reduce_max_sync(kAllLanes, value);
    return __reduce_add_sync(kAllLanes, value);
  } else
#endif
  {
#pragma unroll
    for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
      value = Op::apply(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
  }
}

// Reduces as a tree those of `kWidth` values from `first` that lie below `count`.
template <class Op, uint32_t kWidth, class T>
GPU_SYNC_INLINE T reduce_shared(const T* values, uint32_t first, uint32_t count) {
  if constexpr (kWidth == 1) {
    return first < count ? values[first] : Op::template identity<T>();
  } else {
    return Op::apply(reduce_shared<Op, kWidth / 2>(values, first, count),
                     reduce_shared<Op, kWidth / 2>(values, first + kWidth / 2, count));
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
    for (T& value : values) value = reduce_full_warp<Op>(value);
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
  // A few loads are quicker than a shuffle for each level.
  constexpr uint32_t kFewWarps = 8;
#pragma unroll
  for (uint32_t i = 0; i < kCount; ++i) {
    values[i] = warps <= kFewWarps
                    ? reduce_shared<Op, kFewWarps>(of_warp[i], 0, warps)
                    : reduce_full_warp<Op>(reduce_shared<Op, 1>(of_warp[i], rank, warps));
  }
}

}  // namespace gpu_sync::detail
