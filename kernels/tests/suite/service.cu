#include "delay.cuh"

using namespace gpu_sync;

struct Four {
  uint32_t words[4];
};

// Answers with the number of earlier requests, the request's own number, and the threads that saw
// the whole request. That number also picks the block that counts it.
__device__ void tally(Request<Four, Four> request, Span<uint32_t> handled) {
  const uint32_t (&in)[4] = request.message().words;
  Four& out = request.answer();
  atomicAdd(&out.words[2], in[1] == in[0] && in[2] == in[0] && in[3] == in[0]);
  if (thread_rank() > 0) return;
  if (block_rank() == in[0] % block_count()) {
    out.words[0] = handled[0]++;
    out.words[1] = in[0];
  }
}
GPU_SYNC_KERNEL(tally);

template <size_t kSize>
struct Text {
  uint8_t bytes[kSize];
};

__device__ void reverse(Request<Text<1001>, Text<1003>> request) {
  for (size_t i : grid_stride(1001)) request.answer().bytes[1000 - i] = request.message().bytes[i];
}
GPU_SYNC_KERNEL(reverse);

__device__ void dot(Request<double, double> request, Grid& grid, Span<const double> x) {
  double sum = 0;
  for (size_t i : grid_stride(x.size())) sum += request.message() * x[i];
  if (grid.all_reduce(sum) && block_rank() + thread_rank() == 0) request.answer() = sum;
}
GPU_SYNC_KERNEL(dot);

// The payloads travel beside the request and the answer, with no ordering of their own.
__device__ void echo(Request<uint32_t, uint32_t> request, HostWord<uint64_t> payload,
                     DeviceWord<uint64_t> reply) {
  if (block_rank() != request.message() % block_count() || thread_rank() != thread_count() - 1)
    return;
  reply.store(~payload.load(Ordering::kRelaxed), Ordering::kRelaxed);
}
GPU_SYNC_KERNEL(echo);

// Request 0 is answered with 7, and each other makes a mistake.
__device__ void make_mistake(Request<uint32_t, uint32_t> request, Grid& grid, Watch& watch,
                             Span<uint32_t> words) {
  const uint32_t mistake = request.message();
  const bool is_last = block_rank() == block_count() - 1;
  float term = request.answer() = 7;
  if (mistake == 1 && is_last) words[words.size()] = 1;
  if (mistake == 2 && !is_last) (void)grid.sync();
  if (mistake == 3 && thread_rank() < 32) (void)watch.is_stopped();
  if (mistake == 5 && thread_rank() < 63) (void)grid.all_reduce(term);
  if (mistake == 6 && thread_rank() < 32) (void)grid.sync();
  if (mistake == 4) (void)watch.wait_until([] { return false; }, Deadline::cancel_only());
}
GPU_SYNC_KERNEL(make_mistake);
