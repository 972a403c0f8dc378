// A plain CUDA all-reduce between processes, which knows nothing of gpu-sync. It runs as one block.
//
// Every rank maps the same `slots` and `flags`. There are 2 * ranks * n slots, since a rank can be
// one step ahead of the others. Steps count from 1.
extern "C" __global__ void all_reduce(float* x, int n, float* slots, volatile int* flags, int rank,
                                      int ranks, int step) {
  float* const rows = slots + step % 2 * ranks * n;
  for (int i = threadIdx.x; i < n; i += blockDim.x) rows[rank * n + i] = x[i];
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    flags[rank] = step;
  }
  if (threadIdx.x < ranks) {
    while (flags[threadIdx.x] < step) continue;  // Without a deadline, a dead rank hangs this.
    __threadfence_system();
  }
  __syncthreads();
  for (int i = threadIdx.x; i < n; i += blockDim.x) {
    float sum = 0;
    for (int peer = 0; peer < ranks; ++peer) sum += rows[peer * n + i];
    x[i] = sum;
  }
}
