// How each side of a channel tells the other which slots it has finished with.
//
// Message n uses slot n % capacity, in lap n / capacity. A side is never more than a lap ahead of
// the other, so the lap's parity is enough, and a message's *position* is n % (2 * capacity).
//
// Kernels finish in any order. Between kernels, each side flips a bit for the slot in a bitmap of
// its own, and one load shows 32 slots. Host memory has no atomics, so there a kernel stores a
// *stamp* for each slot. The host finishes in order, and stores only its count of messages.
#pragma once

#include "endpoint.cuh"
#include "lanes.cuh"

namespace gpu_sync::detail {

// What a side finds at its next position: some slots that are ready, or else some that are
// *poisoned*. Their sender's stream had stopped, so receivers skip them.
struct ReadySlots {
  uint32_t count;
  uint32_t poisoned;
};

template <bool kSends>
class RingSlots {
 public:
  GPU_SYNC_INLINE explicit RingSlots(const abi::RawChannel& raw) : raw_(raw) {}

  GPU_SYNC_INLINE uint32_t period() const { return 2 * raw_.capacity; }

  // `count` is at most a period.
  GPU_SYNC_INLINE uint32_t advance(uint32_t position, uint32_t count) const {
    return min(position + count, position + count - period());
  }

  GPU_SYNC_INLINE uint32_t index_of(uint32_t position) const {
    return position - (lap_of(position) ? raw_.capacity : 0);
  }

  // Passes on the slots at the lanes' positions, which are consecutive. It follows a barrier of the
  // lanes, and then a release fence.
  GPU_SYNC_INLINE void finish(Lanes lanes, uint32_t position, bool is_poisoned) const {
    const uint32_t index = index_of(position);
    if (raw_.stamps) {
      const uint32_t stamp = (lap_of(position) ^ 1) | (is_poisoned ? abi::kPoisonedStamp : 0);
      platform::store<Order::kRelaxed, Scope::kSystem>(&raw_.stamps[index], stamp);
    } else if (lanes.is_first() || index % kBits == 0) {
      const uint64_t bits = bits_from(index, lanes.size() - lanes.rank());
      flip(kSends, index, is_poisoned ? bits << kBits | bits : bits);
    }
  }

  // Passes on the poisoned slots that `find_ready` has found. It follows a release fence.
  GPU_SYNC_INLINE void skip(uint32_t position, uint32_t count) const {
    const uint32_t index = index_of(position);
    flip(true, index, bits_from(index, count) << kBits);
    platform::release();  // Whoever next looks at these slots must not find them poisoned.
    flip(false, index, bits_from(index, count));
  }

  // Looks at the slots from `position`, which is that of message `number`. The first lane gets the
  // result, and acquires what the other side wrote.
  GPU_SYNC_INLINE ReadySlots find_ready(Lanes lanes, uint32_t position, uint32_t number) const {
    if (!raw_.stamps) return scan_bitmap(lanes, position);
    return {ready_of(platform::load<Order::kAcquire, Scope::kSystem>(host_finished()), number), 0};
  }

  // Whether `find_ready` is likely to find any. It orders nothing.
  GPU_SYNC_INLINE bool has_ready(uint32_t position, uint32_t number) const {
    if (!raw_.stamps) {
      const uint32_t index = index_of(position);
      const uint32_t bits = platform::load(&bitmap(!kSends)[index / kBits]);
      return ~unready(bits, lap_of(position)) >> index % kBits & 1;
    }
    bool has_any = false;
    try_with_lock(raw_.state->poll_lock, [&] {
      has_any = ready_of(platform::load<Order::kRelaxed, Scope::kSystem>(host_finished()), number);
    });
    return has_any;
  }

 private:
  static constexpr uint32_t kBits = abi::kSlotsPerBitmapWord;
  static constexpr uint32_t kWordsPerLane = 4;

  GPU_SYNC_INLINE uint32_t lap_of(uint32_t position) const { return position >= raw_.capacity; }

  GPU_SYNC_INLINE const uint64_t* host_finished() const { return &raw_.record->host_finished; }

  GPU_SYNC_INLINE uint32_t ready_of(uint32_t finished, uint32_t number) const {
    return finished + (kSends ? raw_.capacity : 0) - number;
  }

  // A bit starts at 0. Senders need it to equal the lap's parity, and receivers to differ.
  GPU_SYNC_INLINE static uint32_t unready(uint32_t bits, uint32_t lap) {
    return lap == kSends ? ~bits : bits;
  }

  // The slots from this one to the end of its word of a bitmap.
  GPU_SYNC_INLINE uint32_t left_in_word(uint32_t index) const {
    return min(kBits - index % kBits, raw_.capacity - index);
  }

  GPU_SYNC_INLINE uint64_t bits_from(uint32_t index, uint32_t most) const {
    return (~0u >> (kBits - min(most, left_in_word(index)))) << index % kBits;
  }

  GPU_SYNC_INLINE unsigned long long* bitmap(bool of_senders) const {
    return platform::assume_global(of_senders ? raw_.sent : raw_.received);
  }

  GPU_SYNC_INLINE void flip(bool of_senders, uint32_t index, uint64_t bits) const {
    atomicXor(&bitmap(of_senders)[index / kBits], 0ull + bits);
  }

  // The lanes read the next words of the other side's bitmap, all at once. That may take them into
  // the next lap, but nothing beyond a whole lap counts.
  GPU_SYNC_INLINE ReadySlots scan_bitmap(Lanes lanes, uint32_t position) const {
    const uint32_t start = index_of(position);
    const uint32_t words = (raw_.capacity - 1) / kBits + 1;
    const uint32_t first = start / kBits + lanes.rank() * kWordsPerLane;
    const auto wrap = [&](uint32_t word) { return word < words ? word : word - words; };
    uint64_t loaded[kWordsPerLane];
#pragma unroll
    for (uint32_t i = 0; i < kWordsPerLane; ++i) {
      loaded[i] = platform::poll<true>(&bitmap(!kSends)[min(wrap(first + i), words - 1)]);
    }

    uint32_t count = 0;
    bool has_gap = false;
#pragma unroll
    for (uint32_t i = 0; i < kWordsPerLane; ++i) {
      const bool wraps = first + i >= words;
      const uint32_t index = wrap(first + i) * kBits;
      uint32_t gaps = unready(loaded[i], lap_of(position) ^ wraps) | loaded[i] >> kBits;
      if (i == 0 && lanes.is_first()) gaps &= ~0u << start % kBits;
      const uint32_t ready = min(trailing_zeros(gaps), left_in_word(index));
      if (!has_gap) count = (wraps ? raw_.capacity : 0) + index + ready - start;
      has_gap |= ready < left_in_word(index);
    }
    platform::acquire_polled();
    lanes.sync();
    const uint32_t poisoned = static_cast<uint32_t>(loaded[0] >> kBits) >> start % kBits;
    return {min(lanes.from_first_where(has_gap, count), raw_.capacity),
            kSends ? 0 : trailing_zeros(~poisoned)};
  }

  GPU_SYNC_INLINE static uint32_t trailing_zeros(uint32_t bits) { return __clz(__brev(bits)); }

  const abi::RawChannel& raw_;
};

}  // namespace gpu_sync::detail
