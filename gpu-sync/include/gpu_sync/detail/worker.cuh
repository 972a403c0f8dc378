// The loop that each block of a preemptible grid runs.
#pragma once

#include "checkpoint_table.cuh"
#include "generation.cuh"
#include "persistent_loop.cuh"

namespace gpu_sync::detail {

// A resident block. One thread at a time deals with other blocks.
class Worker : PersistentLoop {
 public:
  GPU_SYNC_INLINE Worker(Watch& watch, const abi::RawJob& job) : PersistentLoop(watch), job(job) {}

  template <class Body>
  GPU_SYNC_INLINE void run(Body body) const {
    const auto prepare = [&](bool is_first) {
      if (thread_rank() != 0) return;
      is_first ? enter() : finish_item();
      if (!shared().has_item) shared().has_item = find_range();
    };
    repeat(shared().has_item, prepare, body);
    if (thread_rank() == 0) Generation(job).leave();
  }

  // Called by the whole block. If the body must return, it gives true and may call `save`.
  template <class Save>
  GPU_SYNC_INLINE bool yield(Save save, Site site) const {
    // One thread listens after the vote, while the others work on, and the next vote acts on that.
    // If the block cannot wait so long, that thread spoils the vote, listens, and they vote again.
    // The last warp makes up lost time soonest.
    const bool is_poller = thread_rank() == thread_count() - 1;
#pragma unroll 1
    for (bool has_polled = false;; has_polled = true) {
      const bool vetoes = is_poller && (shared().is_exiting || (!has_polled && is_budget_stale()));
      const bool keeps_running =
          platform::syncthreads_count_unaligned(!failed() && !vetoes) == thread_count();
      if (is_poller && !has_polled) shared().is_exiting = must_exit();
      if (__builtin_expect(keeps_running, true)) {
        __syncwarp();  // Or the listener would take the next stretch apart from its warp.
        return false;
      }
      if (has_polled) break;
    }
    if (!sync_block(site)) return true;
    if (thread_rank() == 0) shared().has_yielded = true;
    if (slot() != CheckpointTable::kNoSlot) save();
    return true;
  }

  GPU_SYNC_INLINE static uint64_t item() { return shared().range.next; }
  GPU_SYNC_INLINE static bool is_resumed() { return shared().range.has_state; }
  GPU_SYNC_INLINE static uint32_t slot() { return shared().slot; }

  const abi::RawJob& job;

 private:
  // A block looks at the host's order at most this often.
  static constexpr uint32_t kPollNs = 2'000;
  // It acts on an order that it heard at most this long before.
  static constexpr uint32_t kMaxBudgetAgeNs = 30'000;
  // Short items are drawn several at a time, so that a run lasts about this long.
  static constexpr uint32_t kRangeNs = 20'000;
  static constexpr uint32_t kMaxRangeLength = 64;
  static constexpr uint32_t kIdleNs = 1'000;

  // In shared memory, which leaves the registers to the body.
  struct SharedState {
    abi::ItemRange range;
    uint32_t slot;
    uint32_t has_item;
    uint32_t sm_rank;
    uint32_t items_done;  // Of this run.
    uint32_t range_length;
    uint32_t claimed_at;
    uint32_t polled_at;
    bool is_exiting;
    bool has_yielded;
    bool is_preempted;
    bool are_all_claimed;
  };

  GPU_SYNC_INLINE static SharedState& shared() {
    __shared__ SharedState shared;
    return shared;
  }

  GPU_SYNC_INLINE void enter() const {
    SharedState& state = shared() = {};
    state.slot = CheckpointTable::kNoSlot;
    state.sm_rank = Generation(job).enter();
    state.polled_at = platform::nanoseconds() - kMaxBudgetAgeNs;
  }

