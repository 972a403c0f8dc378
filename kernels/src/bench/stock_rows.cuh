// The rows of the solver's one-kernel baseline, which stay in registers and share `p` through
// memory.
#pragma once

#include "../conjugate_gradient.cuh"

namespace solver {

// A row that stays in registers. An iteration then touches memory only to share `p`. A row beyond
// the last is all zeros, which is quicker than a branch.
template <class System>
class RowInRegisters {
 public:
  static constexpr uint32_t kMostEntries = 8;

  __device__ RowInRegisters(const System& system, size_t row) : system_(system), row_(row) {
    if (!exists()) return;
    const uint32_t first = system.row_starts[row];
    entries_ = system.row_starts[row + 1] - first;
    inverse_diagonal_ = 1 / system.diagonal[row];
    shared_p_ = &system.p[row];
#pragma unroll
    for (uint32_t i = 0; i < kMostEntries; ++i) {
      values_[i] = i < entries_ ? system.values[first + i] : 0;
      factors_[i] = i < entries_ ? &system.p[system.columns[first + i]] : shared_p_;
    }
  }

  __device__ double b() const { return exists() ? system_.b[row_] : 0; }
  __device__ double times_x() const { return exists() ? system_.row_times(row_, system_.x) : 0; }
  __device__ double& x() { return x_; }
  __device__ double& r() { return r_; }
  __device__ double& ap() { return ap_; }
  __device__ double p() const { return p_; }
  __device__ void set_p(double value, ptrdiff_t offset) {
    p_ = value;
    if (shared_p_) shared_p_[offset] = value;
  }
  __device__ void publish_x() {
    if (exists()) system_.x[row_] = x_;
  }
  __device__ double precondition(double value) const { return value * inverse_diagonal_; }

  // Separate from `times_p`, so that all of a thread's loads are under way together.
  __device__ void fetch_p(ptrdiff_t offset) {
#pragma unroll
    for (uint32_t i = 0; i < kMostEntries; ++i)
      fetched_[i] = i < entries_ ? factors_[i][offset] : 0;
  }

  __device__ double times_p() const {
    double sums[2] = {};  // Two chains of additions are shorter than one.
#pragma unroll
    for (uint32_t i = 0; i < kMostEntries; ++i) sums[i % 2] += values_[i] * fetched_[i];
    return sums[0] + sums[1];
  }

 private:
  __device__ bool exists() const { return row_ < system_.rows; }

  const System& system_;
  const size_t row_;
  uint32_t entries_ = 0;
  double values_[kMostEntries] = {}, fetched_[kMostEntries];
  const double* factors_[kMostEntries];
  double* shared_p_ = nullptr;
  double inverse_diagonal_ = 0, x_, r_, p_, ap_;
};

// A thread's two rows of a system that has no more, and none longer than `kMostEntries`. With two,
// a block needs only eight warps, which makes its sums quicker.
template <class System>
class RowsInRegisters {
 public:
  __device__ explicit RowsInRegisters(const System& system)
      : first_(system, own_row()),
        second_(system, own_row() + size_t{gridDim.x} * blockDim.x),
        distance_(index_of(system.ap[0]) - index_of(system.p[0])) {}

  __device__ void fetch_p() { first_.fetch_p(offset_), second_.fetch_p(offset_); }

  template <class NewP>
  __device__ void update_p(NewP new_p) {
    offset_ = distance_ - offset_;
    for_each([&](auto& row) { row.set_p(new_p(row), offset_); });
  }

  template <class Visit>
  __device__ void for_each(Visit visit) {
    visit(first_), visit(second_);
  }

 private:
  // Pointers into two allocations cannot be subtracted.
  __device__ static ptrdiff_t index_of(const double& element) {
    return reinterpret_cast<uintptr_t>(&element) / sizeof element;
  }

  RowInRegisters<System> first_, second_;
  const ptrdiff_t distance_;
  ptrdiff_t offset_ = 0;  // From the system's `p` to the array that holds it now.
};

}  // namespace solver
