#include "README/a-kernel-written-for-gpu-sync.cuh"
