// How a value is split into words that each carry a tag. A word is read and written in one atomic
// access, so a reader that finds the right tag has the word's data too, with no fence.
#pragma once

#include "abi.cuh"
#include "common.cuh"

namespace gpu_sync::detail {

// One of the words of a `T`, with `kPayload` bytes of it.
template <class T, uint32_t kPayload>
struct alignas(kPayload + abi::kTagBytes) TaggedWord {
  static constexpr uint32_t kCount = (sizeof(T) + kPayload - 1) / kPayload;  // For one `T`.

  // Word number `part` of `value`.
  GPU_SYNC_INLINE static TaggedWord of(const T& value, uint32_t part, uint32_t tag) {
    TaggedWord word{{}, tag};
    for_each_unit(part, [&](uint32_t in_word, uint32_t in_value) {
      const Unit unit = reinterpret_cast<const Unit*>(&value)[in_value];
      word.payload[in_word / 4] |= uint32_t{unit} << in_word % 4 * 8;
    });
    return word;
  }

  // The inverse of `of`.
  GPU_SYNC_INLINE void copy_to(T& value, uint32_t part) const {
    for_each_unit(part, [&](uint32_t in_word, uint32_t in_value) {
      reinterpret_cast<Unit*>(&value)[in_value] = payload[in_word / 4] >> in_word % 4 * 8;
    });
  }

  GPU_SYNC_INLINE static TaggedWord load(const TaggedWord* address) {
    TaggedWord word;
    if constexpr (kPayload == abi::kSmallPayload) {
      word = bit_cast<TaggedWord>(platform::load(reinterpret_cast<const uint64_t*>(address)));
    } else {
      word = bit_cast<TaggedWord>(platform::load_pair<Scope::kDevice>(address));
    }
    return word.with_payload_in_tag();
  }

  GPU_SYNC_INLINE void store(TaggedWord* address) const {
    const TaggedWord word = with_payload_in_tag();
    if constexpr (kPayload == abi::kSmallPayload) {
      platform::store(reinterpret_cast<uint64_t*>(address), bit_cast<uint64_t>(word));
    } else {
      platform::store_pair(address, bit_cast<ulonglong2>(word));
    }
  }

  uint32_t payload[kPayload / 4];
  uint32_t tag;

 private:
  // A `T` is copied in the largest units that its alignment allows. `memcpy` would use bytes.
  using Unit = std::conditional_t<alignof(T) == 1, uint8_t,
                                  std::conditional_t<alignof(T) == 2, uint16_t, uint32_t>>;
  static constexpr uint32_t kUnitBytes = sizeof(Unit);

  // In memory, the tag is XORed with the payload, so that a reader needs every bit of the word. A
  // load that ptxas had split could pair old data with a new tag. This is its own inverse.
  GPU_SYNC_INLINE TaggedWord with_payload_in_tag() const {
    TaggedWord word = *this;
#pragma unroll
    for (uint32_t i = 0; i < kPayload / 4; ++i) word.tag ^= payload[i];
    return word;
  }

  // Calls `copy` with each unit's offset in the word, and its index in the value.
  template <class Copy>
  GPU_SYNC_INLINE static void for_each_unit(uint32_t part, Copy copy) {
#pragma unroll
    for (uint32_t in_word = 0; in_word < kPayload; in_word += kUnitBytes) {
      const uint32_t in_value = part * kPayload + in_word;
      if (sizeof(T) % kPayload == 0 || in_value < sizeof(T)) copy(in_word, in_value / kUnitBytes);
    }
  }
};

}  // namespace gpu_sync::detail
