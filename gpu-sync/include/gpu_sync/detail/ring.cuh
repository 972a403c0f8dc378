// How kernels claim the slots of a channel.
//
// Each side has a *window*: the slots that are known to be ready for it, and that nobody has
// claimed. The lanes of a warp claim from it with one fetch-and-add. The first warp to find too few
// has thereby locked the window. It looks for more ready slots (ring_slots.cuh), takes what it
// needs, and stores the rest as the new window. So no thread waits while it has a claim: a wait
// that fails leaves nothing half done, and the channel still works afterwards.
//
// The host cannot take that lock, so a race between its send and a kernel's close is settled as in
// Dekker's algorithm. The host raises `host_reserved` and then reads `is_closing`. Kernels set
// `is_closing` and then read `host_reserved`. So either the send is refused, or the receivers wait
// for its message.
#pragma once

#include "endpoint.cuh"
#include "ring_slots.cuh"

namespace gpu_sync::detail {

// The fields of `abi::ChannelSide::window`, from the lowest bit.
struct Window {
  GPU_SYNC_INLINE static Window unpack(uint64_t word) {
    const auto low = static_cast<uint32_t>(word);
    return {low << 1 >> 1, low >> 31 != 0, static_cast<int32_t>(word >> 32)};
  }

  GPU_SYNC_INLINE unsigned long long pack() const {
    return end | uint32_t{is_closed} << 31 | static_cast<uint64_t>(left) << 32;
  }

  uint32_t end;  // The position after its last slot.
  bool is_closed;
  int32_t left;  // Its slots. It is negative while the window is locked.
};

template <bool kSends>
class Ring : protected Endpoint {
 public:
  // The original would not learn that a copy has found the channel closed. Pass an endpoint by
  // reference.
  Ring(const Ring&) = delete;

  GPU_SYNC_INLINE uint32_t capacity() const { return raw_.capacity; }

  GPU_SYNC_INLINE bool is_closed() const { return is_closed_; }

  GPU_SYNC_INLINE void close(Site site = Site::here()) {
    if (!release(true)) return;
    platform::store<Order::kRelaxed, Scope::kSystem>(&raw_.record->is_closing, uint64_t{1});
    __threadfence_system();
    // Whoever next locks the senders' window closes it, so busy senders cannot keep it open.
    platform::store(&state().is_closing, 1u);
    abi::ChannelSide& senders = state().senders;
    const auto is_sealed = [&] {
      const Window window = Window::unpack(lock(senders));
      if (window.is_closed || window.left < 0) return window.is_closed;
      platform::acquire();
      announce_close(platform::load(&senders.base) + window.end - window.left);
      atomicExch(&senders.window, Window{window.end, true, 0}.pack());
      return true;
    };
    // It has no fast path, which would only add code.
    spin_slow(false, {abi::Fault::kWait, site}, {}, is_sealed, NoHooks{});
  }

 protected:
  GPU_SYNC_INLINE Ring(Watch& watch, const abi::RawChannel& raw) : Endpoint(watch), raw_(raw) {}

  // Called by one thread. Waits for a slot, copies the message, and passes the slot on to the other
  // side.
  template <class T>
  GPU_SYNC_INLINE bool send_as_thread(const T& message, Deadline deadline, Site site) {
    const auto send = [&](Lanes lanes, uint32_t position) {
      slot<T>(position) = message;
      finish(lanes, position);
    };
    return claim(deadline, site, 1, send) && !failed();
  }

  template <class T>
  GPU_SYNC_INLINE bool receive_as_thread(T& message, Deadline deadline, Site site) {
    const auto receive = [&](Lanes lanes, uint32_t position) {
      if constexpr (kIsFewWords<T>) {
        if (raw_.stamps) return receive_from_host(message, lanes, position);
      }
      message = slot<const T>(position);
      finish(lanes, position);
    };
    return claim(deadline, site, 1, receive);
  }

  // The same for a whole block, which calls `use` on the slot. Thread 0 acquires and releases the
  // slot, and the block barriers extend that ordering to the other threads.
  template <class T, class Use>
  GPU_SYNC_INLINE bool transfer_as_block(Use use, Deadline deadline, Site site) {
    constexpr uint32_t kNone = ~0u;
    __shared__ uint32_t shared_position;
    uint32_t position = kNone;
    // After this barrier, no thread of the block can be about to notify anyone.
    if (!sync_block(site)) return false;
    if (thread_rank() == 0) {
      claim(deadline, site, thread_count(), [&](Lanes, uint32_t claimed) { position = claimed; });
      shared_position = position;
    }
    bool succeeded = sync_block(site);
    if (succeeded) {
      position = shared_position;
      is_closed_ = position == kNone;
      __syncthreads();  // `use` may make another such call, which writes `shared_position` again.
      if (is_closed_) return false;
      use(slot<T>(position));
      succeeded = sync_block(site);
    }
    if (thread_rank() == 0 && position != kNone) finish(Lanes::this_thread(), position);
    return succeeded && (!kSends || sync_block(site));
  }

