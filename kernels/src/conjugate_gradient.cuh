// Jacobi-preconditioned conjugate gradient, as a whole solve in one cooperative kernel.
//
// `Grid` is `gpu_sync::Grid` and `Array` is `Span`, except in the benchmark's baseline. `Rows`
// holds a thread's rows, and says how vectors pass between blocks: `ThroughMemory`, or
// `RowsOnChip`.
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

// Passes `p` and `x` between blocks through memory. A thread reads other threads' rows only after a
// barrier, so the sums need not order memory. A new `p` goes to the other of two arrays, since no
// barrier follows the reads of the old one.
//
// The whole grid makes each of these calls, and false means that a wait has failed.
template <class Rows>
struct ThroughMemory : Rows {
  using Rows::Rows;

  // Makes each row's `times_x` ready.
  template <class Grid>
  __device__ __forceinline__ bool multiply_x(Grid& grid) {
    this->for_each([](auto& row) { row.publish_x(); });
    return grid.sync();
  }

  // Sets `p` to z, the preconditioned residual. An ordered sum must follow.
  __device__ __forceinline__ bool restart_p() {
    this->update_p([](auto& row) { return row.precondition(row.r()); });
    return true;
  }

  // Sets `ap` to A·p and `curvature` to p·A·p. It calls `meanwhile` where it would otherwise wait.
  template <class Grid, class Meanwhile>
  __device__ __forceinline__ bool multiply_p(Grid& grid, double& curvature, Meanwhile meanwhile) {
    this->fetch_p();
    meanwhile();
    curvature = 0;
    this->for_each([&](auto& row) { curvature += row.p() * (row.ap() = row.times_p()); });
    return grid.all_reduce_relaxed(curvature);
  }

  // Sums `rz` over the grid, and sets `p` to z + (rz × scale) p. An ordered sum or `sync_p` must
  // follow.
  template <class Grid>
  __device__ __forceinline__ bool advance_p(Grid& grid, double& rz, double scale) {
    if (!grid.all_reduce_relaxed(rz)) return false;
    const double beta = rz * scale;
    this->update_p([&](auto& row) { return row.precondition(row.r()) + beta * row.p(); });
    return true;
  }

  template <class Grid>
  __device__ __forceinline__ bool sync_p(Grid& grid) {
    return grid.sync();
  }
};

// A thread keeps the same rows throughout. Every thread gets the same sums, and so takes the same
// branches.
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
    if (!rows.multiply_x(grid)) return Outcome::kStopped;
    enum { kRr, kRz };
    double sums[2] = {};
    rows.for_each([&](auto& row) {
      const double residual = row.b() - row.times_x();
      const double z = row.precondition(row.r() = residual);
      sums[kRr] += residual * residual;
      sums[kRz] += residual * z;
    });
    if (!rows.restart_p() || !grid.all_reduce(sums)) return Outcome::kStopped;
    if (sums[kRr] <= target) return Outcome::kConverged;

    for (double rz = sums[kRz];;) {
      if (iterations == max_iterations) return Outcome::kExhausted;
      double curvature;
      double inverse_rz;
      if (!rows.multiply_p(grid, curvature, [&] { inverse_rz = 1 / rz; })) return Outcome::kStopped;
      const double alpha = rz / curvature;
      if (__builtin_expect(!(curvature > 0 && isfinite(curvature)), false))
        return isfinite(curvature) ? Outcome::kIndefinite : Outcome::kOverflowed;

      rz = 0;
      rows.for_each([&](auto& row) {
        row.r() -= alpha * row.ap();
        rz += row.r() * row.precondition(row.r());
        row.x() += alpha * row.p();
      });
      if (!rows.advance_p(grid, rz, inverse_rz)) return Outcome::kStopped;
      ++iterations;

      // r·r is at least rz × least_diagonal, so its sum is skipped while that exceeds the target.
      if (__builtin_expect(rz * system.least_diagonal > target, true)) {
        if (!rows.sync_p(grid)) return Outcome::kStopped;
        continue;
      }
      double rr = 0;
      rows.for_each([&](auto& row) { rr += row.r() * row.r(); });
      if (!grid.all_reduce(rr)) return Outcome::kStopped;
      if (rr <= target) break;
    }
  }
}

// Solves from x = 0.
template <class Grid, class System, class Rows>
__device__ __forceinline__ Outcome solve(Grid& grid, const System& system, Rows& rows,
                                         double tolerance, uint32_t max_iterations) {
  Outcome outcome{};
  outcome.status = search(grid, system, rows, tolerance, max_iterations, outcome.iterations);
  if (outcome.status == Outcome::kExhausted) rows.for_each([](auto& row) { row.publish_x(); });
  return outcome;
}

}  // namespace solver
