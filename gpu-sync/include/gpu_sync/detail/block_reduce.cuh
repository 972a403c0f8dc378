// Reductions within one block of any shape. They always combine values in the same order, so a
// float sum is reproducible.
#pragma once

#include <type_traits>

#include "../shape.cuh"
#include "abi.cuh"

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

// For the unsigned keys of `MinMaxKey`.
struct Maximum {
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
#ifdef GPU_SYNC_PLATFORM_HAS_WARP_SUM
  if constexpr (std::is_same_v<T, double>) {
    // Tensor cores need every lane. If one has returned, use shuffles, so that the block gets as
    // far as reporting it.
    if (__builtin_expect(__ballot_sync(kAllLanes, true) == kAllLanes, true))
      return platform::warp_sum(value);
  }
#endif
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, uint32_t>) {
    if constexpr (std::is_same_v<Op, Maximum>) return __reduce_max_sync(kAllLanes, value);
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

// Reduces `kWidth` values from index `first`, as a tree. Those at or beyond `count` are left out.
template <class Op, uint32_t kWidth, class T>
GPU_SYNC_INLINE T reduce_shared(const T* values, uint32_t first, uint32_t count) {
  if constexpr (kWidth == 1) {
    // Loaded even if it is not used, so that the compiler can merge the loads.
    const T value = values[first];
    return first < count ? value : Op::template identity<T>();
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

// A row in shared memory, with each warp's partial result for one value.
struct alignas(16) WarpPartials {
  template <class T>
  GPU_SYNC_INLINE T* as() {
    return reinterpret_cast<T*>(words);
  }

  uint64_t words[kWarpSize];
};

// Reduces each of `values` within each warp, into that value's row. Called by the whole block. A
// block barrier must come before the rows are read, and another before the next call.
template <class Op, class T, uint32_t kCount>
GPU_SYNC_INLINE void store_warp_partials(const T (&values)[kCount], WarpPartials* rows) {
  const auto reduce_with = [&](auto reduce) {
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const T partial = reduce(values[i]);
      if (thread_rank() % kWarpSize == 0) rows[i].as<T>()[thread_rank() / kWarpSize] = partial;
    }
  };
  if (__builtin_expect(thread_count() % kWarpSize == 0, true)) {
    reduce_with([](T value) { return reduce_full_warp<Op>(value); });
  } else {
    reduce_with([](T value) { return reduce_short_warp<Op>(value); });
  }
}

// The same, with the first of those barriers.
template <class Op, class T, uint32_t kCount>
GPU_SYNC_INLINE void reduce_warps(const T (&values)[kCount], WarpPartials* rows) {
  store_warp_partials<Op>(values, rows);
  __syncthreads();
}

// Reduces the first `count` of some values in shared memory, which has room for a multiple of
// eight. A few loads are quicker than a shuffle for each level.
template <class Op, class T>
GPU_SYNC_INLINE T reduce_first(const T* values, uint32_t count) {
  constexpr uint32_t kAtOnce = 8;
  T result = reduce_shared<Op, kAtOnce>(values, 0, count);
#pragma unroll 1
  for (uint32_t first = kAtOnce; first < count; first += kAtOnce) {
    result = Op::apply(result, reduce_shared<Op, kAtOnce>(values, first, count));
  }
  return result;
}

// Gives any thread the reduction of the block's first `warps` warps, after `reduce_warps`.
template <class Op, class T>
GPU_SYNC_INLINE T reduce_row(WarpPartials& row,
                             uint32_t warps = (thread_count() + kWarpSize - 1) / kWarpSize) {
  return reduce_first<Op>(row.as<T>(), warps);
}

// The sum of the values of the block's earlier threads, after `reduce_warps` has filled `row`.
template <class T>
GPU_SYNC_INLINE T sum_before_thread(T value, WarpPartials& row) {
  const uint32_t lane = thread_rank() % kWarpSize;
#pragma unroll
  for (uint32_t distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane >= distance) value = Add::apply(earlier, value);
  }
  const T in_warp = __shfl_up_sync(kAllLanes, value, 1);
  const T before_warp = reduce_row<Add, T>(row, thread_rank() / kWarpSize);
  return lane == 0 ? before_warp : Add::apply(before_warp, in_warp);
}

}  // namespace gpu_sync::detail
