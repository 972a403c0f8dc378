// Times a launch through the C++ header, and a barrier from a handle. It needs a GPU and a release
// build.
#include <algorithm>
#include <cstdio>
#include <gpu_sync.cuh>
#include <gpu_sync.hpp>

#include "kernels_image.h"

namespace host = gpu_sync::host;

constexpr int kLaunches = 512;
constexpr uint32_t kRounds = 10'000;

__global__ void accumulate(const float* a, const float* b, float* sum) {
  sum[threadIdx.x] += a[threadIdx.x] + b[threadIdx.x];
}

__global__ void barriers(uint32_t rounds, gpu_sync::Handle handle) {
  GPU_SYNC_GRID(grid, handle);
  while (rounds-- > 0 && grid.sync()) continue;
}

// Prints the median time of each side, which take turns. Each call of a side is `operations` of
// them.
template <class Ours, class Baseline>
void compare(const char* row, const char* against,
             std::initializer_list<const host::Stream*> streams, int operations, Ours ours,
             Baseline baseline) {
  const auto time = [&](auto side) {
    const auto start = std::chrono::steady_clock::now();
    side();
    const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
    for (const host::Stream* stream : streams) stream->synchronize();
    return took.count() / operations;
  };
  constexpr int kTurns = 101;
  std::vector<double> times[2];
  for (int turn = 0; turn < 2 * kTurns; ++turn) {
    const int side = (turn + turn / 2) % 2;
    times[side].push_back(side == 0 ? time(ours) : time(baseline));
  }
  for (auto& samples : times) std::sort(samples.begin(), samples.end());
  std::printf("%s: %.3f us, against %.3f us for %s\n", row, times[0][kTurns / 2],
              times[1][kTurns / 2], against);
}

int main() {
  const host::Device device = host::Device::open();
  const host::Module module(device, kernels_image);
  const host::Stream stream = device.stream();
  // Work of our own goes on another stream, which leaves the first as a Rust program would have it.
  const host::Stream other = device.stream();
  const cudaStream_t raw = other.raw();

  const host::Buffer<float> a(stream, 32), b(stream, 32), sum(stream, 32), other_sum(stream, 32);
  const host::Plan plan = module.kernel("accumulate").plan(stream, host::Config::blocks(1, 32));
  float* const pointers[] = {a.data(), b.data(), other_sum.data()};
  stream.synchronize();
  compare(
      "cpp_launch", "<<<>>>", {&stream, &other}, kLaunches,
      [&] {
        for (int i = 0; i < kLaunches; ++i) plan.launch(a, b, sum);
      },
      [&] {
        for (int i = 0; i < kLaunches; ++i)
          accumulate<<<1, 32, 0, raw>>>(pointers[0], pointers[1], pointers[2]);
      });

  const auto grid = host::Config::cooperative(stream.sms(), 256);
  // The latency of L2 depends on the counter's address, so each side takes turns with several.
  constexpr int kPlacements = 16;
  std::vector<host::Plan> entries;
  std::vector<host::Handle> handles;
  for (int i = 0; i < kPlacements; ++i) {
    entries.push_back(module.kernel("barriers").plan(stream, grid));
    handles.push_back(host::Handle::grid(other, barriers, grid));
  }
  int turns[2] = {};
  compare(
      "handle_barrier", "the generated entry", {&stream, &other}, kRounds,
      [&] {
        const host::Handle& handle = handles[turns[0]++ % kPlacements];
        barriers<<<handle.blocks(), handle.threads(), 0, raw>>>(kRounds, handle);
        handle.wait();
      },
      [&] { entries[turns[1]++ % kPlacements].launch(kRounds).wait(); });
  return cudaGetLastError() == cudaSuccess ? 0 : 1;
}
