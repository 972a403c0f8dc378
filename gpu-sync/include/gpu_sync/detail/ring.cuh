// The ring buffer under a channel. The host's senders and receivers follow the same protocol.
//
// Each message has a number, its *ticket*. Ticket n uses slot n % capacity, in lap n / capacity.
// Each slot has a word, its *stamp*, that says which lap it is in and whether it is full. A thread
// claims a ticket by compare-and-swap on the tail or the head, and only once the slot is ready. So
// a wait that fails leaves nothing half done, and the channel still works afterwards.
//
// The host cannot use compare-and-swap on the tail, so a race between its send and a kernel's close
// is settled as in Dekker's algorithm. The host raises `host_reserved` and then reads `is_closing`.
// Kernels set `is_closing` and then read `host_reserved`. So either the send is refused, or the
// receivers wait for its message.
#pragma once

#include "endpoint.cuh"

namespace gpu_sync::detail {

template <bool kSends>
class Ring : protected Endpoint {
 public:
  // The original would not learn that a copy has found the channel closed. Pass an endpoint by
  // reference.
  Ring(const Ring&) = delete;

  GPU_SYNC_INLINE uint32_t capacity() const { return raw_.capacity; }

  GPU_SYNC_INLINE bool is_closed() const { return is_closed_; }

  GPU_SYNC_INLINE void close() {
    if (!release(true)) return;
    platform::store<Order::kRelaxed, Scope::kSystem>(&raw_.record->is_closing, uint64_t{1});
    __threadfence_system();
    const uint64_t sent = atomicOr(&raw_.state->tail, 0ull + abi::kClosed);
    platform::store<Order::kRelease, Scope::kSystem>(&raw_.record->closed, sent | abi::kClosed);
  }

 protected:
  GPU_SYNC_INLINE Ring(Watch& watch, const abi::RawChannel& raw) : Endpoint(watch), raw_(raw) {}

  // Called by one thread. Waits for a slot, calls `use` on it, and passes it on to the other side.
  template <class T, class Use>
  GPU_SYNC_INLINE bool transfer_as_thread(Use use, Deadline deadline, Site site) {
    const uint64_t ticket = claim(deadline, site, 1);
    if (ticket == kNone) return false;
    use(slot<T>(ticket));
    advance_stamp(ticket);
    return !failed();
  }

  // The same for a whole block. Thread 0 acquires and releases the slot, and the block barriers
  // extend that ordering to the other threads.
  template <class T, class Use>
  GPU_SYNC_INLINE bool transfer_as_block(Use use, Deadline deadline, Site site) {
    __shared__ uint64_t shared_ticket;
    uint64_t ticket = kNone;
    // After this barrier, no thread of the block can be about to notify anyone.
    if (!sync_block(site)) return false;
    if (thread_rank() == 0) shared_ticket = ticket = claim(deadline, site, thread_count());
    bool succeeded = sync_block(site);
    if (succeeded) {
      ticket = shared_ticket;
      is_closed_ = ticket == kNone;
      __syncthreads();  // `use` may make another such call, which writes `shared_ticket` again.
      if (is_closed_) return false;
      use(slot<T>(ticket));
      succeeded = sync_block(site);
    }
    if (thread_rank() == 0 && ticket != kNone) advance_stamp(ticket);
    return succeeded;
  }

 private:
  static constexpr uint64_t kNone = ~uint64_t{0};

  template <class T>
  GPU_SYNC_INLINE T& slot(uint64_t ticket) const {
    return platform::assume_global(static_cast<T*>(raw_.slots))[ticket % capacity()];
  }

  GPU_SYNC_INLINE uint64_t* stamp(uint64_t ticket) const {
    return &raw_.stamps[ticket % capacity()];
  }

  GPU_SYNC_INLINE uint64_t lap_start(uint64_t ticket) const {
    return ticket / capacity() * abi::kStampsPerLap;
  }

