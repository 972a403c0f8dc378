// How the blocks of a cooperative grid add up their partial sums.
//
// A sum needs no separate barrier. Every block adds to the same 64-bit words: its partial sum to
// the high bits, and 1 to an arrival count in the low bits. It then polls until the count has risen
// by the number of blocks. So one trip to L2 carries both the data and the arrival.
//
// A floating-point sum is split into integer limbs (encoding.cuh). That gives the same bits in any
// order, and is quicker than splitting it with floating-point arithmetic and shuffles.
//
// The words are not cleared between sums: a block subtracts what it last read. Two sets of words
// alternate, because a fast block may add to the next sum while a slow one still reads this one.
#pragma once

#include "barrier.cuh"
#include "block_reduce.cuh"
#include "encoding.cuh"

namespace gpu_sync::detail {

// Calls `visit` with each index below `kCount`, spread over the first warp's lanes. An index always
// goes to the same lane. All lanes run the same number of iterations, which is quicker than a loop
// whose count differs by lane.
template <uint32_t kCount, class Visit>
GPU_SYNC_INLINE void for_each_in_first_warp(Visit visit) {
  uint32_t first = 0;
#pragma unroll 1
  do {
    if (first + thread_rank() < kCount) visit(first + thread_rank());
    first += thread_count();
  } while (kCount > 1 && __builtin_expect(first < kCount, false));
}

// A block's shared memory for the sums of a grid that is not small.
struct SumScratch {
  uint64_t seen[2][abi::kSumWords];  // What the block last read from each word.
  alignas(16) uint64_t limbs[abi::kSumWords];
  uint64_t totals[abi::kMaxReduceValues];
};

// One grid-wide sum of `kCount` values, whose warps' partial sums are in `rows`. Each
// word is handled by one lane of the first warp.
template <bool kOrdered, class T, uint32_t kCount>
class SumExchange {
  static constexpr bool kIsFloat = std::is_floating_point_v<T>;
  using Encoding = std::conditional_t<kIsFloat, FloatSum, IntegerSum<T>>;
  using Total = typename Encoding::Total;

 public:
  // Unsigned, so that integer sums wrap.
  using Partial = std::conditional_t<kIsFloat, T, Total>;

  GPU_SYNC_INLINE SumExchange(Barrier& barrier, WarpPartials* rows, SumScratch& scratch,
                              uint32_t set)
      : barrier_(barrier), rows_(rows), scratch_(scratch), set_(set) {}

  // The grid's sum of one value. For floats, NaN means that the fallback must compute it.
  GPU_SYNC_INLINE Total& total(uint32_t value) const {
    return reinterpret_cast<Total*>(scratch_.totals)[value];
  }

  // Adds the block's part without waiting. The calls below are then made with kHasArrived.
  GPU_SYNC_INLINE void arrive() const {
    for_each_in_first_warp<kWords>([&](uint32_t word) {
      platform::add<kOrdered ? Order::kRelease : Order::kRelaxed>(cell(word), term_of(word));
    });
    barrier_.record_split_arrival(WaitPoint::kSums);
  }

  // The fast path. Called by the whole block, which gets one result: whether it has every total,
  // and none is NaN.
  template <bool kHasArrived>
  GPU_SYNC_INLINE bool try_fast() {
    const uint32_t word = thread_rank();
    const bool has_word = word < (has_lane_for_each_word() ? kWords : 0);
    uint64_t now;
    bool is_done = has_lane_for_each_word();
    barrier_.begin_wait();
    if (has_word) {
      const uint64_t before = seen(word);
      now = kHasArrived ? poll(word) : add_partial(word);
      is_done = barrier_.try_fast([&] { return is_full(now, before); }, [&] { now = poll(word); });
      store_limb(word, now - before);
      if constexpr (kLimbs > 1) {
        __syncwarp(kAllLanes >> (kWarpSize - kWords));
        is_done &= !is_nan(combine(word / kLimbs, word % kLimbs == 0));
      }
    }
    if (!barrier_.all_done(is_done)) return false;
    if (has_word) seen(word) = now;
    return true;
  }

