// `Exchange`: cells through which the blocks of a launch pass values to each other, faster than
// around a barrier or a flag.
//
// A cell holds the number of its round beside its value, so the writer needs no fence and the
// reader gets the value with the poll that finds it. In return, an exchange orders no other memory.
#pragma once

#include "detail/cells.cuh"
#include "detail/parameter.cuh"

namespace gpu_sync {

// In place of a cell's index, it makes a wait leave that value as it is: at a domain's edge, say.
// It fits any 32-bit integer, and is not one that a mistake in an index is likely to give.
constexpr uint32_t kNoCell = abi::kMaxCells / 2 * 3;

namespace detail {

// The indices of `kCount` cells, made from an array or a list of any integers.
template <size_t kCount>
struct CellList {
  template <class First, class... Rest>
  GPU_SYNC_INLINE CellList(First first, Rest... rest)
      : cells{static_cast<size_t>(first), static_cast<size_t>(rest)...} {
    static_assert(1 + sizeof...(rest) == kCount, "name one cell for each value");
  }

  template <class Integer, size_t kSize>
  GPU_SYNC_INLINE CellList(const Integer (&array)[kSize]) {
    static_assert(kSize == kCount, "name one cell for each value");
#pragma unroll
    for (size_t i = 0; i < kCount; ++i) cells[i] = array[i];
  }

  size_t cells[kCount];
};

}  // namespace detail

// Each launch starts in round 1, with every cell empty. In a round, one thread publishes a cell
// once, and any threads wait for it. They may be in different members of a group.
//
// A cell keeps its last two rounds, or as many as the host chose. That is enough if each writer
// also waits for its readers, as in a stencil. If a writer gets further ahead, the reader's wait
// fails: it never gives another round's value.
//
// A wait also returns false if it stalls, if the stream has stopped, or if an index is out of
// bounds. The values then hold nothing useful, and the kernel should return. A wait for
// several cells has its deadline for each in turn.
template <class T>
class Exchange : detail::Endpoint {
  using Callers = detail::Callers;
  using Index = detail::Index;

 public:
  // A copy would count its own rounds. Pass an exchange to other functions by reference.
  Exchange(const Exchange&) = delete;

  GPU_SYNC_INLINE ~Exchange() { round_.finish(); }

  // The number of cells.
  GPU_SYNC_INLINE size_t size() const { return raw_.size; }

  // Moves this thread on to the next round, in which every cell is empty again. It does not wait.
  GPU_SYNC_INLINE void next_round() { round_.advance(); }

  // Called by one thread, for itself.
  GPU_SYNC_INLINE void publish(Index cell, const T& value) const {
    // A bad index goes to a spare cell, so that no branch delays the store.
    cells().publish(cell.value < size() ? cell.value : size(), value);
    check_index(abi::Fault::kNoSuchCell, cell, size());
  }

  // Publishes the `count` values at `source`, which is usually shared memory, in the cells from
  // `first`. Called by the whole block, whose threads share the work. It has a block barrier on
  // each side, so they may write `source` just before it and just after.
  GPU_SYNC_INLINE void publish(Index first, uint32_t count, const T* source) const {
    publish_range<Callers::kBlock>(first, count, source);
  }

  // The same for a whole warp.
  GPU_SYNC_INLINE void warp_publish(Index first, uint32_t count, const T* source) const {
    publish_range<Callers::kWarp>(first, count, source);
  }

  // Waits for a cell, and copies it to `value`. Called by the whole block, which gets one result.
  // Each thread names a cell of its own. It is also a block barrier.
  [[nodiscard]] GPU_SYNC_INLINE bool wait(size_t cell, T& value, Deadline deadline = {},
                                          Site site = Site::here()) const {
    return wait_for<Callers::kBlock, 1>(cell, &value, deadline, site);
  }

  // Waits for several cells in the time of one. `cells` is an array of integers, or a list as in
  // `wait({above, below}, halo)`.
  template <size_t kCount>
  [[nodiscard]] GPU_SYNC_INLINE bool wait(const detail::CellList<size_t{kCount}>& cells,
                                          T (&values)[kCount], Deadline deadline = {},
                                          Site site = Site::here()) const {
    return wait_for<Callers::kBlock, kCount>(cells, values, deadline, site);
  }

  // The same two for a whole warp, which gets one result.
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait(size_t cell, T& value, Deadline deadline = {},
                                               Site site = Site::here()) const {
    return wait_for<Callers::kWarp, 1>(cell, &value, deadline, site);
  }

  template <size_t kCount>
  [[nodiscard]] GPU_SYNC_INLINE bool warp_wait(const detail::CellList<size_t{kCount}>& cells,
                                               T (&values)[kCount], Deadline deadline = {},
                                               Site site = Site::here()) const {
    return wait_for<Callers::kWarp, kCount>(cells, values, deadline, site);
  }

  // The same two for one thread, by itself.
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait(size_t cell, T& value, Deadline deadline = {},
                                                 Site site = Site::here()) const {
    return wait_for<Callers::kThread, 1>(cell, &value, deadline, site);
  }

  template <size_t kCount>
  [[nodiscard]] GPU_SYNC_INLINE bool thread_wait(const detail::CellList<size_t{kCount}>& cells,
                                                 T (&values)[kCount], Deadline deadline = {},
                                                 Site site = Site::here()) const {
    return wait_for<Callers::kThread, kCount>(cells, values, deadline, site);
  }

