#include "delay.cuh"

using namespace gpu_sync;

enum Form : uint32_t { kBlock, kWarp, kThread };

// Waits for a signal, and then has each thread write 1.
__device__ void wait_for(Listener signals, uint64_t index, uint64_t count, Form form,
                         Span<uint32_t> done) {
  const bool is_reached = form == kBlock  ? signals.wait(index, count)  // The block's wait.
                          : form == kWarp ? signals.warp_wait(index, count)
                                          : signals.thread_wait(index, count);
  if (is_reached) done[block_rank() * thread_count() + thread_rank()] = 1;
}
GPU_SYNC_KERNEL(wait_for);

// Each thread adds `count`.
__device__ void raise_each(Notifier signals, uint64_t index, uint64_t count) {
  signals.thread_notify(index, count);
}
GPU_SYNC_KERNEL(raise_each);

// Passes a flag on.
__device__ void relay(Listener from, Notifier onward) {
  if (from.wait(0)) onward.notify(0);
}
GPU_SYNC_KERNEL(relay);

// Writes a word, which may be out of bounds, and says that it has.
__device__ void publish(Span<uint32_t> words, uint32_t index, Notifier written) {
  if (thread_rank() == thread_count() - 1) words[index] = 1;
  written.notify(0);
}
GPU_SYNC_KERNEL(publish);

// Two kernels take turns: each checks the other's words with plain loads, and rewrites them.
__device__ void ping_pong(Listener theirs, Notifier ours, uint32_t side, uint32_t rounds,
                          Span<uint32_t> words, Span<uint32_t> right_rounds) {
  uint32_t right = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    if (!theirs.wait(0, round + side)) return;
    uint32_t& word = words[side ? thread_rank() : thread_count() - 1 - thread_rank()];
    right += word == 2 * round + side;
    word = 2 * round + side + 1;
    ours.notify(0);
  }
  right_rounds[thread_rank()] = right;
}
GPU_SYNC_KERNEL(ping_pong);

// Pascal's triangle, as a grid of tiles that each depend on the one above and the one to the left.
__device__ void wavefront(Listener ready, Notifier done, uint32_t side, Span<uint32_t> tiles) {
  for (uint32_t tile = block_rank(); tile < side * side; tile += block_count()) {
    const bool is_inner = tile >= side && tile % side != 0;
    if (is_inner && !(ready.wait(tile - 1) && ready.wait(tile - side))) return;
    if (thread_rank() == thread_count() - 1) {
      tiles[tile] = is_inner ? tiles[tile - 1] + tiles[tile - side] : 1;
    }
    done.notify(tile);
  }
}
GPU_SYNC_KERNEL(wavefront);

// Warp 0 waits for a signal before it arrives at an mbarrier, on which the other warps wait.
__device__ void pipeline(Watch& watch, Listener input, Span<uint32_t> done) {
  __shared__ uint64_t barrier;
#if __CUDA_ARCH__ >= 800
  const uint32_t at = __cvta_generic_to_shared(&barrier);
  const auto init = [&] { asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(at) : "memory"); };
  const auto arrive = [&] {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(at) : "memory");
  };
  const auto has_flipped = [&] {
    uint32_t flipped;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
        : "=r"(flipped)
        : "r"(at)
        : "memory");
    return flipped;
  };
#else
  volatile uint64_t& phase = barrier;
  const auto init = [&] { phase = 0; };
  const auto arrive = [&] { phase = 1; };
  const auto has_flipped = [&] { return phase == 1; };
#endif
  if (thread_rank() == 0) init();
  __syncthreads();
  if (thread_rank() < 32) {
    if (!input.warp_wait(0)) return;  // The producer's wait.
    if (thread_rank() == 0) arrive();
  } else if (!watch.warp_wait_until(has_flipped, Deadline::cancel_only())) {
    return;
  }
  done[block_rank() * thread_count() + thread_rank()] = 1;
}
GPU_SYNC_KERNEL(pipeline);

// Each block waits for the next, which may not fit on the device until this one exits.
__device__ void chain_backwards(Listener ready, Notifier done) {
  if (block_rank() + 1 < block_count() && !ready.wait(block_rank() + 1)) return;
  done.notify(block_rank());
}
GPU_SYNC_KERNEL(chain_backwards);
