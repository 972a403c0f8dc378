// The loop that a service's kernel runs. The Rust `Service` is the host's side.
//
// Requests and answers pass through two rings in host memory, and each has a number, its *ticket*.
// Every 64-bit word holds four bytes of a message, and a tag that says which message. So a word
// shows by itself that it is ready, and no fence is needed between data and flag.
//
// The last block to finish a request is the *leader*. It sends the answer, waits for the next
// request, and broadcasts that through device memory to the other blocks, the *followers*.
#pragma once

#include "persistent_loop.cuh"

namespace gpu_sync::detail {

// How long the leader waits, after an answer, before it first polls for the next request. It is
// never 0.
//
// A read of host memory takes over a microsecond, and a second read queues behind the first. So if
// the host sends a request as soon as it has the answer, a poll that just misses it delays it by
// that much. The delay jumps up after such a miss, and falls slowly while there is none.
struct PollDelay {
  static constexpr uint32_t kMinNs = 1;

  GPU_SYNC_INLINE static void wait(uint32_t ns) {
    const uint32_t start = platform::nanoseconds();
    while (platform::nanoseconds() - start < ns - kMinNs) continue;
  }

  GPU_SYNC_INLINE static uint32_t next(uint32_t ns, uint32_t misses) {
    constexpr uint32_t kDecreaseNs = 8, kIncreaseNs = 128, kMaxNs = 1280;
    if (misses == 0) return ns > kDecreaseNs ? ns - kDecreaseNs : ns;
    return misses > 1 ? ns : ns + kIncreaseNs < kMaxNs ? ns + kIncreaseNs : kMinNs;
  }
};

// One block of a service. Only its first warp talks to the host and to other blocks. Votes name all
// 32 lanes even in a smaller block, because a mask that is not a constant costs 40 ns each time.
template <class In, class Out>
class Server : PersistentLoop {
 public:
  GPU_SYNC_INLINE Server(Watch& watch, const abi::RawService& raw)
      : PersistentLoop(watch), raw_(raw) {}

  // A release to the host is slow, and is needed only if the body can write the host's memory.
  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE void run(Body body) const {
    if (thread_rank() == 0) enter();
    const auto prepare = [&](bool is_first) {
      if (thread_rank() >= kWarpSize) return;
      arrive() ? lead<kSharesWithHost>(is_first) : follow();
    };
    repeat(shared().words[kControlWord], prepare, body);
  }

  GPU_SYNC_INLINE static const In& message() {
    return *reinterpret_cast<const In*>(shared().words);
  }

  GPU_SYNC_INLINE Out& answer() const {
    return *platform::assume_global(reinterpret_cast<Out*>(raw_.answer));
  }

 private:
  static constexpr uint32_t kInWords = (sizeof(In) + 3) / 4;
  static constexpr uint32_t kOutWords = (sizeof(Out) + 3) / 4;
  // The index of a word that is broadcast after the message. It is 0 if the blocks are to exit, and
  // otherwise the next `PollDelay`.
  static constexpr uint32_t kControlWord = kInWords;
  // How many polls a block makes between two readings of the clock.
  static constexpr uint32_t kLeaderPollsPerCheck = 16;
  static constexpr uint32_t kFollowerPollsPerCheck = 1 << 16;

  struct SharedState {
    alignas(In) alignas(uint32_t) uint32_t words[kInWords + 1];
    uint32_t ticket;  // The request that is being handled.
    uint32_t round;   // The tag of the next broadcast.
    uint32_t clock;
    uint32_t exit_request_read_at;
    uint64_t resident_ns;
  };

  GPU_SYNC_INLINE static SharedState& shared() {
    __shared__ SharedState shared;
    return shared;
  }

  GPU_SYNC_INLINE static bool is_single_block() { return grid_blocks() == 1; }

  GPU_SYNC_INLINE void enter() const {
    SharedState& state = shared();
    state.ticket = raw_.state->ticket + abi::kTicketOrigin;
    state.round = raw_.state->round + abi::kTicketOrigin + 1;
    state.clock = platform::nanoseconds();
    state.exit_request_read_at = state.clock - abi::kCheckIntervalNs;
    state.resident_ns = 0;
  }

