// What the generated entry does before and after a kernel's body.
#pragma once

#include "../grid.cuh"
#include "../group.cuh"
#include "../watch.cuh"
#include "attendance.cuh"

namespace gpu_sync::detail {

// Called by the last thread to exit from each member of a group. For the last member, it resets the
// state for the next launch and returns true.
GPU_SYNC_INLINE bool leave_group(abi::GroupState& group) {
  // System scope, because members may be in different memory synchronization domains.
  __threadfence_system();
  if (atomicAdd_system(&group.members_exited, 1u) != group.member_count - 1) return false;
  __threadfence_system();
  group.arrivals = group.origin;
  group.members_exited = 0;
#pragma unroll 1
  for (uint32_t member = 0; member < group.member_count; ++member) {
    group.members[member].blocks_started = 0;
  }
  return true;
}

// One thread's library state. The compiler drops the parts that a kernel does not use.
struct Context {
  // Calls `body(context)`. Around that it completes any report and, with kHasKernelReporting, tells
  // the host when the launch starts and finishes.
  template <bool kHasKernelReporting, bool kHasGrid, class Body>
  GPU_SYNC_INLINE static void run(const abi::Launch& launch, Body body) {
    // These are separate variables because an object that points into itself would be kept in local
    // memory.
    Reporter reporter(launch, kHasKernelReporting, kHasGrid);
    Watch watch(reporter);
    Grid grid(watch);
    Group group(watch);
    Context context{reporter, watch, grid, group};

    if constexpr (kHasKernelReporting) {
      context.enter<kHasGrid>();
    } else if (launch.sequence == abi::kCountedReplay && block_rank() < abi::kCountingBlocks &&
               thread_rank() == 0) {
      platform::add<Order::kRelaxed>(&launch.state->replayed_blocks, 1ull);
    }
    body(context);
    if (reporter.owns_report()) {
      if constexpr (kHasGrid) find_absent_blocks(launch, reporter.report());
      if (kHasKernelReporting && launch.group) find_late_members(*launch.group, reporter.report());
      reporter.complete();
    }
    if constexpr (kHasKernelReporting) context.leave<kHasGrid>();
  }

  Reporter& reporter;
  Watch& watch;
  Grid& grid;
  Group& group;

 private:
  // The low 16 bits of `exits()` count the block's threads that have left the body. The high 16
  // count the cluster's blocks whose threads all have.
  static constexpr uint32_t kOneBlockExited = 1 << 16;
  GPU_SYNC_INLINE static uint32_t& exits() {
    __shared__ uint32_t count;
    return count;
  }

  template <bool kHasGrid>
  GPU_SYNC_INLINE void enter() {
    const abi::Launch& launch = reporter.launch;
    watch.failed_ = platform::load(&launch.state->stopped);
    if constexpr (kHasGrid) grid.barrier().enter();
    if (thread_rank() == 0) {
      exits() = 0;
      if (reporter.blocks_started())
        platform::add<Order::kRelaxed>(reporter.blocks_started(), 1ull);
      if (launch.group && !watch.failed_)
        atomicAdd(&launch.group->members[launch.member].blocks_started, 1ull);
      if (block_rank() == 0 && launch.sequence != abi::kReplayed) {
        platform::store<Order::kRelaxed, Scope::kSystem>(&launch.record->started, launch.sequence);
      }
    }
    __syncthreads();
  }

  // Called by each thread after the body. Threads are counted, because a barrier here would pair
  // with a `__syncthreads` that other threads have yet to call in the body. The fences around each
  // count order every thread's writes before the final release to the host.
  template <bool kHasGrid>
  GPU_SYNC_INLINE void leave() {
    const abi::Launch& launch = reporter.launch;
    // In a graph, kernels may run at the same time, so the stream tells the host when they have all
    // ended. Blocks are then counted only if there is state to reset.
    const bool counts_blocks = launch.sequence != abi::kReplayed || kHasGrid || launch.group;
    const bool is_in_cluster = platform::cluster_size() > 1;
    if (!counts_blocks && !is_in_cluster) return;
    __threadfence_block();
    if (atomicAdd(&exits(), 1u) % kOneBlockExited != thread_count() - 1) return;
    if (counts_blocks) leave_grid<kHasGrid>();
    if (is_in_cluster) await_cluster();
  }

  // Keeps the block's last thread here until every block of the cluster has left the body. A block
  // that exited after a failed wait would take its shared memory from peers that still use it,
  // which kills the context. Meanwhile the thread arrives at each of the peers' cluster barriers,
  // so that they pass as if it had exited.
  GPU_SYNC_INLINE static void await_cluster() {
    const uint32_t blocks = platform::cluster_size();
    platform::sync_cluster();  // After this, every block has zeroed its count.
#pragma unroll 1
    for (uint32_t rank = 0; rank < blocks; ++rank) {
      platform::add_in_cluster(&exits(), rank, kOneBlockExited);
    }
    while (*static_cast<volatile uint32_t*>(&exits()) / kOneBlockExited != blocks) {
      platform::sync_cluster();
    }
  }

  // Called by the last thread to leave each block. In the last block, it resets the launch's state
  // and tells the host that the launch has finished.
  template <bool kHasGrid>
  GPU_SYNC_INLINE void leave_grid() {
    const abi::Launch& launch = reporter.launch;
    abi::StatusState* state = platform::assume_global(launch.state);
    if constexpr (kHasGrid) {
      platform::store(&grid.barrier().own_state().exited,
                      uint32_t{!platform::load(&state->stopped)});
    }
    __threadfence();
    auto& blocks_exited = launch.group ? launch.group->members[launch.member].blocks_exited
                          : kHasGrid   ? launch.counters.grid->blocks_exited
                                       : state->blocks_exited;
    if (atomicAdd(&blocks_exited, 1ull) != block_count() - 1) return;
    __threadfence();
    blocks_exited = 0;
    if (reporter.blocks_started()) *reporter.blocks_started() = 0;
    if constexpr (kHasGrid) grid.barrier().reset();
    if (launch.group && !leave_group(*launch.group)) return;
    if (launch.sequence == abi::kReplayed) return;
    platform::store<Order::kRelease, Scope::kSystem>(&launch.record->finished, launch.sequence);
  }
};

}  // namespace gpu_sync::detail
