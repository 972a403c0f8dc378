// Foreign kernels that the simulator cannot run: cooperative groups, and inline PTX.
#include <cooperative_groups.h>

// Passes each block's cell on to the next block, `rounds` times, and notes the block's SM.
template <class T>
__global__ void rotate(T* cells, unsigned* sms, int rounds) {
  extern __shared__ unsigned char carried[];
  const auto grid = cooperative_groups::this_grid();
  T& value = *reinterpret_cast<T*>(carried);
  for (int round = 0; round < rounds; ++round) {
    if (threadIdx.x == 0) value = cells[blockIdx.x];
    grid.sync();
    if (threadIdx.x == 0) cells[(blockIdx.x + 1) % gridDim.x] = value;
    grid.sync();
  }
  if (threadIdx.x == 0) asm("mov.u32 %0, %%smid;" : "=r"(sms[blockIdx.x]));
}
