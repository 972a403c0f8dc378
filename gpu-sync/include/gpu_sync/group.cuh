// `Group`: a barrier across different kernels that the host launches together, so that all their
// blocks are resident at once.
#pragma once

#include "detail/endpoint.cuh"

namespace gpu_sync {

// Take it as a `Group&` parameter; the kernel can then be launched only in a group.
class Group : detail::Endpoint {
 public:
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  // Waits for every block of every member that takes a `Group`. What any of their threads wrote
  // before it, all can read after it.
  //
  // Every thread of those blocks calls it, and each block gets one result. False means that the
  // wait has stalled or the stream has stopped, and the kernel should return.
  [[nodiscard]] GPU_SYNC_INLINE bool sync(Deadline deadline = {}, Site site = Site::here()) {
    ++rounds_;
    // This barrier puts the block's writes before thread 0's release. The one in `sync_block` puts
    // its reads after thread 0's acquire.
    __syncthreads();
    if (thread_rank() == 0 && !failed()) {
      abi::GroupState& group = *launch().group;
      uint32_t seen = platform::add_and_poll<true>(&group.arrivals, 1u) + 1;
      const uint32_t blocks = group.barrier_blocks;
      const uint32_t target = group.origin + rounds_ * blocks;
      // A signed difference stays right when the counter wraps.
      const auto missing = [&] { return static_cast<int32_t>(target - seen); };
      const auto is_full = [&] {
        if (missing() > 0) seen = platform::poll<true>(&group.arrivals);
        return missing() <= 0;
      };
      // A block that has passed this barrier and exited has filled the counter too.
      const auto has_lost_block = [&] { return platform::load(&group.has_barrier_block_exited); };
      const auto progress = [&] { return abi::WaitProgress{rounds_, blocks, blocks - missing()}; };
      spin({abi::Fault::kGroupBarrier, site, 0, thread_count()}, deadline, is_full,
           detail::hooks_of(detail::Nothing<>{}, has_lost_block, progress));
      platform::acquire_polled();
    }
    return sync_block(site);
  }

 private:
  friend struct detail::Context;

  GPU_SYNC_INLINE explicit Group(Watch& watch) : Endpoint(watch) {}

  uint32_t rounds_ = 0;
};

}  // namespace gpu_sync