 private:
  // Each try at a locked window takes `left` further below 0. It is reset long before it can wrap.
  static constexpr int32_t kMinLeft = -(1 << 24);
  // How often a thread tries a window that another has locked, before it only watches it.
  static constexpr uint32_t kTries = 64;

  // Only such messages suit `receive_from_host`, since each of its loads crosses the bus by itself.
  template <class T>
  static constexpr bool kIsFewWords = alignof(T) >= 4 && sizeof(T) <= 16;

  GPU_SYNC_INLINE abi::ChannelState& state() const { return *platform::assume_global(raw_.state); }
  GPU_SYNC_INLINE abi::ChannelSide& side() const {
    return kSends ? state().senders : state().receivers;
  }
  GPU_SYNC_INLINE RingSlots<kSends> slots() const { return RingSlots<kSends>(raw_); }

  template <class T>
  GPU_SYNC_INLINE T& slot(uint32_t position) const {
    return platform::assume_global(static_cast<T*>(raw_.slots))[slots().index_of(position)];
  }

  // Releases the lanes' slots to the other side. Senders whose stream has stopped poison them, and
  // fail, since those messages will not arrive.
  GPU_SYNC_INLINE void finish(Lanes lanes, uint32_t position) const {
    lanes.sync();
    const bool is_stopped = !release(raw_.stamps != nullptr);
    const bool is_poisoned = kSends && lanes.where(is_stopped).size() != 0;
    slots().finish(lanes, position, is_poisoned);
    if (is_poisoned) note_stop();
  }

  // A release to the host takes as long as the read. Here the read acquires instead, which also
  // keeps it ahead of the stamp, and so ahead of the host's next write to the slot.
  template <class T>
  GPU_SYNC_INLINE void receive_from_host(T& message, Lanes lanes, uint32_t position) const {
    using Word = std::conditional_t<alignof(T) == 4, uint32_t, uint64_t>;
    const auto* source = reinterpret_cast<const Word*>(&slot<const T>(position));
    Word words[sizeof(T) / sizeof(Word)];
#pragma unroll
    for (uint32_t i = 0; i < sizeof words / sizeof(Word); ++i) {
      words[i] = platform::load<Order::kRelaxed, Scope::kSystem>(source + i);
    }
    platform::acquire<Scope::kSystem>();
    slots().finish(lanes, position, false);
    memcpy(&message, words, sizeof message);
  }

  // Waits for a slot, and calls `use(lanes, position)` in the lanes that have claimed one together.
  // Returns false if the channel is closed or the wait has failed. `threads` can do nothing until
  // it returns.
  template <class Use>
  GPU_SYNC_INLINE bool claim(Deadline deadline, Site site, uint32_t threads, Use use) {
    bool is_disconnected = false;
    for (uint32_t tries = 1; !is_closed_ && !failed(); ++tries) {
      const bool check_is_due = count_wait();
      Window window{};
      // A kernel whose calls all succeed at once must still notice a stop.
      if (!check_is_due) {
        if (try_claim(window, is_disconnected, use)) return true;
        if (is_closed_ || (window.left < 0 && tries % kTries != 0)) continue;
      }
      const auto is_worth_trying = [&] {
        return check_is_due || has_changed(window.end, is_disconnected);
      };
      const auto progress = [&] {
        const uint64_t passed = number_at(window.end) - (kSends ? capacity() : 0);
        return abi::WaitProgress{capacity(), passed + 1, passed};
      };
      const Wait wait{kSends ? abi::Fault::kSend : abi::Fault::kReceive, site, 0, threads,
                      reinterpret_cast<uint64_t>(raw_.state) + kSends};
      // A queue that moves is no stall, so each change starts a new wait.
      spin_slow(
          check_is_due, wait, deadline, is_worth_trying,
          hooks_of([&] { is_disconnected = poll_disconnected(); }, Nothing<bool>{}, progress));
    }
    return false;
  }

  // The number of the message at the end of the window.
  GPU_SYNC_INLINE uint64_t number_at(uint32_t end) const {
    return platform::load(&side().base) + end;
  }

  // Whether an attempt might get further than one that found no slot in a window with that end.
  GPU_SYNC_INLINE bool has_changed(uint32_t end, bool is_disconnected) const {
    const uint64_t number = number_at(end);
    const uint64_t closed = kSends ? 0 : platform::load(&state().closed);
    const Window window = Window::unpack(platform::load(&side().window));
    const bool has_ready = slots().has_ready(end, number);
    if (window.is_closed || window.end != end || window.left > 0) return true;
    // A lock that stays held is no progress, so it must not restart the deadline.
    return window.left == 0 && (has_ready || is_disconnected || is_drained(closed, number));
  }

  // Locks the window and claims nothing, unless it is locked already. Returns it as it was.
  GPU_SYNC_INLINE static uint64_t lock(abi::ChannelSide& side) {
    return atomicOr(&side.window, Window{0, false, -1}.pack());
  }

