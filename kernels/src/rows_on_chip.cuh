// The solver's rows, for a matrix that fits in the registers of the whole grid.
//
// Each block has some consecutive rows, which the host has cut into pieces of up to eight entries.
// A thread multiplies two pieces, and owns two rows. So a long row is spread over many threads.
//
// A block keeps `p` in shared memory, for its own rows and for its *halo*: the other rows that its
// entries name. It never waits for a new `p`. Blocks exchange A·p during the iteration's sum, and
// each then works out its halo's `r` and `p` for itself. So the exchange adds little time.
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
    product_ = first_piece_ < end_piece_ ? piece_products[first_piece_] : 0;
    // Several loads are in flight at once, and a row of one piece takes no pass.
#pragma unroll 1
    for (uint32_t first = first_piece_ + 1; first < end_piece_; first += 4) {
      const auto at = [&](uint32_t i) { return i < end_piece_ ? piece_products[i] : 0; };
      product_ += (at(first) + at(first + 1)) + (at(first + 2) + at(first + 3));
    }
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
#pragma unroll
      for (uint32_t entry = 0; entry < kPieceEntries; ++entry) {
        pieces_[i].columns[entry] %= kPieces + kHalo;
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) {
      const bool exists = local(i) < part.halo_rows;
      halo_[i] = exists ? part.halo[local(i)] : gpu_sync::kNoCell;
      halo_inverses_[i] = exists ? 1 / system.diagonal[halo_[i]] : 0;
    }
  }

  template <class Visit>
  __device__ void for_each(Visit visit) {
    visit(rows_[0]), visit(rows_[1]);
  }

  __device__ __forceinline__ bool multiply_x(gpu_sync::Grid&) {
    for_each([&](auto& row) { row.publish_x(), row.publish(cells_, row.p() = row.x()); });
    double halo_x[kHaloPerThread] = {};
    if (!receive(halo_x)) return false;
    store_p([&](uint32_t i, double) { return halo_x[i]; });
    __syncthreads();
    multiply();
    return true;
  }

  __device__ __forceinline__ bool restart_p() {
    for_each([&](auto& row) { row.publish(cells_, row.r()); });
    if (!receive(halo_r_)) return false;
    update_p([](double z, double) { return z; });
    return true;
  }

  __device__ __forceinline__ bool multiply_p(gpu_sync::Grid& grid, Products& products) {
    multiply();
    for_each([&](auto& row) { row.publish(cells_, row.ap()), products.add(row); });
    const auto pending = grid.all_reduce_arrive_relaxed(products.sums);
    for (double& ap : halo_ap_) ap = 0;  // Its registers are then free until here.
    return receive(halo_ap_) && grid.all_reduce_wait(pending, products.sums);
  }

  __device__ __forceinline__ void advance(Step step) {
    for_each([&](auto& row) { row.r() = step.residual(row.r(), row.ap()); });
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) {
      halo_r_[i] = step.residual(halo_r_[i], halo_ap_[i]);
    }
    update_p([&](double z, double p) { return step.direction(z, p); });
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

  // Waits for the values that the halo's rows have published, and ends the round.
  __device__ __forceinline__ bool receive(double (&of_halo)[kHaloPerThread]) {
    const bool succeeded = cells_.wait(halo_, of_halo);
    cells_.next_round();
    return succeeded;
  }

  // Sets each `p`, the halo's too, to `new_p(z, p)`.
  template <class NewP>
  __device__ __forceinline__ void update_p(NewP new_p) {
    for_each([&](auto& row) { row.p() = new_p(row.precondition(row.r()), row.p()); });
    store_p([&](uint32_t i, double p) { return new_p(halo_r_[i] * halo_inverses_[i], p); });
  }

  // `of_halo(i, p)` gives the new `p` of this thread's halo row `i`.
  template <class OfHalo>
  __device__ __forceinline__ void store_p(OfHalo of_halo) {
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) shared().p[local(i)] = rows_[i].p();
#pragma unroll
    for (uint32_t i = 0; i < kHaloPerThread; ++i) {
      double& p = shared().p[kPieces + local(i)];
      if (halo_[i] != gpu_sync::kNoCell) p = of_halo(i, p);
    }
  }

  // Multiplies the block's rows by the `p` in shared memory.
  __device__ __forceinline__ void multiply() {
    double products[kPiecesPerThread];
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) {
      const Piece& piece = pieces_[i];
      double sums[2] = {};  // Two chains of additions are shorter than one.
#pragma unroll
      for (uint32_t entry = 0; entry < kPieceEntries; ++entry) {
        sums[entry % 2] += piece.values[entry] * shared().p[piece.columns[entry]];
      }
      products[i] = sums[0] + sums[1];
    }
#pragma unroll
    for (uint32_t i = 0; i < kPiecesPerThread; ++i) shared().piece_products[local(i)] = products[i];
    __syncthreads();
    for_each([](auto& row) { row.add_up(shared().piece_products); });
  }

  gpu_sync::Exchange<double>& cells_;
  RowOnChip<System> rows_[kPiecesPerThread];
  Piece pieces_[kPiecesPerThread];
  uint32_t halo_[kHaloPerThread];
  double halo_inverses_[kHaloPerThread];  // Of the diagonal.
  double halo_r_[kHaloPerThread] = {}, halo_ap_[kHaloPerThread] = {};
};

}  // namespace solver
