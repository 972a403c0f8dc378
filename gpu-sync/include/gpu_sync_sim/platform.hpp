// The simulator's side of gpu_sync/detail/platform.cuh, which documents each of these.
#pragma once

#include "prelude.hpp"

#define GPU_SYNC_INLINE inline __attribute__((always_inline))

#define GPU_SYNC_PLATFORM_ENTRY(symbol, Parameters, max_threads, min_blocks)      \
  extern "C" const ::gpu_sync::sim::KernelRecord gpu_sync_sim_record_##symbol = { \
      sizeof(Parameters), max_threads, min_blocks, __CUDA_ARCH__ / 10};           \
  extern "C" void symbol(const Parameters& parameters)

namespace gpu_sync::platform {

template <Order kOrder>
constexpr int kHostOrder = kOrder == Order::kAcquire   ? __ATOMIC_ACQUIRE
                           : kOrder == Order::kRelease ? __ATOMIC_RELEASE
                                                       : __ATOMIC_RELAXED;

template <Order kOrder = Order::kRelaxed, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE T load(const T* word) {
  static_assert(kOrder != Order::kRelease);
  return __atomic_load_n(word, kHostOrder<kOrder>);
}

template <Order kOrder = Order::kRelaxed, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE void store(T* word, T value) {
  static_assert(kOrder != Order::kAcquire);
  __atomic_store_n(word, value, kHostOrder<kOrder>);
}

template <Order kOrder, class T>
GPU_SYNC_INLINE void add(T* word, T value) {
  static_assert(kOrder != Order::kAcquire);
  __atomic_fetch_add(word, value, kHostOrder<kOrder>);
}

// No other thread of the device runs between the two loads, so only the host's word can change.
GPU_SYNC_INLINE ulonglong2 load_pair(const uint64_t* words) {
  return {__atomic_load_n(&words[0], __ATOMIC_RELAXED),
          __atomic_load_n(&words[1], __ATOMIC_RELAXED)};
}

GPU_SYNC_INLINE void release() { __threadfence(); }

template <Scope kScope = Scope::kDevice>
GPU_SYNC_INLINE void acquire_polled() {}

template <bool kOrdered, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE T poll(const T* word) {
  return load<Order::kAcquire>(word);
}

template <bool kOrdered, class T>
GPU_SYNC_INLINE T add_and_poll(T* word, T value) {
  return __atomic_fetch_add(word, value, __ATOMIC_ACQ_REL);
}

GPU_SYNC_INLINE uint32_t syncthreads_count_unaligned(bool vote) {
  return __syncthreads_count(vote);
}

GPU_SYNC_INLINE float ieee_add(float a, float b) { return a + b; }
GPU_SYNC_INLINE double ieee_widen(float value) { return value; }
GPU_SYNC_INLINE float ieee_narrow(double value) { return value; }

GPU_SYNC_INLINE uint32_t nanoseconds() { return static_cast<uint32_t>(sim::read_clock()); }

GPU_SYNC_INLINE void relax() { sim::poll(); }

GPU_SYNC_INLINE uint32_t sm_id() { return sim::machine.block.sm; }

GPU_SYNC_INLINE unsigned char* dynamic_shared() { return sim::machine.block.dynamic_shared; }

GPU_SYNC_INLINE uint32_t dynamic_shared_bytes() { return sim::machine.block.dynamic_shared_bytes; }

template <class T>
GPU_SYNC_INLINE T* assume_global(T* pointer) {
  return pointer;
}

GPU_SYNC_INLINE void wait_for_predecessor() {
  if (__CUDA_ARCH__ < 900) return;
  while (sim::machine.block.predecessor_runs) sim::poll();
  __threadfence();
}

GPU_SYNC_INLINE void release_dependents() {
  if (__CUDA_ARCH__ >= 900) sim::request(sim::Request::kReleaseDependents);
}

GPU_SYNC_INLINE void fence_proxy_async() {}

// Blocks cannot reach each other's shared memory here, so each counts as a cluster of its own.
GPU_SYNC_INLINE uint32_t cluster_size() { return 1; }
GPU_SYNC_INLINE void sync_cluster() {}
GPU_SYNC_INLINE void add_in_cluster(uint32_t*, uint32_t, uint32_t) {}

GPU_SYNC_INLINE void set_condition(uint64_t handle, uint32_t value) {
  sim::request(sim::Request::kSetCondition, handle, value);
}

template <class Body, class Parameters>
GPU_SYNC_INLINE uint32_t launch_child(dim3 blocks, dim3 threads, uint32_t shared_bytes,
                                      bool is_tail, const Parameters& parameters) {
  static_assert(kFitsAChild<Parameters>, "a child takes at most 4 KiB, trivially copyable");
  const sim::ChildLaunch launch = {&sim::child_entry<Body, Parameters>,
                                   &parameters,
                                   sizeof parameters,
                                   blocks,
                                   threads,
                                   shared_bytes,
                                   is_tail};
  return static_cast<uint32_t>(
      sim::request(sim::Request::kLaunchChild, reinterpret_cast<uintptr_t>(&launch)));
}

}  // namespace gpu_sync::platform
