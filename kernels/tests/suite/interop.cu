// Kernels of our own, to run beside foreign ones and on other libraries' resources.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "delay.cuh"

using gpu_sync::Span;

__device__ void axpy(uint32_t microseconds, float a, Span<const float> x, Span<float> y) {
  delay(microseconds);
  for (size_t i : gpu_sync::grid_stride(y.size())) y[i] += a * x[i];
}
GPU_SYNC_KERNEL(axpy);

__device__ void narrow(__half factor, Span<const __half> from, Span<__nv_bfloat16> into) {
  for (size_t i : gpu_sync::grid_stride(into.size())) into[i] = __half2float(factor * from[i]);
}
GPU_SYNC_KERNEL(narrow);

// Our side of the foreign `shake_hands`.
__device__ void greet(gpu_sync::Watch& watch, gpu_sync::Mapped<int32_t> flags, Span<int32_t> out) {
  flags.store(0, 1);
  if (!watch.wait_until([&] { return flags.load(1) != 0; })) return;
  flags.store(1, 0);
  ++out[0];
}
GPU_SYNC_KERNEL(greet);

// Passes the group's barrier unless `is_absent[0]`, and counts the passes on each SM in `sms`.
__device__ void rendezvous(gpu_sync::Group& group, Span<const uint32_t> is_absent,
                           Span<uint32_t> sms) {
  if (is_absent[0] || !group.sync()) return;
  atomicAdd(&sms[gpu_sync::sm_id()], 1u);
}
GPU_SYNC_KERNEL(rendezvous);
