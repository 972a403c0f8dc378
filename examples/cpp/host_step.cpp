// Holds one stream at a host step, until another has run kernels and host steps of its own.
//
// With `cudaLaunchHostFunc` this would hang: one slow host function holds up every stream's.
#include <cstdio>
#include <future>
#include <gpu_sync.hpp>

#include "kernels_image.h"

using namespace gpu_sync::host;

int main() {
  const Device device = Device::open_or_simulate();
  const Module module(device, kernels_image);
  const Stream slow = device.stream();
  const Stream quick = device.stream();
  const Plan twice = module.kernel("twice").plan(quick, Config::blocks(1, 1));
  const Mapped<uint32_t> held(slow, 1);
  const Mapped<uint32_t> chained(quick, 1);

  std::promise<uint32_t> result;
  slow.host_step([&held, future = result.get_future()]() mutable { held.store(0, future.get()); });
  const Completion behind_the_step = twice.launch_on(slow, held);

  for (int step = 0; step < 100; ++step) {
    twice.launch(chained);
    quick.host_step([&] { chained.store(0, chained.load(0) / 2 + 1); });
  }
  quick.completion().wait();
  result.set_value(chained.load(0));
  behind_the_step.wait();

  std::printf("%u steps ran while the other stream was held\n", chained.load(0));
  return held.load(0) == 200 ? 0 : 1;
}
