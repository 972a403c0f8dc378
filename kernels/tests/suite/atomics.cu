#include "delay.cuh"

using namespace gpu_sync;

template <class T>
__device__ T value_of(T value) {
  return value;
}

template <class T>
__device__ T value_of(Fetched<T> fetched) {
  return *fetched;
}

// The order is that of `OPERATIONS`.
template <template <class> class Word, class T>
__device__ void apply(Word<T> word, uint32_t operation, uint32_t how, T expected, T value,
                      Span<T> old) {
  const Ordering ordering = static_cast<Ordering>(how);
  switch (operation) {
    case 0:
      old[0] = value_of(word.swap(value, ordering));
      break;
    case 1:
      old[0] = value_of(word.fetch_add(value, ordering));
      break;
    case 2:
      old[0] = value_of(word.fetch_sub(value, ordering));
      break;
    case 3:
      old[0] = value_of(word.fetch_min(value, ordering));
      break;
    case 4:
      old[0] = value_of(word.fetch_max(value, ordering));
      break;
    case 5:
      old[0] = value_of(word.fetch_and(value, ordering));
      break;
    case 6:
      old[0] = value_of(word.fetch_or(value, ordering));
      break;
    case 7:
      old[0] = value_of(word.fetch_xor(value, ordering));
      break;
    case 8:
      old[0] = value_of(word.compare_exchange(expected, value, ordering));
      break;
    default:
      old[0] = word.load(ordering), (void)word.store(value, ordering);
  }
}
GPU_SYNC_KERNEL_AS(on_atomic_u32, (apply<Atomic, uint32_t>));
GPU_SYNC_KERNEL_AS(on_atomic_i64, (apply<Atomic, int64_t>));
GPU_SYNC_KERNEL_AS(on_word_i32, (apply<DeviceWord, int32_t>));
GPU_SYNC_KERNEL_AS(on_word_u64, (apply<DeviceWord, uint64_t>));

// Each thread adds 3 and subtracts 2, so many times.
__device__ void count_up(Counter<uint32_t> counter, DeviceWord<uint64_t> own, uint32_t times) {
  for (uint32_t time = 0; time < times; ++time) {
    counter.add(3, Ordering::kRelaxed);
    counter.sub(2, Ordering::kRelaxed);
    own.fetch_add(1, Ordering::kRelaxed);
  }
}
GPU_SYNC_KERNEL(count_up);

// Takes what the host puts in, and notes the least value that it sees.
__device__ void drain(Watch& watch, Counter<int64_t> counter, uint32_t times, Span<int64_t> least) {
  int64_t seen;
  const auto holds_one = [&] {
    seen = counter.load(Ordering::kAcquire);
    if (seen < least[0]) least[0] = seen;
    return seen > 0;
  };
  for (uint32_t time = 0; time < times && watch.thread_wait_until(holds_one); ++time) {
    counter.sub(1, Ordering::kRelease);
  }
}
GPU_SYNC_KERNEL(drain);

// Each thread adds 1 until it has done so `times`, or fails. Odd blocks do it by comparing.
__device__ void contend(Atomic<uint64_t> word, uint32_t times, DeviceWord<uint64_t> added) {
  uint64_t count = 0;
  while (count < times) {
    const uint64_t guess = block_rank() % 2 ? word.load(Ordering::kRelaxed) : 0;
    const Fetched<uint64_t> old =
        block_rank() % 2 ? word.compare_exchange(guess, guess + 1) : word.fetch_add(1);
    if (!old) break;
    // Against a busy host a comparison may never succeed.
    if (block_rank() % 2 && *old != guess && !word.fetch_add(1)) break;
    ++count;
  }
  added.fetch_add(count);
}
GPU_SYNC_KERNEL(contend);

// One block traps while the others contend for the lock. The simulator can stop them anywhere, so
// one of them may die holding it.
__device__ void trap_beside_a_holder(Watch& watch, Atomic<uint64_t> word) {
  for (uint32_t time = 0; block_rank() > 0 && time < 100'000; ++time) {
    if (!word.fetch_add(1) || !watch.thread_wait_until([] { return true; })) return;
  }
  holds_within(3'000'000, [&] { return word.load() > 100; });
  __trap();
}
GPU_SYNC_KERNEL(trap_beside_a_holder);

// In each round the host sends a payload and then a flag, and gets its complement in the same way.
template <class Heard, class Tell>
__device__ void echo(Watch& watch, Heard heard, Tell tell, HostWord<uint64_t> payload,
                     DeviceWord<uint64_t> reply, uint32_t rounds) {
  for (uint32_t round = 1; round <= rounds; ++round) {
    if (!watch.thread_wait_until([&] { return heard(round); })) return;
    reply.store(~payload.load(Ordering::kRelaxed), Ordering::kRelaxed);
    tell(round);
  }
}

__device__ void echo_by_words(Watch& watch, HostWord<uint32_t> ping, DeviceWord<uint32_t> pong,
                              HostWord<uint64_t> payload, DeviceWord<uint64_t> reply,
                              uint32_t rounds) {
  const auto heard = [&](uint32_t round) { return ping.load(Ordering::kAcquire) == round; };
  const auto tell = [&](uint32_t round) { pong.store(round, Ordering::kRelease); };
  echo(watch, heard, tell, payload, reply, rounds);
}
GPU_SYNC_KERNEL(echo_by_words);

__device__ void echo_by_counter(Watch& watch, Counter<uint32_t> flag, HostWord<uint64_t> payload,
                                DeviceWord<uint64_t> reply, uint32_t rounds) {
  const auto heard = [&](uint32_t) { return flag.load(Ordering::kAcquire) == 1; };
  echo(watch, heard, [&](uint32_t) { flag.sub(1, Ordering::kRelease); }, payload, reply, rounds);
}
GPU_SYNC_KERNEL(echo_by_counter);

__device__ void echo_by_atomic(Watch& watch, Atomic<uint32_t> flag, HostWord<uint64_t> payload,
                               DeviceWord<uint64_t> reply, uint32_t rounds) {
  const auto heard = [&](uint32_t) { return flag.load(Ordering::kAcquire) == 1; };
  const auto tell = [&](uint32_t) { (void)flag.fetch_xor(1, Ordering::kRelease); };
  echo(watch, heard, tell, payload, reply, rounds);
}
GPU_SYNC_KERNEL(echo_by_atomic);

// Makes the counter 1 and 0 again and again.
__device__ void toggle(Counter<int64_t> counter, uint32_t times) {
  for (uint32_t time = 0; time < times; ++time) counter.add(1), counter.sub(1);
}
GPU_SYNC_KERNEL(toggle);

// Notes the least and the greatest value that it sees.
__device__ void note_range(Counter<int64_t> counter, uint32_t times, Span<int64_t> range) {
  for (uint32_t time = 0; time < times; ++time) {
    const int64_t seen = counter.load();
    if (seen < range[0]) range[0] = seen;
    if (seen > range[1]) range[1] = seen;
  }
}
GPU_SYNC_KERNEL(note_range);
