// What gpu-sync-ptx needs in order to give a kernel's own spin loops a deadline, by rewriting its
// PTX.
//
// A mark sets a predicate that nothing reads. Even that changes the compiler's choices, so all this
// exists only under GPU_SYNC_REWRITING, which the build defines for a file that has such a loop.
#pragma once

#include "platform.cuh"

#ifdef GPU_SYNC_REWRITING
#define GPU_SYNC_MARK(name) asm volatile("{ .reg .pred " name "; setp.eq.u32 " name ", 0, 0; }")
// Nothing calls this function. Rewriting inlines it, for a thread that gives up in a spin loop.
#define GPU_SYNC_DETAIL_EXIT(symbol, Entry)                                            \
  extern "C" __device__ GPU_SYNC_USED void symbol(const Entry::Parameters* parameters, \
                                                  uint32_t owns_report) {              \
    Entry::abandon(*parameters, owns_report);                                          \
  }
#else
#define GPU_SYNC_MARK(name)
#define GPU_SYNC_DETAIL_EXIT(symbol, Entry)
#endif

namespace gpu_sync::detail::rewriting {

// These two surround the call of the user's function. The loops outside it are left alone.
GPU_SYNC_INLINE void enter_body() { GPU_SYNC_MARK("gpu_sync_enters_body"); }
GPU_SYNC_INLINE void leave_body() { GPU_SYNC_MARK("gpu_sync_leaves_body"); }

// If the thread later gives up in a spin loop, it must still complete the report.
GPU_SYNC_INLINE void own_report() { GPU_SYNC_MARK("gpu_sync_owns_report"); }

}  // namespace gpu_sync::detail::rewriting

#undef GPU_SYNC_MARK
