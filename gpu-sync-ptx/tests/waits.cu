// Loops in the styles of production kernels. The marked lines have the polls of waits.
#include <cooperative_groups.h>

#include <cassert>
#include <cstdio>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/semaphore>

using Atomic = cuda::atomic<unsigned, cuda::thread_scope_device>;

__global__ void bare_spin(volatile int* flag) {
  while (*flag == 0) continue;  // Waits.
}

__global__ void spin_beside_a_fence(int* flag) {
  while (*flag == 0) __threadfence();  // Waits.
}

__global__ void atomics_as_reads(unsigned* words) {
  while (atomicAdd(&words[0], 0) < gridDim.x) continue;  // Waits.
  while (atomicOr(&words[1], 0) == 0) continue;          // Waits.
  while (atomicCAS(&words[2], 1, 1) != 1) continue;      // Waits.
  while (__ldcg(&words[3]) == 0) __threadfence_block();  // Waits.
}

__global__ void locks(unsigned* words, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    while (atomicCAS(&words[0], 0, 1) != 0) continue;  // Waits.
    while (atomicExch(&words[1], 1)) continue;         // Waits.
    while (atomicOr(&words[2], 4) & 4) continue;       // Waits.
    ++words[3];
    atomicExch(&words[0], 0);
  }
}

__global__ void lock_around_its_section(unsigned* lock, volatile float* sum) {
  for (bool is_done = false; !is_done;) {
    if (atomicCAS(lock, 0, 1) != 0) continue;  // Waits.
    *sum = *sum + 1;
    atomicExch(lock, 0);
    is_done = true;
  }
}

__global__ void ticket_lock(Atomic* next, Atomic* serving) {
  const unsigned ticket = next->fetch_add(1);
  while (serving->load(cuda::memory_order_acquire) != ticket) __nanosleep(20);  // Waits.
  serving->store(ticket + 1);
}

__global__ void readers_lock(volatile int* readers) {
  int seen;
  do {
    seen = *readers;  // Waits.
  } while (seen < 0 || atomicCAS(const_cast<int*>(readers), seen, seen + 1) != seen);
}

__global__ void back_off(volatile int* flags, unsigned* spins) {
  for (unsigned pause = 8; flags[0] == 0; pause = min(2 * pause, 256u))  // Waits.
    __nanosleep(pause);
  unsigned random = threadIdx.x;
  while (flags[1] == 0) __nanosleep((random = random * 1664525 + 1013904223) >> 24);  // Waits.
  unsigned count = 0;
  while (flags[2] == 0) ++count;  // Waits.
  *spins = count;
  while (flags[3] == 0) {  // Waits.
    for (long long start = clock64(); clock64() - start < 1000;) continue;
  }
}

__global__ void complains_or_traps(volatile int* flags) {
  for (unsigned spins = 0; flags[0] == 0;) {  // Waits.
    if (++spins % 1000000 == 0) printf("stuck after %u\n", spins);
  }
  for (unsigned spins = 0; flags[1] == 0;) assert(++spins < 1000000);  // Waits.
  for (unsigned spins = 0; flags[2] == 0;) {                           // Waits.
    if (++spins == 1000000) __trap();
  }
}

__global__ void checks_for_an_abort(volatile int* flag, volatile int* abort) {
  int is_aborted = 0;
  for (int spins = 0; *flag == 0 && !is_aborted;) {          // Waits.
    if (++spins == 1000000) is_aborted = *abort, spins = 0;  // Waits.
  }
}

__global__ void split_k_semaphore(const int* semaphore, float* tile) {
  int state = -1;
  while (__syncthreads_and(state != blockIdx.z)) {
    if (threadIdx.x != 0) continue;
    asm volatile("ld.global.acquire.gpu.b32 %0, [%1];" : "=r"(state) : "l"(semaphore));  // Waits.
  }
  tile[threadIdx.x] += 1;
}

__global__ void through_shared_memory(volatile int* flags) {
  __shared__ int seen;
  do {
    __syncthreads();
    if (threadIdx.x == 0) seen = flags[0];  // Waits.
    __syncthreads();
  } while (seen == 0);
  do {
    __syncthreads();
    if (threadIdx.x == 0 && flags[1] > 7) seen = 0;  // Waits.
    __syncthreads();
  } while (seen != 0);
}

__global__ void look_back(volatile unsigned* states, unsigned* prefix) {
  unsigned sum = 0;
  for (int tile = blockIdx.x - 1 - threadIdx.x;; tile -= 32) {
    unsigned state;
    do state = states[tile];  // Waits.
    while (__any_sync(~0u, state == 0));
    sum += state >> 2;
    if (__any_sync(~0u, state & 2)) break;
  }
  *prefix = sum;
}

