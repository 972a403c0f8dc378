// Kernels as people already have them: templates, bare pointers and spin loops. No gpu-sync.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cassert>
#include <cstdio>
#include <cstdlib>

namespace ops {

template <class T, unsigned kPerThread>
__global__ void scale(const T* __restrict__ in, T* out, const T* bias, float factor, int n) {
  const int first = (blockIdx.x * blockDim.x + threadIdx.x) * kPerThread;
  for (int i = first; i < first + static_cast<int>(kPerThread) && i < n; ++i) {
    out[i] = static_cast<float>(in[i]) * factor + (bias ? static_cast<float>(bias[i]) : 0.0f);
  }
}

__device__ int table[4] = {10, 20, 30, 40};

}  // namespace ops

__device__ unsigned hits;
__constant__ float gain = 1;
__device__ char scratch[4096];

__global__ void look_up(int index, bool is_negated, float* out) {
  ++hits;
  *out = (is_negated ? -gain : gain) * ops::table[index];
}

__global__ void overloaded(int* out) { *out = 1; }
__global__ void overloaded(float* out) { *out = 2; }

namespace {
__global__ void hidden(int* out) { *out = 3; }
}  // namespace

static __global__ void local(int* out) { *out = 4; }

extern "C" __global__ void nothing() {}

// Gives up after about ten seconds, so that a failed test does not keep the device.
__device__ bool spin_on(volatile int* flag) {
  const long long start = clock64();
  while (*flag == 0) {
    if (clock64() - start > 20'000'000'000) return false;
  }
  __threadfence_system();
  return true;
}

// `words` is a flag, and then a payload.
extern "C" __global__ void spin(volatile int* words, int* out) {
  *out = spin_on(words) ? words[1] : -1;
}

// What a kernel's first launch makes the driver set up.
enum class Needs { kPlain, kPrinting, kAsserting, kAllocating, kDeep };

template <Needs kNeeds>
__global__ void release(volatile int* words, int payload) {
  if (kNeeds == Needs::kPrinting && payload < 0) printf("%d\n", payload);
  if (kNeeds == Needs::kAsserting) assert(payload >= 0);
  if (kNeeds == Needs::kAllocating) {
    int* volatile cell = static_cast<int*>(malloc(sizeof(int)));
    payload = cell ? payload : -1;
    free(cell);
  }
  if constexpr (kNeeds == Needs::kDeep) {
    volatile int stack[4096];
    for (int i = 0; i < 4096; ++i) stack[i] = payload;
    payload = stack[payload & 4095];
  }
  words[1] = payload;
  __threadfence_system();
  words[0] = 1;
}

__global__ void shake_hands(volatile int* mine, volatile int* theirs, int* out) {
  *mine = 1;
  *out += spin_on(theirs);
  *theirs = 0;
}

struct Window {
  short first;
  const float* rows[3];
};

struct Layer {
  char tag;
  Window window;
  const float* bias;
  float* out;
  int width;
};

__global__ void run_layer(int offset, Layer layer) {
  const int i = threadIdx.x;
  if (i >= layer.width) return;
  float sum = offset + layer.tag + (layer.bias ? layer.bias[i] : 0);
  for (const float* row : layer.window.rows) sum += row[layer.window.first + i];
  layer.out[i] = sum;
}

// It takes about `cycles` before it reads anything.
__global__ void sum_rows(const int* const* rows, int count, int cycles, int* out) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
  out[threadIdx.x] = 0;
  for (int row = 0; row < count; ++row) out[threadIdx.x] += rows[row][threadIdx.x];
}

__global__ void fill_rows(int* const* rows, int base) {
  rows[blockIdx.x][threadIdx.x] = base + blockIdx.x;
}

struct Forty {
  const int* weights[40];
};

__global__ void sum_forty(Forty forty, int extra, int* out) {
  *out = extra;
  for (const int* weight : forty.weights) *out += *weight;
}

struct alignas(128) Wide {
  unsigned words[32];
};

__global__ void read_aligned(char before, const __grid_constant__ Wide wide, char after,
                             unsigned* out) {
  out[threadIdx.x] = wide.words[threadIdx.x] + before + after;
}
