// Lanes of a warp that make a call together, so that one of them can act for all.
#pragma once

#include "../shape.cuh"

namespace gpu_sync::detail {

// As cooperative groups' `coalesced_group`. All of its lanes make each call.
class Lanes {
 public:
  GPU_SYNC_INLINE static Lanes this_thread() { return Lanes(own_bit()); }

  // The lanes that happen to be here at the same time, with the same object.
  GPU_SYNC_INLINE static Lanes with_same(const void* object) {
    return Lanes(__match_any_sync(__activemask(), reinterpret_cast<unsigned long long>(object)));
  }

  GPU_SYNC_INLINE uint32_t size() const { return __popc(mask_); }
  GPU_SYNC_INLINE uint32_t rank() const { return __popc(mask_ & (own_bit() - 1)); }
  GPU_SYNC_INLINE bool is_first() const { return rank() == 0; }

  // Orders memory among the lanes, which no other call does.
  GPU_SYNC_INLINE void sync() const { __syncwarp(mask_); }

  // Those that pass true.
  GPU_SYNC_INLINE Lanes where(bool is_member) const {
    return Lanes(__ballot_sync(mask_, is_member) & mask_);
  }

  template <class T>
  GPU_SYNC_INLINE T from_first(T value) const {
    return __shfl_sync(mask_, value, __ffs(mask_) - 1);
  }

  // The value of the first lane that passes true, or else that of the last lane.
  template <class T>
  GPU_SYNC_INLINE T from_first_where(bool is_chosen, T value) const {
    const uint32_t chosen = where(is_chosen).mask_;
    return __shfl_sync(mask_, value, chosen ? __ffs(chosen) - 1 : kWarpSize - 1 - __clz(mask_));
  }

 private:
  GPU_SYNC_INLINE explicit Lanes(uint32_t mask) : mask_(mask) {}

  GPU_SYNC_INLINE static uint32_t own_bit() { return 1u << thread_rank() % kWarpSize; }

  uint32_t mask_;
};

}  // namespace gpu_sync::detail
