// Kernels in the styles of production code, which know nothing of deadlines. Each runs as 4 blocks
// of 64 threads, on zeroed `words`. With `has_bug` it hangs at its marked line, before the last
// block has written any of `out`.
#include <cooperative_groups.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>

namespace cg = cooperative_groups;

using Word = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;

#define KERNEL(name) extern "C" __global__ void name(unsigned* words, unsigned* out, int has_bug)

__device__ unsigned& own(unsigned* out) { return out[blockIdx.x * blockDim.x + threadIdx.x]; }

__device__ unsigned acquire(const unsigned* word) {
  return Word(*const_cast<unsigned*>(word)).load(cuda::memory_order_acquire);
}

__device__ void release(unsigned* word, unsigned value) {
  Word(*word).store(value, cuda::memory_order_release);
}

// Block 0 sends 7 in the word after the flag.
__device__ void send(unsigned* flag, int has_bug) {
  if (blockIdx.x != 0 || threadIdx.x != 0 || has_bug) return;
  flag[1] = 7;
  release(flag, 1);
}

KERNEL(volatile_flag) {
  send(words + 4, has_bug);
  while (static_cast<volatile unsigned*>(words)[4] == 0) continue;  // volatile_flag hangs.
  __threadfence();
  own(out) = words[5];
}

KERNEL(one_thread_polls) {
  send(words, has_bug);
  if (threadIdx.x == 0) {
    while (acquire(words) == 0) __nanosleep(50);  // one_thread_polls hangs.
  }
  __syncthreads();
  own(out) = words[1];
}

KERNEL(two_conditions) {
  send(words, false);
  send(words + 2, has_bug);
  while (acquire(words) == 0 || acquire(words + 2) == 0) continue;  // two_conditions hangs.
  own(out) = words[1] + words[3];
}

KERNEL(one_lane_polls) {
  send(words, has_bug);
  unsigned value = 0;
  if (threadIdx.x % 32 == 0) {
    while (acquire(words) == 0) continue;  // one_lane_polls hangs.
    value = words[1];
  }
  own(out) = 1 + __shfl_sync(~0u, value, 0);
}

KERNEL(tiles_poll) {
  const auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  send(words, has_bug);
  if (tile.thread_rank() == 0) {
    while (acquire(words) == 0) continue;  // tiles_poll hangs.
  }
  tile.sync();
  own(out) = 1 + words[1];
}

KERNEL(some_have_returned) {
  send(words, has_bug);
  if (threadIdx.x >= 40) return;
  for (int round = 0; round < 3; ++round) {
    if (threadIdx.x == 33 && round == 2) {
      while (acquire(words) == 0) continue;  // some_have_returned hangs.
    }
    __syncthreads();
  }
  own(out) = 1 + words[1];
}

KERNEL(barriers_follow) {
  __shared__ unsigned row[64];
  send(words, has_bug);
  if (threadIdx.x == 0) {
    while (acquire(words) == 0) continue;  // barriers_follow hangs.
  }
  unsigned value = threadIdx.x;
  for (int round = 0; round < 9 + has_bug; ++round) {
    row[threadIdx.x] = value;
    __syncthreads();
    value += row[(threadIdx.x + 33) % 64];
    own(out) = value;
    __syncthreads();
  }
}

KERNEL(vote_follows) {
  send(words, has_bug);
  if (threadIdx.x == 0) {
    while (acquire(words) == 0) continue;  // vote_follows hangs.
  }
  own(out) = __syncthreads_count(threadIdx.x % 3);
}

KERNEL(spin_lock) {
  for (int round = 0; round < 2 && threadIdx.x % 16 == 0; ++round) {
    while (atomicCAS(&words[0], 0, 1) != 0) continue;  // spin_lock hangs.
    __threadfence();
    ++words[1];
    __threadfence();
    if (!has_bug) atomicExch(&words[0], 0);
  }
  __syncthreads();
  own(out) = 1;
}

