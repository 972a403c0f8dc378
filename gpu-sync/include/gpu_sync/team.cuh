// `Team`: barriers, all-reduces and scans across one row or one column of a cooperative grid's
// blocks. Teams do not wait for each other.
#pragma once

#include "detail/attendance.cuh"
#include "detail/block_reduce.cuh"
#include "detail/cells.cuh"
#include "detail/encoding.cuh"
#include "operations.cuh"

namespace gpu_sync {

class Grid;

// `Grid::row` and `Grid::column` give one. Its calls are those of a `Grid`, and follow the same
// rules, but only the team's blocks make them.
class Team : detail::Endpoint {
 public:
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  // The blocks in the team, and this block's number among them.
  GPU_SYNC_INLINE uint32_t size() const {
    return axis_ == kRow ? gridDim.x : axis_ == kColumn ? gridDim.y : detail::grid_blocks();
  }
  GPU_SYNC_INLINE uint32_t rank() const {
    return axis_ == kRow ? blockIdx.x : axis_ == kColumn ? blockIdx.y : detail::grid_block();
  }

  // Waits for the team. What any of its threads wrote before it, all of them can read after it.
  [[nodiscard]] GPU_SYNC_INLINE bool sync(Deadline deadline = {}, Site site = Site::here()) {
    if (!sync_block(site)) return false;
    const auto cells = cells_of<1>(abi::Fault::kTeamBarrier);
    publish<kBarrierCall>(cells, [](uint32_t) { return 0u; });
    const auto ignore = [](uint32_t, uint32_t, uint32_t) {};
    const detail::Nothing<> nothing;
    return gather<kBarrierCall, uint32_t>(cells, deadline, site, ignore, nothing, nothing);
  }

  // Replaces each thread's values with the reduction over the team, and orders memory as `sync`
  // does.
  template <class Op = Sum, class Values>
  [[nodiscard]] GPU_SYNC_INLINE bool all_reduce(Values& values, Deadline deadline = {},
                                                Site site = Site::here()) {
    return detail::for_each_batch<Op>(values, [&](auto& batch) GPU_SYNC_INLINE_LAMBDA {
      return reduce<Op, true>(batch, deadline, site);
    });
  }

  // As `all_reduce`, but it orders no other memory, which makes it faster.
  template <class Op = Sum, class Values>
  [[nodiscard]] GPU_SYNC_INLINE bool all_reduce_relaxed(Values& values, Deadline deadline = {},
                                                        Site site = Site::here()) {
    return detail::for_each_batch<Op>(values, [&](auto& batch) GPU_SYNC_INLINE_LAMBDA {
      return reduce<Op, false>(batch, deadline, site);
    });
  }

  // Replaces each thread's value with the sum over the team's earlier threads, in the order of
  // their blocks and then of their ranks, and sets `total` to the sum over all of them. It orders
  // memory as `sync` does.
  template <class T>
  [[nodiscard]] GPU_SYNC_INLINE bool exclusive_scan(T& value, T& total, Deadline deadline = {},
                                                    Site site = Site::here()) {
    return scan<true>(value, total, deadline, site);
  }

  // As `exclusive_scan`, but it orders no other memory, which makes it faster.
  template <class T>
  [[nodiscard]] GPU_SYNC_INLINE bool exclusive_scan_relaxed(T& value, T& total,
                                                            Deadline deadline = {},
                                                            Site site = Site::here()) {
    return scan<false>(value, total, deadline, site);
  }

 private:
  friend class Grid;

  enum Axis : uint32_t { kRow, kColumn, kWholeGrid };

  // In each call, every block publishes its partial results in a cell of its own, and reads the
  // cells of the whole team. So no block gets more than a round ahead, and two sets of cells do.
  // Each value has a word to itself, which ends with the kind of call. All words have one size, so
  // that no data lies where another call looks for a tag.
  template <uint32_t kCount>
  struct Partials {
    uint32_t slots[kCount][abi::kLargePayload / 4];
  };
  template <uint32_t kCount>
  using Cells = detail::Cells<Partials<kCount>, abi::kLargePayload>;

