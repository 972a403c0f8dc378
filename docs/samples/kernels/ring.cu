// The tutorial's kernel, with its bug and without it.
#include "tutorial/write-the-kernel.cuh"

namespace fixed {
#include "tutorial/fix-it.cuh"
}
GPU_SYNC_KERNEL_AS(rotate_fixed, (fixed::rotate));
