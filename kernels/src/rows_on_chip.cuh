// The solver's rows, for a matrix that fits in the registers of the whole grid.
//
// Each block has some consecutive rows, which the host has cut into pieces of up to eight entries.
// A thread multiplies two pieces, and owns two rows. So a long row is spread over many threads.
//
// A block keeps `p` in shared memory, for its own rows and for its *halo*: the other rows that its
// entries name. It never waits for a new `p`. Blocks exchange z while they sum r·z, and each then
// works out its halo's `p` for itself. So an iteration takes the time of its two sums.
#pragma once

#include <gpu_sync.cuh>

#include "conjugate_gradient.cuh"

namespace solver {

constexpr uint32_t kThreads = 256;
constexpr uint32_t kPiecesPerThread = 2;
constexpr uint32_t kPieces = kThreads * kPiecesPerThread;  // And at most as many rows.
constexpr uint32_t kPieceEntries = 8;
constexpr uint32_t kHaloPerThread = 8;
constexpr uint32_t kHalo = kThreads * kHaloPerThread;

// Rows are numbered within the block, with the halo's from kPieces. Padding has values of 0.
struct Piece {
  double values[kPieceEntries];
  uint32_t columns[kPieceEntries];
  uint32_t row;
  uint32_t padding;
};

// One block's part of the matrix.
struct Part {
  Piece pieces[kPieces];
  uint32_t piece_ends[kPieces];  // For each row: one past its last piece.
  uint32_t halo[kHalo];
  uint32_t halo_rows;
  uint32_t first_row;
  uint32_t rows;
  uint32_t padding;
};

// A row beyond the block's last is all zeros, which is quicker than a branch.
template <class System>
class RowOnChip {
 public:
  __device__ RowOnChip(const System& system, const Part& part, uint32_t local)
      : system_(system), exists_(local < part.rows), row_(part.first_row + local) {
    if (!exists_) return;
    inverse_diagonal_ = 1 / system.diagonal[row_];
    first_piece_ = local == 0 ? 0 : part.piece_ends[local - 1];
    end_piece_ = min(part.piece_ends[local], kPieces);
  }

  __device__ double b() const { return exists_ ? system_.b[row_] : 0; }
  __device__ double times_x() const { return product_; }
  __device__ double& x() { return x_; }
  __device__ double& r() { return r_; }
  __device__ double ap() const { return product_; }
  __device__ double& p() { return p_; }
  __device__ double precondition(double value) const { return value * inverse_diagonal_; }

  __device__ void publish_x() const {
    if (exists_) system_.x[row_] = x_;
  }

  __device__ void publish(const gpu_sync::Exchange<double>& cells, double value) const {
    if (exists_) cells.publish(row_, value);
  }

  __device__ void add_up(const double* piece_products) {
    product_ = 0;
    for (uint32_t piece = first_piece_; piece < end_piece_; ++piece)
      product_ += piece_products[piece];
  }

 private:
  const System& system_;
  const bool exists_;
  const uint32_t row_;
  uint32_t first_piece_ = 0;
  uint32_t end_piece_ = 0;
  double inverse_diagonal_ = 0, x_, r_, p_, product_;
};

// It has the calls of `ThroughMemory`. There is a cell for each row. A sum across the grid comes
// between every other round, so no writer gets two rounds ahead.
template <class System>
class RowsOnChip {
 public:
  __device__ RowsOnChip(const System& system, const Part& part, gpu_sync::Exchange<double>& cells)
      : cells_(cells), rows_{{system, part, local(0)}, {system, part, local(1)}} {
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) {
      pieces_[i] = part.pieces[local(i)];
      // No argument may lead outside shared memory.
      pieces_[i].row %= kPieces;
#pragma unroll
      for (uint32_t entry = 0; entry < kPieceEntries; ++entry) {
        pieces_[i].columns[entry] %= kPieces + kHalo;
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) {
      halo_[i] = local(i) < part.halo_rows ? part.halo[local(i)] : gpu_sync::kNoCell;
    }
  }

  template <class Visit>
  __device__ void for_each(Visit visit) {
    visit(rows_[0]), visit(rows_[1]);
  }

