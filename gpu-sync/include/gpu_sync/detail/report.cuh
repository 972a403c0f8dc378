// The stream's stop flag and its report: how the first fault reaches the host, and how a fault or a
// cancel reaches every wait.
#pragma once

#include "../shape.cuh"
#include "abi.cuh"
#include "common.cuh"
#include "rewriting.cuh"

namespace gpu_sync::detail {

// The launch's sequence number. A kernel in a graph reads it from the status page. If none of a
// graph's kernels checks for a stop, the host writes no number for its replays, so this returns an
// older one.
GPU_SYNC_INLINE uint64_t sequence_of(const abi::Launch& launch) {
  if (launch.sequence != abi::kReplayed && launch.sequence != abi::kCountedReplay) {
    return launch.sequence;
  }
  return platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->replay);
}

// Updates `is_host_paused`, and at each beat `deadlocked`. Called by the thread that has just read
// the status page. The accesses are relaxed because none of these words guards any data.
GPU_SYNC_INLINE void track_heartbeat(const abi::Launch& launch, uint32_t heartbeat, uint32_t now) {
  abi::StatusState& state = *platform::assume_global(launch.state);
  if (heartbeat == 0 || heartbeat != platform::load(&state.heartbeat)) {
    platform::store(&state.heartbeat, heartbeat);
    platform::store(&state.heartbeat_changed_at, now);
    platform::store(&state.is_host_paused, 0u);
    platform::store(&state.deadlocked,
                    platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->deadlocked));
  } else if (static_cast<int32_t>(now - platform::load(&state.heartbeat_changed_at) -
                                  abi::kHostPausedNs) > 0) {
    platform::store(&state.is_host_paused, 1u);
  }
}

// Whether the stream has failed or this launch is cancelled.
GPU_SYNC_INLINE bool stop_requested(const abi::Launch& launch) {
  abi::StatusState* state = platform::assume_global(launch.state);
  if (platform::load(&state->stopped)) return true;

  // Reads of host memory queue up on the bus, so in each interval one thread reads for all the
  // others.
  const uint32_t polled_at = platform::load(&state->host_polled_at);
  const uint32_t now = platform::nanoseconds();
  if (now - polled_at < abi::kCheckIntervalNs) return false;
  if (atomicCAS(&state->host_polled_at, polled_at, now) != polled_at) return false;

  const uint64_t from =
      platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->cancel_from);
  track_heartbeat(launch,
                  platform::load<Order::kRelaxed, Scope::kSystem>(&launch.record->heartbeat), now);
  if (from == 0 || from > sequence_of(launch)) return false;
  // An overlapping predecessor shares the stop flag, and may not be cancelled itself. Let it end
  // first.
  platform::wait_for_predecessor();
  platform::store(&state->stopped, 1u);
  return true;
}

// Copies the last part of a path.
GPU_SYNC_INLINE void write_file_name(abi::Report& record, const char* name) {
#pragma unroll 1
  for (const char* letter = name; *letter; ++letter) {
    if (*letter == '/' || *letter == '\\') name = letter + 1;
  }
#pragma unroll 1
  for (uint32_t i = 0; i < abi::kMaxFileName && (record.file[i] = name[i]); ++i) {
  }
}

// Lets a thread stop the stream and write the stream's report. Each thread has its own.
//
// A report is written in two stages. At the fault, the thread stores only the values that it has at
// hand. The loops run as it leaves the kernel, where they compete with the body for no register.
// Calling an out-of-line function instead would cost every kernel about 20 registers.
class Reporter {
 public:
  GPU_SYNC_INLINE Reporter(const abi::Launch& launch, bool has_kernel_reporting, bool has_grid)
      : launch(launch), has_kernel_reporting_(has_kernel_reporting), has_grid_(has_grid) {}

  // Where the launch counts the blocks that have started, or null.
  GPU_SYNC_INLINE unsigned long long* blocks_started() const {
    return has_grid_ ? nullptr : launch.counters.blocks_started;
  }

  // As `fault`, for a wait that has passed its deadline.
  GPU_SYNC_INLINE bool stall(abi::Fault kind, Site site, uint64_t deadline_ns, uint32_t round) {
    // Read it first: the stop makes blocks exit, and queued blocks then start.
    const uint64_t started = blocks_started() ? platform::load(blocks_started()) : 0;
    if (!fault(kind, site, deadline_ns, round)) return false;
    report().blocks_started = started;
    return true;
  }

  // Stops the stream. If this is its first fault, claims the report, writes the first stage and
  // returns true.
  GPU_SYNC_INLINE bool fault(abi::Fault fault, Site site, uint64_t value, uint64_t bound) {
    // Overlapping launches must fail in stream order, because the host trusts all the work that
    // comes before the first failure.
    platform::wait_for_predecessor();
    if (atomicExch(&platform::assume_global(launch.state)->stopped, 1u)) return false;
    owns_report_ = true;
    rewriting::own_report();
    abi::Report& record = report();
    record.sequence = sequence_of(launch);
    record.kernel = launch.kernel;
    record.fault = fault;
    record.file_address = reinterpret_cast<uint64_t>(site.file);
    record.value = value;
    record.bound = bound;
    record.line = site.line;
    if (!has_kernel_reporting_ && launch.sequence == abi::kCountedReplay) {
      // The blocks that add to `replayed_blocks` were dispatched before this one, so after this
      // sleep at least one has added. If none has, the host blames the previous replay too, so a
      // failure still never passes for a result.
      __nanosleep(kCountingNs);
      record.replayed_blocks = platform::load(&launch.state->replayed_blocks) + 1;
    }
    publish(abi::kReportClaimed);
    return true;
  }

  GPU_SYNC_INLINE bool has_kernel_reporting() const { return has_kernel_reporting_; }
  GPU_SYNC_INLINE bool has_grid() const { return has_grid_; }
  GPU_SYNC_INLINE bool owns_report() const { return owns_report_; }
  GPU_SYNC_INLINE abi::Report& report() const {
    return platform::assume_global(launch.record)->report;
  }

  // Writes the second stage. Called by the thread that owns the report, as it leaves the kernel.
  GPU_SYNC_INLINE void complete() const {
    abi::Report& record = report();
    record.block = block_rank();
    record.thread = thread_rank();
    record.grid_blocks = block_count();
    record.capacity = launch.capacity;
    write_file_name(record, reinterpret_cast<const char*>(record.file_address));
    publish(abi::kReportComplete);
  }

  const abi::Launch& launch;

 private:
  static constexpr uint32_t kCountingNs = 20'000;

  // Releases the report's plain stores to the host.
  GPU_SYNC_INLINE void publish(uint64_t stage) const {
    platform::store<Order::kRelease, Scope::kSystem>(&launch.record->report_stage, stage);
  }

  // These two are compile-time constants once inlined, so a kernel spends no registers on paths
  // that it cannot take.
  const bool has_kernel_reporting_;
  const bool has_grid_;
  bool owns_report_ = false;
};

}  // namespace gpu_sync::detail