KERNEL(ticket_lock) {
  for (int round = 0; round < 2 && threadIdx.x == 0; ++round) {
    const unsigned ticket = atomicAdd(&words[0], 1);
    while (acquire(&words[1]) != ticket) __nanosleep(20);  // ticket_lock hangs.
    words[2] += ticket;
    release(&words[1], has_bug ? ticket : ticket + 1);
  }
  __syncthreads();
  own(out) = 1;
}

__device__ __noinline__ bool try_lock(unsigned* lock) { return atomicExch(lock, 1) == 0; }

KERNEL(lock_through_a_call) {
  for (int round = 0; round < 2 && threadIdx.x == 0; ++round) {
    while (!try_lock(words)) continue;  // lock_through_a_call hangs.
    if (!has_bug) release(words, 0);
  }
  __syncthreads();
  own(out) = 1;
}

struct Range {
  unsigned* flags;
  unsigned first;
};

__device__ __noinline__ Range await_as_block(Range range) {
  __shared__ unsigned calls;
  if (threadIdx.x == 0) {
    calls = range.first == 0 ? 1 : calls + 1;
    while (acquire(range.flags + range.first) == 0) continue;  // wait_in_a_function hangs.
  }
  __syncthreads();
  range.first += 2 * calls;
  __syncthreads();
  return range;
}

KERNEL(wait_in_a_function) {
  send(words, false);
  send(words + 2, has_bug);
  own(out) = await_as_block(await_as_block({words, 0})).first;
}

KERNEL(split_k_semaphore) {
  int state = -1;
  while (__syncthreads_and(state != blockIdx.x)) {
    if (threadIdx.x == 0) state = acquire(words);  // split_k_semaphore hangs.
  }
  own(out) = words[1 + threadIdx.x] += blockIdx.x + 1;
  __syncthreads();
  if (threadIdx.x == 0 && !(has_bug && blockIdx.x == 1)) release(words, blockIdx.x + 1);
}

KERNEL(look_back) {
  constexpr unsigned kPartial = 1, kInclusive = 2;
  __shared__ unsigned prefix;
  volatile unsigned* states = words;
  const unsigned total = blockIdx.x + 5;
  if (has_bug && blockIdx.x == 2) return;
  if (threadIdx.x < 32) {
    if (threadIdx.x == 0) states[blockIdx.x] = total << 2 | (blockIdx.x ? kPartial : kInclusive);
    const int tile = blockIdx.x - 1 - threadIdx.x;
    unsigned state = kInclusive;
    do {
      if (tile >= 0) state = states[tile];  // look_back hangs.
    } while (__any_sync(~0u, state == 0));
    const int nearest = __ffs(__ballot_sync(~0u, state & kInclusive)) - 1;
    unsigned sum = threadIdx.x <= nearest ? state >> 2 : 0;
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x == 0) prefix = sum, states[blockIdx.x] = (sum + total) << 2 | kInclusive;
  }
  __syncthreads();
  own(out) = prefix + 1;
}

KERNEL(barrier_in_ptx) {
  for (unsigned round = 1; round <= 3; ++round) {
    if (has_bug && blockIdx.x == 1 && round == 2) return;
    __syncthreads();
    if (threadIdx.x == 0) {
      asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(words) : "memory");
      asm volatile(
          "{ .reg .pred p; .reg .u32 seen; again: ld.acquire.gpu.u32 seen, [%0];"
          "  setp.lt.u32 p, seen, %1; @p bra again; }" ::"l"(words),
          "r"(round * gridDim.x)  // barrier_in_ptx hangs.
          : "memory");
    }
    __syncthreads();
  }
  own(out) = 1;
}

KERNEL(peers_all_reduce) {
  if (threadIdx.x == 0 && !(has_bug && blockIdx.x == 1)) {
    words[8 + blockIdx.x] = blockIdx.x + 1;
    release(&words[blockIdx.x], 1);
  }
  if (threadIdx.x < gridDim.x) {
    while (acquire(&words[threadIdx.x]) == 0) continue;  // peers_all_reduce hangs.
  }
  __syncthreads();
  for (unsigned peer = 0; peer < gridDim.x; ++peer) own(out) += words[8 + peer];
}