__global__ void polls_its_peers(volatile unsigned** flags, int peers, unsigned round) {
  for (int peer = 0; peer < peers; ++peer) {
    while (*flags[peer] < round) continue;  // Waits.
  }
  for (int arrived = 0; arrived < peers;) {
    arrived = 0;
    for (int peer = 0; peer < peers; ++peer) arrived += flags[peer][1] >= round;  // Waits.
  }
}

__global__ void several_conditions(volatile int* flags) {
  bool first = false;
  bool second = false;
  while (!(first && second)) first = first || flags[0], second = second || flags[1];  // Waits.
}

__global__ void barrier_in_ptx(unsigned* arrivals, unsigned rounds) {
  for (unsigned round = 1; round <= rounds; ++round) {
    atomicAdd(arrivals, 1);
    asm volatile(
        "{ .reg .pred p; .reg .u32 seen; again: ld.acquire.gpu.u32 seen, [%0];"
        "  setp.lt.u32 p, seen, %1; @p bra again; }" ::"l"(arrivals),
        "r"(round * gridDim.x));  // Waits.
  }
}

__global__ void counts_its_rounds(volatile unsigned* flag) {
  for (unsigned round = 1;; ++round) {
    unsigned seen;
    while ((seen = *flag) < round) continue;  // Waits.
    if (seen == ~0u) return;
  }
}

__global__ void grid_sync(int rounds) {
  for (int round = 0; round < rounds; ++round) cooperative_groups::this_grid().sync();  // Waits.
}

__global__ void library_waits(Atomic* word,
                              cuda::binary_semaphore<cuda::thread_scope_device>* lock) {
  __shared__ cuda::barrier<cuda::thread_scope_block>* barrier;
  barrier->arrive_and_wait();  // Waits.
  word->wait(0);               // Waits.
  lock->acquire();             // Waits.
}

__global__ void pipeline(int tiles, float* sum) {
  __shared__ uint64_t barriers[2];
  __shared__ float stages[2];
  float total = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    const unsigned barrier = __cvta_generic_to_shared(&barriers[tile % 2]);
    asm volatile(
        "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
        "  @p bra done; bra again; done: }" ::"r"(barrier),
        "r"(tile / 2 % 2)  // Waits.
        : "memory");
    total += stages[tile % 2];
  }
  *sum = total;
}

__global__ void persistent(volatile int* command, float* data) {
  while (true) {
    const int next = *command;  // Waits.
    if (next < 0) return;
    if (next == 0) continue;
    data[next] *= 2;
    *command = 0;
  }
}

__device__ __noinline__ void wait_for(volatile int* flag) {
  while (*flag == 0) continue;  // Waits.
}

__device__ __noinline__ bool try_lock(int* lock) { return atomicCAS(lock, 0, 1) == 0; }

__global__ void calls(int* words) {
  wait_for(&words[0]);
  while (!try_lock(&words[1])) continue;  // Waits.
}

__device__ int read(volatile int* word) { return *word; }

__global__ void only_some_wait(volatile int* flags, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    unsigned sm;
    do asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    while (sm == 0 && read(&flags[round]) == 0);  // Waits.
    flags[64] = round;
  }
}

__global__ void shares_each_command(volatile int* command, int* data) {
  __shared__ volatile int shared;
  while (true) {
    if (threadIdx.x == 0) shared = *command;  // Waits.
    __syncthreads();
    const int next = shared;  // Waits.
    __syncthreads();
    if (next < 0) return;
    if (next > 0) data[threadIdx.x] += next;
  }
}

__global__ void consumes_in_one_loop(volatile unsigned* head, unsigned* out, unsigned count) {
  for (unsigned taken = 0; taken < count;) {
    if (*head != taken) out[taken] = taken, ++taken;  // Waits.
  }
}

// None of the rest waits.

__global__ void ends_by_a_flag_of_its_own(unsigned* out, unsigned most) {
  __shared__ volatile bool is_done;
  unsigned turns = 0;
  while (!is_done) {
    if (++turns >= most) is_done = true;
  }
  *out = turns;
  for (const long long start = clock64(); is_done;) {
    __syncthreads();
    if (threadIdx.x == 0 && clock64() - start > most) is_done = false;
    __syncthreads();
  }
}

__global__ void takes_tickets(unsigned* next, unsigned count, const float* data, float* sum) {
  float total = 0;
  for (unsigned ticket; (ticket = atomicAdd(next, 1)) < count;) total += data[ticket];
  *sum = total;
}

__global__ void retries(unsigned* words, Atomic* word, float value) {
  for (unsigned old = words[0], expected = ~old; old != expected;) {
    expected = old;
    old = atomicCAS(&words[0], expected, __float_as_uint(__uint_as_float(expected) * value));
  }
  unsigned seen;
  do seen = *static_cast<volatile unsigned*>(&words[1]);
  while (atomicCAS(&words[1], seen, seen * 3) != seen);
  for (unsigned old = word->load(); old < 99 && !word->compare_exchange_weak(old, 99);) continue;
}

