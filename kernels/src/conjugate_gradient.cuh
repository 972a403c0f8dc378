// Jacobi-preconditioned conjugate gradient, as a whole solve in one cooperative kernel.
//
// `Grid` is `gpu_sync::Grid` and `Array` is `Span`, except in the benchmark's baseline.
#pragma once

#include <cstddef>
#include <cstdint>

namespace solver {

struct Outcome {
  enum Status : uint32_t { kStopped, kConverged, kExhausted, kIndefinite, kOverflowed } status;
  uint32_t iterations;
};

// A·x = b for a matrix in CSR form, and the vectors that the search needs.
template <template <class> class Array>
struct System {
  template <class Vector>
  __device__ double row_times(size_t row, const Vector& vector) const {
    double sum = 0;
    for (uint32_t at = row_starts[row], end = row_starts[row + 1]; at < end; ++at) {
      sum += values[at] * vector[columns[at]];
    }
    return sum;
  }

  size_t rows;
  double least_diagonal;
  Array<const uint32_t> row_starts, columns;
  Array<const double> values, diagonal, b;
  // The cooperative solver swaps the roles of `p` and `ap` in each iteration.
  Array<double> x, r, p, ap;
};

__device__ inline size_t own_row() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// A thread's rows of a system of any size, which stay in memory.
template <class System>
class RowsInMemory {
 public:
  __device__ explicit RowsInMemory(const System& system)
      : system_(system), p_(system.p), ap_(system.ap) {}

  template <class Visit>
  __device__ void for_each(Visit visit) {
    for (row_ = own_row(); row_ < system_.rows; row_ += size_t{gridDim.x} * blockDim.x)
      visit(*this);
  }

  template <class NewP>
  __device__ void update_p(NewP new_p) {
    for_each([&](auto& row) { ap() = new_p(row); });
    const auto old = p_;
    p_ = ap_;
    ap_ = old;
  }

  __device__ double b() const { return system_.b[row_]; }
  __device__ double times_x() const { return system_.row_times(row_, system_.x); }
  __device__ double& x() { return system_.x[row_]; }
  __device__ double& r() { return system_.r[row_]; }
  __device__ double& ap() { return ap_[row_]; }
  __device__ double p() const { return p_[row_]; }
  __device__ void publish_x() {}
  __device__ void fetch_p() {}
  __device__ double times_p() const { return system_.row_times(row_, p_); }
  __device__ double precondition(double value) const { return value / system_.diagonal[row_]; }

 private:
  const System& system_;
  decltype(System::p) p_, ap_;
  size_t row_;
};

// A row that stays in registers. An iteration then touches memory only to share `p`. A row beyond
// the last is all zeros, which is quicker than a branch.
template <class System>
class RowOnChip {
 public:
  static constexpr uint32_t kMostEntries = 8;

  __device__ RowOnChip(const System& system, size_t row) : system_(system), row_(row) {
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
class RowsOnChip {
 public:
  __device__ explicit RowsOnChip(const System& system)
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

  RowOnChip<System> first_, second_;
  const ptrdiff_t distance_;
  ptrdiff_t offset_ = 0;  // From the system's `p` to the array that holds it now.
};

// A thread keeps the same rows throughout. It reads other threads' rows only of `p` and `x`, and
// only after a barrier, so the sums need not order memory. A new `p` goes to the other of two
// arrays, since no barrier follows the reads of the old one. Every thread gets the same sums, and
// so takes the same branches.
template <class Grid, class System, class Rows>
__device__ __forceinline__ Outcome::Status search(Grid& grid, const System& system, Rows& rows,
                                                  double tolerance, uint32_t max_iterations,
                                                  uint32_t& iterations) {
  double target = 0;
  rows.for_each([&](auto& row) {
    row.x() = 0;
    target += row.b() * row.b();
  });
  if (!grid.all_reduce_relaxed(target)) return Outcome::kStopped;
  target *= tolerance * tolerance;

  // The recurrence for `r` drifts from b - A·x, so it is trusted only until it claims success.
  // Then the true residual decides, and starts the search again if it is still too large.
  while (true) {
    rows.for_each([](auto& row) { row.publish_x(); });
    if (!grid.sync()) return Outcome::kStopped;
    enum { kRr, kRz };
    double sums[2] = {};
    rows.update_p([&](auto& row) {
      const double residual = row.b() - row.times_x();
      const double z = row.precondition(row.r() = residual);
      sums[kRr] += residual * residual;
      sums[kRz] += residual * z;
      return z;
    });
    if (!grid.all_reduce(sums)) return Outcome::kStopped;
    if (sums[kRr] <= target) return Outcome::kConverged;

    for (double rz = sums[kRz];;) {
      if (iterations == max_iterations) return Outcome::kExhausted;
      rows.fetch_p();
      // Computed here, so that the division overlaps the loads' latency.
      const double inverse_rz = 1 / rz;
      double curvature = 0;
      rows.for_each([&](auto& row) { curvature += row.p() * (row.ap() = row.times_p()); });
      if (!grid.all_reduce_relaxed(curvature)) return Outcome::kStopped;
      const double alpha = rz / curvature;
      if (__builtin_expect(!(curvature > 0 && isfinite(curvature)), false))
        return isfinite(curvature) ? Outcome::kIndefinite : Outcome::kOverflowed;

      rz = 0;
      rows.for_each([&](auto& row) {
        row.r() -= alpha * row.ap();
        rz += row.r() * row.precondition(row.r());
        row.x() += alpha * row.p();
      });
      if (!grid.all_reduce_relaxed(rz)) return Outcome::kStopped;
      const double beta = rz * inverse_rz;
      rows.update_p([&](auto& row) { return row.precondition(row.r()) + beta * row.p(); });
      ++iterations;

      // r·r is at least rz × least_diagonal, so its sum is skipped while that exceeds the target.
      if (__builtin_expect(rz * system.least_diagonal > target, true)) {
        if (!grid.sync()) return Outcome::kStopped;
        continue;
      }
      double rr = 0;
      rows.for_each([&](auto& row) { rr += row.r() * row.r(); });
      if (!grid.all_reduce(rr)) return Outcome::kStopped;
      if (rr <= target) break;
    }
  }
}

// Solves from x = 0. `Rows` is `RowsInMemory` or `RowsOnChip`.
template <template <class> class Rows, class Grid, class System>
__device__ __forceinline__ Outcome solve(Grid& grid, const System& system, double tolerance,
                                         uint32_t max_iterations) {
  Rows<System> rows(system);
  Outcome outcome{};
  outcome.status = search(grid, system, rows, tolerance, max_iterations, outcome.iterations);
  if (outcome.status == Outcome::kExhausted) rows.for_each([](auto& row) { row.publish_x(); });
  return outcome;
}

}  // namespace solver
