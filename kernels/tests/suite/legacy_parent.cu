// A foreign kernel with plain child launches.

__global__ void child(unsigned* count) { atomicAdd(count, 1u); }

// Each doubles the count, and launches the next as its tail.
__global__ void double_after(unsigned* count, int times) {
  *count *= 2;
  if (times > 1) double_after<<<1, 1, 0, cudaStreamTailLaunch>>>(count, times - 1);
}

static __global__ void parent(unsigned* count, int children, int doublings) {
  *count = 0;
  for (int i = 0; i < children; ++i) child<<<1, 1, 0, cudaStreamFireAndForget>>>(count);
  double_after<<<1, 1, 0, cudaStreamTailLaunch>>>(count, doublings);
}

void run_parent(unsigned* count) { parent<<<1, 1>>>(count, 1, 1); }
