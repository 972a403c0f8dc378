// As unchanged.cu, for clusters and bulk copies.
#include <cooperative_groups.h>

#include <cuda/atomic>

namespace cg = cooperative_groups;

using Word = cuda::atomic_ref<unsigned, cuda::thread_scope_device>;

#define KERNEL(name) extern "C" __global__ void name(unsigned* words, unsigned* out, int has_bug)

__device__ unsigned& own(unsigned* out) { return out[blockIdx.x * blockDim.x + threadIdx.x]; }

// Block 0 of each pair waits, and block 1 then reads its shared memory.
extern "C" __global__ void __cluster_dims__(2, 1, 1)
    cluster_pair(unsigned* words, unsigned* out, int has_bug) {
  __shared__ unsigned value;
  const auto cluster = cg::this_cluster();
  if (threadIdx.x == 0) {
    if (!has_bug) Word(*words).store(7);
    const bool waits = cluster.block_rank() == 0;
    while (waits && (value = Word(*words).load()) == 0) continue;  // cluster_pair hangs.
  }
  cluster.sync();
  own(out) = 1 + *cluster.map_shared_rank(&value, 0);
  cluster.sync();
}

// Block 1 keeps using block 0's shared memory, long after block 0 has given up.
extern "C" __global__ void __cluster_dims__(2, 1, 1)
    cluster_halves(unsigned* words, unsigned* out, int has_bug) {
  __shared__ unsigned count;
  const auto cluster = cg::this_cluster();
  if (threadIdx.x == 0) count = 0;
  cluster.sync();
  if (cluster.block_rank() == 1 && threadIdx.x == 0) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (has_bug && now - start < 200'000'000);
    atomicAdd(cluster.map_shared_rank(&count, 0), 1);
    if (!has_bug) Word(*words).store(1);
  }
  auto token = cluster.barrier_arrive();
  while (cluster.block_rank() == 0 && Word(*words).load() == 0) continue;  // cluster_halves hangs.
  cluster.barrier_wait(std::move(token));
  own(out) = 1 + count;
}

__device__ void await_phase(unsigned barrier, unsigned parity) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      "  @!p bra again; }" ::"r"(barrier),
      "r"(parity)  // copy_pipeline hangs.
      : "memory");
}

// Thread 0 keeps two bulk copies in flight. With the bug, it expects more bytes than come.
KERNEL(copy_pipeline) {
  constexpr unsigned kTiles = 4, kWords = 16;
  __shared__ alignas(16) unsigned stages[2][kWords];
  __shared__ unsigned long long barriers[2];
  const auto barrier = [&](unsigned tile) -> unsigned {
    return __cvta_generic_to_shared(&barriers[tile % 2]);
  };
  const auto fetch = [&](unsigned tile) {
    if (threadIdx.x != 0 || tile >= kTiles) return;
    const unsigned expected = sizeof stages[0] + (has_bug && tile == 2 ? 16 : 0);
    asm volatile("fence.proxy.async;" ::: "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier(tile)),
                 "r"(expected)
                 : "memory");
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(unsigned(__cvta_generic_to_shared(stages[tile % 2]))),
        "l"(words + tile * kWords), "n"(sizeof stages[0]), "r"(barrier(tile))
        : "memory");
  };
  if (threadIdx.x == 0) {
    for (unsigned stage : {0, 1})
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier(stage)));
  }
  __syncthreads();
  fetch(0);
  fetch(1);
  unsigned sum = 0;
  for (unsigned tile = 0; tile < kTiles; ++tile) {
    await_phase(barrier(tile), tile / 2 % 2);
    sum += 1 + stages[tile % 2][threadIdx.x % kWords];
    __syncthreads();
    fetch(tile + 2);
  }
  own(out) = sum;
}

// `ldmatrix` takes an address from every lane, so none may be missing.
KERNEL(matrix_load_follows) {
  __shared__ alignas(16) unsigned rows[64][4];
  for (unsigned& word : rows[threadIdx.x]) word = threadIdx.x + 1;
  if (threadIdx.x == 0 && !has_bug) Word(*words).store(1);
  __syncthreads();
  while (threadIdx.x % 32 == 3 && Word(*words).load() == 0) continue;  // matrix_load_follows hangs.
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(own(out))
               : "r"(unsigned(__cvta_generic_to_shared(rows[threadIdx.x]))));
}
