// The bounded waits for a cluster and for an mbarrier.
#include <cooperative_groups.h>

#include "delay.cuh"

using namespace gpu_sync;
namespace cg = cooperative_groups;

// In each round, every block takes the next block's word plus one. Block `absent` returns instead
// of the last barrier.
__device__ void rotate_words(Watch& watch, uint32_t rounds, uint32_t absent, Span<uint32_t> seen) {
  __shared__ uint32_t word;
  const cg::cluster_group cluster = cg::this_cluster();
  const bool is_writer = thread_rank() == thread_count() - 1;
  uint32_t value = cluster.block_rank();
  for (uint32_t round = 0; round < rounds; ++round) {
    if (is_writer && cluster.block_rank() == round % 3) delay(5);
    if (is_writer) word = value;
    if (!watch.sync_cluster()) return;
    value = *cluster.map_shared_rank(&word, (cluster.block_rank() + 1) % cluster.num_blocks()) + 1;
    if (round == rounds - 1 && block_rank() == absent) return;
    if (!watch.sync_cluster()) return;  // The missed barrier.
  }
  if (thread_rank() == 0) seen[block_rank()] = value;
}
GPU_SYNC_KERNEL(rotate_words);

// The last of 96 threads passes on a word in each of three phases, or in only `phases` of them.
// The first warp waits for the first as threads, and for the second as a warp.
__device__ void pass_words(Watch& watch, uint32_t phases, Span<uint32_t> seen) {
  __shared__ uint64_t full;
  __shared__ uint32_t words[3];
  const uint32_t address = __cvta_generic_to_shared(&full);
  if (thread_rank() == 0)
    asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address) : "memory");
  uint32_t sum = 0;
  for (uint32_t phase = 0; phase < 3; ++phase) {
    if (watch.is_stopped()) return;
    if (thread_rank() == 95 && phase < phases) {
      delay(20);
      words[phase] = 10 + phase;
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
    }
    if (phase < 2 && thread_rank() >= 32) continue;
    bool has_come;
    if (phase == 0) has_come = watch.thread_wait_for_mbarrier(&full, 0);  // As threads.
    if (phase == 1) has_come = watch.warp_wait_for_mbarrier(&full, 1);    // As a warp.
    if (phase == 2) has_come = watch.wait_for_mbarrier(&full, 0);         // As a block.
    if (has_come) sum += words[phase];
  }
  seen[thread_rank()] = sum;
}
GPU_SYNC_KERNEL(pass_words);
