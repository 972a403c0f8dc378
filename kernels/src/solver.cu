// The sparse solver's kernels.
#include <gpu_sync.cuh>

#include "conjugate_gradient.cuh"
#include "rows_on_chip.cuh"

using gpu_sync::Exchange;
using gpu_sync::Grid;
using gpu_sync::Span;
using solver::Outcome;
using System = solver::System<Span>;

__device__ __forceinline__ void solve_in_memory(Grid& grid, Span<const uint32_t> row_starts,
                                                Span<const uint32_t> columns,
                                                Span<const double> values,
                                                Span<const double> diagonal, double least_diagonal,
                                                Span<const double> b, double tolerance,
                                                uint32_t max_iterations, Span<double> x,
                                                Span<double> work, Span<Outcome> outcome) {
  const size_t count = b.size();
  const auto vector = [&](size_t index) { return work.subspan(index * count, count); };
  const System system{count, least_diagonal, row_starts, columns,  values, diagonal, b,
                      x,     vector(0),      vector(1),  vector(2)};
  solver::ThroughMemory<solver::RowsInMemory<System>> rows(system);
  const Outcome ours = solver::solve(grid, system, rows, tolerance, max_iterations);
  if (solver::own_row() == 0) outcome[0] = ours;
}
GPU_SYNC_KERNEL_AS(in_memory, solve_in_memory, 512, 1);

// What `RowsOnChip` needs of a system, besides its matrix.
struct Vectors {
  double least_diagonal;
  Span<const double> diagonal, b;
  Span<double> x;
};

__device__ __forceinline__ void solve_on_chip(Grid& grid, Exchange<double> cells,
                                              Span<const solver::Part> parts,
                                              Span<const double> diagonal, double least_diagonal,
                                              Span<const double> b, double tolerance,
                                              uint32_t max_iterations, Span<double> x,
                                              Span<Outcome> outcome) {
  if (parts.subspan(0, gridDim.x).empty()) return;
  const Vectors system{least_diagonal, diagonal, b, x};
  solver::RowsOnChip<Vectors> rows(system, parts.unchecked(blockIdx.x), cells);
  const Outcome ours = solver::solve(grid, system, rows, tolerance, max_iterations);
  if (solver::own_row() == 0) outcome[0] = ours;
}
GPU_SYNC_KERNEL_AS(on_chip, solve_on_chip, solver::kThreads, 1);