  // The slow path. Called by the whole block if `try_fast` returned false. Returns false if the
  // wait fails.
  template <bool kHasArrived>
  GPU_SYNC_INLINE bool wait_slow(const CollectiveCall& call) {
    if (thread_rank() < kWarpSize) {
      for_each_in_first_warp<kWords>([&](uint32_t word) {
        const uint64_t before = seen(word);
        uint64_t now = before;
        if (!has_lane_for_each_word()) {
          if (!kHasArrived) add_partial(word);
          barrier_.count_wait();
        }
        barrier_.wait_slow(WaitPoint::kSums, call,
                           [&] { return is_full(now = poll(word), before); });
        store_limb(word, now - before);
        seen(word) = now;
      });
      if constexpr (kLimbs > 1) {
        __syncwarp(lane_mask());
        for_each_in_first_warp<kCount>([&](uint32_t value) { combine(value, true); });
      }
    }
    return barrier_.sync_block(call);
  }

 private:
  static constexpr uint32_t kLimbs = Encoding::kLimbs;
  static constexpr uint32_t kWords = kCount * kLimbs;
  static_assert(kWords <= abi::kSumWords);

  GPU_SYNC_INLINE static bool has_lane_for_each_word() { return thread_count() >= kWords; }

  GPU_SYNC_INLINE static bool is_full(uint64_t now, uint64_t before) {
    constexpr uint32_t kCountMask = (1 << abi::kCountBits) - 1;
    return ((static_cast<uint32_t>(now) ^ (static_cast<uint32_t>(before) + grid_blocks())) &
            kCountMask) == 0;
  }

  GPU_SYNC_INLINE uint64_t* cell(uint32_t word) const { return &barrier_.state().sums[set_][word]; }
  GPU_SYNC_INLINE uint64_t& seen(uint32_t word) const { return scratch_.seen[set_][word]; }
  GPU_SYNC_INLINE Total* limbs() const { return reinterpret_cast<Total*>(scratch_.limbs); }
  GPU_SYNC_INLINE uint64_t poll(uint32_t word) const {
    return platform::poll<kOrdered>(cell(word));
  }

  // The block's limb and its arrival. A block that has failed adds nothing, so no other block gets
  // a total.
  GPU_SYNC_INLINE uint64_t term_of(uint32_t word) const {
    const Total partial = convert<Total>(reduce_row<Add, Partial>(rows_[word / kLimbs]));
    const uint64_t limb = Encoding::split(partial, word % kLimbs);
    return barrier_.failed() ? 0 : limb << abi::kCountBits | 1;
  }

  // Adds the block's term to a word, and returns the word's new value.
  GPU_SYNC_INLINE uint64_t add_partial(uint32_t word) const {
    const uint64_t term = term_of(word);
    return platform::add_and_poll<kOrdered>(cell(word), term) + term;
  }

  // Acquires, and stores the word's scaled limb. `delta` is what all blocks have added to the word.
  GPU_SYNC_INLINE void store_limb(uint32_t word, uint64_t delta) const {
    if constexpr (kOrdered) platform::acquire_polled();
    const Total scaled =
        Encoding::scale(static_cast<int64_t>(delta) >> abi::kCountBits, word % kLimbs);
    (kLimbs == 1 ? total(word) : limbs()[word]) = scaled;
  }

  // Combines one value's limbs. The result is only for testing whether the total is NaN.
  GPU_SYNC_INLINE double combine(uint32_t value, bool stores_total) const {
    const Total combined = Encoding::combine(&limbs()[value * kLimbs]);
    if (stores_total) total(value) = combined;
    return kIsFloat ? combined : 0;
  }

  Barrier& barrier_;
  WarpPartials* rows_;
  SumScratch& scratch_;
  const uint32_t set_;
};

}  // namespace gpu_sync::detail
