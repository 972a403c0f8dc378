// What the generated entry does before and after a kernel's body.
#pragma once

#include "../grid.cuh"
#include "../group.cuh"
#include "../watch.cuh"
#include "attendance.cuh"

namespace gpu_sync::detail {

// Called by the last thread out of a member. The last of those leaves the state as the next launch
// expects to find it, and gets true.
GPU_SYNC_INLINE bool leave_group(abi::GroupState& group) {
  // Members may be in different memory sync domains.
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

// One thread's library state. What a kernel does not use, the compiler drops.
struct Context {
  template <bool kHasKernelReporting, bool kHasGrid, class Body>
  GPU_SYNC_INLINE static void run(const abi::Launch& launch, Body body) {
    // Separate variables: an object that points into itself would be kept in local memory.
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
  // The low half counts the block's threads that have left the body, and the high half the
  // cluster's blocks.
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

  // Threads are counted, not gathered at a barrier, which would pair with a `__syncthreads` that
  // others are still to call in the body. The fences on both sides of each count chain every
  // thread's writes to the final release.
  template <bool kHasGrid>
  GPU_SYNC_INLINE void leave() {
    const abi::Launch& launch = reporter.launch;
    // A graph's nodes may run together, and its stream says when they have all ended.
    const bool counts_blocks = launch.sequence != abi::kReplayed || kHasGrid || launch.group;
    const bool is_in_cluster = platform::cluster_size() > 1;
    if (!counts_blocks && !is_in_cluster) return;
    __threadfence_block();
    if (atomicAdd(&exits(), 1u) % kOneBlockExited != thread_count() - 1) return;
    if (counts_blocks) leave_grid<kHasGrid>();
    if (is_in_cluster) await_cluster();
  }

  // A block that returns after a failed wait must not take its shared memory from peers that still
  // use it, which would kill the context. So its last thread stays until they have all returned.
  // Meanwhile it arrives at each of their cluster barriers, as a thread that had exited would.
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

  // Called by the last thread out of a block. The last block out tells the host.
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
                          : kHasGrid   ? launch.grid->blocks_exited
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
