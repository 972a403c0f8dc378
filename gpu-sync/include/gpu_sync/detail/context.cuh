// What the generated entry does before and after a kernel's body.
#pragma once

#include "../grid.cuh"
#include "../group.cuh"
#include "../watch.cuh"
#include "attendance.cuh"
#include "tags.cuh"

namespace gpu_sync::detail {

GPU_SYNC_INLINE void show_running(const abi::GroupState& group, uint64_t is_running) {
  if (!group.is_running) return;
  platform::store<Order::kRelaxed, Scope::kSystem>(group.is_running, is_running);
}

// Called by the last thread to exit from each member of a group. For the last member, it resets the
// state for the next launch and returns true.
GPU_SYNC_INLINE bool leave_group(abi::GroupState& group) {
  // System scope, because members may be in different memory synchronization domains.
  __threadfence_system();
  if (atomicAdd_system(&group.members_exited, 1u) != group.member_count - 1) return false;
  __threadfence_system();
  expire_listed(group);
  group.arrivals = group.origin;
  group.members_exited = 0;
  group.has_barrier_block_exited = 0;
#pragma unroll 1
  for (uint32_t member = 0; member < group.member_count; ++member) {
    group.members[member].blocks_started = 0;
    group.members[member].blocks_exited = 0;
  }
  return true;
}

// See `abi::kCountedReplay`. Every plain kernel in a graph runs this, so it is kept short.
GPU_SYNC_INLINE void count_replayed_block(const abi::Launch& launch) {
  const uint32_t others = threadIdx.x | threadIdx.y | threadIdx.z | blockIdx.y | blockIdx.z;
  if ((others == 0) & (blockIdx.x < abi::kCountingBlocks)) {
    // `threadIdx.x` is 0. Adding it keeps the compiler from aggregating the add across the warp.
    platform::add<Order::kRelaxed>(&launch.state->replayed_blocks + threadIdx.x, 1ull);
  }
}

// One thread's library state. The compiler drops the parts that a kernel does not use.
struct Context {
  // Calls `body(context)`. Around that it completes any report and, with kHasKernelReporting, tells
  // the host when the launch starts and finishes. `for_each_tagged(visit)` calls `visit` on each
  // parameter that is an `abi::RawTagged`.
  template <bool kHasKernelReporting, bool kHasGrid, bool kHasGroup, class ForEachTagged,
            class Body>
  GPU_SYNC_INLINE static void run(const abi::Launch& launch, ForEachTagged for_each_tagged,
                                  Body body) {
    // These are separate variables because an object that points into itself would be kept in local
    // memory.
    Reporter reporter(launch, kHasKernelReporting, kHasGrid);
    Watch watch(reporter);
    Grid grid(watch);
    Group group(watch);
    Context context{reporter, watch, grid, group};

    if constexpr (kHasKernelReporting) {
      context.enter<kHasGrid>();
    } else if (launch.sequence == abi::kCountedReplay) {
      count_replayed_block(launch);
    }
    body(context);
    if constexpr (kHasGrid) grid.leave();
    context.finish<kHasKernelReporting, kHasGrid, kHasGroup>(reporter.owns_report(),
                                                             for_each_tagged);
  }

  // Does what `run` does after the body, for a thread that has given up in a rewritten spin loop
  // and has lost its state.
  template <bool kHasKernelReporting, bool kHasGrid, bool kHasGroup, class ForEachTagged>
  GPU_SYNC_INLINE static void abandon(const abi::Launch& launch, bool owns_report,
                                      ForEachTagged for_each_tagged) {
    Reporter reporter(launch, kHasKernelReporting, kHasGrid);
    Watch watch(reporter);
    Grid grid(watch);
    Group group(watch);
    if constexpr (kHasGrid) Round::abandon(launch.counters.grid->tags);
    for_each_tagged([](const abi::RawTagged& raw) { Round::abandon(raw.state->tags); });
    Context{reporter, watch, grid, group}.finish<kHasKernelReporting, kHasGrid, kHasGroup>(
        owns_report, for_each_tagged);
  }

  // These two are the halves of `run`, for a grid in a user's own `__global__` function.
  GPU_SYNC_INLINE static void begin(Watch& watch, Grid& grid) {
    Group group(watch);
    Context{watch.reporter_, watch, grid, group}.enter<true>();
  }

  GPU_SYNC_INLINE static void end(Watch& watch, Grid& grid) {
    Group group(watch);
    grid.leave();
    Context{watch.reporter_, watch, grid, group, true}.finish<true, true, false>(
        watch.reporter_.owns_report(), [](auto) {});
  }

  Reporter& reporter;
  Watch& watch;
  Grid& grid;
  Group& group;
  // The launch may not be a cooperative one, so a block may start long after the others.
  bool may_start_late = false;