  // One attempt. The lanes that get a slot use it at once, since the others may need it next.
  // Otherwise `window` is left as it was last seen.
  template <class Use>
  GPU_SYNC_INLINE bool try_claim(Window& window, bool is_disconnected, Use& use) {
    const Lanes lanes = Lanes::with_same(raw_.state);
    const int32_t wanted = lanes.size();
    uint64_t word = 0;
    if (lanes.is_first()) {
      word = platform::add_and_poll<false>(&side().window, Window{0, false, -wanted}.pack());
    }
    window = Window::unpack(lanes.from_first(word));
    const bool has_too_few = window.left < wanted;
    if (__builtin_expect(window.left < kMinLeft, false)) {
      window = Window::unpack(lanes.from_first(lanes.is_first() ? lock(side()) : 0));
    }
    is_closed_ = window.is_closed;
    // Whoever finds the channel closed sees what came before the close.
    if (window.is_closed) platform::acquire(), lanes.sync();
    if (window.is_closed || window.left < 0) return false;

    platform::acquire();
    lanes.sync();
    const uint32_t first = slots().advance(window.end, slots().period() - window.left);
    if (has_too_few) window = refill(lanes, window, is_disconnected);
    const bool is_claimed = static_cast<int32_t>(lanes.rank()) < window.left;
    const Lanes claimants = lanes.where(is_claimed);
    if (is_claimed) use(claimants, slots().advance(first, lanes.rank()));
    lanes.sync();  // Keeps the compiler from moving `use` out of the spin loop.
    is_closed_ = window.is_closed && !is_claimed;
    return is_claimed;
  }

  // Adds the ready slots to the window that the lanes have locked, or closes it if none will come.
  // Unlocks it less the lanes' share, and returns it with that share. `is_disconnected` was
  // acquired before this call, so if it is true, all that the other side ever did is visible here.
  GPU_SYNC_INLINE Window refill(Lanes lanes, Window window, bool is_disconnected) const {
    const uint64_t base = platform::load(&side().base);
    const uint64_t closed =
        kSends ? platform::load(&state().is_closing) : platform::load(&state().closed);
    const uint64_t number = base + window.end;
    const ReadySlots ready = slots().find_ready(lanes, window.end, number);
    if (lanes.is_first()) {
      const bool is_closing = kSends && closed;
      const uint32_t skipped = window.left == 0 ? ready.poisoned : 0;
      const uint32_t found = is_closing ? 0 : ready.count;
      const uint32_t end = slots().advance(window.end, found + skipped);
      if (end < window.end) platform::store(&side().base, base + slots().period());
      window.left += found;
      const int32_t rest = max(window.left - static_cast<int32_t>(lanes.size()), 0);
      const bool is_empty = window.left + skipped == 0;
      window.is_closed =
          is_closing || (is_empty && (is_disconnected || (!kSends && is_drained(closed, number))));
      if (kSends && window.is_closed) announce_close(number - rest);
      // An exchange passes on the releases of earlier holders, so an idle channel needs no fence.
      if (found + skipped > 0 || window.is_closed) platform::release();
      if (__builtin_expect(skipped > 0, false)) slots().skip(window.end, skipped);
      window.end = end;
      atomicExch(&side().window, Window{end, window.is_closed, rest}.pack());
    }
    lanes.sync();
    return Window::unpack(lanes.from_first(window.pack()));
  }

  // Tells the receivers how many messages kernels have sent in all.
  GPU_SYNC_INLINE void announce_close(uint64_t sent) const {
    __threadfence_system();
    platform::store(&state().closed, sent | abi::kClosed);
    platform::store<Order::kRelaxed, Scope::kSystem>(&raw_.record->closed, sent | abi::kClosed);
  }

  // Whether the channel is `closed`, and will have no message of that number from any sender.
  GPU_SYNC_INLINE bool is_drained(uint64_t closed, uint64_t number) const {
    if (!closed) return false;
    if (!raw_.stamps) return number >= (closed & ~abi::kClosed);
    __threadfence_system();
    return number >= platform::load<Order::kRelaxed, Scope::kSystem>(&raw_.record->host_reserved);
  }

  // Whether the host has said that the other side of the channel will never be used again. The copy
  // in device memory is stored with a release, which passes on what the host released.
  GPU_SYNC_INLINE bool poll_disconnected() const {
    uint32_t* cached = &raw_.state->is_disconnected[!kSends];
    try_with_lock(raw_.state->record_lock, [&] {
      if (platform::load<Order::kAcquire, Scope::kSystem>(&raw_.record->is_disconnected[!kSends])) {
        platform::store<Order::kRelease, Scope::kSystem>(cached, 1u);
      }
    });
    return platform::load<Order::kAcquire, Scope::kSystem>(cached);
  }

  abi::RawChannel raw_;
  bool is_closed_ = false;
};

}  // namespace gpu_sync::detail
