// Two stages, run together through a channel or in turn through a buffer.
#include <gpu_sync.cuh>

using namespace gpu_sync;

constexpr uint32_t kThreads = 1024;
constexpr uint32_t kQuadsPerThread = 4;
constexpr uint32_t kQuadsPerTile = kThreads * kQuadsPerThread;

struct Tile {
  uint4 quads[kQuadsPerTile];
  uint32_t index;
};

// One thread's part of a tile. All its loads are in flight at once, which keeps the bus busy.
struct Fragment {
  template <class Quads>
  __device__ void load(const Quads& tile, size_t first = 0) {
    for (uint32_t i = 0; i < kQuadsPerThread; ++i)
      quads[i] = tile[first + i * kThreads + threadIdx.x];
  }

  template <class Quads>
  __device__ void store(Quads& tile, size_t first = 0) const {
    for (uint32_t i = 0; i < kQuadsPerThread; ++i)
      tile[first + i * kThreads + threadIdx.x] = quads[i];
  }

  __device__ void compute_and_add(uint32_t& sum, uint32_t factor, uint32_t rounds) {
    for (uint32_t round = 0; round < rounds; ++round) {
      for (uint4& q : quads)
        q = {q.x * factor + 1, q.y * factor + 1, q.z * factor + 1, q.w * factor + 1};
    }
    uint32_t ours = 0;
    for (const uint4& q : quads) ours += q.x + q.y + q.z + q.w;
    atomicAdd(&sum, ours);
  }

  uint4 quads[kQuadsPerThread];
};

__device__ void pull(Grid& grid, Span<const uint4> input, Sender<Tile> tiles, Span<uint32_t> sms) {
  sms[blockIdx.x] = sm_id();
  for (size_t index = blockIdx.x; index < input.size() / kQuadsPerTile; index += gridDim.x) {
    Fragment fragment;
    fragment.load(input, index * kQuadsPerTile);
    const auto fill = [&](Tile& tile) {
      fragment.store(tile.quads);
      if (threadIdx.x == 0) tile.index = index;
    };
    if (!tiles.send_with(fill)) return;
  }
  if (grid.sync() && blockIdx.x + threadIdx.x == 0) tiles.close();
}
GPU_SYNC_KERNEL(pull, kThreads);

__device__ void compute(Receiver<Tile> tiles, uint32_t factor, uint32_t rounds, Span<uint32_t> sums,
                        Span<uint32_t> sms) {
  sms[blockIdx.x] = sm_id();
  Fragment fragment;
  uint32_t index;
  const auto take = [&](const Tile& tile) {
    fragment.load(tile.quads);
    index = tile.index;
  };
  while (tiles.receive_with(take)) fragment.compute_and_add(sums[index], factor, rounds);
}
GPU_SYNC_KERNEL(compute, kThreads);

__device__ void pull_all(Span<const uint4> input, Span<uint4> copy) {
  for (size_t index = blockIdx.x; index < input.size() / kQuadsPerTile; index += gridDim.x) {
    Fragment fragment;
    fragment.load(input, index * kQuadsPerTile);
    fragment.store(copy, index * kQuadsPerTile);
  }
}
GPU_SYNC_KERNEL(pull_all, kThreads);

__device__ void compute_all(Span<const uint4> copy, uint32_t factor, uint32_t rounds,
                            Span<uint32_t> sums) {
  for (size_t index = blockIdx.x; index < copy.size() / kQuadsPerTile; index += gridDim.x) {
    Fragment fragment;
    fragment.load(copy, index * kQuadsPerTile);
    fragment.compute_and_add(sums[index], factor, rounds);
  }
}
GPU_SYNC_KERNEL(compute_all, kThreads);
