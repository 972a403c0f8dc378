// Tags: how memory can be empty at the start of each launch, and of each round, without being
// cleared.
//
// Each word of such memory holds a tag beside its data, and counts as empty unless that is the tag
// of the current round. A launch's tags follow an origin in device memory, so a graph's replays get
// new ones too. The launch's last thread moves the origin past every tag that was used, however the
// launch has ended. Long before an old tag could come round again, it clears the memory instead.
#pragma once

#include "abi.cuh"
#include "common.cuh"

namespace gpu_sync::detail {

// One thread's current round.
class Round {
 public:
  Round() = default;
  GPU_SYNC_INLINE explicit Round(abi::TagState* state)
      : state_(state), tag_(platform::assume_global(state)->origin + 1) {}

  GPU_SYNC_INLINE uint32_t tag() const { return tag_; }

  // From 1. Only reports need it, so it has no register.
  GPU_SYNC_INLINE uint32_t number() const { return tag_ - platform::load(&state_->origin); }

  GPU_SYNC_INLINE void advance() {
    changed_bits_ |= tag_ ^ (tag_ + 1);
    ++tag_;
  }

  // Called before the thread leaves the kernel. Few launches use more tags than each is given.
  GPU_SYNC_INLINE void finish() const {
    if (changed_bits_ < abi::kTagStep) return;
    // The tag may have wrapped since it passed the limit.
    const uint32_t step = changed_bits_ >= abi::kTagLimit ? abi::kTagLimit : tag_ & -abi::kTagStep;
    atomicMax(&platform::assume_global(state_)->reached, step);
  }

  // The same for a thread that no longer knows its round. The memory will be cleared.
  GPU_SYNC_INLINE static void abandon(abi::TagState& state) {
    atomicMax(&state.reached, abi::kTagLimit);
  }

 private:
  abi::TagState* state_;
  uint32_t tag_;
  uint32_t changed_bits_ = 0;
};

// Called by a launch's last thread. It makes every tag in the `bytes` at `memory` out of date.
GPU_SYNC_INLINE void expire_tags(abi::TagState& state, void* memory, uint64_t bytes) {
  const uint32_t last_step = state.reached > state.origin ? state.reached : state.origin;
  state.origin = last_step + abi::kTagStep;
  if (__builtin_expect(last_step < abi::kTagLimit, true)) return;
#pragma unroll 1
  for (uint64_t i = 0; i < bytes / sizeof(uint4); ++i) static_cast<uint4*>(memory)[i] = {};
  state.origin = state.reached = 0;
}

// The same for the memory of a kernel's parameter.
GPU_SYNC_INLINE void expire(abi::TaggedState& state, uint64_t bytes) {
  expire_tags(state.tags, &state + 1, bytes);
  state.is_listed = 0;
  state.tail = state.head = state.counts = 0;
}

// Called by the last thread of a kernel that is in no group. It may have been given the same memory
// twice.
template <class ForEachTagged>
GPU_SYNC_INLINE void expire_each_once(ForEachTagged for_each_tagged) {
  for_each_tagged(
      [](const abi::RawTagged& raw) { platform::assume_global(raw.state)->is_listed = 1; });
  for_each_tagged([](const abi::RawTagged& raw) {
    abi::TaggedState& state = *platform::assume_global(raw.state);
    if (state.is_listed) expire(state, raw.bytes);
  });
}

// Called by the last thread of a group's member. Other members may still be using the memory, so
// it is left to `expire_listed`.
GPU_SYNC_INLINE void list_in_group(abi::GroupState& group, const abi::RawTagged& raw) {
  abi::TaggedState& state = *platform::assume_global(raw.state);
  if (atomicExch_system(&state.is_listed, 1u)) return;
  state.bytes = raw.bytes;
  state.next = atomicExch_system(&group.tagged, reinterpret_cast<unsigned long long>(raw.state));
}

// Called by a group's last thread.
GPU_SYNC_INLINE void expire_listed(abi::GroupState& group) {
#pragma unroll 1
  while (group.tagged) {
    abi::TaggedState& state = *reinterpret_cast<abi::TaggedState*>(group.tagged);
    group.tagged = state.next;
    expire(state, state.bytes);
  }
}

}  // namespace gpu_sync::detail
