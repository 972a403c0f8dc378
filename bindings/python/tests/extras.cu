// Kernels for the tests, beside those of docs/fixtures.
#include <gpu_sync.cuh>

using namespace gpu_sync;

struct Point {
  float x;
  float y;
};

__device__ void shift(Point by, Span<Point> points) {
  for (size_t i : grid_stride(points.size())) points[i] = {points[i].x + by.x, points[i].y + by.y};
}
GPU_SYNC_KERNEL(shift);

__device__ void store_numbers(int8_t a, uint16_t b, int64_t c, double d, Span<double> out) {
  out[0] = a;
  out[1] = b;
  out[2] = c;
  out[3] = d;
}
GPU_SYNC_KERNEL(store_numbers);

__device__ void mirror(Request<Point, Point> request) {
  if (thread_rank() == 0) request.answer() = {request.message().y, request.message().x};
}
GPU_SYNC_KERNEL(mirror);

__device__ void square_when_ready(Item<> item, Listener ready, Span<uint64_t> squares) {
  if (!ready.wait(0)) return;
  if (thread_rank() == 0) squares[item.rank()] = item.rank() * item.rank();
}
GPU_SYNC_KERNEL(square_when_ready);

__device__ void own_spin(Span<const int> flag, Span<int> out) {
  while (*static_cast<const volatile int*>(flag.data()) == 0) continue;  // own_spin hangs.
  out[0] = 1;
}
GPU_SYNC_KERNEL(own_spin);

__device__ void race(Span<uint32_t> word) { word[0] = blockIdx.x; }
GPU_SYNC_KERNEL(race);

extern "C" __global__ void add_bias(float* x, const float* bias, float fallback) {
  x[threadIdx.x] += bias ? bias[threadIdx.x] : fallback;
}

__global__ void zero_column(float* x, int stride) { x[threadIdx.x * stride] = 0; }
