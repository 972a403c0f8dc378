// A kernel that stays on the device and answers the host's requests.
//
// Every word on the way holds four bytes of a message and a tag that says which message, so no
// fence comes between the two. The last block to finish a request sends its answer, listens for the
// next one, and passes that on to the rest. src/service/ring.rs is the host's side.
#pragma once

#include "repeat.cuh"

namespace gpu_sync {
namespace detail {

// Its first warp does all of a block's dealings with the host and other blocks.
template <class In, class Out>
class Server : Repeater {
 public:
  GPU_SYNC_INLINE Server(Watch& watch, const abi::RawService& raw) : Repeater(watch), raw_(raw) {}

  // System fences are slow, and are needed only if the body can see the host's memory change.
  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE void run(Body body) const {
    const auto prepare = [&](bool is_first) {
      if (thread_rank() >= kWarpSize) return;
      const bool is_last = arrive(is_first);
      is_last ? lead<kSharesWithHost>(is_first) : follow();
    };
    repeat(desk().words[kGoesOn], prepare, body);
  }

  GPU_SYNC_INLINE static const In& message() { return *reinterpret_cast<const In*>(desk().words); }

  GPU_SYNC_INLINE Out& answer() const {
    return *platform::assume_global(reinterpret_cast<Out*>(raw_.answer));
  }

 private:
  static constexpr uint32_t kInWords = (sizeof(In) + 3) / 4;
  static constexpr uint32_t kOutWords = (sizeof(Out) + 3) / 4;
  // Between blocks, a word after the message says whether there is one.
  static constexpr uint32_t kGoesOn = kInWords;

  struct Desk {
    alignas(In) alignas(uint32_t) uint32_t words[kInWords + 1];
    uint32_t ticket;  // The request that was last handled.
    uint32_t round;   // The message that the blocks are passing.
    uint32_t clock;
    uint32_t recall_read_at;
    uint64_t resident_ns;
  };

  GPU_SYNC_INLINE static Desk& desk() {
    __shared__ Desk desk;
    return desk;
  }

  GPU_SYNC_INLINE static bool is_alone() { return block_count() == 1; }

  // Returns whether this block is the last, and has then acquired from all the others.
  GPU_SYNC_INLINE bool arrive(bool is_first) const {
    Desk& ours = desk();
    bool is_last = is_alone();
    if (thread_rank() == 0) {
      if (is_first) {
        ours.ticket = raw_.state->ticket + abi::kTicketOrigin;
        ours.round = raw_.state->round + abi::kTicketOrigin;
        ours.clock = platform::nanoseconds();
        ours.recall_read_at = ours.clock - kCheckIntervalNs;
        ours.resident_ns = 0;
      } else {
        ++ours.ticket;
      }
      ++ours.round;
      if (!is_last) {
        is_last = platform::add_and_poll<true>(&raw_.state->arrivals, 1u) == block_count() - 1;
        platform::acquire_polled();
      }
      if (!is_last) tick();
    }
    __syncwarp(lane_mask());
    return __any_sync(lane_mask(), is_last);
  }

  template <bool kSharesWithHost>
  GPU_SYNC_INLINE void lead(bool is_first) const {
    Desk& ours = desk();
    const bool is_sound = is_first || send_answer<kSharesWithHost>();
    if (!is_alone()) {
      if (thread_rank() == 0) platform::store(&raw_.state->arrivals, 0u);
      __syncwarp(lane_mask());
      platform::release();  // Now, while the host is busy, and not once it waits for us.
    }
    const bool goes_on = is_sound && listen(is_first);
    if (kSharesWithHost) __threadfence_system();
    if (thread_rank() == 0) {
      ours.words[kGoesOn] = goes_on;
      if (!goes_on) {
        raw_.state->ticket = ours.ticket - abi::kTicketOrigin;
        raw_.state->round = ours.round - abi::kTicketOrigin;
      }
    }
    if (is_alone()) return;
    __syncwarp(lane_mask());
    for (uint32_t i = thread_rank(); i <= kGoesOn; i += lane_count()) {
      platform::store(&raw_.mailbox[i], uint64_t{ours.round} << 32 | ours.words[i]);
    }
  }

  // The last block is sure to speak, so this wait lasts no longer than a request and the idle time.
  GPU_SYNC_INLINE void follow() const {
    const auto load = [&](uint32_t i) { return platform::poll<true>(&raw_.mailbox[i]); };
    while (!try_read(kGoesOn + 1, desk().round, load)) platform::relax();
    platform::acquire_polled();
  }

