// The loop that each resident block of a preemptible grid runs. The block claims a range of items,
// and calls the kernel's body for each. When the host's budget (generation.cuh) excludes the block,
// it saves the rest of its range (checkpoint_table.cuh) and exits.
#pragma once

#include "checkpoint_table.cuh"
#include "generation.cuh"
#include "persistent_loop.cuh"

namespace gpu_sync::detail {

// One resident block. Only one of its threads at a time talks to other blocks or the host.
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

  // What is left of `run` for a block whose threads have given up in a rewritten spin loop.
  GPU_SYNC_INLINE static void abandon(const abi::RawJob& job) {
    if (thread_rank() != 0) return;
    platform::store(&job.state->is_abandoned, 1u);
    Generation(job).leave();
  }

  // Called by the whole block. Returns true if the body must return, after calling `save` if there
  // is a slot to save to.
  template <class Save>
  GPU_SYNC_INLINE bool yield(Save save, Site site) const {
    // One thread polls the budget after the vote, while the others work on, and the next yield's
    // vote acts on the result. If the last poll is too old for that, the thread vetoes this vote
    // and polls, and the block votes again. The poller is in the last warp, which makes up lost
    // time soonest.
    const bool is_poller = thread_rank() == thread_count() - 1;
#pragma unroll 1
    for (bool has_polled = false;; has_polled = true) {
      const bool vetoes = is_poller && (shared().is_exiting || (!has_polled && is_budget_stale()));
      const bool keeps_running =
          platform::syncthreads_count_unaligned(!failed() && !vetoes) == thread_count();
      if (is_poller && !has_polled) shared().is_exiting = must_exit();
      if (__builtin_expect(keeps_running, true)) {
        // Without this, the poller would run the next stretch of the body apart from its warp.
        __syncwarp();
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
  // A block polls the budget at most this often.
  static constexpr uint32_t kPollNs = 2'000;
  // A block relies on a poll for at most this long.
  static constexpr uint32_t kMaxBudgetAgeNs = 30'000;
  // Short items are claimed several at a time, so that a range lasts about this long.
  static constexpr uint32_t kRangeNs = 20'000;
  static constexpr uint32_t kMaxRangeLength = 64;
  static constexpr uint32_t kIdleNs = 1'000;

  // In shared memory, which leaves the registers to the body.
  struct SharedState {
    abi::ItemRange range;
    uint32_t slot;
    uint32_t has_item;
    uint32_t sm_rank;
    uint32_t items_done;  // In this range.
    uint32_t range_length;
    uint32_t claimed_at;
    uint32_t range_ns;  // How long the last range's items took.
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

  // Called after each return from the body. Moves to the range's next item, or else counts the
  // items done and suspends any that remain.
  GPU_SYNC_INLINE void finish_item() const {
    SharedState& state = shared();
    abi::ItemRange& range = state.range;
    range.has_state = state.has_yielded;
    if (!state.has_yielded) ++range.next, ++state.items_done;
    state.has_item = range.next < range.end && !state.has_yielded && !must_exit();
    if (state.has_item) return;
    // The atomics on either side of a range are not timed. They are slow when ranges are too short.
    state.range_ns = platform::nanoseconds() - state.claimed_at;

    // If anything has failed, none of this range's items counts as done.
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

  // Resumes a suspended range, or claims a new one. Returns false if the block is to exit.
  //
  // A block with nothing to do stays until the job is done, because the blocks that still work may
  // be preempted. They are resident, so this wait lasts no longer than their items do.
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
    uint32_t length = state.range_ns < kRangeNs       ? 2 * state.range_length
                      : state.range_ns < 4 * kRangeNs ? state.range_length
                                                      : 1;
    // Ranges are short near the end, so that the blocks finish together.
    const bool is_ending = job.items - state.range.end < 4ull * length * job.slots;
    length = length == 0 || is_ending ? 1 : length < kMaxRangeLength ? length : kMaxRangeLength;
    state.range_length = length;

    const uint64_t first = atomicAdd(&job.state->next_item, 0ull + length);
    state.are_all_claimed = first + length >= job.items;
    state.range = {first, state.are_all_claimed ? job.items : first + length, false};
    if (first >= job.items) return false;
    state.claimed_at = platform::nanoseconds();
    return true;
  }

  // Whether the block must exit in the middle of a range: it is preempted, and either has a slot
  // for the rest of the range or need not save it because the job has failed.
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
      // Loaded here and tested last, so that all the loads are in flight together.
      const bool is_stopped = is_stream_stopped();
      const bool is_abandoned = platform::load(&job.state->is_abandoned);
      state.is_preempted =
          !Generation(job).allows(state.sm_rank) || is_abandoned || (is_stopped && has_failed());
    }
    return state.is_preempted;
  }

  // Whether any generation has failed. Each runs on a stream of its own, with its own stop flag, so
  // one that has failed tells the others through `is_abandoned`.
  GPU_SYNC_INLINE bool has_failed() const {
    const bool is_abandoned = platform::load(&job.state->is_abandoned);
    if (!is_stream_stopped()) return is_abandoned;
    platform::store(&job.state->is_abandoned, 1u);
    return true;
  }
};

}  // namespace gpu_sync::detail
