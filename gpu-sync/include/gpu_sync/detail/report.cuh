// How the first fault on a stream reaches the host, and how a stop reaches every wait.
#pragma once

#include "../shape.cuh"
#include "abi.cuh"
#include "common.cuh"

namespace gpu_sync::detail {

// How often a slow wait looks for a stop, and how often anyone reads the host's cancel word.
constexpr uint32_t kCheckIntervalNs = 20'000;

// A graph whose kernels look for no stop is given no number, so its reports bear an older one.
GPU_SYNC_INLINE uint64_t sequence_of(const abi::Launch& launch) {
  if (launch.sequence != abi::kReplayed && launch.sequence != abi::kCountedReplay) {
    return launch.sequence;
  }
  return platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->replay);
}

// A process whose pulse stands still for this long has been stopped.
constexpr uint32_t kHostPausedNs = 100'000'000;

// Called by the thread whose turn it is to read the host's words. None of this guards any data.
GPU_SYNC_INLINE void track_heartbeat(abi::StatusState& state, uint32_t heartbeat, uint32_t now) {
  if (heartbeat == 0 || heartbeat != platform::load(&state.heartbeat)) {
    platform::store(&state.heartbeat, heartbeat);
    platform::store(&state.heartbeat_changed_at, now);
    platform::store(&state.is_host_paused, 0u);
  } else if (static_cast<int32_t>(now - platform::load(&state.heartbeat_changed_at) -
                                  kHostPausedNs) > 0) {
    platform::store(&state.is_host_paused, 1u);
  }
}

// Whether the stream has failed or this launch is cancelled.
GPU_SYNC_INLINE bool stop_requested(const abi::Launch& launch) {
  abi::StatusState* state = platform::assume_global(launch.state);
  if (platform::load(&state->stopped)) return true;

  // Reads of host memory queue up, so one thread an interval reads it for everyone.
  const uint32_t polled_at = platform::load(&state->host_polled_at);
  const uint32_t now = platform::nanoseconds();
  if (now - polled_at < kCheckIntervalNs) return false;
  if (atomicCAS(&state->host_polled_at, polled_at, now) != polled_at) return false;

  const uint64_t from =
      platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->cancel_from);
  track_heartbeat(*state,
                  platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->heartbeat), now);
  if (from == 0 || from > sequence_of(launch)) return false;
  platform::wait_for_predecessor();  // It shares `state`, and may not be cancelled.
  platform::store(&state->stopped, 1u);
  return true;
}

// One thread's part in the stream's report.
//
// A report is written in two stages. The fault itself stores only what is at hand, and the loops
// run when the thread leaves the kernel, where they compete with no register of the body's. A call
// to an out-of-line function would cost every kernel about 20 registers.
class Reporter {
 public:
  GPU_SYNC_INLINE Reporter(const abi::Launch& launch, bool has_kernel_reporting, bool has_grid)
      : launch(launch), has_kernel_reporting_(has_kernel_reporting), has_grid_(has_grid) {}

  // Where the launch counts the blocks that have started, or null.
  GPU_SYNC_INLINE unsigned long long* blocks_started() const {
    return has_grid_ ? nullptr : launch.blocks_started;
  }

  // As `fault`, for a wait that has passed its deadline.
  GPU_SYNC_INLINE bool stall(abi::Fault kind, Site site, uint64_t deadline_ns, uint32_t round) {
    // Read first: the stop makes blocks leave, and others then take their places.
    const uint64_t started = blocks_started() ? platform::load(blocks_started()) : 0;
    if (!fault(kind, site, deadline_ns, round)) return false;
    report().blocks_started = started;
    return true;
  }

  // Makes every wait on the stream fail and, if this is the first fault, starts the report and
  // returns true.
  GPU_SYNC_INLINE bool fault(abi::Fault fault, Site site, uint64_t value, uint64_t bound) {
    // Overlapping launches must fail in stream order: the host trusts all before the first failure.
    platform::wait_for_predecessor();
    if (atomicExch(&platform::assume_global(launch.state)->stopped, 1u)) return false;
    owns_report_ = true;
    abi::Report& record = report();
    record.sequence = sequence_of(launch);
    record.kernel = launch.kernel;
    record.fault = fault;
    record.file_address = reinterpret_cast<uint64_t>(site.file);
    record.value = value;
    record.bound = bound;
    record.line = site.line;
    if (!has_kernel_reporting_ && launch.sequence == abi::kCountedReplay) {
      // The first blocks were dispatched before this one, and by then one of them has counted. If
      // none has, the replay before is blamed too, so no failure passes for a result.
      __nanosleep(kCountingNs);
      record.replayed_blocks = platform::load(&launch.state->replayed_blocks) + 1;
    }
    publish(abi::kClaimed);
    return true;
  }

  GPU_SYNC_INLINE bool owns_report() const { return owns_report_; }
  GPU_SYNC_INLINE abi::Report& report() const {
    return platform::assume_global(launch.record)->report;
  }

  // The second stage, for the thread that owns the report.
  GPU_SYNC_INLINE void complete() const {
    abi::Report& record = report();
    record.block = block_rank();
    record.thread = thread_rank();
    record.grid_blocks = block_count();
    record.capacity = launch.capacity;
    const char* name = reinterpret_cast<const char*>(record.file_address);
#pragma unroll 1
    for (const char* letter = name; *letter; ++letter) {
      if (*letter == '/' || *letter == '\\') name = letter + 1;
    }
#pragma unroll 1
    for (uint32_t i = 0; i < abi::kMaxFileName && name[i]; ++i) record.file[i] = name[i];
    publish(abi::kComplete);
  }

  const abi::Launch& launch;

 private:
  static constexpr uint32_t kCountingNs = 20'000;

  // Releases the report's plain stores to the host.
  GPU_SYNC_INLINE void publish(uint64_t stage) const {
    platform::store<Order::kRelease, Scope::kSystem>(&launch.record->report_stage, stage);
  }

  // Known to the compiler, so a kernel spends no registers on the paths that it cannot take.
  const bool has_kernel_reporting_;
  const bool has_grid_;
  bool owns_report_ = false;
};

}  // namespace gpu_sync::detail