  // Returns whether this block is the last to arrive, and so the leader. It has then acquired from
  // all the others.
  GPU_SYNC_INLINE bool arrive() const {
    bool is_last = is_single_block();
    if (thread_rank() == 0 && !is_last) {
      // The offset is zero, as in `Barrier::counter`.
      uint32_t* arrivals = &raw_.state->arrivals + threadIdx.x;
      is_last = platform::add_and_poll<true>(arrivals, 1u) == grid_blocks() - 1;
      platform::acquire_polled();
    }
    // A vote orders no memory, so this passes thread 0's acquire on to the other lanes.
    __syncwarp(kAllLanes);
    return __any_sync(kAllLanes, is_last);
  }

  template <bool kSharesWithHost>
  GPU_SYNC_INLINE void lead(bool is_first) const {
    const uint32_t ticket = shared().ticket, round = shared().round;
    const bool succeeded = is_first || send_answer<kSharesWithHost>(ticket);
    if (!is_single_block()) {
      if (thread_rank() == 0) platform::store(&raw_.state->arrivals, 0u);
      // Each lane's release must cover that store, and the zeroing of the answer.
      __syncwarp(kAllLanes);
      // Releases to the followers. Done here, while the host is busy, it does not delay the next
      // request.
      platform::release();
    }
    uint64_t first = 0;
    const uint32_t control = succeeded ? await_request(ticket + 1, is_first, first) : 0;
    // Acquires what the host wrote before the request, or had a copy write.
    platform::acquire_polled<Scope::kSystem>();
    advance(ticket, round);
    for_each_word(kControlWord + 1, [&](uint32_t i, bool is_first_of_lane) {
      const uint32_t word = i == kControlWord  ? control
                            : is_first_of_lane ? static_cast<uint32_t>(first)
                                               : shared().words[i];
      if (!is_single_block()) platform::store(&raw_.broadcast[i], uint64_t{round} << 32 | word);
      shared().words[i] = word;
    });
    if (thread_rank() == 0 && !control) {
      raw_.state->ticket = ticket - abi::kTicketOrigin;
      raw_.state->round = round - abi::kTicketOrigin;
    }
  }

  // Waits for the leader's broadcast. This needs no deadline: it comes within one request and the
  // idle time. After a failure it may not come, because the would-be leader can be at a cluster
  // barrier that waits for this block to exit. So a follower also checks the stop flag.
  GPU_SYNC_INLINE void follow() const {
    const uint32_t round = shared().round;
    advance(shared().ticket, round);
    const auto load = [&](uint32_t i) { return platform::poll<true>(&raw_.broadcast[i]); };
    uint64_t first;
    uint32_t polls = 0;
    do {
      if (polls++ % kFollowerPollsPerCheck == 0) {
        if (thread_rank() == 0) update_clock();
        if (polls > 1 && __any_sync(kAllLanes, is_stream_stopped())) {
          if (thread_rank() == 0) shared().words[kControlWord] = 0;
          return;
        }
      }
      first = load_first(kControlWord + 1, load);
    } while (!is_complete(kControlWord + 1, round, first, load));
    platform::acquire_polled();  // From the leader, and through it from every block.
    if (thread_rank() <= kControlWord) shared().words[thread_rank()] = static_cast<uint32_t>(first);
  }

  // Moves on to the next ticket and round, once every lane has read the current ones.
  GPU_SYNC_INLINE static void advance(uint32_t ticket, uint32_t round) {
    __syncwarp(kAllLanes);
    if (thread_rank() == 0) shared().ticket = ticket + 1, shared().round = round + 1;
  }

  // Sends nothing, and returns false, if anything has failed.
  template <bool kSharesWithHost>
  GPU_SYNC_INLINE bool send_answer(uint32_t ticket) const {
    uint64_t* words = slot(raw_.answers, kOutWords, ticket);
    const bool is_stopped = is_stream_stopped();
    if (kSharesWithHost) __threadfence_system();  // Releases every block's writes to the host.
    for_each_word(kOutWords, [&](uint32_t i, bool) {
      const uint64_t word = uint64_t{ticket} << 32 | platform::load(&raw_.answer[i]);
      if (!is_stopped) platform::store<Order::kRelaxed, Scope::kSystem>(&words[i], word);
      platform::store(&raw_.answer[i], 0u);
    });
    return !is_stopped;
  }

