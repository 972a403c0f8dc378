// Atomics, and the kinds of variable.
#include "check.cuh"

__device__ void atomic_results(Report report) {
  __device__ static unsigned word;
  CHECK(atomicExch(&word, 5) == 0);
  CHECK(atomicAdd(&word, 7) == 5);
  CHECK(atomicSub(&word, 2) == 12);
  CHECK(atomicOr(&word, 5) == 10);
  CHECK(atomicAnd_block(&word, 6) == 15);
  CHECK(atomicXor_system(&word, 3) == 6);
  CHECK(atomicCAS(&word, 4, 9) == 5);
  CHECK(atomicCAS(&word, 5, 2) == 5);
  CHECK(atomicInc(&word, 3) == 2);
  CHECK(atomicInc(&word, 3) == 3);
  CHECK(atomicDec(&word, 8) == 0);
  CHECK(atomicDec(&word, 4) == 8);
  CHECK(atomicMax(&word, 0x80000000) == 4);
  CHECK(atomicMin(&word, 1) == 0x80000000);
  CHECK(__ldcg(&word) == 1);

  __device__ static long long wide;
  CHECK(atomicMin(&wide, -(1ll << 40)) == 0);
  CHECK(atomicMax(&wide, -1) == -(1ll << 40));
  CHECK(__ldcv(&wide) == -1);
}
GPU_SYNC_KERNEL(atomic_results);

// The last thread of the grid to finish checks everyone's sums.
__device__ void contended_atomics(Report report) {
  __device__ static float single;
  __device__ static double twice;
  __device__ static unsigned long long wide;
  __device__ static unsigned finished;
  atomicAdd(&single, 0.5f);
  atomicAdd(&twice, 0.25);
  atomicAdd(&wide, 1ull << 32);
  __threadfence();
  const unsigned threads = gridDim.x * blockDim.x;
  if (atomicAdd(&finished, 1) != threads - 1) return;
  __threadfence();
  CHECK(atomicAdd(&single, 0) == threads * 0.5f);
  CHECK(atomicAdd(&twice, 0) == threads * 0.25);
  CHECK(atomicAdd(&wide, 0) >> 32 == threads);
}
GPU_SYNC_KERNEL(contended_atomics);

__constant__ int primes[] = {2, 3, 5, 7};
__device__ float4 corner = {1, 2, 3, 4};

__device__ void variables(Report report) {
  static_assert(alignof(char4) == 4 && alignof(short2) == 4 && alignof(float3) == 4);
  static_assert(alignof(int2) == 8 && alignof(float4) == 16 && alignof(double2) == 16);
  CHECK(primes[opaque(3)] == 7);
  CHECK(__ldg(&corner).z == 3);
  CHECK(make_int3(1, 2, opaque(3)).z == 3);

  unsigned local[4096];
  for (unsigned i = 0; i < 4096; ++i) local[i] = i + threadIdx.x;
  __syncthreads();
  CHECK(local[opaque(4000)] == 4000 + threadIdx.x);

  auto* allocated = static_cast<volatile unsigned*>(malloc(4));
  *allocated = threadIdx.x;
  __syncthreads();
  CHECK(*allocated == threadIdx.x);
  free(const_cast<unsigned*>(allocated));
}
GPU_SYNC_KERNEL(variables);
