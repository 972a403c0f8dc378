// Plain CUDA, which knows nothing of gpu-sync. The build gives the spin loop a deadline.

__global__ void park(volatile int* flag, int* result, int number) {
  while (*flag == 0) continue;
  *result = *flag + number;
}

__global__ void release(volatile int* flag, int value) { *flag = value; }
