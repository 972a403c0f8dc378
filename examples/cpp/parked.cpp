// Parks N unchanged kernels on a flag, and releases them with a kernel that has never been
// launched.
//
// In plain CUDA this hangs: that first launch loads the kernel lazily, and loading waits for the
// parked kernels.
#include <cstdio>
#include <gpu_sync.hpp>

#include "kernels_image.h"

using namespace gpu_sync::host;

int main(int argument_count, char** arguments) {
  const int count = argument_count > 1 ? std::stoi(arguments[1]) : 6;
  const Device device = Device::open_or_simulate();
  const Module module(device, kernels_image);
  const Kernel park = module.foreign("park", kWaits);
  const Kernel release = module.kernel("release");
  const Stream stream = device.stream();
  const Buffer<int> flag(stream, 1);

  // Making many streams waits for every parked kernel to end, so it comes first.
  std::vector<Stream> streams;
  std::vector<Buffer<int>> results;
  for (int number = 0; number < count; ++number) {
    results.emplace_back(streams.emplace_back(device.stream()), 1);
  }

  // A buffer that is passed for a `volatile` pointer does not make one stream wait for another.
  for (int number = 0; number < count; ++number) {
    park.plan(streams[number], Config::blocks(1, 1)).launch(flag, results[number], number);
  }
  release.plan(stream, Config::blocks(1, 1)).launch(flag, 1000).wait();

  int released = 0;
  for (int number = 0; number < count; ++number) {
    released += results[number].download(stream)[0] == 1000 + number;
  }
  std::printf("released %d of %d kernels\n", released, count);
  return released == count ? 0 : 1;
}
