#include "README/an-unchanged-kernel.cuh"
