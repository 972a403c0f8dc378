// Kernels for the tests of the device model. Those make raw driver calls, so each kernel takes
// the address of some pinned words and one number.
#include "words.cuh"

__device__ void wait_for_flag(Words words, unsigned) {
  if (threadIdx.x == 0) words.wait_for_flag();
}
GPU_SYNC_KERNEL(wait_for_flag);

__device__ void set_flag(Words words, unsigned) { words[kFlag] = 1; }
GPU_SYNC_KERNEL(set_flag);

__device__ void log_number(Words words, unsigned number) {
  if (threadIdx.x == 0) words.log(number + blockIdx.x);
}
GPU_SYNC_KERNEL(log_number);

__device__ void log_sm(Words words, unsigned) { words.log(gpu_sync::sm_id()); }
GPU_SYNC_KERNEL(log_sm);

__device__ void print_unless_zero(Words, unsigned number) {
  if (number) printf("%u\n", number);
}
GPU_SYNC_KERNEL(print_unless_zero);

static __device__ __attribute__((noinline)) unsigned read_unwritten_shared(unsigned index) {
  __shared__ volatile unsigned table[2500];
  const unsigned found = table[index];
  table[index] = 1;
  return found;
}

__device__ void use_shared(Words words, unsigned index) {
  words[kLog + blockIdx.x] = read_unwritten_shared(index);
}
GPU_SYNC_KERNEL(use_shared);

__device__ unsigned launches = 100;

__device__ void count_launches(Words words, unsigned) { words[kValue] = ++launches; }
GPU_SYNC_KERNEL(count_launches);

__device__ void release_then_write(Words words, unsigned value) {
  wait_for_flag(words, 0);
  gpu_sync::release_dependents();
  words[kValue] = value;
}
GPU_SYNC_KERNEL(release_then_write);

__device__ void read_value(Words words, unsigned waits) {
  if (waits) gpu_sync::platform::wait_for_predecessor();
  words[kSeen] = words[kValue];
}
GPU_SYNC_KERNEL(read_value);

// Block 0 notes how long it waits while every thread of block 1 works.
__device__ void time_busy_block(Words words, unsigned steps) {
  if (blockIdx.x == 1) {
    for (volatile unsigned step = 0; step < steps; step = step + 1) {
    }
    __syncthreads();
    words[kFlag] = 1;
  } else if (threadIdx.x == 0) {
    const long long start = clock64();
    while (words[kFlag] == 0) __nanosleep(0);
    words[kValue] = clock64() - start;
  }
}
GPU_SYNC_KERNEL(time_busy_block);

static __device__ unsigned recurse(unsigned depth) {
  volatile unsigned frame[256];
  frame[depth % 256] = depth;
  return depth ? recurse(depth - 1) + frame[depth % 256] : 0;
}

__device__ void misbehave(Words words, unsigned how) {
  if (how == 0) __trap();
  assert(how != 1);
  if (how == 2) words[kValue] = recurse(1'000'000);
  if (how == 3) __syncwarp(1);
  if (how == 4) threadIdx.x == 0 ? __syncwarp() : __syncthreads();
  if (how == 5) Words{words[kValue]}[kLog] = 1;
}
GPU_SYNC_KERNEL(misbehave);

// Takes a conditional handle in place of the address.
__device__ void set_condition(uint64_t handle, unsigned value) {
  gpu_sync::platform::set_condition(handle, value);
}
GPU_SYNC_KERNEL(set_condition);

extern "C" __global__ void foreign() {}
