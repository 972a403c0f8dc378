// Gives the simulator a replacement for an instruction that it lacks.
#pragma once

// GPU_SYNC_PORTABLE(multiply_by_wgmma(a, b, sum), multiply_by_loops(a, b, sum));
//
// A statement: the first argument on a GPU, and the rest on the simulator. Each
// build sees only its own part. For larger differences, test `#ifdef GPU_SYNC_SIMULATOR`.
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
