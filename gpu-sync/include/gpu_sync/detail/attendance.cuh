// Works out, for a stall report, which blocks of a cooperative grid did not arrive, and which
// members of a group did not start.
#pragma once

#include "platform_cluster.cuh"
#include "report.cuh"

namespace gpu_sync::detail {

GPU_SYNC_INLINE abi::BlockState& block_state(const abi::Launch& launch, uint32_t block) {
  return reinterpret_cast<abi::BlockState*>(launch.counters.grid + 1)[block];
}

// Forgets what the block did in the last launch.
GPU_SYNC_INLINE void clear(abi::BlockState& state) {
  platform::store(&state.round, 0u);
  platform::store(&state.split_arrival, 0u);
  platform::store(&state.exited, 0u);
}

GPU_SYNC_INLINE void clear_all_blocks(const abi::Launch& launch) {
#pragma unroll 1
  for (uint32_t block = 0; block < grid_blocks(); ++block) clear(block_state(launch, block));
}

// Whether every block of the cluster makes this call, and none has exited instead. They all get
// one result. It goes through device memory, since an exited block has no shared memory.
GPU_SYNC_INLINE bool is_cluster_whole(const abi::Launch& launch) {
  if (platform::cluster_size() == 1) return true;
  uint32_t* blocks = &block_state(launch, platform::cluster_rank()).cluster_blocks;
  if (thread_rank() == 0) atomicAdd(blocks, 1u);
  platform::sync_cluster();
  const bool is_whole = platform::load(blocks) == platform::cluster_size();
  platform::sync_cluster();
  if (thread_rank() == 0) platform::store(blocks, 0u);
  return is_whole;
}

GPU_SYNC_INLINE void* team_cells(const abi::Launch& launch) {
  return &block_state(launch, grid_blocks());
}

// What a block waits on in a round: the arrival counter, the words of a sum, or neither.
enum class WaitPoint : uint32_t { kNone, kCounter, kSums };

// The value of `BlockState::split_arrival`.
GPU_SYNC_INLINE uint32_t arrival_at(uint32_t round, WaitPoint wait_point) {
  return round << 2 | static_cast<uint32_t>(wait_point);
}

// Notes where a block waits. The release of `round` publishes the other fields to `waits_in`.
GPU_SYNC_INLINE void record_long_wait(abi::BlockState& state, uint32_t round, WaitPoint wait_point,
                                      abi::Fault fault, Site site) {
  if (platform::load(&state.round) == round &&
      platform::load(&state.wait_point) == static_cast<uint32_t>(wait_point))
    return;
  platform::store(&state.file, reinterpret_cast<uint64_t>(site.file));
  platform::store(&state.line, site.line);
  platform::store(&state.fault, static_cast<uint32_t>(fault));
  platform::store(&state.wait_point, static_cast<uint32_t>(wait_point));
  platform::store<Order::kRelease>(&state.round, round);
}

GPU_SYNC_INLINE bool waits_in(const abi::BlockState& state, uint32_t round) {
  return platform::load<Order::kAcquire>(&state.round) == round;
}

GPU_SYNC_INLINE WaitPoint wait_point_in(const abi::BlockState& state, uint32_t round) {
  if (waits_in(state, round)) return static_cast<WaitPoint>(platform::load(&state.wait_point));
  const uint32_t arrival = platform::load(&state.split_arrival);
  const auto wait_point = static_cast<WaitPoint>(arrival % 4);
  return arrival == arrival_at(round, wait_point) ? wait_point : WaitPoint::kNone;
}

// Looks at one block, chosen by the clock, and says whether it will never come to this wait point.
// A wait that has lasted kSuspectNs calls this, by when every block's state from the last launch
// has been cleared. A block that has exited may have passed this round, so the caller must poll
// again.
GPU_SYNC_INLINE bool samples_absent_block(const abi::Launch& launch, uint32_t round,
                                          WaitPoint wait_point) {
  const uint32_t hash = platform::nanoseconds() * 2654435769u;
  const abi::BlockState& state = block_state(launch, uint64_t{hash} * grid_blocks() >> 32);
  if (platform::load<Order::kAcquire>(&state.exited))
    return wait_point_in(state, round) != wait_point;
  // A block at the sums may yet come to the counter, for a float sum's fallback. So of two blocks
  // at different wait points, only the one at the sums may conclude that they will never meet.
  // The round is read first and only once, since the block may be arriving just now.
  return wait_point == WaitPoint::kSums && waits_in(state, round) &&
         platform::load(&state.wait_point) != static_cast<uint32_t>(wait_point);
}

// Lists the blocks that are not at the wait point where most blocks are, and makes the report name
// that majority's call. So the report is the same whichever block's deadline passed first.
GPU_SYNC_INLINE void find_absent_blocks(const abi::Launch& launch, abi::Report& report) {
  if (report.fault != abi::Fault::kBarrier && report.fault != abi::Fault::kAllReduce) return;
  const uint32_t round = static_cast<uint32_t>(report.bound);

  int counter_lead = 0;
#pragma unroll 1
  for (uint32_t block = 0; block < grid_blocks(); ++block) {
    const WaitPoint wait_point = wait_point_in(block_state(launch, block), round);
    counter_lead += (wait_point == WaitPoint::kCounter) - (wait_point == WaitPoint::kSums);
  }
  const WaitPoint majority = counter_lead >= 0 ? WaitPoint::kCounter : WaitPoint::kSums;

  uint32_t absent = 0;
  bool has_site = false;
#pragma unroll 1
  for (uint32_t block = 0; block < grid_blocks(); ++block) {
    const abi::BlockState& state = block_state(launch, block);
    const bool waits = waits_in(state, round);
    if (wait_point_in(state, round) != majority) {
      const abi::Absence why = waits                           ? abi::Absence::kWaitingElsewhere
                               : platform::load(&state.exited) ? abi::Absence::kExited
                                                               : abi::Absence::kRunning;
      if (absent < abi::kMaxAbsentBlocks)
        report.absent[absent] = {block, why, platform::load(&state.line)};
      ++absent;
    } else if (waits && !has_site) {
      has_site = true;
      report.fault = static_cast<abi::Fault>(platform::load(&state.fault));
      report.file_address = platform::load(&state.file);
      report.line = platform::load(&state.line);
    }
  }
  report.blocks = grid_blocks();
  report.arrived = grid_blocks() - absent;
}

// Lists the members with blocks that had not started when the stream stopped.
GPU_SYNC_INLINE void find_late_members(const abi::GroupState& group, abi::Report& report) {
  uint32_t late = 0;
#pragma unroll 1
  for (uint32_t index = 0; index < group.member_count; ++index) {
    const abi::MemberState& member = group.members[index];
    const uint64_t started = platform::load(&member.blocks_started);
    if (started == member.blocks) continue;
    if (late < abi::kMaxLateMembers)
      report.late[late] = {member.kernel, index, started, member.blocks};
    ++late;
  }
  report.late_count = late;
}

}  // namespace gpu_sync::detail
