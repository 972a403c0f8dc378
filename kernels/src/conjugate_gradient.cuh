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

// One iteration's update. Any thread that applies it to a row gets the same bits.
struct Step {
  __device__ double residual(double r, double ap) const { return fma(-alpha, ap, r); }
  __device__ double direction(double z, double p) const { return fma(beta, p, z); }

  double alpha, beta;
};

// An iteration's inner products, which take one sum across the grid. z is the preconditioned
// residual. The textbook method has a second sum, for the next r·z. Here that is predicted from
// these, and then computed afresh in the next iteration, so that errors do not build up.
struct Products {
  enum { kRz, kCurvature, kZAp, kApAp };

  template <class Row>
  __device__ void add(Row& row) {
    const double z = row.precondition(row.r());
    sums[kRz] += row.r() * z;
    sums[kCurvature] += row.p() * row.ap();
    sums[kZAp] += z * row.ap();
    sums[kApAp] += row.precondition(row.ap()) * row.ap();
  }

  __device__ Step step() const {
    const double inverse = 1 / sums[kCurvature];
    const double alpha = sums[kRz] * inverse;
    // The next r·z over this one. If that is tiny, only rounding is left, and `p` starts afresh.
    const double beta = 1 + (alpha * sums[kApAp] - 2 * sums[kZAp]) * inverse;
    return {alpha, beta < 0x1p-46 ? 0 : beta};
  }

  double sums[4] = {};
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

  // Sets `p` to z. An ordered sum must follow.
  __device__ __forceinline__ bool restart_p() {
    this->update_p([](auto& row) { return row.precondition(row.r()); });
    return true;
  }

  // Sets `ap` to A·p, and adds up the products.
  template <class Grid>
  __device__ __forceinline__ bool multiply_p(Grid& grid, Products& products) {
    this->fetch_p();
    this->for_each([&](auto& row) {
      row.ap() = row.times_p();
      products.add(row);
    });
    return grid.all_reduce_relaxed(products.sums);
  }

  // Updates `r` and `p`. An ordered sum or `sync_p` must follow.
  __device__ __forceinline__ void advance(Step step) {
    this->update_p([&](auto& row) {
      row.r() = step.residual(row.r(), row.ap());
      return step.direction(row.precondition(row.r()), row.p());
    });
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
    double rr = 0;
    rows.for_each([&](auto& row) {
      row.r() = row.b() - row.times_x();
      rr += row.r() * row.r();
    });
    if (!rows.restart_p() || !grid.all_reduce(rr)) return Outcome::kStopped;
    if (rr <= target) return Outcome::kConverged;

    while (true) {
      if (iterations == max_iterations) return Outcome::kExhausted;
      Products products;
      if (!rows.multiply_p(grid, products)) return Outcome::kStopped;
      const Step step = products.step();
      const double curvature = products.sums[Products::kCurvature];
      if (__builtin_expect(!(curvature > 0 && isfinite(curvature)), false))
        return isfinite(curvature) ? Outcome::kIndefinite : Outcome::kOverflowed;

      rows.for_each([&](auto& row) { row.x() += step.alpha * row.p(); });
      rows.advance(step);
      ++iterations;

      // r·r is at least r·z × least_diagonal, so its sum is skipped while that exceeds the target.
      const double rz = step.beta * products.sums[Products::kRz];
      if (__builtin_expect(rz * system.least_diagonal > target, true)) {
        if (!rows.sync_p(grid)) return Outcome::kStopped;
        continue;
      }
      rr = 0;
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
