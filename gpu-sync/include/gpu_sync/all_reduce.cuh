// Reductions across a cooperative grid.
//
// A sum needs no separate barrier. Each block adds its share and a count of one to the same 64-bit
// words, and polls them until the count is full: one trip to L2 carries both data and arrival. The
// words only ever grow, and a block subtracts what it saw last. Two sets alternate, because a fast
// block may add to the next sum while a slow one still reads this one.
#pragma once

#include "barrier.cuh"
#include "block_reduce.cuh"
#include "encoding.cuh"

namespace gpu_sync::detail {

// Indexes an array without moving it out of registers.
template <class T, uint32_t kCount>
GPU_SYNC_INLINE T pick(const T (&values)[kCount], uint32_t index) {
  T picked = values[0];
#pragma unroll
  for (uint32_t i = 1; i < kCount; ++i) picked = i == index ? values[i] : picked;
  return picked;
}

// Calls `visit` with each index below `kCount`, spread over the first warp's lanes. An index always
// falls to the same lane. All lanes take the same turns, which is quicker than a loop for each.
template <uint32_t kCount, class Visit>
GPU_SYNC_INLINE void for_each_in_first_warp(Visit visit) {
  uint32_t first = 0;
#pragma unroll 1
  do {
    if (first + thread_rank() < kCount) visit(first + thread_rank());
    first += thread_count();
  } while (kCount > 1 && __builtin_expect(first < kCount, false));
}

class AllReduce {
 public:
  GPU_SYNC_INLINE explicit AllReduce(Watch& watch) : barrier_(watch) {}

  GPU_SYNC_INLINE Barrier& barrier() { return barrier_; }

  template <bool kOrdered, class T, uint32_t kCount>
  GPU_SYNC_INLINE bool sum(T (&values)[kCount], const Meeting& meeting) {
    constexpr bool kFloat = std::is_floating_point_v<T>;
    using Encoding = std::conditional_t<kFloat, FloatSum, IntegerSum<T>>;
    using Total = typename Encoding::Total;
    __shared__ Total totals[kCount];

    // Unsigned, so that integer sums wrap.
    std::conditional_t<kFloat, T, Total> shares[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) shares[i] = values[i];
    reduce_to_first_warp<Add>(shares);

    if (sum_set_ == kNoSet) forget_sums();
    sum_set_ = sum_set_ == 0;
    if (thread_rank() < kWarpSize) exchange<kOrdered, Encoding>(shares, totals, meeting);
    if (!barrier_.agree(meeting)) return false;

    if constexpr (kFloat) {
#pragma unroll 1
      for (uint32_t i = 0; i < kCount; ++i) {
        if (__builtin_expect(is_nan(totals[i]), false) &&
            !gather(convert<double>(pick(shares, i)), totals[i], meeting))
          return false;
      }
    }
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) values[i] = convert<T>(totals[i]);
    return true;
  }

