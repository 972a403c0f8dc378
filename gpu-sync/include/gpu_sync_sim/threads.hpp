// CUDA's built-in variables, block barriers, cluster queries, clocks and traps, for the simulator.
#pragma once

#include <time.h>

#include "machine.hpp"

static constexpr const uint3& threadIdx = gpu_sync::sim::machine.thread;
static constexpr const uint3& blockIdx = gpu_sync::sim::machine.block.index;
static constexpr const dim3& blockDim = gpu_sync::sim::machine.block.size;
static constexpr const dim3& gridDim = gpu_sync::sim::machine.block.grid_size;
constexpr int warpSize = 32;

namespace gpu_sync::sim {

inline unsigned rank_in(dim3 size, uint3 index) {
  return (index.z * size.y + index.y) * size.x + index.x;
}

inline void poll() { request(Request::kPoll); }

inline int count_at_barrier(bool counted) {
  return static_cast<int>(request(Request::kBarrier, counted));
}

// The clock advances only while the simulator has control, so a thread that reads it yields first.
inline uint64_t read_clock() {
  poll();
  return machine.block.nanoseconds;
}

}  // namespace gpu_sync::sim

inline void __syncthreads() { gpu_sync::sim::count_at_barrier(false); }
inline int __syncthreads_count(int predicate) { return gpu_sync::sim::count_at_barrier(predicate); }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }

inline dim3 __clusterDim() { return gpu_sync::sim::machine.block.cluster_size; }
inline dim3 __clusterGridDimInClusters() {
  const dim3 size = __clusterDim();
  return {gridDim.x / size.x, gridDim.y / size.y, gridDim.z / size.z};
}
inline dim3 __clusterIdx() {
  const dim3 size = __clusterDim();
  return {blockIdx.x / size.x, blockIdx.y / size.y, blockIdx.z / size.z};
}
inline dim3 __clusterRelativeBlockIdx() {
  const dim3 size = __clusterDim();
  return {blockIdx.x % size.x, blockIdx.y % size.y, blockIdx.z % size.z};
}
inline unsigned __clusterRelativeBlockRank() {
  return gpu_sync::sim::rank_in(__clusterDim(), __clusterRelativeBlockIdx());
}
inline unsigned __clusterSizeInBlocks() {
  const dim3 size = __clusterDim();
  return size.x * size.y * size.z;
}

// A cycle lasts a nanosecond.
inline long long clock64() { return static_cast<long long>(gpu_sync::sim::read_clock()); }
#define clock() static_cast<clock_t>(clock64())  // The C library's would read the host's.

inline void __nanosleep(unsigned nanoseconds) {
  constexpr unsigned kLongest = 1'000'000;
  const uint64_t end =
      gpu_sync::sim::machine.block.nanoseconds + (nanoseconds < kLongest ? nanoseconds : kLongest);
  while (gpu_sync::sim::read_clock() < end) {
  }
}

[[noreturn]] inline void __trap() {
  gpu_sync::sim::request(gpu_sync::sim::Request::kTrap);
  __builtin_unreachable();
}