KERNEL(persistent_loop) {
  __shared__ unsigned command;
  unsigned sum = 0;
  for (unsigned step = 0;; ++step) {
    if (threadIdx.x == 0) {
      if (blockIdx.x == 0 && !(has_bug && step == 3)) release(&words[step], step < 3 ? 9 : ~0u);
      while ((command = acquire(&words[step])) == 0) continue;  // persistent_loop hangs.
    }
    __syncthreads();
    if (command == ~0u) break;
    sum += command;
    __syncthreads();
  }
  own(out) = sum;
}

KERNEL(grid_sync) {
  for (int round = 0; round < 3; ++round) {
    if (has_bug && round == 1 && blockIdx.x == has_bug - 1) return;
    if (threadIdx.x == 0) words[4 * round + blockIdx.x] = round + blockIdx.x;
    cg::this_grid().sync();  // grid_sync hangs.
  }
  for (int i = 0; i < 12; ++i) own(out) += words[i];
}

KERNEL(atomic_wait) {
  send(words, has_bug);
  if (threadIdx.x == 0) Word(*words).wait(0);  // atomic_wait hangs.
  __syncthreads();
  own(out) = 1 + words[1];
}

KERNEL(semaphore) {
  auto* ready = reinterpret_cast<cuda::counting_semaphore<cuda::thread_scope_device>*>(words);
  if (threadIdx.x == 0 && blockIdx.x == 0 && !has_bug) ready->release(gridDim.x);
  if (threadIdx.x == 0) ready->acquire();  // semaphore hangs.
  __syncthreads();
  own(out) = 1;
}

KERNEL(block_barrier) {
  using Barrier = cuda::barrier<cuda::thread_scope_block>;
  __shared__ alignas(Barrier) char storage[sizeof(Barrier)];
  auto* barrier = reinterpret_cast<Barrier*>(storage);
  if (threadIdx.x == 0) init(barrier, blockDim.x);
  __syncthreads();
  for (int round = 0; round < 3; ++round) {
    if (has_bug && round == 1 && threadIdx.x < 32) return;
    barrier->arrive_and_wait();  // block_barrier hangs.
  }
  own(out) = 1;
}

// One warp fetches, and the other uses, with named barriers between them. The user is asleep in the
// hardware's barrier when the fetcher hangs.
KERNEL(warp_specialised) {
  __shared__ unsigned slots[32];
  constexpr int kFull = 1, kEmpty = 2;
  send(words, has_bug);
  unsigned sum = 0;
  for (int round = 0; round < 4; ++round) {
    if (threadIdx.x < 32) {
      if (round > 0) asm volatile("bar.sync %0, 64;" ::"n"(kEmpty) : "memory");
      while (round == 2 && acquire(words) == 0) continue;
      slots[threadIdx.x] = round + threadIdx.x;
      asm volatile("bar.arrive %0, 64;" ::"n"(kFull) : "memory");
    } else {
      asm volatile("bar.sync %0, 64;" ::"n"(kFull) : "memory");
      sum += slots[63 - threadIdx.x];
      if (round < 3) asm volatile("bar.arrive %0, 64;" ::"n"(kEmpty) : "memory");
    }
  }
  own(out) = 1 + sum;
}

// It takes a vote at a barrier for some of its threads, so it is left alone.
KERNEL(partial_vote) {
  send(words, has_bug);
  while (acquire(words) == 0) continue;  // partial_vote waits.
  asm volatile("{ .reg .pred p; setp.eq.u32 p, 0, 0; bar.red.popc.u32 %0, 1, 64, p; }"
               : "=r"(own(out)));
}

// Its named barrier needs shared memory, of which a plan may have taken all.
extern "C" __global__ void await_flag(volatile unsigned* flag, unsigned* out) {
  while (*flag == 0) continue;  // await_flag hangs.
  asm volatile("bar.sync 1, 32;");
  *out = 1;
}
