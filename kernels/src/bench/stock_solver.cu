// The solver's baselines: one kernel on the stock primitives, and a kernel for each step.
#include "stock_grid.cuh"
#include "stock_rows.cuh"

template <class T>
using Pointer = T*;
using System = solver::System<Pointer>;
using solver::own_row;

extern "C" __global__ void __launch_bounds__(256, 1)
    on_chip(const __grid_constant__ System system, double tolerance, uint32_t max_iterations,
            double* cells, solver::Outcome* outcome) {
  StockGrid<double> grid(cells);
  solver::ThroughMemory<solver::RowsInRegisters<System>> rows(system);
  const auto ours = solver::solve(grid, system, rows, tolerance, max_iterations);
  if (own_row() == 0) *outcome = ours;
}

// The rest have a thread for each row. Each iteration has two sums of its own, which start at zero.
enum { kRz, kCurvature, kNextRz };

__device__ void add_up(double value, double* cell) {
  const double values[] = {value};
  add_block_sums(values, cell);
}

extern "C" __global__ void begin(const __grid_constant__ System s, double* sums) {
  const size_t i = own_row();
  s.x[i] = 0;
  add_up((s.r[i] = s.b[i]) * (s.p[i] = s.b[i] / s.diagonal[i]), &sums[kRz]);
}

extern "C" __global__ void multiply(const __grid_constant__ System s, double* sums) {
  const size_t i = own_row();
  const double p = s.p[i];
  add_up(p * (s.ap[i] = s.row_times(i, s.p)), &sums[kCurvature]);
}

extern "C" __global__ void advance(const __grid_constant__ System s, double* sums) {
  const size_t i = own_row();
  const double x = s.x[i], p = s.p[i], r = s.r[i], ap = s.ap[i], diagonal = s.diagonal[i];
  const double alpha = sums[kRz] / sums[kCurvature];
  s.x[i] = x + alpha * p;
  const double residual = s.r[i] = r - alpha * ap;
  add_up(residual * (residual / diagonal), &sums[kNextRz]);
}

extern "C" __global__ void update_direction(const __grid_constant__ System s, double* sums) {
  const size_t i = own_row();
  s.p[i] = s.r[i] / s.diagonal[i] + sums[kNextRz] / sums[kRz] * s.p[i];
}
