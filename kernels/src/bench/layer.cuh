// The work of the `graph_dependent` row, which is the same on both sides.
#pragma once

#include <cstdint>

constexpr uint32_t kLayerWidth = 2048;
constexpr uint32_t kLayerThreads = 256;

// One warp's row of y = W x + 1. It loads its weights first, since they need not wait for x.
struct LayerRow {
  static constexpr uint32_t kQuadsPerLane = kLayerWidth / 4 / 32;

  __device__ static uint32_t index() { return (blockIdx.x * kLayerThreads + threadIdx.x) / 32; }

  __device__ explicit LayerRow(const float* matrix) {
    const auto* row = reinterpret_cast<const float4*>(matrix + size_t{index()} * kLayerWidth);
#pragma unroll
    for (uint32_t i = 0; i < kQuadsPerLane; ++i) weights[i] = row[i * 32 + threadIdx.x % 32];
  }

  __device__ void multiply(const float* x, float* y) const {
    float sum = 0;
#pragma unroll
    for (uint32_t i = 0; i < kQuadsPerLane; ++i) {
      const float4 w = weights[i];
      const float4 v = reinterpret_cast<const float4*>(x)[i * 32 + threadIdx.x % 32];
      sum += w.x * v.x + w.y * v.y + w.z * v.z + w.w * v.w;
    }
#pragma unroll
    for (uint32_t lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) y[index()] = sum + 1;
  }

  float4 weights[kQuadsPerLane];
};