  // Releases the slot to the other side. A sender whose stream has stopped marks it poisoned.
  GPU_SYNC_INLINE void advance_stamp(uint64_t ticket) const {
    const bool succeeded = release(raw_.is_in_host_memory);
    const uint64_t step = !kSends ? abi::kStampsPerLap : succeeded ? abi::kFull : abi::kPoisoned;
    if (raw_.is_in_host_memory) {
      platform::store<Order::kRelaxed, Scope::kSystem>(stamp(ticket), lap_start(ticket) + step);
    } else {
      platform::store(stamp(ticket), lap_start(ticket) + step);
    }
  }

  // Waits for a slot, and returns its ticket, or kNone if the channel is closed or the wait has
  // failed. `threads` can do nothing until it returns.
  GPU_SYNC_INLINE uint64_t claim(Deadline deadline, Site site, uint32_t threads) {
    uint64_t ticket = 0;
    bool is_claimed = false;
    bool is_disconnected = false;
    const auto attempt = [&] { is_claimed = try_claim(ticket, is_disconnected); };
    const auto is_done = [&] {
      if (is_closed_) return true;
      raw_.is_in_host_memory ? try_with_lock(raw_.state->poll_lock, attempt) : attempt();
      return is_claimed || is_closed_;
    };
    // A queue that moves is no stall, so the timeout restarts whenever another thread claims a
    // ticket.
    uint32_t last_cursor = 0;
    for (bool has_moved = true; has_moved && !is_claimed && !is_closed_;) {
      has_moved = false;
      const auto check_progress = [&] {
        is_disconnected = poll_disconnected();
        const uint32_t now = platform::load(cursor());
        has_moved = now != last_cursor;
        last_cursor = now;
      };
      const auto progress = [&] {
        const uint64_t passed = platform::load(cursor()) - (kSends ? capacity() : 0);
        return abi::WaitProgress{capacity(), passed + 1, passed};
      };
      const Wait wait{kSends ? abi::Fault::kSend : abi::Fault::kReceive, site, 0, threads,
                      reinterpret_cast<uint64_t>(raw_.state) + kSends};
      spin(
          wait, deadline, [&] { return has_moved || is_done(); },
          hooks_of(check_progress, Nothing<bool>{}, progress));
    }
    return is_claimed ? ticket : kNone;
  }

  GPU_SYNC_INLINE unsigned long long* cursor() const {
    return kSends ? &raw_.state->tail : &raw_.state->head;
  }

  // One attempt to claim the next ticket. `is_disconnected` was acquired before this call, so if it
  // is true, all that the other side ever did is visible here.
  GPU_SYNC_INLINE bool try_claim(uint64_t& ticket, bool is_disconnected) {
    ticket = platform::load(cursor());
    if (kSends && (is_disconnected || ticket & abi::kClosed)) {
      is_closed_ = true;
      return false;
    }
    const uint64_t now = raw_.is_in_host_memory
                             ? platform::load<Order::kAcquire, Scope::kSystem>(stamp(ticket))
                             : platform::load<Order::kAcquire>(stamp(ticket));
    // Negative while the slot is still on an earlier lap.
    const int64_t step = now - lap_start(ticket);
    if (!kSends && step < int64_t{abi::kFull}) {
      const uint64_t tail = platform::load(&raw_.state->tail);
      const bool is_drained = tail & abi::kClosed && ticket >= (tail & ~abi::kClosed);
      is_closed_ = is_disconnected || (is_drained && !is_reserved_by_host(ticket));
      return false;
    }
    const bool is_ready = kSends ? step == 0 : step < int64_t{abi::kStampsPerLap};
    // Relaxed: the slot's stamp, acquired above, orders the message.
    if (!is_ready || atomicCAS(cursor(), 0ull + ticket, 1ull + ticket) != ticket) return false;
    if (step == int64_t{abi::kPoisoned}) advance_stamp(ticket);
    return step != int64_t{abi::kPoisoned};
  }

  // Whether the host has yet to finish sending this message. Called once the channel is seen to be
  // closed.
  GPU_SYNC_INLINE bool is_reserved_by_host(uint64_t ticket) const {
    if (!raw_.is_in_host_memory) return false;
    __threadfence_system();
    return platform::load<Order::kRelaxed, Scope::kSystem>(&raw_.record->host_reserved) > ticket;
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
