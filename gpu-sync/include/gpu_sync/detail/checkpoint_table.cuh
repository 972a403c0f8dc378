// Where a preempted block leaves its unfinished items, for another block to resume.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail {

// Each slot holds a range of items, and a saved state for each thread. A slot is *reserved* from
// when a block takes it until its items are done, and *suspended* while no block works on them. One
// thread makes each call, and block barriers extend its memory ordering to the rest of the block.
class CheckpointTable {
 public:
  static constexpr uint32_t kNoSlot = ~uint32_t{0};

  GPU_SYNC_INLINE explicit CheckpointTable(const abi::RawJob& job) : job_(job) {}

  // Returns a free slot, or kNoSlot. There is a slot for each block that fits on the device, and
  // blocks resume suspended items before they claim new ones. So this seldom fails, and the caller
  // then keeps working.
  GPU_SYNC_INLINE uint32_t reserve() const { return claim(job_.state->reserved, true); }

  GPU_SYNC_INLINE void free(uint32_t slot) const {
    __threadfence();  // This block's use of the slot comes before the next owner's.
    atomicAnd(&job_.state->reserved[slot / kBits], ~bit(slot));
  }

  GPU_SYNC_INLINE void suspend(uint32_t slot, const abi::ItemRange& range) const {
    job_.ranges[slot] = range;
    // This comes first, so that `resume` never takes the count below 0.
    atomicAdd(&job_.state->suspended_count, 1u);
    __threadfence();  // Publishes the range and the saved states.
    atomicOr(&job_.state->suspended[slot / kBits], bit(slot));
  }

  // Takes over a suspended range. Returns its slot, or kNoSlot if there is none.
  GPU_SYNC_INLINE uint32_t resume(abi::ItemRange& range) const {
    if (platform::load(&job_.state->suspended_count) == 0) return kNoSlot;
    const uint32_t slot = claim(job_.state->suspended, false);
    if (slot == kNoSlot) return slot;
    atomicSub(&job_.state->suspended_count, 1u);
    range = job_.ranges[slot];
    return slot;
  }

 private:
  static constexpr uint32_t kBits = 64;

  GPU_SYNC_INLINE static unsigned long long bit(uint32_t slot) { return 1ull << slot % kBits; }

  // Flips one bit of `map` to `wanted`, acquires, and returns the bit's slot, or kNoSlot if no bit
  // can be flipped. Each block starts its search at a different bit, to avoid contention.
  GPU_SYNC_INLINE uint32_t claim(unsigned long long* map, bool wanted) const {
    const uint32_t words = (job_.slots + kBits - 1) / kBits;
#pragma unroll 1
    for (uint32_t step = 0; step < words; ++step) {
      const uint32_t word = (blockIdx.x / kBits + step) % words;
      const uint32_t remaining = job_.slots - word * kBits;
      const unsigned long long valid = remaining < kBits ? bit(remaining) - 1 : ~0ull;
      unsigned long long seen = platform::load(&map[word]);
      while (const unsigned long long open = (wanted ? ~seen : seen) & valid) {
        const unsigned long long from_own_bit = open & ~(bit(blockIdx.x) - 1);
        const uint32_t index = __ffsll(from_own_bit ? from_own_bit : open) - 1;
        seen = wanted ? atomicOr(&map[word], bit(index)) : atomicAnd(&map[word], ~bit(index));
        if (static_cast<bool>(seen & bit(index)) == wanted) continue;
        __threadfence();
        return word * kBits + index;
      }
    }
    return kNoSlot;
  }

  const abi::RawJob& job_;
};

}  // namespace gpu_sync::detail
