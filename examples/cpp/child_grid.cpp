// Replays a graph whose one kernel launches a large child grid. Each replay waits for that child.
#include <cstdio>
#include <gpu_sync.hpp>

#include "kernels_image.h"

using namespace gpu_sync::host;

int main() {
  constexpr uint32_t kReplays = 5;
  const Device device = Device::open_or_simulate();
  const Module module(device, kernels_image);
  const Stream stream = device.stream();
  const size_t size = device.info().is_simulated ? 4096 : 1 << 26;
  Buffer<uint32_t> counts(stream, size);

  const Plan parent =
      module.kernel("parent").plan(stream, Config::blocks(1, 1).pending_launches(1));
  const Graph graph(stream, {parent.call(counts)});
  for (uint32_t replay = 0; replay < kReplays; ++replay) graph.replay();

  const bool is_right = counts.download(stream) == std::vector<uint32_t>(size, kReplays);
  std::printf("%u replays of a child grid of %zu threads\n", kReplays, size);
  return is_right ? 0 : 1;
}
