// Warp shuffles, votes, matches and reductions.
#pragma once

#include <cstring>
#include <type_traits>

#include "threads.hpp"

namespace gpu_sync::sim {

inline unsigned lane() { return rank_in(blockDim, threadIdx) % warpSize; }

// The first lane of this thread's group of `width`.
inline unsigned first_lane(int width) { return lane() & -width; }

template <class T>
uint64_t to_word(T value) {
  static_assert(std::is_trivially_copyable_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t word = 0;
  std::memcpy(&word, &value, sizeof value);
  return word;
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  const uint64_t word = request(Request::kShuffle, to_word(value), mask, source);
  std::memcpy(static_cast<void*>(&value), &word, sizeof value);
  return value;
}

inline unsigned across_lanes(Request what, unsigned mask, uint64_t value) {
  return static_cast<unsigned>(request(what, value, mask));
}

// A signed or unsigned minimum or maximum is an unsigned maximum once the right bits are flipped.
inline unsigned reduce_flipped(unsigned mask, unsigned value, unsigned flip) {
  return across_lanes(Request::kReduceMax, mask, value ^ flip) ^ flip;
}

}  // namespace gpu_sync::sim

inline void __syncwarp(unsigned mask = ~0u) {
  gpu_sync::sim::across_lanes(gpu_sync::sim::Request::kSyncWarp, mask, 0);
}

// The simulator never runs lanes in lockstep, which CUDA allows.
inline unsigned __activemask() { return 1u << gpu_sync::sim::lane(); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  using namespace gpu_sync::sim;
  return shuffle(mask, value, first_lane(width) + (source & (width - 1)));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  using namespace gpu_sync::sim;
  return shuffle(mask, value, lane() >= first_lane(width) + distance ? lane() - distance : lane());
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = warpSize) {
  using namespace gpu_sync::sim;
  const unsigned source = lane() + distance;
  return shuffle(mask, value, source < first_lane(width) + width ? source : lane());
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  using namespace gpu_sync::sim;
  const unsigned source = lane() ^ flip;
  return shuffle(mask, value, source < first_lane(width) + width ? source : lane());
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return gpu_sync::sim::across_lanes(gpu_sync::sim::Request::kBallot, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return !__any_sync(mask, !predicate); }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  using namespace gpu_sync::sim;
  return across_lanes(Request::kMatch, mask, to_word(value));
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  const unsigned present = __ballot_sync(mask, true);
  *all_match = __match_any_sync(mask, value) == present;
  return *all_match ? present : 0;
}

inline unsigned __reduce_add_sync(unsigned mask, unsigned value) {
  return gpu_sync::sim::across_lanes(gpu_sync::sim::Request::kReduceAdd, mask, value);
}
inline int __reduce_add_sync(unsigned mask, int value) {
  return __reduce_add_sync(mask, static_cast<unsigned>(value));
}
inline unsigned __reduce_max_sync(unsigned mask, unsigned value) {
  return gpu_sync::sim::reduce_flipped(mask, value, 0);
}
inline unsigned __reduce_min_sync(unsigned mask, unsigned value) {
  return gpu_sync::sim::reduce_flipped(mask, value, 0xffffffff);
}
inline int __reduce_max_sync(unsigned mask, int value) {
  return gpu_sync::sim::reduce_flipped(mask, value, 0x80000000);
}
inline int __reduce_min_sync(unsigned mask, int value) {
  return gpu_sync::sim::reduce_flipped(mask, value, 0x7fffffff);
}
inline unsigned __reduce_or_sync(unsigned mask, unsigned value) {
  return gpu_sync::sim::across_lanes(gpu_sync::sim::Request::kReduceOr, mask, value);
}
inline unsigned __reduce_and_sync(unsigned mask, unsigned value) {
  return ~__reduce_or_sync(mask, ~value);
}
inline unsigned __reduce_xor_sync(unsigned mask, unsigned value) {
  return gpu_sync::sim::across_lanes(gpu_sync::sim::Request::kReduceXor, mask, value);
}
