// `WorkQueue`: items that any thread of a cooperative grid adds, and that the grid's threads handle
// until none is left. Handling an item may add more, as in a graph search or a tree walk.
#pragma once

#include "detail/endpoint.cuh"
#include "detail/parameter.cuh"

namespace gpu_sync {

// Each launch starts with an empty queue, so what a kernel pushes and does not drain is dropped.
// Items are handled once each, in no fixed order. What a thread wrote before it pushed an item is
// visible to the item's handler.
template <class T>
class WorkQueue : detail::Endpoint {
 public:
  // How many items may be waiting at once.
  GPU_SYNC_INLINE size_t capacity() const { return raw_.size; }

  // Called by one thread, for itself, ahead of `drain` or from its handler. It does not wait for
  // room: if the queue is full, the launch fails with `Error::Overflow`, and this returns false.
  GPU_SYNC_INLINE bool push(const T& item, Site site = Site::here()) const {
    if (failed()) return false;
    const uint64_t ticket = atomicAdd(&state().tail, 1ull);
    const Slot slot = slot_of(ticket);
    if (ticket >= capacity() && !has_stamp(slot, slot.full - 1)) {
      if (platform::load(&state().head) + capacity() <= ticket) {
        fail(abi::Fault::kOverflow, site, capacity(), 0);
      }
      // Unless that failed, the slot's last item has been claimed, and is about to be read.
      if (!await_stamp(slot, slot.full - 1, site)) return false;
    }
    *slot.item = item;
    platform::store<detail::Order::kRelease>(slot.stamp, slot.full);
    atomicAdd(&state().counts, kOneUnfinished + 1);
    return true;
  }

  // Calls `handle(const T&)` on each item, in some thread of the grid, and returns once all are
  // done. Every thread of the grid calls it, and each block gets one result. It orders memory as
  // `grid.sync()` does, both before and after. `handle` must not synchronise with other threads.
  //
  // The deadline is for a time in which no block takes an item, not for all the work.
  template <class Handle>
  [[nodiscard]] GPU_SYNC_INLINE bool drain(Grid& grid, Handle handle, Deadline deadline = {},
                                           Site site = Site::here()) const {
    __shared__ Batch shared_batch;
    // After this only handlers push, so once no item is unfinished, none ever will be.
    if (!grid.sync(deadline, site)) return false;
    while (true) {
      if (thread_rank() == 0) shared_batch = claim(deadline, site);
      if (!sync_block(site)) return false;
      const Batch batch = shared_batch;
      if (batch.count == 0) break;
      if (thread_rank() < batch.count) take(batch.first + thread_rank(), handle, site);
      if (!sync_block(site)) return false;
      if (thread_rank() == 0) atomicAdd(&state().counts, 0 - batch.count * kOneUnfinished);
    }
    // No block may push for a later `drain` while another is still in this one.
    return grid.sync(deadline, site);
  }

 private:
  friend struct detail::Parameter<WorkQueue>;

  // Item number n, its *ticket*, uses slot n % capacity. Tickets come from fetch-and-adds on `tail`
  // and `head`. A block takes some from `head` only once it has subtracted as many from the ready
  // items, which are the low half of `counts`. So it never holds a ticket while it waits for work,
  // which would keep that slot from being used again. The high half is the unfinished items.
  static constexpr unsigned long long kOneUnfinished = 1ull << 32;

  struct Batch {
    uint64_t first;
    uint32_t count;
  };

  struct Slot {
    uint64_t* stamp;
    T* item;
    uint64_t full;  // The stamp while it holds this ticket's item. It is 1 more once that is read.
  };

  GPU_SYNC_INLINE WorkQueue(Watch& watch, const abi::RawTagged& raw)
      : Endpoint(watch), raw_(raw), tag_(detail::Round(&raw.state->tags).tag()) {}

  GPU_SYNC_INLINE abi::TaggedState& state() const { return *platform::assume_global(raw_.state); }