  // Waits for the `count` cells from `first`, and copies them to `target`, which is usually shared
  // memory. Called by the whole block, whose threads share the work and get one result. It has a
  // block barrier on each side, so they may read `target` just before it and just after.
  [[nodiscard]] GPU_SYNC_INLINE bool gather(Index first, uint32_t count, T* target,
                                            Deadline deadline = {}) const {
    return gather_range<Callers::kBlock>(first, count, target, deadline);
  }

  // The same for a whole warp.
  [[nodiscard]] GPU_SYNC_INLINE bool warp_gather(Index first, uint32_t count, T* target,
                                                 Deadline deadline = {}) const {
    return gather_range<Callers::kWarp>(first, count, target, deadline);
  }

  // Gathers every cell, when all the blocks have just published theirs. It is then quicker than
  // `gather`, since it holds back its first poll until their values are likely to be there.
  [[nodiscard]] GPU_SYNC_INLINE bool all_gather(T* target, Deadline deadline = {},
                                                Site site = Site::here()) const {
    return gather_range<Callers::kBlock, true>({0, site}, size(), target, deadline);
  }

 private:
  friend struct detail::Parameter<Exchange>;

  using Cells =
      detail::Cells<T, sizeof(T) <= abi::kSmallPayload ? abi::kSmallPayload : abi::kLargePayload>;
  using Word = typename Cells::Word;
  static constexpr uint32_t kParts = Word::kCount;

  GPU_SYNC_INLINE Exchange(Watch& watch, const abi::RawTagged& raw)
      : Endpoint(watch), raw_(raw), round_(&raw.state->tags) {}

  GPU_SYNC_INLINE Cells cells() const {
    const uint32_t first = (round_.tag() & raw_.round_mask) * raw_.round_stride;
    return {*this, raw_.state + 1, first, raw_.word_stride, round_, abi::Fault::kExchange};
  }

  template <Callers kCallers, size_t kCount>
  GPU_SYNC_INLINE bool wait_for(const detail::CellList<kCount>& indices, T* values,
                                Deadline deadline, Site site) const {
    const auto is_bad = [&](uint32_t i) {
      return (indices.cells[i] >= size()) & (indices.cells[i] != kNoCell);
    };
    bool has_bad = false;
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) has_bad |= is_bad(i);
    if (__builtin_expect(has_bad, false)) {
      size_t bad = 0;
#pragma unroll
      for (uint32_t i = kCount; i-- > 0;) bad = is_bad(i) ? indices.cells[i] : bad;
      fail(abi::Fault::kNoSuchCell, site, bad, size());
    }

    const auto index_of = [&](uint32_t word) {
      const size_t cell = indices.cells[word / kParts];
      return detail::WordIndex{cell != kNoCell, static_cast<uint32_t>(cell), word % kParts};
    };
    // A word that is not wanted keeps the value that it starts with, which saves a branch.
    Word words[kCount * kParts];
#pragma unroll
    for (uint32_t word = 0; word < kCount * kParts; ++word) {
      words[word] = Word::of(values[word / kParts], word % kParts, 0);
    }
    const auto read = [&](auto try_read)
                          GPU_SYNC_INLINE_LAMBDA { return try_read(words, index_of); };
    if (!cells().template wait<kCallers>(deadline, site, read)) return false;
#pragma unroll
    for (uint32_t word = 0; word < kCount * kParts; ++word) {
      words[word].copy_to(values[word / kParts], word % kParts);
    }
    return true;
  }

  // Begins a call in which the callers share the words of some cells, with a barrier. Returns false
  // if the cells are out of bounds, or if any caller has failed or is missing.
  template <Callers kCallers>
  GPU_SYNC_INLINE bool begin_range(Index first, uint32_t count) const {
    if (__builtin_expect(first.value > size() || count > size() - first.value, false)) {
      const size_t first_missing = first.value > size() ? first.value : size();
      fail(abi::Fault::kNoSuchCell, first.site, first_missing, size());
    }
    return cells().template sync<kCallers>(first.site);
  }

  template <Callers kCallers>
  GPU_SYNC_INLINE void publish_range(Index first, uint32_t count, const T* source) const {
    if (!begin_range<kCallers>(first, count)) return;
#pragma unroll 1
    for (uint32_t word = detail::caller_rank<kCallers>(); word < count * kParts;
         word += detail::caller_count<kCallers>()) {
      cells().publish(first.value + word / kParts, word % kParts, source[word / kParts]);
    }
    cells().template sync<kCallers>(first.site);
  }

  template <Callers kCallers, bool kPauses = false>
  GPU_SYNC_INLINE bool gather_range(Index first, uint32_t count, T* target,
                                    Deadline deadline) const {
    Cells awaited = cells();
    if constexpr (kPauses) awaited.pause_before_polling();
    if (!begin_range<kCallers>(first, count)) return false;
    return awaited.template gather<kCallers>(
        count, deadline, first.site, [&](uint32_t i) -> uint32_t { return first.value + i; },
        [&](uint32_t i, uint32_t part, const Word& word) { word.copy_to(target[i], part); });
  }

  const abi::RawTagged& raw_;
  detail::Round round_;
};

namespace detail {

template <class T>
struct Parameter<Exchange<T>>
    : Description<abi::RawTagged, T, Flag::kWaits, Flag::kWaitsForItself, Flag::kHasTags> {
  static constexpr const char* kKind = "&Exchange<{}>";

  GPU_SYNC_INLINE static Exchange<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawTagged*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
