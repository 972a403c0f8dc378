// Works out which blocks of a cooperative grid failed to arrive, for a stall report.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail {

GPU_SYNC_INLINE abi::BlockRecord& block_record(const abi::Launch& launch, uint32_t block) {
  return reinterpret_cast<abi::BlockRecord*>(launch.grid + 1)[block];
}

// Where a block stands in a round: at the arrival counter, at the sum words, or at neither.
enum class Place : uint32_t { kNowhere, kCounter, kSums };

GPU_SYNC_INLINE void record_long_wait(abi::BlockRecord& record, uint32_t round, Place place,
                                      abi::Fault fault, Site site) {
  if (platform::load(&record.round) == round &&
      platform::load(&record.place) == static_cast<uint32_t>(place))
    return;
  platform::store(&record.file, reinterpret_cast<uint64_t>(site.file));
  platform::store(&record.line, site.line);
  platform::store(&record.fault, static_cast<uint32_t>(fault));
  platform::store(&record.place, static_cast<uint32_t>(place));
  platform::store<Order::kRelease>(&record.round, round);
}

GPU_SYNC_INLINE bool waits_in(const abi::BlockRecord& record, uint32_t round) {
  return platform::load<Order::kAcquire>(&record.round) == round;
}

GPU_SYNC_INLINE Place place_in(const abi::BlockRecord& record, uint32_t round) {
  if (waits_in(record, round)) return static_cast<Place>(platform::load(&record.place));
  return platform::load(&record.split_arrival) == round ? Place::kCounter : Place::kNowhere;
}

// Makes the report describe the place where most blocks stand, so that it is the same whichever
// block's deadline passed first.
GPU_SYNC_INLINE void take_attendance(const abi::Launch& launch, abi::Report& report) {
  if (report.fault != abi::Fault::kBarrier && report.fault != abi::Fault::kAllReduce) return;
  const uint32_t round = static_cast<uint32_t>(report.bound);

  int counter_lead = 0;
#pragma unroll 1
  for (uint32_t block = 0; block < grid_blocks(); ++block) {
    const Place place = place_in(block_record(launch, block), round);
    counter_lead += (place == Place::kCounter) - (place == Place::kSums);
  }
  const Place meeting = counter_lead >= 0 ? Place::kCounter : Place::kSums;

  uint32_t absent = 0;
  bool has_site = false;
#pragma unroll 1
  for (uint32_t block = 0; block < grid_blocks(); ++block) {
    const abi::BlockRecord& record = block_record(launch, block);
    const bool waits = waits_in(record, round);
    if (place_in(record, round) != meeting) {
      const abi::Absence why = waits                            ? abi::Absence::kWaitingElsewhere
                               : platform::load(&record.exited) ? abi::Absence::kExited
                                                                : abi::Absence::kRunning;
      if (absent < abi::kMaxAbsentBlocks)
        report.absent[absent] = {block, why, platform::load(&record.line)};
      ++absent;
    } else if (waits && !has_site) {
      has_site = true;
      report.fault = static_cast<abi::Fault>(platform::load(&record.fault));
      report.file_address = platform::load(&record.file);
      report.line = platform::load(&record.line);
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
    const uint64_t started = platform::load(&member.blocks_in);
    if (started == member.blocks) continue;
    if (late < abi::kMaxLateMembers)
      report.late[late] = {member.kernel, index, started, member.blocks};
    ++late;
  }
  report.late_count = late;
}

}  // namespace gpu_sync::detail
