// One round's cells of tagged words, and the waits for them. Exchanges and teams are built on this.
#pragma once

#include "attendance.cuh"
#include "endpoint.cuh"
#include "tagged_word.cuh"
#include "tags.cuh"

namespace gpu_sync::detail {

// The threads that make a call together.
enum class Callers { kThread, kWarp, kBlock };

template <Callers kCallers>
GPU_SYNC_INLINE uint32_t caller_rank() {
  return kCallers == Callers::kBlock ? thread_rank() : thread_rank() % kWarpSize;
}

template <Callers kCallers>
GPU_SYNC_INLINE uint32_t caller_count() {
  return kCallers == Callers::kBlock ? thread_count() : lane_count();
}

// Which word of which cell to read, if any.
struct WordIndex {
  bool is_wanted;
  uint32_t cell;
  uint32_t part;
};

template <class T, uint32_t kPayload>
class Cells : Endpoint {
 public:
  using Word = TaggedWord<T, kPayload>;

  // Word `part` of a cell is number `first + part * stride + cell` of `memory`, so that
  // neighbouring threads access neighbouring words. `fault` is what a stall is reported as.
  GPU_SYNC_INLINE Cells(const Endpoint& owner, void* memory, uint32_t first, uint32_t stride,
                        Round round, abi::Fault fault)
      : Endpoint(owner),
        words_(static_cast<Word*>(memory)),
        first_(first),
        stride_(stride),
        round_(round),
        fault_(fault) {}

  GPU_SYNC_INLINE void publish(uint32_t cell, uint32_t part, const T& value) const {
    Word::of(value, part, round_.tag()).store(address_of({true, cell, part}));
  }

  GPU_SYNC_INLINE void publish(uint32_t cell, const T& value) const {
#pragma unroll
    for (uint32_t part = 0; part < Word::kCount; ++part) publish(cell, part, value);
  }

  // Says that each cell's writer is the block of that number in this cooperative grid. A wait then
  // fails soon once that block has exited.
  GPU_SYNC_INLINE void expect_from_blocks() { is_from_blocks_ = true; }

  // Holds back the first poll until kPauseCycles from now. When many blocks poll a cache line
  // before it is written, they delay that write.
  GPU_SYNC_INLINE void pause_before_polling() {
    pauses_ = true;
    paused_at_ = platform::cycles();
  }

  // A barrier of the callers. It returns false in all of them if any has failed or is missing.
  template <Callers kCallers>
  GPU_SYNC_INLINE bool sync(Site site) const {
    return kCallers == Callers::kBlock ? sync_block(site) : sync_warp(site);
  }

  // Calls `read(try_read)` until that has returned true in each of the callers, which get one
  // result. `try_read(words, index_of)` fills an array with the words that `index_of(i)` names. If
  // they do not come soon it returns false, and so must `read`. After each attempt all the callers
  // call `conclude`, and then meet at a barrier.
  template <Callers kCallers, class Read, class Conclude = Nothing<>>
  GPU_SYNC_INLINE bool wait(Deadline deadline, Site site, Read read, Conclude conclude = {}) const {
    bool check_is_due = count_wait();
    bool is_done;
    WordIndex missing;
    const auto attempt = [&]() GPU_SYNC_INLINE_LAMBDA {
      missing = {};
      const auto try_read = [&](auto& words, auto index_of) GPU_SYNC_INLINE_LAMBDA {
        return read_fast(words, index_of, missing);
      };
      is_done = __builtin_expect(!failed() & !check_is_due, true) && read(try_read);
      conclude();
      return all_of<kCallers>(is_done);
    };
    // The first attempt is apart from the loop, which leaves its path with the fewest branches.
    if (__builtin_expect(attempt(), true)) return true;
#pragma unroll 1
    do {
      // Waiting for one word and starting again takes far fewer registers than going on from here.
      if (!is_done) wait_slow(missing, check_is_due, deadline, site);
      if (!rejoin<kCallers>(site)) return false;
      check_is_due = false;
    } while (!attempt());
    return true;
  }

