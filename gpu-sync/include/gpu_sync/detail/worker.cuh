// The loop that each block of a preemptible grid runs.
#pragma once

#include "checkpoint_table.cuh"
#include "generation.cuh"
#include "persistent_loop.cuh"

namespace gpu_sync::detail {

// A resident block. One thread at a time deals with other blocks.
class Worker : Repeater {
 public:
  GPU_SYNC_INLINE Worker(Watch& watch, const abi::RawJob& job) : Repeater(watch), job(job) {}

  template <class Body>
  GPU_SYNC_INLINE void run(Body body) const {
    const auto prepare = [&](bool is_first) {
      if (thread_rank() != 0) return;
      is_first ? enter() : move_on();
      if (!desk().has_item) desk().has_item = find_run();
    };
    repeat(desk().has_item, prepare, body);
    if (thread_rank() == 0) Wave(job).leave();
  }

  // Called by the whole block. If the body must return, it gives true and may call `save`.
  template <class Save>
  GPU_SYNC_INLINE bool yield(Save save, Site site) const {
    // One thread listens after the vote, while the others work on, and the next vote acts on that.
    // If the block cannot wait so long, that thread spoils the vote, listens, and they vote again.
    // The last warp makes up lost time soonest.
    const bool is_listener = thread_rank() == thread_count() - 1;
#pragma unroll 1
    for (bool has_listened = false;; has_listened = true) {
      const bool objects =
          is_listener && (desk().is_leaving || (!has_listened && is_out_of_touch()));
      const bool goes_on = platform::count_votes_anywhere(!failed() && !objects) == thread_count();
      if (is_listener && !has_listened) desk().is_leaving = must_leave();
      if (__builtin_expect(goes_on, true)) {
        __syncwarp();  // Or the listener would take the next stretch apart from its warp.
        return false;
      }
      if (has_listened) break;
    }
    if (!agree(site)) return true;
    if (thread_rank() == 0) desk().has_yielded = true;
    if (slot() != Parking::kNoSlot) save();
    return true;
  }

  GPU_SYNC_INLINE static uint64_t item() { return desk().run.next; }
  GPU_SYNC_INLINE static bool is_resumed() { return desk().run.has_state; }
  GPU_SYNC_INLINE static uint32_t slot() { return desk().slot; }

  const abi::RawJob& job;

 private:
  // A block looks at the host's order at most this often.
  static constexpr uint32_t kListenNs = 2'000;
  // It acts on an order that it heard at most this long before.
  static constexpr uint32_t kOldestOrderNs = 30'000;
  // Short items are drawn several at a time, so that a run lasts about this long.
  static constexpr uint32_t kRunNs = 20'000;
  static constexpr uint32_t kLongestRun = 64;
  static constexpr uint32_t kIdleNs = 1'000;

  // In shared memory, which leaves the registers to the body.
  struct Desk {
    abi::Run run;
    uint32_t slot;
    uint32_t has_item;
    uint32_t sm_rank;
    uint32_t items_done;  // Of this run.
    uint32_t run_length;
    uint32_t drawn_at;
    uint32_t listened_at;
    bool is_leaving;
    bool has_yielded;
    bool is_dismissed;
    bool are_all_drawn;
  };

  GPU_SYNC_INLINE static Desk& desk() {
    __shared__ Desk desk;
    return desk;
  }

  GPU_SYNC_INLINE void enter() const {
    Desk& ours = desk() = {};
    ours.slot = Parking::kNoSlot;
    ours.sm_rank = Wave(job).enter();
    ours.listened_at = platform::nanoseconds() - kOldestOrderNs;
  }

  // Follows a return from the body: goes to the run's next item, or else puts the run down.
  GPU_SYNC_INLINE void move_on() const {
    Desk& ours = desk();
    abi::Run& run = ours.run;
    run.has_state = ours.has_yielded;
    if (!ours.has_yielded) ++run.next, ++ours.items_done;
    ours.has_item = run.next < run.end && !ours.has_yielded && !must_leave();
    if (ours.has_item) return;

    // The items of a run in which anything failed do not count.
    if (has_failed()) {
      ours.is_dismissed = true;
      return;
    }
    // Relaxed: the kernel's end publishes the items, and not this count.
    platform::add<Order::kRelaxed>(&job.state->items_done, 0ull + ours.items_done);
    ours.items_done = 0;
    if (run.next < run.end) {
      Parking(job).park(ours.slot, run);
    } else if (ours.slot != Parking::kNoSlot) {
      Parking(job).free(ours.slot);
    }
    ours.slot = Parking::kNoSlot;
  }

  // A block with nothing to do stays until the job is done: those that still work may be the ones
  // to be dismissed. They are resident, so this wait lasts no longer than their items do.
  GPU_SYNC_INLINE bool find_run() const {
    Desk& ours = desk();
    for (bool is_idle = false;; is_idle = true) {
      if (is_idle || is_out_of_touch() ? is_dismissed() : ours.is_dismissed) break;
      ours.slot = Parking(job).unpark(ours.run);
      if (ours.slot != Parking::kNoSlot || draw()) return true;
      if (platform::load(&job.state->items_done) == job.items) break;
      __nanosleep(kIdleNs);
    }
    return false;
  }

  GPU_SYNC_INLINE bool draw() const {
    Desk& ours = desk();
    if (ours.are_all_drawn) return false;
    const uint32_t now = platform::nanoseconds();
    const uint32_t last_took = now - ours.drawn_at;
    uint32_t length = last_took < kRunNs       ? 2 * ours.run_length
                      : last_took < 4 * kRunNs ? ours.run_length
                                               : 1;
    // Runs are short near the end, so that the blocks finish together.
    const bool is_ending = job.items - ours.run.end < 4ull * length * job.slots;
    length = length == 0 || is_ending ? 1 : length < kLongestRun ? length : kLongestRun;
    ours.run_length = length;
    ours.drawn_at = now;

    const uint64_t first = atomicAdd(&job.state->next_item, 0ull + length);
    ours.are_all_drawn = first + length >= job.items;
    ours.run = {first, ours.are_all_drawn ? job.items : first + length, false};
    return first < job.items;
  }

  // Whether the block is to leave in the middle of a run, and has somewhere to put the rest.
  GPU_SYNC_INLINE bool must_leave() const {
    if (!is_dismissed()) return false;
    if (desk().slot == Parking::kNoSlot) desk().slot = Parking(job).reserve();
    return desk().slot != Parking::kNoSlot || has_failed();
  }

  GPU_SYNC_INLINE static bool is_out_of_touch() {
    const uint32_t oldest = Wave::is_first_to_go() ? kListenNs : kOldestOrderNs;
    return platform::nanoseconds() - desk().listened_at >= oldest;
  }

  GPU_SYNC_INLINE bool is_dismissed() const {
    Desk& ours = desk();
    const uint32_t now = platform::nanoseconds();
    if (!ours.is_dismissed && now - ours.listened_at >= kListenNs) {
      ours.listened_at = now;
      // Asked first and used last, so that all the loads are under way together.
      const bool is_stopped = is_stream_stopped();
      const bool is_abandoned = platform::load(&job.state->is_abandoned);
      ours.is_dismissed =
          !Wave(job).allows(ours.sm_rank) || is_abandoned || (is_stopped && has_failed());
    }
    return ours.is_dismissed;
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
