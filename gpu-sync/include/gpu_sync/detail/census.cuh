// Counts the threads and blocks that have exited or are blocked. The entry needs that to tell when
// a launch has ended, and the host to prove that waits form a cycle.
//
// A thread is *blocked* once it has waited kSuspectNs for a signal, a channel or a barrier, or
// waits in a block barrier for such a thread.
#pragma once

#include "report.cuh"

namespace gpu_sync::detail::census {

// The fields of a block's word, from the lowest bit.
constexpr uint32_t kOneExited = 1;             // A thread that has left the body.
constexpr uint32_t kOneBlocked = 1 << 11;      // A thread that is blocked.
constexpr uint32_t kIsBlockCounted = 1 << 22;  // The block is one of `blocked_blocks`.
constexpr uint32_t kOneBlockExited = 1
                                     << 23;  // A block of the cluster whose threads all have left.

// Below this, `StatusState::blocked_blocks` counts the blocks that have no thread left but blocked
// ones. From here up it counts each time that such a block is released, and wraps.
constexpr uint32_t kOneReleased = 1 << 16;

GPU_SYNC_INLINE uint32_t& of_block() {
  __shared__ uint32_t word;
  return word;
}

GPU_SYNC_INLINE uint32_t read_block() { return *static_cast<volatile uint32_t*>(&of_block()); }

// The count of this kernel's blocks that have exited.
GPU_SYNC_INLINE unsigned long long& blocks_exited(const abi::Launch& launch, bool has_grid) {
  return launch.group ? launch.group->members[launch.member].blocks_exited
         : has_grid   ? launch.counters.grid->blocks_exited
                      : platform::assume_global(launch.state)->blocks_exited;
}

// The blocks of the launch, or of its group, that have not exited.
GPU_SYNC_INLINE uint32_t blocks_left(const abi::Launch& launch, bool has_grid) {
  const auto left = [](uint64_t blocks, const unsigned long long& exited) {
    const uint64_t count = blocks - platform::load<Order::kAcquire>(&exited);
    return static_cast<uint32_t>(count >> 24 ? 1 << 24 : count);  // Far more than can be resident.
  };
  if (!launch.group) return left(block_count(), blocks_exited(launch, has_grid));
  uint32_t sum = 0;
#pragma unroll 1
  for (uint32_t index = 0; index < launch.group->member_count; ++index) {
    const abi::MemberState& member = launch.group->members[index];
    sum += left(member.blocks, member.blocks_exited);
  }
  return sum;
}

GPU_SYNC_INLINE void block(uint32_t threads) { atomicAdd(&of_block(), threads * kOneBlocked); }

GPU_SYNC_INLINE void unblock(const abi::Launch& launch, uint32_t threads) {
  atomicSub(&of_block(), threads * kOneBlocked);
  if (atomicAnd(&of_block(), ~kIsBlockCounted) & kIsBlockCounted) {
    atomicAdd(&launch.state->blocked_blocks, kOneReleased - 1);
  }
}

// Called now and then by each blocked thread. Tells the host if all the work's threads are blocked.
GPU_SYNC_INLINE void take(const abi::Launch& launch, bool has_grid) {
  // In a graph, other kernels may be running beside this one, and on any stream.
  if (launch.sequence == abi::kReplayed) return;
  abi::StatusState* state = platform::assume_global(launch.state);
  const uint32_t word = read_block();
  if (!(word & kIsBlockCounted)) {
    const uint32_t idle = word % kOneBlocked + word % kIsBlockCounted / kOneBlocked;
    // This fails if any thread has been released since the word was read.
    if (idle >= thread_count() && atomicCAS(&of_block(), word, word | kIsBlockCounted) == word) {
      atomicAdd(&state->blocked_blocks, 1u);
    }
    return;
  }
  const uint32_t heartbeat = platform::load(&state->heartbeat);
  if (platform::load(&state->blocked_at) == heartbeat ||
      atomicExch(&state->blocked_at, heartbeat) == heartbeat) {
    return;
  }
  // Acquired first: a block stops counting as blocked before it counts as exited.
  const uint32_t left = blocks_left(launch, has_grid);
  const uint32_t counts = platform::load(&state->blocked_blocks);
  if (counts % kOneReleased == left) {
    // Both fit in 32 bits, which saves some kernels four registers.
    const uint64_t stamp = (counts - left) | heartbeat % kOneReleased;
    platform::store<Order::kRelaxed, Scope::kSystem>(&launch.record->blocked_at, stamp);
  }
}

}  // namespace gpu_sync::detail::census