  // Polls for the request with this ticket. Returns the next `PollDelay`, or 0 if the kernel is to
  // exit. Each lane gets its first word of the request in `first`. A request that is already there
  // when the kernel starts is always handled, unless the host has asked the kernel to exit.
  GPU_SYNC_INLINE uint32_t await_request(uint32_t ticket, bool is_first, uint64_t& first) const {
    const uint64_t* words = slot(raw_.requests, kInWords, ticket);
    const auto load = [&](uint32_t i) { return platform::poll<true, Scope::kSystem>(&words[i]); };
    const uint32_t delay = is_first ? PollDelay::kMinNs : shared().words[kControlWord];
    PollDelay::wait(delay);
    uint64_t idle_since = 0;
    for (bool is_idle = false;; is_idle = true) {
      first = load_first(kInWords, load);
      bool exits = false;
      if (thread_rank() == 0) {
        const uint64_t now = update_clock();
        if (!is_idle) idle_since = now;
        exits = is_exit_requested() || ((is_idle || !is_first) && now >= raw_.residency_ns) ||
                (is_idle && now - idle_since >= raw_.idle_ns);
      }
      if (__any_sync(kAllLanes, exits)) return 0;
#pragma unroll 1
      for (uint32_t misses = 0;;) {
        if (is_complete(kInWords, ticket, first, load))
          return is_idle ? delay : PollDelay::next(delay, misses);
        if (++misses == kLeaderPollsPerCheck) break;
        first = load_first(kInWords, load);
      }
    }
  }

  GPU_SYNC_INLINE bool is_exit_requested() const {
    SharedState& state = shared();
    if (state.clock - state.exit_request_read_at < abi::kCheckIntervalNs) return false;
    state.exit_request_read_at = state.clock;
    return platform::load<Order::kRelaxed, Scope::kSystem>(raw_.exit_request);
  }

  // Returns the time since this block started. The clock wraps, so this must be called every few
  // seconds.
  GPU_SYNC_INLINE static uint64_t update_clock() {
    SharedState& state = shared();
    const uint32_t gap = platform::nanoseconds() - state.clock;
    state.clock += gap;
    return state.resident_ns += gap;
  }

  // Calls `visit(index, is_first)` for this lane's words among `count`.
  template <class Visit>
  GPU_SYNC_INLINE static void for_each_word(uint32_t count, Visit visit) {
    if (thread_rank() < count) visit(thread_rank(), true);
    if (__builtin_expect(count <= lane_count(), true)) return;
    for (uint32_t i = thread_rank() + lane_count(); i < count; i += lane_count()) visit(i, false);
  }

  // Loads this lane's first word. Lanes beyond the message load its last word, which is quicker
  // than a branch.
  template <class Load>
  GPU_SYNC_INLINE static uint64_t load_first(uint32_t count, Load load) {
    return load(thread_rank() < count ? thread_rank() : count - 1);
  }

  // Whether every word of a message has the tag. It copies each lane's words after its `first` to
  // shared memory.
  template <class Load>
  GPU_SYNC_INLINE static bool is_complete(uint32_t count, uint32_t tag, uint64_t first, Load load) {
    if (!__all_sync(kAllLanes, first >> 32 == tag)) return false;
    if (__builtin_expect(count <= lane_count(), true)) return true;
    bool have_tag = true;
    for (uint32_t i = thread_rank() + lane_count(); i < count; i += lane_count()) {
      const uint64_t word = load(i);
      shared().words[i] = static_cast<uint32_t>(word);
      have_tag &= word >> 32 == tag;
    }
    return __all_sync(kAllLanes, have_tag);
  }

  GPU_SYNC_INLINE static uint64_t* slot(uint64_t* ring, uint32_t words, uint32_t ticket) {
    constexpr uint32_t kLine = abi::kWordsPerLine;
    const uint32_t lines = (words + kLine - 1) / kLine;
    return ring + ticket % abi::kServiceDepth * lines * kLine;
  }

  const abi::RawService& raw_;
};

}  // namespace gpu_sync::detail
