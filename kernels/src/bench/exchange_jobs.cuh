// What both sides of the benchmark's exchange rows compute. Every block has kJobThreads threads.
#pragma once

#include <cstdint>

constexpr uint32_t kJobThreads = 256;

// The all-gather: each block gives so many words, for at most so many blocks.
constexpr uint32_t kGatheredWords = 12;
constexpr uint32_t kMaxGatherBlocks = 192;

__device__ inline uint32_t gathered_word(uint32_t round, uint32_t index) {
  return round * 2654435761u + index;
}

// The gathered word that this thread adds to its result.
__device__ inline uint32_t sampled_word() {
  return (threadIdx.x * 7 + blockIdx.x) % (gridDim.x * kGatheredWords);
}

// The scan: each block's number.
__device__ inline uint32_t scanned_number(uint32_t round) { return round % 256 + blockIdx.x; }

// The recurrent layer, h = tanh(W h + 0.1). A warp keeps one row of W in registers.
constexpr uint32_t kRecurrentWidth = 1024;

class RecurrentRow {
 public:
  __device__ static uint32_t index() { return blockIdx.x * (kJobThreads / 32) + threadIdx.x / 32; }

  __device__ explicit RecurrentRow(const float* matrix) {
    const auto* row = reinterpret_cast<const float4*>(matrix + index() * kRecurrentWidth);
    for (uint32_t i = 0; i < kQuads; ++i) weights_[i] = row[i * 32 + threadIdx.x % 32];
  }

  // Gives every lane the row's element of the next state. `state` is aligned to 16 bytes.
  __device__ float step(const float* state) const {
    float4 sums{};
    for (uint32_t i = 0; i < kQuads; ++i) {
      const float4 quad = reinterpret_cast<const float4*>(state)[i * 32 + threadIdx.x % 32];
      sums.x += weights_[i].x * quad.x;
      sums.y += weights_[i].y * quad.y;
      sums.z += weights_[i].z * quad.z;
      sums.w += weights_[i].w * quad.w;
    }
    float sum = (sums.x + sums.y) + (sums.z + sums.w);
    for (uint32_t lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);
    sum += 0.1f;
    asm("tanh.approx.f32 %0, %0;" : "+f"(sum));
    return sum;
  }

 private:
  static constexpr uint32_t kQuads = kRecurrentWidth / 4 / 32;

  float4 weights_[kQuads];
};

// The wavefront: a square of tasks, each of which has a word for each thread. That is 1 more than
// the larger of the words of the tasks above it and to its left.
constexpr uint32_t kWavefrontSide = 100;
