// The operations of an all-reduce, and the values that it takes.
#pragma once

#include "detail/abi.cuh"
#include "detail/platform.cuh"

namespace gpu_sync {

struct Sum;  // Integers wrap. Floats give the same bits for the same input and launch shape.
struct Min;  // NaN wins, and -0.0 is below 0.0.
struct Max;

namespace detail {

// Calls `reduce` on `values`, a number or an array of them, in arrays that are short enough for one
// round trip. It stops once that returns false.
template <class Op, size_t kDone = 0, class Values, class Reduce>
GPU_SYNC_INLINE bool for_each_batch(Values& values, Reduce reduce) {
  using T = std::remove_extent_t<Values>;
  static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "all_reduce takes 32- and 64-bit integers and floats");
  static_assert(std::is_same_v<Op, Sum> || std::is_same_v<Op, Min> || std::is_same_v<Op, Max>,
                "use Sum, Min or Max");
  constexpr size_t kLeft = sizeof(Values) / sizeof(T) - kDone;
  constexpr size_t kCount = kLeft < abi::kMaxReduceValues ? kLeft : abi::kMaxReduceValues;
  const bool succeeded =
      reduce(*reinterpret_cast<T(*)[kCount]>(reinterpret_cast<T*>(&values) + kDone));
  if constexpr (kCount == kLeft) {
    return succeeded;
  } else {
    return succeeded && for_each_batch<Op, kDone + kCount>(values, reduce);
  }
}

}  // namespace detail
}  // namespace gpu_sync