  // Sends nothing, and returns false, if anything has failed.
  template <bool kSharesWithHost>
  GPU_SYNC_INLINE bool send_answer() const {
    const uint32_t ticket = desk().ticket;
    uint64_t* words = slot(raw_.answers, kOutWords, ticket);
    const bool is_stopped = is_stream_stopped();
    if (kSharesWithHost) __threadfence_system();
    for (uint32_t i = thread_rank(); i < kOutWords; i += lane_count()) {
      const uint64_t word = uint64_t{ticket} << 32 | platform::load(&raw_.answer[i]);
      if (!is_stopped) platform::store<Order::kRelaxed, Scope::kSystem>(&words[i], word);
      platform::store(&raw_.answer[i], 0u);
    }
    return !is_stopped;
  }

  // Returns false if it is time to leave. A request that is there at the start is always handled,
  // unless the host has recalled the kernel.
  GPU_SYNC_INLINE bool listen(bool is_first) const {
    Desk& ours = desk();
    const uint32_t ticket = ours.ticket + 1;
    const uint64_t* words = slot(raw_.requests, kInWords, ticket);
    const auto load = [&](uint32_t i) {
      return platform::load<Order::kRelaxed, Scope::kSystem>(&words[i]);
    };
    uint64_t idle_since = 0;
    if (thread_rank() == 0) idle_since = tick();
    while (true) {
      uint64_t now = 0;
      uint64_t is_recalled = false;
      if (thread_rank() == 0) {
        now = tick();
        if (ours.clock - ours.recall_read_at >= kCheckIntervalNs) {
          ours.recall_read_at = ours.clock;
          is_recalled = platform::load<Order::kRelaxed, Scope::kSystem>(raw_.recall);
        }
      }
      const bool has_request = try_read(kInWords, ticket, load);
      const bool is_overdue = now >= raw_.residency_ns;
      const bool leaves =
          is_recalled ||
          (has_request ? is_overdue && !is_first : is_overdue || now - idle_since >= raw_.idle_ns);
      if (__any_sync(lane_mask(), thread_rank() == 0 && leaves)) return false;
      if (has_request) return true;
      platform::relax();
    }
  }

  // The time since this block started. The clock wraps, so it is read at every request.
  GPU_SYNC_INLINE static uint64_t tick() {
    Desk& ours = desk();
    const uint32_t gap = platform::nanoseconds() - ours.clock;
    ours.clock += gap;
    return ours.resident_ns += gap;
  }

  // Copies a message to the desk, and returns whether all its words had the tag.
  template <class Load>
  GPU_SYNC_INLINE static bool try_read(uint32_t count, uint32_t tag, Load load) {
    const auto fetch = [&](uint32_t i) {
      const uint64_t word = load(i);
      desk().words[i] = static_cast<uint32_t>(word);
      return word >> 32 == tag;
    };
    if (!__all_sync(lane_mask(), thread_rank() >= count || fetch(thread_rank()))) return false;
    if (count <= lane_count()) return true;
    bool is_whole = true;
    for (uint32_t i = thread_rank() + lane_count(); i < count; i += lane_count()) {
      is_whole &= fetch(i);
    }
    return __all_sync(lane_mask(), is_whole);
  }

  GPU_SYNC_INLINE static uint64_t* slot(uint64_t* ring, uint32_t words, uint32_t ticket) {
    const uint32_t lines = (words + abi::kWordsPerLine - 1) / abi::kWordsPerLine;
    return ring + ticket % abi::kServiceDepth * lines * abi::kWordsPerLine;
  }

  const abi::RawService& raw_;
};

}  // namespace detail

// One request to a service. A kernel that takes it is called by every thread of its grid for each
// request, one request at a time. What a call writes, all threads of later calls can read.
//
// A thread may return early only if its block makes no later barrier or wait.
template <class In, class Out>
class Request {
  static_assert(sizeof(In) <= abi::kMaxMessageBytes && sizeof(Out) <= abi::kMaxMessageBytes,
                "a request and an answer take at most 4 KiB each");
  static_assert(alignof(In) <= 16 && alignof(Out) <= 256, "the type is over-aligned");

 public:
  GPU_SYNC_INLINE const In& message() const { return server_.message(); }

  // One object for the whole grid. It starts zeroed, and is sent once every thread has returned.
  GPU_SYNC_INLINE Out& answer() const { return server_.answer(); }

 private:
  friend struct detail::Parameter<Request>;

  GPU_SYNC_INLINE explicit Request(detail::Server<In, Out> server) : server_(server) {}

  detail::Server<In, Out> server_;
};

}  // namespace gpu_sync