 private:
  template <bool kHasGrid>
  GPU_SYNC_INLINE void enter() {
    const abi::Launch& launch = reporter.launch;
    watch.failed_ = platform::load(&launch.state->stopped);
    if constexpr (kHasGrid) grid.enter();
    if (thread_rank() == 0) {
      census::of_block() = 0;
      if (platform::cluster_size() > 1) ClusterBarrier::of_block() = {};
      if (reporter.blocks_started())
        platform::add<Order::kRelaxed>(reporter.blocks_started(), 1ull);
      if (launch.group && !watch.failed_)
        atomicAdd(&launch.group->members[launch.member].blocks_started, 1ull);
      if (block_rank() == 0 && launch.sequence != abi::kReplayed) {
        platform::store<Order::kRelaxed, Scope::kSystem>(&launch.record->started, launch.sequence);
      } else if (block_rank() == 0 && launch.group) {
        show_running(*launch.group, 1);
      }
    }
    // Peers may use the block's shared words once this has passed.
    platform::cluster_size() > 1 ? platform::sync_cluster() : __syncthreads();
  }

  template <bool kHasKernelReporting, bool kHasGrid, bool kHasGroup, class ForEachTagged>
  GPU_SYNC_INLINE void finish(bool owns_report, ForEachTagged for_each_tagged) {
    const abi::Launch& launch = reporter.launch;
    if (owns_report) {
      if constexpr (kHasGrid) find_absent_blocks(launch, reporter.report());
      if (kHasKernelReporting && launch.group) find_late_members(*launch.group, reporter.report());
      reporter.complete();
    }
    if constexpr (kHasKernelReporting) leave<kHasGrid, kHasGroup>(for_each_tagged);
  }

  // Called by each thread after the body. Threads are counted, because a barrier here would pair
  // with a `__syncthreads` that other threads have yet to call in the body. The fences around each
  // count order every thread's writes before the final release to the host.
  template <bool kHasGrid, bool kHasGroup, class ForEachTagged>
  GPU_SYNC_INLINE void leave(ForEachTagged for_each_tagged) {
    const abi::Launch& launch = reporter.launch;
    // In a graph, kernels may run at the same time, so the stream tells the host when they have all
    // ended. Blocks are then counted only if there is state to reset.
    bool counts_blocks = launch.sequence != abi::kReplayed || kHasGrid || launch.group;
    for_each_tagged([&](const abi::RawTagged&) { counts_blocks = true; });
    const bool is_in_cluster = platform::cluster_size() > 1;
    if (!counts_blocks && !is_in_cluster) return;
    __threadfence_block();
    const uint32_t before = atomicAdd(&census::of_block(), census::kOneExited);
    if (before % census::kOneBlocked != thread_count() - 1) return;
    if constexpr (kHasGroup) platform::store(&launch.group->has_barrier_block_exited, 1u);
    if (counts_blocks) leave_grid<kHasGrid>(for_each_tagged);
    if (is_in_cluster) await_cluster();
  }

  // Called by the last thread to leave each block. In the last block, it resets the launch's state
  // and tells the host that the launch has finished.
  template <bool kHasGrid, class ForEachTagged>
  GPU_SYNC_INLINE void leave_grid(ForEachTagged for_each_tagged) {
    const abi::Launch& launch = reporter.launch;
    abi::StatusState* state = platform::assume_global(launch.state);
    const bool is_stopped = kHasGrid && platform::load(&state->stopped);
    __threadfence();
    // After the fence, so that whoever sees this also sees the block's last arrival.
    if constexpr (kHasGrid)
      platform::store(&grid.barrier().own_state().exited, uint32_t{!is_stopped});
    if (may_start_late) __threadfence();  // The last block must clear that after it has landed.
    unsigned long long* blocks_exited = &census::blocks_exited(launch, kHasGrid);
    // That may be the stream's count, which a graph's parallel kernels would share.
    if (!kHasGrid && !launch.group && launch.sequence == abi::kReplayed) {
      for_each_tagged([&](const abi::RawTagged& raw) {
        blocks_exited = &platform::assume_global(raw.state)->tags.blocks_exited;
      });
    }
    if (atomicAdd(blocks_exited, 1ull) != block_count() - 1) return;
    __threadfence();
    if (!launch.group) *blocks_exited = 0;
    if (launch.group) {
      for_each_tagged([&](const abi::RawTagged& raw) { list_in_group(*launch.group, raw); });
    } else {
      expire_each_once(for_each_tagged);
    }
    if (reporter.blocks_started()) *reporter.blocks_started() = 0;
    if constexpr (kHasGrid) grid.barrier().reset();
    // In the next launch, a block that has yet to start must not seem to have exited.
    if (may_start_late) clear_all_blocks(launch);
    if (launch.group && !leave_group(*launch.group)) return;
    if (launch.sequence == abi::kReplayed) {
      if (launch.group) show_running(*launch.group, 0);
      return;
    }
    platform::store<Order::kRelease, Scope::kSystem>(&launch.record->finished, launch.sequence);
  }
};

}  // namespace gpu_sync::detail