  // Follows a return from the body: goes to the run's next item, or else puts the run down.
  GPU_SYNC_INLINE void finish_item() const {
    SharedState& state = shared();
    abi::ItemRange& range = state.range;
    range.has_state = state.has_yielded;
    if (!state.has_yielded) ++range.next, ++state.items_done;
    state.has_item = range.next < range.end && !state.has_yielded && !must_exit();
    if (state.has_item) return;

    // The items of a run in which anything failed do not count.
    if (has_failed()) {
      state.is_preempted = true;
      return;
    }
    // Relaxed: the kernel's end publishes the items, and not this count.
    platform::add<Order::kRelaxed>(&job.state->items_done, 0ull + state.items_done);
    state.items_done = 0;
    if (range.next < range.end) {
      CheckpointTable(job).suspend(state.slot, range);
    } else if (state.slot != CheckpointTable::kNoSlot) {
      CheckpointTable(job).free(state.slot);
    }
    state.slot = CheckpointTable::kNoSlot;
  }

  // A block with nothing to do stays until the job is done: those that still work may be the ones
  // to be dismissed. They are resident, so this wait lasts no longer than their items do.
  GPU_SYNC_INLINE bool find_range() const {
    SharedState& state = shared();
    for (bool is_idle = false;; is_idle = true) {
      if (is_idle || is_budget_stale() ? is_preempted() : state.is_preempted) break;
      state.slot = CheckpointTable(job).resume(state.range);
      if (state.slot != CheckpointTable::kNoSlot || claim_range()) return true;
      if (platform::load(&job.state->items_done) == job.items) break;
      __nanosleep(kIdleNs);
    }
    return false;
  }

  GPU_SYNC_INLINE bool claim_range() const {
    SharedState& state = shared();
    if (state.are_all_claimed) return false;
    const uint32_t now = platform::nanoseconds();
    const uint32_t last_took = now - state.claimed_at;
    uint32_t length = last_took < kRangeNs       ? 2 * state.range_length
                      : last_took < 4 * kRangeNs ? state.range_length
                                                 : 1;
    // Runs are short near the end, so that the blocks finish together.
    const bool is_ending = job.items - state.range.end < 4ull * length * job.slots;
    length = length == 0 || is_ending ? 1 : length < kMaxRangeLength ? length : kMaxRangeLength;
    state.range_length = length;
    state.claimed_at = now;

    const uint64_t first = atomicAdd(&job.state->next_item, 0ull + length);
    state.are_all_claimed = first + length >= job.items;
    state.range = {first, state.are_all_claimed ? job.items : first + length, false};
    return first < job.items;
  }

  // Whether the block is to leave in the middle of a run, and has somewhere to put the rest.
  GPU_SYNC_INLINE bool must_exit() const {
    if (!is_preempted()) return false;
    if (shared().slot == CheckpointTable::kNoSlot) shared().slot = CheckpointTable(job).reserve();
    return shared().slot != CheckpointTable::kNoSlot || has_failed();
  }

  GPU_SYNC_INLINE static bool is_budget_stale() {
    const uint32_t max_age = Generation::is_first_to_exit() ? kPollNs : kMaxBudgetAgeNs;
    return platform::nanoseconds() - shared().polled_at >= max_age;
  }

  GPU_SYNC_INLINE bool is_preempted() const {
    SharedState& state = shared();
    const uint32_t now = platform::nanoseconds();
    if (!state.is_preempted && now - state.polled_at >= kPollNs) {
      state.polled_at = now;
      // Asked first and used last, so that all the loads are under way together.
      const bool is_stopped = is_stream_stopped();
      const bool is_abandoned = platform::load(&job.state->is_abandoned);
      state.is_preempted =
          !Generation(job).allows(state.sm_rank) || is_abandoned || (is_stopped && has_failed());
    }
    return state.is_preempted;
  }

  // Each wave has a stream of its own, so one that has failed tells the rest.
  GPU_SYNC_INLINE bool has_failed() const {
    const bool is_abandoned = platform::load(&job.state->is_abandoned);
    if (!is_stream_stopped()) return is_abandoned;
    platform::store(&job.state->is_abandoned, 1u);
    return true;
  }
};

}  // namespace gpu_sync::detail
