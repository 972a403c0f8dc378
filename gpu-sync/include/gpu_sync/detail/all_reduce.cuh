// Reductions across a cooperative grid.
#pragma once

#include "small_sum.cuh"
#include "sum_exchange.cuh"

namespace gpu_sync::detail {

// Which halves of an all-reduce a call makes.
enum class Halves { kBoth, kArrive, kWait };

// A block's shared memory for reductions.
struct ReduceScratch {
  WarpPartials rows[abi::kMaxReduceValues];
  union {
    SumScratch sums;
    SmallSumCells small_sums[2];
  };
};

// One thread's state for the grid's reductions. The whole block makes each call, and false means
// that a wait has failed.
class AllReduce {
 public:
  GPU_SYNC_INLINE explicit AllReduce(Watch& watch) : barrier_(watch) {}

  GPU_SYNC_INLINE Barrier& barrier() { return barrier_; }

  template <bool kOrdered, Halves kHalves, class T, uint32_t kCount>
  GPU_SYNC_INLINE bool sum(T (&values)[kCount], const CollectiveCall& call) {
    using Exchange = SumExchange<kOrdered, T, kCount>;
    using Partial = typename Exchange::Partial;
    constexpr bool kHasArrived = kHalves == Halves::kWait;
    ReduceScratch& shared = scratch();
    if constexpr (!kHasArrived) {
      Partial partials[kCount];
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) partials[i] = values[i];
      reduce_warps<Add>(partials, shared.rows);
    }

    // Both rare cases share one branch, since a second would cost a large grid 50 ns.
    if (__builtin_expect(sums_ >= kSmallCycle, false)) {
      if (barrier_.is_small()) {
        if constexpr (!kHasArrived) sums_ = kSmallCycle + (sums_ + 1) % kSmallCycle;
        const SmallSum<kOrdered, T, Partial, kCount> small(barrier_, shared.rows, shared.small_sums,
                                                           sums_ % kSmallCycle);
        if (kHalves == Halves::kArrive) return small.arrive(), true;
        return small.template wait<kHasArrived>(values, call);
      }
      sums_ = 1;
      for_each_in_first_warp<abi::kSumWords>([&](uint32_t word) {
        shared.sums.seen[0][word] = shared.sums.seen[1][word] = barrier_.state().origin;
      });
      __syncthreads();
    }

    if constexpr (!kHasArrived) sums_ ^= 1;
    Exchange exchange(barrier_, shared.rows, shared.sums, sums_);
    if (kHalves == Halves::kArrive) return exchange.arrive(), true;
    if (!exchange.template try_fast<kHasArrived>()) {
      if (!exchange.template wait_slow<kHasArrived>(call)) return false;
      if constexpr (std::is_floating_point_v<T>) {
#pragma unroll 1
        for (uint32_t i = 0; i < kCount; ++i) {
          if (is_nan(exchange.total(i)) &&
              !sum_fallback<T>(shared.rows[i], exchange.total(i), call))
            return false;
        }
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) values[i] = convert<T>(exchange.total(i));
    return true;
  }

  // Each block does an `atomicMax` on a cell for each value, and reads the cells after a grid
  // barrier. Three sets of cells rotate. After the barrier no block still reads the previous set,
  // so block 0 clears it, while fast blocks may already write to the next.
  template <bool kMinimum, Halves kHalves, class T, uint32_t kCount>
  GPU_SYNC_INLINE bool min_max(T (&values)[kCount], const CollectiveCall& call) {
    using Encoding = MinMaxKey<T, kMinimum>;
    using Key = typename Encoding::Key;
    if constexpr (kHalves != Halves::kWait) maxima_set_ = maxima_set_ == 2 ? 0 : maxima_set_ + 1;
    auto* previous = barrier_.state().maxima[maxima_set_ == 0 ? 2 : maxima_set_ - 1];
    auto* cells = barrier_.state().maxima[maxima_set_];
    if constexpr (kHalves != Halves::kWait) {
      Key keys[kCount];
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) keys[i] = Encoding::from(values[i]);
      WarpPartials* rows = scratch().rows;
      reduce_warps<Maximum>(keys, rows);
      for_each_in_first_warp<kCount>(
          [&](uint32_t i) { atomicMax(&cells[i], 0ull + reduce_row<Maximum, Key>(rows[i])); });
    }
    if (kHalves == Halves::kArrive) return barrier_.arrive(), true;
    if (!(kHalves == Halves::kWait ? barrier_.wait(call) : barrier_.sync(call))) return false;

    if (grid_block() == 0) {
      for_each_in_first_warp<abi::kMaxReduceValues>(
          [&](uint32_t i) { platform::store(&previous[i], 0ull); });
    }
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      values[i] = Encoding::to_value(static_cast<Key>(platform::load(&cells[i])));
    }
    return true;
  }

 private:
  // Only kernels that make a reduction pay for it.
  GPU_SYNC_INLINE static ReduceScratch& scratch() {
    __shared__ ReduceScratch scratch;
    return scratch;
  }

  // The float sum for values that fixed point cannot hold. Each block publishes its partial sum.
  // After a grid barrier, every block reads them all and adds them in the same order. `total` is in
  // shared memory.
  template <class T>
  GPU_SYNC_INLINE bool sum_fallback(WarpPartials& row, double& total, const CollectiveCall& call) {
    fallback_set_ ^= 1;
    if (thread_rank() == 0) {
      const double partial = convert<double>(reduce_row<Add, T>(row));
      platform::store(&barrier_.own_state().partial[fallback_set_], bit_cast<uint64_t>(partial));
    }
    if (!barrier_.sync(call)) return false;

    // Compensated summation, so that a block with few threads is as accurate as a tree would be.
    double sum[1] = {Add::identity<double>()};
    double error = 0;
#pragma unroll 1
    for (uint32_t block = thread_rank(); block < grid_blocks(); block += thread_count()) {
      const uint64_t* cell = &block_state(barrier_.launch(), block).partial[fallback_set_];
      const double term = bit_cast<double>(platform::load(cell));
      const double rounded = sum[0] + term;
      error += fabs(sum[0]) >= fabs(term) ? sum[0] - rounded + term : term - rounded + sum[0];
      sum[0] = rounded;
    }
    // With an infinity or a NaN the error means nothing, and adding 0.0 would lose a zero's sign.
    if (error != 0 && !is_nan(error - error)) sum[0] += error;

    reduce_warps<Add>(sum, &row);
    if (thread_rank() == 0) total = reduce_row<Add, double>(row);
    __syncthreads();
    return true;
  }

  // A small grid numbers its sums modulo this: two sets, and two phases of each one's mbarrier.
  static constexpr uint32_t kSmallCycle = 4;

  Barrier barrier_;
  // The last sum's set in a large grid, or kSmallCycle plus its number in a small one. Every grid
  // starts as a small one does, so a large one sets itself up in its first sum.
  uint32_t sums_ = 2 * kSmallCycle - 1;
  uint32_t maxima_set_ = 0;
  uint32_t fallback_set_ = 0;
};

}  // namespace gpu_sync::detail
