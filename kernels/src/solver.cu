// The sparse solver's kernel, which keeps the rows on chip if they fit.
#include <gpu_sync.cuh>

#include "conjugate_gradient.cuh"

using gpu_sync::Grid;
using gpu_sync::Span;
using solver::Outcome;
using System = solver::System<Span>;

__device__ __forceinline__ void conjugate_gradient(
    Grid& grid, Span<const uint32_t> row_starts, Span<const uint32_t> columns,
    Span<const double> values, Span<const double> diagonal, Span<const double> b, double tolerance,
    uint32_t max_iterations, Span<double> x, Span<double> work, Span<Outcome> outcome) {
  const size_t rows = b.size(), row = solver::own_row();
  const auto part = [&](size_t index) { return work.subspan(index * rows, rows); };
  const System system{rows, row_starts, columns, values, diagonal, b, x, part(0), part(1), part(2)};

  uint32_t misfits = row < rows && !solver::RowOnChip<System>::fits(system);
  if (!grid.all_reduce_relaxed(misfits)) return;
  const Outcome ours =
      misfits == 0 ? solver::solve<solver::RowOnChip>(grid, system, tolerance, max_iterations)
                   : solver::solve<solver::RowsInMemory>(grid, system, tolerance, max_iterations);
  if (row == 0) outcome[0] = ours;
}
GPU_SYNC_KERNEL(conjugate_gradient, 512, 1);
