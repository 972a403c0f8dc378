// One block's strip of a plate in which heat spreads. Each thread keeps a column in registers.
#pragma once

#include <cstdint>

constexpr uint32_t kStripWidth = 256;
constexpr uint32_t kStripRows = 8;

class Strip {
 public:
  // `plate` has a strip for each block, one below the other.
  __device__ explicit Strip(float* plate)
      : column_(plate + blockIdx.x * kStripRows * kStripWidth + threadIdx.x) {
    for (uint32_t row = 0; row < kStripRows; ++row) {
      rows_[row] = column_[row * kStripWidth];
      if (threadIdx.x < 2)
        shared(threadIdx.x)[row][0] = shared(threadIdx.x)[row][kStripWidth + 1] = 0;
    }
  }

  __device__ float top() const { return rows_[0]; }
  __device__ float bottom() const { return rows_[kStripRows - 1]; }

  // Shows the column to the threads on either side. A block barrier must follow.
  __device__ void share(uint32_t step) const {
    for (uint32_t row = 0; row < kStripRows; ++row) shared(step)[row][threadIdx.x + 1] = rows_[row];
  }

  // Makes each point the mean of its four neighbours, given the points beyond the column's ends.
  __device__ void relax(uint32_t step, float above, float beyond_bottom) {
    for (uint32_t row = 0; row < kStripRows; ++row) {
      const float below = row + 1 < kStripRows ? rows_[row + 1] : beyond_bottom;
      const float beside = shared(step)[row][threadIdx.x] + shared(step)[row][threadIdx.x + 2];
      const float mean = 0.25f * ((above + below) + beside);
      above = rows_[row];
      rows_[row] = mean;
    }
  }

  __device__ void store() const {
    for (uint32_t row = 0; row < kStripRows; ++row) column_[row * kStripWidth] = rows_[row];
  }

 private:
  using Rows = float[kStripRows][kStripWidth + 2];

  // Steps alternate between two copies, so that one barrier a step is enough.
  __device__ static Rows& shared(uint32_t step) {
    __shared__ Rows copies[2];
    return copies[step % 2];
  }

  float* column_;
  float rows_[kStripRows];
};