  GPU_SYNC_INLINE Slot slot_of(uint64_t ticket) const {
    const uint64_t lap = ticket / capacity();
    const uint64_t index = ticket - lap * capacity();
    auto* stamps = reinterpret_cast<uint64_t*>(&state() + 1);
    auto* items = reinterpret_cast<T*>(stamps + raw_.bytes / sizeof(uint64_t));
    return {stamps + index, items + index, (uint64_t{tag_} << 32) + 2 * lap};
  }

  GPU_SYNC_INLINE static bool has_stamp(const Slot& slot, uint64_t stamp) {
    return platform::load<detail::Order::kAcquire>(slot.stamp) == stamp;
  }

  // Waits for a thread that is in the middle of writing or reading the slot.
  GPU_SYNC_INLINE bool await_stamp(const Slot& slot, uint64_t stamp, Site site) const {
    spin({abi::Fault::kWorkQueue, site}, {}, [&] { return has_stamp(slot, stamp); });
    return !failed();
  }

  template <class Handle>
  GPU_SYNC_INLINE void take(uint64_t ticket, Handle& handle, Site site) const {
    const Slot slot = slot_of(ticket);
    if (!await_stamp(slot, slot.full, site)) return;
    const T item = *slot.item;
    platform::store<detail::Order::kRelease>(slot.stamp, slot.full + 1);
    handle(item);
  }

  // Blocks that claim at the same moment can make it negative for a while.
  GPU_SYNC_INLINE static int32_t ready_in(uint64_t counts) { return static_cast<int32_t>(counts); }

  GPU_SYNC_INLINE static uint32_t unfinished_in(uint64_t counts) {
    return (counts - ready_in(counts)) / kOneUnfinished;
  }

  // Takes this block's share of the ready items, or a warp's worth if that is more.
  GPU_SYNC_INLINE Batch try_claim(uint32_t ready) const {
    const uint32_t share = max(ready / detail::grid_blocks(), detail::kWarpSize);
    const uint32_t wanted = min(min(share, ready), thread_count());
    const int32_t found = ready_in(atomicAdd(&state().counts, 0ull - wanted));
    const uint32_t count = min(static_cast<uint32_t>(max(found, 0)), wanted);
    if (count < wanted) atomicAdd(&state().counts, 0ull + (wanted - count));
    return {count ? atomicAdd(&state().head, 0ull + count) : 0, count};
  }

  // Waits for items. The batch is empty if all the work is done, or if the wait has failed.
  GPU_SYNC_INLINE Batch claim(Deadline deadline, Site site) const {
    using namespace detail;
    Batch batch{};
    uint64_t counts = kOneUnfinished;
    const auto is_over = [&] { return batch.count > 0 || unfinished_in(counts) == 0; };
    uint32_t last_head = 0;
    while (!failed() && !is_over()) {
      bool has_moved = false;
      const auto check_progress = [&] {
        const uint32_t head = platform::load(&state().head);
        has_moved = head != last_head;
        last_head = head;
      };
      const auto attempt = [&] {
        counts = platform::load(&state().counts);
        if (ready_in(counts) > 0) batch = try_claim(ready_in(counts));
        return is_over() || has_moved;
      };
      const auto progress = [&] { return abi::WaitProgress{0, 0, unfinished_in(counts)}; };
      spin({abi::Fault::kWorkQueue, site, 0, thread_count()}, deadline, attempt,
           hooks_of(check_progress, Nothing<bool>{}, progress));
    }
    return batch;
  }

  const abi::RawTagged& raw_;
  uint32_t tag_;
};

namespace detail {

template <class T>
struct Parameter<WorkQueue<T>> : Description<abi::RawTagged, T, Flag::kHasTags> {
  static constexpr const char* kKind = "&WorkQueue<{}>";

  static_assert(alignof(T) <= abi::kItemAlignment, "items are aligned to 256 bytes");

  GPU_SYNC_INLINE static WorkQueue<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawTagged*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
