// The ring of slots under a channel. src/channel/host.rs follows the same protocol.
//
// Message number n, its *ticket*, uses slot n mod capacity. Each slot has a word that says whose
// turn it is. A ticket is taken by compare-and-swap, and only once its slot is ready, so a wait
// that fails leaves nothing behind, and the channel works again afterwards.
//
// The host cannot use compare-and-swap on the tail, so its send and a kernel's close meet as in
// Dekker's algorithm. The host raises `promised` and then reads `is_closing`; kernels set that and
// then read `promised`. So either the send is refused, or the receivers wait for its message.
#pragma once

#include "endpoint.cuh"

namespace gpu_sync::detail {

template <bool kSends>
class Ring : protected End {
 public:
  // A copy would not learn that the channel is closed. Pass an end on by reference.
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
  GPU_SYNC_INLINE Ring(Watch& watch, const abi::RawChannel& raw) : End(watch), raw_(raw) {}

  // Called by one thread: waits for a slot, and lets `use` have it.
  template <class T, class Use>
  GPU_SYNC_INLINE bool as_thread(Use use, Deadline deadline, Site site) {
    const uint64_t ticket = claim(deadline, site);
    if (ticket == kNone) return false;
    use(slot<T>(ticket));
    hand_over(ticket);
    return !failed();
  }

  // The same for a whole block. The barriers carry thread 0's acquire and release to the rest.
  template <class T, class Use>
  GPU_SYNC_INLINE bool as_block(Use use, Deadline deadline, Site site) {
    __shared__ uint64_t announced;
    uint64_t ticket = kNone;
    if (thread_rank() == 0) announced = ticket = claim(deadline, site);
    bool is_whole = agree(site);
    if (is_whole) {
      ticket = announced;
      is_closed_ = ticket == kNone;
      __syncthreads();  // `use` may make another such call, which writes `announced` again.
      if (is_closed_) return false;
      use(slot<T>(ticket));
      is_whole = agree(site);
    }
    if (thread_rank() == 0 && ticket != kNone) hand_over(ticket);
    return is_whole;
  }

 private:
  static constexpr uint64_t kNone = ~uint64_t{0};

  template <class T>
  GPU_SYNC_INLINE T& slot(uint64_t ticket) const {
    return platform::assume_global(static_cast<T*>(raw_.slots))[ticket % capacity()];
  }

  GPU_SYNC_INLINE uint64_t* turn(uint64_t ticket) const { return &raw_.turns[ticket % capacity()]; }

  GPU_SYNC_INLINE uint64_t lap_start(uint64_t ticket) const {
    return ticket / capacity() * abi::kTurnsPerLap;
  }

  GPU_SYNC_INLINE void hand_over(uint64_t ticket) const {
    const bool is_whole = release(raw_.is_in_host_memory);
    const uint64_t step = !kSends ? abi::kTurnsPerLap : is_whole ? abi::kFull : abi::kSpoilt;
    if (raw_.is_in_host_memory) {
      platform::store<Order::kRelaxed, Scope::kSystem>(turn(ticket), lap_start(ticket) + step);
    } else {
      platform::store(turn(ticket), lap_start(ticket) + step);
    }
  }

  // Gives a ticket, or kNone if the channel is closed or the wait has failed.
  GPU_SYNC_INLINE uint64_t claim(Deadline deadline, Site site) {
    uint64_t ticket = 0;
    bool is_claimed = false;
    bool peers_are_gone = false;
    const auto attempt = [&] { is_claimed = try_claim(ticket, peers_are_gone); };
    const auto is_over = [&] {
      if (is_closed_) return true;
      raw_.is_in_host_memory ? in_turn(raw_.state->turn, attempt) : attempt();
      return is_claimed || is_closed_;
    };
    // Queueing is no stall, so the deadline starts again when others get their turn.
    uint32_t last_cursor = 0;
    for (bool has_moved = true; has_moved && !is_claimed && !is_closed_;) {
      has_moved = false;
      const auto look_around = [&] {
        peers_are_gone = ask_if_peers_are_gone();
        const uint32_t now = platform::load(cursor());
        has_moved = now != last_cursor;
        last_cursor = now;
      };
      spin(
          kSends ? abi::Fault::kSend : abi::Fault::kReceive, deadline, site,
          [&] { return has_moved || is_over(); }, look_around,
          [&] {
            const uint64_t passed = platform::load(cursor()) - (kSends ? capacity() : 0);
            return abi::Count{capacity(), passed + 1, passed};
          });
    }
    return is_claimed ? ticket : kNone;
  }

  GPU_SYNC_INLINE unsigned long long* cursor() const {
    return kSends ? &raw_.state->tail : &raw_.state->head;
  }

  // `peers_are_gone` was learnt before this call, so all that they did is visible to it.
  GPU_SYNC_INLINE bool try_claim(uint64_t& ticket, bool peers_are_gone) {
    ticket = platform::load(cursor());
    if (kSends && (peers_are_gone || ticket & abi::kClosed)) {
      is_closed_ = true;
      return false;
    }
    const uint64_t now = raw_.is_in_host_memory
                             ? platform::load<Order::kAcquire, Scope::kSystem>(turn(ticket))
                             : platform::load<Order::kAcquire>(turn(ticket));
    const int64_t step = now - lap_start(ticket);
    if (!kSends && step < abi::kFull) {
      const uint64_t tail = platform::load(&raw_.state->tail);
      const bool is_drained = tail & abi::kClosed && ticket >= (tail & ~abi::kClosed);
      is_closed_ = peers_are_gone || (is_drained && !is_promised(ticket));
      return false;
    }
    const bool is_ready = kSends ? step == 0 : step < abi::kTurnsPerLap;
    // Relaxed: the slot's turn, acquired above, orders the message.
    if (!is_ready || atomicCAS(cursor(), 0ull + ticket, 1ull + ticket) != ticket) return false;
    if (step == abi::kSpoilt) hand_over(ticket);
    return step != abi::kSpoilt;
  }

  // Whether the host is still sending this message, on a channel that has been seen to be closed.
  GPU_SYNC_INLINE bool is_promised(uint64_t ticket) const {
    if (!raw_.is_in_host_memory) return false;
    __threadfence_system();
    return platform::load<Order::kRelaxed, Scope::kSystem>(&raw_.record->promised) > ticket;
  }

  // Whether the host has seen the last use of the other end. The mirror passes its release on.
  GPU_SYNC_INLINE bool ask_if_peers_are_gone() const {
    uint32_t* mirror = &raw_.state->is_gone[!kSends];
    in_turn(raw_.state->asking_turn, [&] {
      if (platform::load<Order::kAcquire, Scope::kSystem>(&raw_.record->is_gone[!kSends])) {
        platform::store<Order::kRelease, Scope::kSystem>(mirror, 1u);
      }
    });
    return platform::load<Order::kAcquire, Scope::kSystem>(mirror);
  }

  abi::RawChannel raw_;
  bool is_closed_ = false;
};

}  // namespace gpu_sync::detail
