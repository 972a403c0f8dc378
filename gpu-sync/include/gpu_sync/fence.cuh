// Fences that the library's waits do not make by themselves.
#pragma once

#include "detail/platform.cuh"

namespace gpu_sync {

// Lets this thread's later TMA and bulk copies see all the ordinary writes that the thread itself
// can see. Those copies use the async proxy, which no barrier, signal or channel orders. Call it
// after the wait, in the thread that starts the copy. Below compute capability 9.0 it does nothing.
GPU_SYNC_INLINE void fence_proxy_async() { platform::fence_proxy_async(); }

}  // namespace gpu_sync
