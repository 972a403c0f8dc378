// Barriers and sums in plain CUDA, under the names that `gpu_sync::Grid` gives them.
#pragma once

#include <cooperative_groups.h>

#include <cstdint>
#include <type_traits>

// Adds the sum over a block of whole warps to each cell. A block barrier separates two calls.
template <class T, size_t kCount>
__device__ __forceinline__ void add_block_sums(const T (&values)[kCount], T* cells) {
  constexpr unsigned kAllLanes = 0xffffffff;
  __shared__ T of_warp[kCount][32];
#pragma unroll
  for (size_t i = 0; i < kCount; ++i) {
    T value = values[i];
#if __CUDA_ARCH__ >= 800
    if constexpr (std::is_integral_v<T>) {
      value = __reduce_add_sync(kAllLanes, value);
    } else
#endif
    {
      for (int lanes = 16; lanes > 0; lanes /= 2)
        value += __shfl_down_sync(kAllLanes, value, lanes);
    }
    if (threadIdx.x % 32 == 0) of_warp[i][threadIdx.x / 32] = value;
  }
  __syncthreads();
  if (threadIdx.x >= kCount) return;
  T sum = 0;
#pragma unroll 8
  for (unsigned warp = 0; warp < blockDim.x / 32; ++warp) sum += of_warp[threadIdx.x][warp];
  atomicAdd(&cells[threadIdx.x], sum);
}

// Three sets of cells take turns, so that one can be cleared while the others are in use.
template <class T>
class StockGrid {
 public:
  static constexpr uint32_t kWidth = 4;

  // `cells` has three times `kWidth` zeros.
  __device__ explicit StockGrid(T* cells) : cells_(cells) {}

  __device__ bool sync() { return cooperative_groups::this_grid().sync(), true; }

  template <size_t kCount>
  __device__ __forceinline__ bool all_reduce(T (&values)[kCount]) {
    T* const cells = cells_ + kWidth * set_;
    set_ = set_ == 2 ? 0 : set_ + 1;
    add_block_sums(values, cells);
    if (blockIdx.x == 0 && threadIdx.x < kWidth) cells_[kWidth * set_ + threadIdx.x] = 0;
    sync();
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) values[i] = cells[i];
    return true;
  }

  __device__ __forceinline__ bool all_reduce(T& value) {
    return all_reduce(reinterpret_cast<T(&)[1]>(value));
  }

  template <class Values>
  __device__ __forceinline__ bool all_reduce_relaxed(Values& values) {
    return all_reduce(values);
  }

 private:
  T* cells_;
  uint32_t set_ = 0;
};
