// What nvcc gives every `.cu` file, for a host compiler. gpu-sync-build includes it first.
#pragma once

#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "atomics.hpp"
#include "bits.hpp"
#include "math.hpp"
#include "threads.hpp"
#include "warp.hpp"

#define __host__
#define __device__
#define __global__
#define __constant__ \
  __attribute__((used))  // `used`, or the compiler folds away a static one that no code writes.
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__  // Empty, since the standard library uses the name within attributes.
#define __align__(bytes) __attribute__((aligned(bytes)))

#ifndef __clang__
#define __builtin_assume(condition) ((void)0)
#endif

// `thread_local` gathers a module's shared variables in one segment, and the simulator gives each
// block a copy of it.
#define __shared__ thread_local