  __device__ __forceinline__ bool multiply_x(gpu_sync::Grid&) {
    for_each([](auto& row) { row.publish_x(); });
    if (!set_p([](auto& row) { return row.x(); })) return false;
    __syncthreads();
    multiply_pieces();
    add_up_pieces();
    return true;
  }

  __device__ __forceinline__ bool restart_p() {
    return set_p([](auto& row) { return row.precondition(row.r()); });
  }

  template <class Meanwhile>
  __device__ __forceinline__ bool multiply_p(gpu_sync::Grid& grid, double& curvature,
                                             Meanwhile meanwhile) {
    const auto pending = grid.all_reduce_arrive_relaxed(multiply_pieces());
    add_up_pieces();
    meanwhile();
    return grid.all_reduce_wait(pending, curvature);
  }

  __device__ __forceinline__ bool advance_p(gpu_sync::Grid& grid, double& rz, double scale) {
    const auto pending = grid.all_reduce_arrive_relaxed(rz);
    double halo_z[kHaloPerThread] = {};
    const auto z_of = [](auto& row) { return row.precondition(row.r()); };
    if (!exchange(z_of, halo_z) || !grid.all_reduce_wait(pending, rz)) return false;
    const double beta = rz * scale;
    for_each([&](auto& row) { row.p() = fma(beta, row.p(), z_of(row)); });
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) halo_p_[i] = fma(beta, halo_p_[i], halo_z[i]);
    store_p();
    return true;
  }

  __device__ __forceinline__ bool sync_p(gpu_sync::Grid&) { return __syncthreads(), true; }

 private:
  struct Shared {
    double p[kPieces + kHalo];
    double piece_products[kPieces];
  };

  __device__ static Shared& shared() {
    __shared__ Shared shared;
    return shared;
  }

  // The number in its block of this thread's piece, row or halo row `i`.
  __device__ static uint32_t local(uint32_t i) { return i * kThreads + threadIdx.x; }

  // Publishes a value for each row, and waits for those of the halo.
  template <class ValueOf>
  __device__ __forceinline__ bool exchange(ValueOf value_of, double (&of_halo)[kHaloPerThread]) {
    for_each([&](auto& row) { row.publish(cells_, value_of(row)); });
    const bool succeeded = cells_.wait(halo_, of_halo);
    cells_.next_round();
    return succeeded;
  }

  template <class ValueOf>
  __device__ __forceinline__ bool set_p(ValueOf value_of) {
    if (!exchange(value_of, halo_p_)) return false;
    for_each([&](auto& row) { row.p() = value_of(row); });
    store_p();
    return true;
  }

  __device__ __forceinline__ void store_p() {
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) shared().p[local(i)] = rows_[i].p();
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) {
      if (halo_[i] != gpu_sync::kNoCell) shared().p[kPieces + local(i)] = halo_p_[i];
    }
  }

  // Returns this thread's share of p·A·p, which does not have to wait for the rows' sums.
  __device__ __forceinline__ double multiply_pieces() const {
    double products[kPiecesPerThread];
    double curvature = 0;
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) {
      const Piece& piece = pieces_[i];
      double sums[2] = {};  // Two chains of additions are shorter than one.
#pragma unroll
      for (uint32_t entry = 0; entry < kPieceEntries; ++entry) {
        sums[entry % 2] += piece.values[entry] * shared().p[piece.columns[entry]];
      }
      products[i] = sums[0] + sums[1];
      curvature += shared().p[piece.row] * products[i];
    }
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) shared().piece_products[local(i)] = products[i];
    return curvature;
  }

  __device__ __forceinline__ void add_up_pieces() {
    __syncthreads();
    for_each([](auto& row) { row.add_up(shared().piece_products); });
  }

  gpu_sync::Exchange<double>& cells_;
  RowOnChip<System> rows_[kPiecesPerThread];
  Piece pieces_[kPiecesPerThread];
  uint32_t halo_[kHaloPerThread];
  double halo_p_[kHaloPerThread] = {};
};

}  // namespace solver
