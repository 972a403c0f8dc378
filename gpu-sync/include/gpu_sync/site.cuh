// The source location that a report names.
#pragma once

#include "detail/platform.cuh"

namespace gpu_sync {

// A file and a line. A helper function that waits can take `Site site = Site::here()` and pass it
// on, so that a report names the helper's caller.
struct Site {
  GPU_SYNC_INLINE static constexpr Site here(const char* file = __builtin_FILE(),
                                             uint32_t line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file;
  uint32_t line;
};

}  // namespace gpu_sync
