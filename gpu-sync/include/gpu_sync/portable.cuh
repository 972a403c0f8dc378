// Lets a kernel with inline PTX run on the simulator too.
#pragma once

// GPU_SYNC_PORTABLE(asm("mov.u32 %0, %%laneid;" : "=r"(lane)), lane = thread_rank() % 32);
//
// A statement: the first argument on a GPU, and the rest, in plain C++, on the simulator. Each
// compiler sees only its own part. For larger differences, test `#ifdef GPU_SYNC_SIMULATOR`.
#ifdef GPU_SYNC_SIMULATOR
#define GPU_SYNC_PORTABLE(on_gpu, ...) \
  do {                                 \
    __VA_ARGS__;                       \
  } while (false)
#else
#define GPU_SYNC_PORTABLE(on_gpu, ...) \
  do {                                 \
    on_gpu;                            \
  } while (false)
#endif
