// CUDA's atomics, fences and cache-hinted accesses, for the simulator. The atomics are the CPU's
// own, because the program's host threads run at the same time as its kernels.
#pragma once

#include "machine.hpp"

namespace gpu_sync::sim {

// Keeps an operand out of deduction, so that it converts to the word's type as in CUDA.
template <class T>
struct TypeIdentity {
  using Type = T;
};

// Replaces `*word` with `change(*word)`, and returns the old value.
template <bool kIsSystem, class T, class Change>
T update(T* word, Change change) {
  while (true) {
    T old;
    __atomic_load(word, &old, __ATOMIC_RELAXED);
    T changed = change(old);
    const bool has_swapped = kIsSystem && !machine.block.has_host_atomics
                                 ? swap_across_bus(word, &old, &changed, sizeof old)
                                 : __atomic_compare_exchange(word, &old, &changed, true,
                                                             __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    if (has_swapped) return old;
  }
}

}  // namespace gpu_sync::sim

#define GPU_SYNC_SIM_ATOMIC(name, is_system, changed)                                              \
  template <class T>                                                                               \
  T name(T* word, typename gpu_sync::sim::TypeIdentity<T>::Type value) {                           \
    return gpu_sync::sim::update<is_system>(word,                                                  \
                                            [&]([[maybe_unused]] T old) -> T { return changed; }); \
  }

#define GPU_SYNC_SIM_ATOMICS(scope, is_system)                                                     \
  GPU_SYNC_SIM_ATOMIC(atomicAdd##scope, is_system, old + value)                                    \
  GPU_SYNC_SIM_ATOMIC(atomicSub##scope, is_system, old - value)                                    \
  GPU_SYNC_SIM_ATOMIC(atomicExch##scope, is_system, value)                                         \
  GPU_SYNC_SIM_ATOMIC(atomicMin##scope, is_system, value < old ? value : old)                      \
  GPU_SYNC_SIM_ATOMIC(atomicMax##scope, is_system, value > old ? value : old)                      \
  GPU_SYNC_SIM_ATOMIC(atomicAnd##scope, is_system, (old & value))                                  \
  GPU_SYNC_SIM_ATOMIC(atomicOr##scope, is_system, old | value)                                     \
  GPU_SYNC_SIM_ATOMIC(atomicXor##scope, is_system, old ^ value)                                    \
  GPU_SYNC_SIM_ATOMIC(atomicInc##scope, is_system, old >= value ? 0 : old + 1)                     \
  GPU_SYNC_SIM_ATOMIC(atomicDec##scope, is_system, old == 0 || old > value ? value : old - 1)      \
  template <class T>                                                                               \
  T atomicCAS##scope(T* word, typename gpu_sync::sim::TypeIdentity<T>::Type expected,              \
                     typename gpu_sync::sim::TypeIdentity<T>::Type value) {                        \
    return gpu_sync::sim::update<is_system>(word,                                                  \
                                            [&](T old) { return old == expected ? value : old; }); \
  }

GPU_SYNC_SIM_ATOMICS(, false)
GPU_SYNC_SIM_ATOMICS(_block, false)
GPU_SYNC_SIM_ATOMICS(_system, true)

// One host thread runs the whole device, so within it only the compiler could reorder.
inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

#define GPU_SYNC_SIM_LOAD(name) \
  template <class T>            \
  T name(const T* address) {    \
    __threadfence();            \
    return *address;            \
  }
#define GPU_SYNC_SIM_STORE(name)                                               \
  template <class T>                                                           \
  void name(T* address, typename gpu_sync::sim::TypeIdentity<T>::Type value) { \
    *address = value;                                                          \
    __threadfence();                                                           \
  }

GPU_SYNC_SIM_LOAD(__ldg)
GPU_SYNC_SIM_LOAD(__ldca)
GPU_SYNC_SIM_LOAD(__ldcg)
GPU_SYNC_SIM_LOAD(__ldcs)
GPU_SYNC_SIM_LOAD(__ldcv)
GPU_SYNC_SIM_STORE(__stwb)
GPU_SYNC_SIM_STORE(__stcg)
GPU_SYNC_SIM_STORE(__stcs)
GPU_SYNC_SIM_STORE(__stwt)

#undef GPU_SYNC_SIM_ATOMIC
#undef GPU_SYNC_SIM_ATOMICS
#undef GPU_SYNC_SIM_LOAD
#undef GPU_SYNC_SIM_STORE
