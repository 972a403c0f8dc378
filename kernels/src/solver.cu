// Jacobi-preconditioned conjugate gradient: a whole solve in one cooperative kernel.
#include <gpu_sync.cuh>

using gpu_sync::Grid;
using gpu_sync::grid_stride;
using gpu_sync::Span;

struct Outcome {
  enum : uint32_t { kConverged = 1, kExhausted, kIndefinite, kOverflowed } status;
  uint32_t iterations;
};

struct Matrix {
  __device__ double row_times(size_t row, Span<const double> vector) const {
    double sum = 0;
    for (uint32_t at = row_starts[row], end = row_starts[row + 1]; at < end; ++at) {
      sum += values[at] * vector[columns[at]];
    }
    return sum;
  }

  Span<const uint32_t> row_starts;
  Span<const uint32_t> columns;
  Span<const double> values;
};

// A thread keeps the same rows throughout. It reads other threads' rows only of `p` and `x`, and
// only after a barrier, so the sums need not order memory. Every thread gets the same sums, and so
// takes the same branches.
__device__ void conjugate_gradient(Grid& grid, Span<const uint32_t> row_starts,
                                   Span<const uint32_t> columns, Span<const double> values,
                                   Span<const double> diagonal, Span<const double> b,
                                   double tolerance, uint32_t max_iterations, Span<double> x,
                                   Span<double> work, Span<Outcome> outcome) {
  const Matrix a{row_starts, columns, values};
  const size_t rows = b.size();
  const Span<double> r = work.subspan(0, rows);
  const Span<double> p = work.subspan(rows, rows);
  const Span<double> ap = work.subspan(2 * rows, rows);
  uint32_t iterations = 0;
  const auto finish = [&](decltype(Outcome::status) status) {
    if (gpu_sync::block_rank() + gpu_sync::thread_rank() == 0) outcome[0] = {status, iterations};
  };

  double target = 0;
  for (size_t i : grid_stride(rows)) {
    x[i] = 0;
    target += b[i] * b[i];
  }
  if (!grid.all_reduce_relaxed(target)) return;
  target *= tolerance * tolerance;

  // The recurrence for `r` drifts from b - A·x, so it is trusted only until it claims success.
  // Then the true residual decides, and starts the search again if it is still too large.
  while (grid.sync()) {
    enum { kRr, kRz };
    double sums[2] = {};
    for (size_t i : grid_stride(rows)) {
      const double residual = r[i] = b[i] - a.row_times(i, x);
      const double z = p[i] = residual / diagonal[i];
      sums[kRr] += residual * residual;
      sums[kRz] += residual * z;
    }
    if (!grid.all_reduce(sums)) return;
    if (sums[kRr] <= target) return finish(Outcome::kConverged);

    while (true) {
      if (iterations == max_iterations) return finish(Outcome::kExhausted);
      const double rz = sums[kRz];
      double curvature = 0;
      for (size_t i : grid_stride(rows)) curvature += p[i] * (ap[i] = a.row_times(i, p));
      if (!grid.all_reduce_relaxed(curvature)) return;
      if (!isfinite(curvature)) return finish(Outcome::kOverflowed);
      if (curvature <= 0) return finish(Outcome::kIndefinite);

      const double alpha = rz / curvature;
      sums[kRr] = sums[kRz] = 0;
      for (size_t i : grid_stride(rows)) {
        x[i] += alpha * p[i];
        const double residual = r[i] -= alpha * ap[i];
        sums[kRr] += residual * residual;
        sums[kRz] += residual * (residual / diagonal[i]);
      }
      if (!grid.all_reduce_relaxed(sums)) return;
      ++iterations;
      if (sums[kRr] <= target) break;

      const double beta = sums[kRz] / rz;
      for (size_t i : grid_stride(rows)) p[i] = r[i] / diagonal[i] + beta * p[i];
      if (!grid.sync()) return;
    }
  }
}
GPU_SYNC_KERNEL(conjugate_gradient, 512);