  // Three sets of cells rotate: while one is in use, block 0 clears the one used before it.
  template <bool kMinimum, class T, uint32_t kCount>
  GPU_SYNC_INLINE bool extreme(T (&values)[kCount], const Meeting& meeting) {
    using Encoding = ExtremeKey<T, kMinimum>;
    typename Encoding::Key keys[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) keys[i] = Encoding::from(values[i]);
    reduce_to_first_warp<Larger>(keys);

    auto* spent = barrier_.state().maxima[maxima_set_];
    maxima_set_ = maxima_set_ == 2 ? 0 : maxima_set_ + 1;
    auto* cells = barrier_.state().maxima[maxima_set_];
    for_each_in_first_warp<kCount>([&](uint32_t i) { atomicMax(&cells[i], 0ull + pick(keys, i)); });
    if (!barrier_.sync(meeting)) return false;

    if (grid_block() == 0) {
      for_each_in_first_warp<abi::kBatch>([&](uint32_t i) { platform::store(&spent[i], 0ull); });
    }
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      values[i] =
          Encoding::to_value(static_cast<typename Encoding::Key>(platform::load(&cells[i])));
    }
    return true;
  }

 private:
  static constexpr uint32_t kNoSet = 2;

  // What this block last read from each sum word.
  GPU_SYNC_INLINE static uint64_t& seen(uint32_t set, uint32_t word) {
    __shared__ uint64_t words[2][abi::kSumWords];
    return words[set][word];
  }

  // Not done on entry, so that kernels with no sum need no shared memory for one.
  GPU_SYNC_INLINE void forget_sums() {
    for_each_in_first_warp<abi::kSumWords>(
        [&](uint32_t word) { seen(0, word) = seen(1, word) = barrier_.state().origin; });
  }

  // Called by the first warp: adds the block's shares to the grid's, and waits for the totals.
  template <bool kOrdered, class Encoding, class Share, class Total, uint32_t kCount>
  GPU_SYNC_INLINE void exchange(const Share (&shares)[kCount], Total (&totals)[kCount],
                                const Meeting& meeting) {
    constexpr uint32_t kLimbs = Encoding::kLimbs;
    constexpr uint32_t kWords = kCount * kLimbs;
    constexpr uint32_t kCountMask = (1 << abi::kCountBits) - 1;
    static_assert(kWords <= abi::kSumWords);
    __shared__ Total limbs[kWords];
    uint64_t* words = barrier_.state().sums[sum_set_];

    for_each_in_first_warp<kWords>([&](uint32_t word) {
      const Total share = convert<Total>(pick(shares, word / kLimbs));
      const uint64_t limb = Encoding::split(share, word % kLimbs);
      const uint64_t term = limb << abi::kCountBits | 1;
      if (barrier_.failed()) return;
      uint64_t now = platform::add_and_poll<kOrdered>(&words[word], term) + term;
      const uint64_t before = seen(sum_set_, word);
      const auto is_full = [&] {
        return (static_cast<uint32_t>(now - before) & kCountMask) == grid_blocks();
      };
      barrier_.spin(Place::kSums, meeting, [&] {
        if (!is_full()) now = platform::poll<kOrdered>(&words[word]);
        return is_full();
      });
      if constexpr (kOrdered) platform::acquire_polled();
      seen(sum_set_, word) = now;
      const int64_t total = static_cast<int64_t>(now - before) >> abi::kCountBits;
      (kLimbs == 1 ? totals : limbs)[word] = Encoding::weigh(total, word % kLimbs);
    });
    if constexpr (kLimbs > 1) {
      __syncwarp(lane_mask());
      for_each_in_first_warp<kCount>(
          [&](uint32_t i) { totals[i] = Encoding::join(&limbs[i * kLimbs]); });
    }
  }

  // The float sum for values beyond fixed point: every block reads all the shares, and adds them in
  // the same order. `share` is thread 0's, and `total` is in shared memory.
  GPU_SYNC_INLINE bool gather(double share, double& total, const Meeting& meeting) {
    gather_set_ ^= 1;
    if (thread_rank() == 0) {
      platform::store(&barrier_.record().partial[gather_set_], bit_cast<uint64_t>(share));
    }
    if (!barrier_.sync(meeting)) return false;

    // Compensated, so that a block of few threads is as accurate as a tree.
    double sum[1] = {Add::identity<double>()};
    double error = 0;
#pragma unroll 1
    for (uint32_t block = thread_rank(); block < grid_blocks(); block += thread_count()) {
      const uint64_t* cell = &block_record(barrier_.launch(), block).partial[gather_set_];
      const double term = bit_cast<double>(platform::load(cell));
      const double rounded = sum[0] + term;
      error += fabs(sum[0]) >= fabs(term) ? sum[0] - rounded + term : term - rounded + sum[0];
      sum[0] = rounded;
    }
    // With an infinity or a NaN the error means nothing, and adding 0.0 would lose a zero's sign.
    if (error != 0 && !is_nan(error - error)) sum[0] += error;

    reduce_to_first_warp<Add>(sum);
    if (thread_rank() == 0) total = sum[0];
    __syncthreads();
    return true;
  }

  Barrier barrier_;
  uint32_t sum_set_ = kNoSet;
  uint32_t maxima_set_ = 0;
  uint32_t gather_set_ = 0;
};

}  // namespace gpu_sync::detail