  static constexpr uint32_t kCallUnit = 2;  // Its place in a slot.

  // Each kind of call has a number of its own, whose lowest bit says whether it orders memory. A
  // scan has no `Op`.
  static constexpr uint32_t kBarrierCall = 1;
  template <bool kOrdered, class Op, class T, uint32_t kCount>
  static constexpr uint32_t kCallOf =
      kOrdered | std::is_same_v<Op, Sum> << 1 | std::is_same_v<Op, Min> << 2 |
      std::is_same_v<Op, Max> << 3 | std::is_floating_point_v<T> << 4 | std::is_signed_v<T> << 5 |
      sizeof(T) << 6 | kCount << 10;

  struct Scratch {
    detail::WarpPartials of_block[abi::kMaxReduceValues];
    detail::WarpPartials of_team[abi::kMaxReduceValues];
  };

  // Unsigned, so that integer sums wrap.
  template <class T>
  using Summand = std::conditional_t<std::is_floating_point_v<T>, T, detail::Bits<T>>;

  GPU_SYNC_INLINE Team(Watch& watch, Axis axis) : Endpoint(watch), axis_(axis) {}

  GPU_SYNC_INLINE void enter() { round_ = detail::Round(&launch().counters.grid->tags); }

  GPU_SYNC_INLINE static Scratch& scratch() {
    __shared__ Scratch scratch;
    return scratch;
  }

  template <uint32_t kCount>
  GPU_SYNC_INLINE Cells<kCount> cells_of(abi::Fault fault) const {
    const uint32_t set = 2 * axis_ + round_.tag() % 2;
    const uint32_t first = set * abi::kMaxReduceValues * detail::grid_blocks();
    Cells<kCount> cells(*this, detail::team_cells(launch()), first, detail::grid_blocks(), round_,
                        fault);
    cells.expect_from_blocks();
    return cells;
  }

  // Called after `sync_block`, so that a block which has failed or lost a thread publishes nothing.
  template <uint32_t kCall, uint32_t kCount, class PartialOf>
  GPU_SYNC_INLINE void publish(const Cells<kCount>& cells, PartialOf partial_of) const {
    if (thread_rank() != 0) return;
    Partials<kCount> partials{};
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const auto partial = partial_of(i);
      memcpy(&partials.slots[i], &partial, sizeof partial);
      partials.slots[i][kCallUnit] = kCall;
    }
    if constexpr (kCall % 2 == 1) platform::release();
    cells.publish(detail::grid_block(), partials);
  }

  // Calls `visit(rank, i, partial)` in some thread on each partial result of each block, and ends
  // the round. `restart` and `conclude` are as for `Cells`.
  template <uint32_t kCall, class T, uint32_t kCount, class Visit, class Restart, class Conclude>
  GPU_SYNC_INLINE bool gather(const Cells<kCount>& cells, Deadline deadline, Site site, Visit visit,
                              Restart restart, Conclude conclude) {
    const uint32_t stride = axis_ == kColumn ? gridDim.x : 1;
    const uint32_t first = detail::grid_block() - rank() * stride;
    bool has_other_call = false;
    const bool succeeded = cells.template gather<detail::Callers::kBlock>(
        size(), deadline, site, [&](uint32_t block) { return first + block * stride; },
        [&](uint32_t block, uint32_t i, const auto& word) {
          T partial;
          memcpy(&partial, word.payload, sizeof partial);
          visit(block, i, partial);
          has_other_call |= word.payload[kCallUnit] != kCall;
        },
        restart,
        [&]() GPU_SYNC_INLINE_LAMBDA {
          // The barrier that follows passes this on to the threads that read no word.
          if (kCall % 2 == 1 && thread_rank() < size() * kCount) platform::acquire();
          conclude();
          if (__builtin_expect(has_other_call, false)) fail(abi::Fault::kOutOfTurn, site, 0, 0);
        });
    round_.advance();
    return succeeded;
  }