  // Waits for `count` cells, of which number `i` is `cell_of(i)`. The callers share the words out,
  // and each calls `restart()` and then `visit(i, part, word)` on its own. It may start again.
  template <Callers kCallers, class CellOf, class Visit, class Restart = Nothing<>,
            class Conclude = Nothing<>>
  GPU_SYNC_INLINE bool gather(uint32_t count, Deadline deadline, Site site, CellOf cell_of,
                              Visit visit, Restart restart = {}, Conclude conclude = {}) const {
    constexpr uint32_t kParts = Word::kCount;
    const uint32_t step = caller_count<kCallers>();
    const auto read_from = [&](uint32_t start, auto& words, auto try_read) GPU_SYNC_INLINE_LAMBDA {
      const auto index_of = [&](uint32_t i) {
        const uint32_t word = start + i * step;
        return WordIndex{word < count * kParts, cell_of(word / kParts), word % kParts};
      };
      if (!try_read(words, index_of)) return false;
#pragma unroll
      for (uint32_t i = 0; i < sizeof words / sizeof(Word); ++i) {
        if (index_of(i).is_wanted) visit((start + i * step) / kParts, index_of(i).part, words[i]);
      }
      return true;
    };
    const auto read = [&](auto try_read) GPU_SYNC_INLINE_LAMBDA {
      restart();
      // Each word that a thread might have adds to the time from the last poll to the result.
      if (count * kParts <= step) {
        Word word[1];
        return read_from(caller_rank<kCallers>(), word, try_read);
      }
#pragma unroll 1
      for (uint32_t start = caller_rank<kCallers>(); start < count * kParts;
           start += kInFlight * step) {
        Word words[kInFlight];
        if (!read_from(start, words, try_read)) return false;
      }
      return true;
    };
    return wait<kCallers>(deadline, site, read, conclude);
  }

 private:
  static constexpr uint32_t kPauseCycles = 250;
  // The words that each thread of a gather waits for at once.
  static constexpr uint32_t kInFlight = 4;
  // A tag that is further ahead than this is taken for an old one that has wrapped.
  static constexpr uint32_t kMaxLead = 1 << 20;

  GPU_SYNC_INLINE Word* address_of(WordIndex index) const {
    return words_ + (first_ + index.part * stride_ + index.cell);
  }

  template <Callers kCallers>
  GPU_SYNC_INLINE bool all_of(bool is_done) const {
    if constexpr (kCallers == Callers::kThread) {
      return is_done;
    } else if constexpr (kCallers == Callers::kWarp) {
      __syncwarp(lane_mask());  // A vote alone would not order shared memory.
      return __ballot_sync(lane_mask(), is_done) == lane_mask();
    } else {
      return all_done(is_done);
    }
  }

  // Waits for the other callers to end their slow waits. Returns false if any has failed.
  template <Callers kCallers>
  GPU_SYNC_INLINE bool rejoin(Site site) const {
    if constexpr (kCallers == Callers::kThread) {
      return !failed();
    } else {
      census::block(1);
      const bool succeeded = sync<kCallers>(site);
      census::unblock(launch(), 1);
      return succeeded;
    }
  }

  // Polls the words a few times, with all the loads in flight together. If any is still missing, it
  // sets `missing` to the first, and returns false.
  template <size_t kCount, class IndexOf>
  GPU_SYNC_INLINE bool read_fast(Word (&words)[kCount], IndexOf index_of,
                                 WordIndex& missing) const {
    const uint32_t tag = round_.tag();
#pragma unroll
    for (uint32_t i = 0; i < kCount; ++i) words[i].tag = tag - index_of(i).is_wanted;
    const auto poll = [&] {
#pragma unroll
      for (uint32_t i = 0; i < kCount; ++i) {
        if (words[i].tag != tag) words[i] = Word::load(address_of(index_of(i)));
      }
      bool has_all = true;
#pragma unroll
      for (const Word& word : words) has_all &= word.tag == tag;
      return has_all;
    };
    while (pauses_ && platform::cycles() - paused_at_ < kPauseCycles) {
    }
    if (spin_fast(poll, kManyFastPolls)) return true;
#pragma unroll
    for (uint32_t i = kCount; i-- > 0;) {
      if (words[i].tag != tag) missing = index_of(i);
    }
    return false;
  }

  // Waits until the word has this round's tag, and fails if it gets a later one.
  GPU_SYNC_INLINE void wait_slow(WordIndex index, bool check_is_due, Deadline deadline,
                                 Site site) const {
    uint32_t lead = index.is_wanted ? kMaxLead + 1 : 0;
    const auto has_come = [&] {
      if (lead != 0) lead = Word::load(address_of(index)).tag - round_.tag();
      return lead <= kMaxLead;
    };
    const auto progress = [&] {
      const uint64_t round = round_.number();
      return abi::WaitProgress{index.cell, round, lead <= kMaxLead ? round + lead : 0};
    };
    const auto has_writer_exited = [&] {
      return is_from_blocks_ &&
             platform::load<Order::kAcquire>(&block_state(launch(), index.cell).exited);
    };
    spin_slow(check_is_due, {fault_, site, 0, 1}, deadline, has_come,
              hooks_of(Nothing<>{}, has_writer_exited, progress));
    if (!failed() && lead != 0 && fail(fault_, site, launch().deadline_ns, 0)) {
      report().progress = progress();
      report().deadlock = static_cast<uint64_t>(abi::Deadlock::kOverwritten);
    }
  }

  Word* words_;
  uint32_t first_;
  uint32_t stride_;
  Round round_;
  abi::Fault fault_;
  bool is_from_blocks_ = false;
  bool pauses_ = false;
  uint32_t paused_at_ = 0;
};

}  // namespace gpu_sync::detail
