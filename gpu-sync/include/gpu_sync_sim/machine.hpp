// What a kernel and the simulator share. gpu-sync-sim's src/image/abi.rs mirrors these layouts.
#pragma once

#include <cstdint>

#include "vectors.hpp"

namespace gpu_sync::sim {

// Raise it when a layout here, or its meaning, changes. The simulator refuses an image of another
// version.
constexpr uint32_t kVersion = 3;

// Why a thread hands control to the simulator.
enum class Request : uint32_t {
  kPoll,     // The thread waits for memory or the clock to change.
  kPreempt,  // The thread's block has used up its time slice, `steps_left`.
  kBarrier,  // Replies with the number of threads whose value is not zero.
  kReleaseDependents,
  kSetCondition,  // The value is the handle, and the mask is what it is set to.
  kLaunchChild,   // The value is the address of a `ChildLaunch`. Replies with a `cudaError`.
  kTrap,
  kAssert,  // The value is the address of a message.
  kStackOverflow,
  // The rest are warp collectives, which wait for every lane of the mask.
  kSyncWarp,
  kShuffle,
  kBallot,
  kMatch,
  kReduceAdd,
  kReduceMax,
  kReduceOr,
  kReduceXor,
};

// The same for every thread of a block.
struct BlockRegisters {
  uint3 index;
  dim3 size;
  dim3 grid_size;
  dim3 cluster_size;
  uint32_t sm;
  uint32_t dynamic_shared_bytes;
  unsigned char* dynamic_shared;
  uint64_t nanoseconds;
  uint32_t predecessor_runs;
  uint32_t has_host_atomics;
};

// One thread of a module runs at a time, and the simulator fills this in before it resumes one.
struct Machine {
  uint32_t version;
  uint3 thread;
  int64_t steps_left;
  uintptr_t stack_limit;
  const void* fiber;
  uint64_t (*suspend)(const void* fiber, Request, uint64_t value, uint32_t mask, uint32_t lane);
  BlockRegisters block;
};

// Describes a kernel's entry. Its symbol is `gpu_sync_sim_record_` and the entry's name.
struct KernelRecord {
  uint32_t parameter_bytes;
  uint32_t max_threads;
  uint32_t min_blocks;
  uint32_t architecture;
};

struct ParameterRecord {
  uint32_t offset;
  uint32_t size;
};

// Describes a plain `__global__` kernel. Its symbol starts with `gpu_sync_sim_foreign_`.
template <class FunctionPointer>
struct ForeignRecord {
  FunctionPointer kernel;
  void (*entry)(const void* parameters);
  const ParameterRecord* parameters;
  uint32_t parameter_count;
  uint32_t architecture;
};

struct ChildLaunch {
  void (*entry)(const void* parameters);
  const void* parameters;
  uint32_t parameter_bytes;
  dim3 blocks;
  dim3 threads;
  uint32_t shared_bytes;
  uint32_t is_tail;
};

// The entry of a child grid. The simulator finds its instances by their mangled names, so that it
// can tell the resources that a child uses from those that its parent does.
template <class Body, class Parameters>
void child_entry(const void* parameters) {
  Body::run(*static_cast<const Parameters*>(parameters));
}

static_assert(sizeof(ChildLaunch) == 56 && sizeof(ForeignRecord<void (*)()>) == 32);
static_assert(sizeof(BlockRegisters) == 80 && sizeof(Machine) == 128 && sizeof(KernelRecord) == 16);

#pragma GCC visibility push(hidden)

extern Machine machine;

// Suspends this thread, and returns the simulator's reply.
uint64_t request(Request what, uint64_t value = 0, uint32_t mask = 0, uint32_t lane = 0);

// A compare-and-swap as it is over PCIe: atomic among the device's threads, but not the host's.
bool swap_across_bus(void* word, const void* expected, const void* value, uint32_t bytes);

#pragma GCC visibility pop

}  // namespace gpu_sync::sim