  template <class Op, bool kOrdered, class T, uint32_t kCount>
  GPU_SYNC_INLINE bool reduce(T (&values)[kCount], Deadline deadline, Site site) {
    using namespace detail;
    constexpr bool kIsSum = std::is_same_v<Op, Sum>;
    using Encoding = MinMaxKey<T, std::is_same_v<Op, Min>>;
    using Key = std::conditional_t<kIsSum, Summand<T>, typename Encoding::Key>;
    using Combine = std::conditional_t<kIsSum, Add, Maximum>;
    constexpr uint32_t kCall = kCallOf<kOrdered, Op, T, kCount>;
    if (!can_begin_collective(site)) return false;

    Key keys[kCount];
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      keys[i] = kIsSum ? static_cast<Key>(values[i]) : static_cast<Key>(Encoding::from(values[i]));
    }
    store_warp_partials<Combine>(keys, scratch().of_block);
    if (!sync_block(site)) return false;
    const auto cells = cells_of<kCount>(abi::Fault::kTeamAllReduce);
    publish<kCall>(cells,
                   [](uint32_t i) { return reduce_row<Combine, Key>(scratch().of_block[i]); });

    const auto restart = [&] {
#pragma unroll
      for (Key& key : keys) key = Combine::template identity<Key>();
    };
    const auto combine = [&](uint32_t, uint32_t which, Key partial) {
    // `keys[which]` would move the array to local memory.
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        keys[i] = i == which ? Combine::apply(keys[i], partial) : keys[i];
      }
    };
    const auto conclude = [&] { store_warp_partials<Combine>(keys, scratch().of_team); };
    if (!gather<kCall, Key>(cells, deadline, site, combine, restart, conclude)) return false;
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) {
      const Key key = reduce_row<Combine, Key>(scratch().of_team[i]);
      if constexpr (kIsSum) {
        values[i] = key;
      } else {
        values[i] = Encoding::to_value(key);
      }
    }
    return true;
  }

  template <bool kOrdered, class T>
  GPU_SYNC_INLINE bool scan(T& value, T& total, Deadline deadline, Site site) {
    using namespace detail;
    static_assert(std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                  "a scan takes one 32- or 64-bit integer or float");
    using Key = Summand<T>;
    constexpr uint32_t kCall = kCallOf<kOrdered, void, T, 1>;
    if (!can_begin_collective(site)) return false;

    const Key own[] = {static_cast<Key>(value)};
    WarpPartials& row = scratch().of_block[0];
    store_warp_partials<Add>(own, &row);
    if (!sync_block(site)) return false;
    auto cells = cells_of<1>(abi::Fault::kScan);
    cells.pause_before_polling();
    publish<kCall>(cells, [&](uint32_t) { return reduce_row<Add, Key>(row); });
    const Key in_block = sum_before_thread(own[0], row);

    Key sums[2] = {};  // Of the earlier blocks, and of all.
    const auto restart = [&] { sums[0] = sums[1] = Add::identity<Key>(); };
    const auto add = [&](uint32_t block, uint32_t, Key partial) {
      if (block < rank()) sums[0] = Add::apply(sums[0], partial);
      sums[1] = Add::apply(sums[1], partial);
    };
    const auto conclude = [&] { store_warp_partials<Add>(sums, scratch().of_team); };
    if (!gather<kCall, Key>(cells, deadline, site, add, restart, conclude)) return false;
    value = Add::apply(reduce_row<Add, Key>(scratch().of_team[0]), in_block);
    total = reduce_row<Add, Key>(scratch().of_team[1]);
    return true;
  }

  const Axis axis_;
  detail::Round round_;
};

}  // namespace gpu_sync