__global__ void probes_a_table(unsigned* keys, unsigned size, unsigned key) {
  for (unsigned slot = key % size; atomicCAS(&keys[slot], 0, key) != 0;) {
    if (++slot == size) slot = 0;
  }
}

__global__ void finds_a_root(volatile int* parents, int* roots) {
  int node = threadIdx.x;
  for (int parent; (parent = parents[node]) != node;) node = parent;
  roots[threadIdx.x] = node;
}

__global__ void computes_until_told(volatile int* stop, float* data, int count) {
  float x = data[0];
  while (stop[0] == 0) x = sinf(x) + 1;
  while (stop[1] == 0) data[threadIdx.x] += x;
  while (stop[2] == 0) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] *= x;
    __syncthreads();
  }
}

__global__ void relaxes_in_shared_memory(volatile int* stop, float* data) {
  __shared__ float row[258];
  while (*stop == 0) {
    const float mean = (row[threadIdx.x] + row[threadIdx.x + 2]) / 2;
    __syncthreads();
    row[threadIdx.x + 1] = mean;
    __syncthreads();
  }
  data[threadIdx.x] = row[threadIdx.x];
}

__global__ void iterates_until_nothing_changes(int* labels, const int* next) {
  bool has_changed;
  do {
    const int label = static_cast<volatile int*>(labels)[next[threadIdx.x]];
    has_changed = label < labels[threadIdx.x];
    if (has_changed) labels[threadIdx.x] = label;
  } while (__syncthreads_or(has_changed));
}

__global__ void only_some_have_work_left(volatile int* labels, volatile int* left) {
  __shared__ volatile bool has_changed;
  do {
    __syncthreads();
    if (threadIdx.x == 0) has_changed = false;
    const int next = labels[threadIdx.x + 1];
    __syncthreads();
    if (next < labels[threadIdx.x]) labels[threadIdx.x] = next, has_changed = true;
    __syncthreads();
  } while (has_changed);
  while (*left > 0) {
    __syncthreads();
    if (labels[threadIdx.x] > 0) labels[threadIdx.x] -= 1, atomicSub(const_cast<int*>(left), 1);
    __syncthreads();
  }
}

__global__ void follows_a_thread_that_gives_up(volatile int* flag, int most) {
  __shared__ volatile int outcomes[2];
  for (const long long start = clock64(); outcomes[0] == 0;) {
    __syncthreads();
    if (threadIdx.x == 0) {
      if (*flag != 0) {
        outcomes[0] = 1;
      } else if (clock64() - start > most) {
        outcomes[0] = 2;
      }
    }
    __syncthreads();
  }
  for (int tries = 0; outcomes[1] == 0;) {
    if (threadIdx.x != 0) continue;
    if (*flag != 0) {
      outcomes[1] = 1;
    } else if (++tries > most) {
      outcomes[1] = 2;
    }
  }
}

__global__ void relaxes_edges(volatile int* distances, const int2* edges) {
  const int2 edge = edges[threadIdx.x];
  int distance;
  do distance = distances[edge.x] + 1;
  while (__syncthreads_or(atomicMin(const_cast<int*>(&distances[edge.y]), distance) > distance));
}

__global__ void claims_a_bit(volatile unsigned* bits) {
  unsigned bit;
  do bit = 1u << (__ffs(~*bits) - 1);
  while (atomicOr(const_cast<unsigned*>(bits), bit) & bit);
}

__global__ void converges_in_shared_memory(const int* next) {
  volatile __shared__ int labels[256];
  const int other = next[threadIdx.x];
  bool has_changed;
  do {
    const int label = labels[other];
    has_changed = label < labels[threadIdx.x];
    if (has_changed) labels[threadIdx.x] = label;
  } while (__syncthreads_or(has_changed));
}

__global__ void works_on_some_until_told(volatile int* stop, int* data, int count) {
  while (stop[0] == 0) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      if (data[i] > 0) --data[i];
    }
  }
  unsigned best = ~0u;
  for (unsigned candidate = 0; stop[1] == 0; ++candidate)
    best = min(best, __brev(candidate) * 2654435761u);
  data[0] = best;
}

__device__ __noinline__ bool replace(int* word, int old, int next) {
  return atomicCAS(word, old, next) == old;
}

__global__ void retries_through_a_call(volatile int* word) {
  int old;
  do old = *word;
  while (!replace(const_cast<int*>(word), old, 3 * old));
}

__global__ void gives_up(volatile int* flags, int most) {
  for (int spins = 0; spins < most && flags[0] == 0; ++spins) continue;
  for (long long start = clock64(); flags[1] == 0 && clock64() - start < most;) continue;
  for (long long start = clock64(), spins = 0; flags[2] == 0;) {
    if (++spins % 1024 == 0 && clock64() - start > most) break;
  }
}

__global__ void sums_volatile_words(volatile int* words, int* count) {
  int i = 0;
  for (int sum = 0; sum < 1000; ++i) sum += words[i];
  *count = i;
}
