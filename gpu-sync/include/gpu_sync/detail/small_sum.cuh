// How the blocks of a small grid (see barrier.cuh) add up their partial sums.
//
// Each block stores its partial sums in the shared memory of every block, where an mbarrier counts
// the bytes as they land. So one trip carries both the data and the arrival, with no fence. Every
// thread then adds them up in the order of their blocks. Two sets of cells alternate, because a
// fast block may send the next sum while a slow one still reads this one.
#pragma once

#include "barrier.cuh"
#include "block_reduce.cuh"
#include "encoding.cuh"

namespace gpu_sync::detail {

// One set of cells: for each value, a word from each block.
struct alignas(16) SmallSumCells {
  uint64_t words[abi::kMaxReduceValues][kMaxSmallBlocks];
};

// One sum of `kCount` values, whose warps' partial sums are in `rows`. Its `number` counts from 0.
// The whole block makes each call.
template <bool kOrdered, class T, class Partial, uint32_t kCount>
class SmallSum {
 public:
  GPU_SYNC_INLINE SmallSum(Barrier& barrier, WarpPartials* rows, SmallSumCells (&sets)[2],
                           uint32_t number)
      : barrier_(barrier), rows_(rows), cells_(sets[number % 2]), number_(number) {}

  // Sends the block's part without waiting. `wait` is then called with kHasArrived.
  GPU_SYNC_INLINE void arrive() const {
    if (is_sender()) send();
    barrier_.record_split_arrival(WaitPoint::kSums);
  }

  // Waits for every block's part, and sets `values` to the sums. Returns false if the wait fails.
  template <bool kHasArrived>
  GPU_SYNC_INLINE bool wait(T (&values)[kCount], const CollectiveCall& call) const {
    bool is_complete = blocks() == 1;
    const auto poll = [&] {
      is_complete = is_complete || platform::test_mbarrier(mbarrier(), number_ / 2 % 2);
    };
    bool is_done = true;
    barrier_.begin_wait();
    if (is_sender()) {
      if (!kHasArrived) send();
      is_done = barrier_.try_fast([&] { return is_complete; }, poll, kManyFastPolls);
    }
    const auto ready = [&] { return poll(), is_complete; };
    if (!barrier_.finish_wait(is_done, WaitPoint::kSums, call, ready)) return false;
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const auto* words = reinterpret_cast<const Wide*>(cells_.words[i]);
      values[i] = convert<T>(reduce_first<Add>(words, blocks()));
    }
    return true;
  }

 private:
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

  GPU_SYNC_INLINE uint64_t* mbarrier() const { return &SmallGrid::of_block().sums[number_ % 2]; }

  GPU_SYNC_INLINE uint32_t blocks() const { return barrier_.small_blocks(); }
  GPU_SYNC_INLINE bool is_sender() const { return thread_rank() < blocks() && !barrier_.failed(); }

  // Each sender serves the block of the cluster that has its own rank.
  GPU_SYNC_INLINE void send() const {
    uint64_t words[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      words[i] = bit_cast<uint64_t>(convert<Wide>(reduce_row<Add, Partial>(rows_[i])));
    }
    if (blocks() == 1) {
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) cells_.words[i][0] = words[i];
      return;
    }
    if constexpr (kOrdered) platform::release();
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      platform::send_in_cluster(&cells_.words[i][grid_block()], thread_rank(), words[i],
                                mbarrier());
    }
    if (thread_rank() == 0) platform::expect_bytes(mbarrier(), blocks() * sizeof words);
  }

  Barrier& barrier_;
  WarpPartials* rows_;
  SmallSumCells& cells_;
  const uint32_t number_;
};

}  // namespace gpu_sync::detail
