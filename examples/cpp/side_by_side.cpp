// Runs two kernels side by side, with one block on each SM: as 112 + 20 on an H100.
#include <cstdio>
#include <gpu_sync.hpp>
#include <set>

#include "kernels_image.h"

using namespace gpu_sync::host;

int main() {
  const Device device = Device::open_or_simulate();
  const Module module(device, kernels_image);
  const Stream stream = device.stream();
  const uint32_t few = stream.sms() > 40 ? 20 : 2;
  const uint32_t many = stream.sms() - few;

  const Plan produce = module.kernel("produce").plan(stream, Config::one_block_on_each_of(few, 32));
  const Plan consume =
      module.kernel("consume").plan(stream, Config::one_block_on_each_of(many, 32));
  // This throws unless both grids can be resident together.
  const Group both(stream, {produce, consume});

  const auto [sender, receiver] = channel<uint32_t>(stream, 16);
  Buffer<uint32_t> total(stream, 1);
  Buffer<uint32_t> producers(stream, few);
  Buffer<uint32_t> consumers(stream, many);
  both.launch({produce.call(200u, sender, producers), consume.call(receiver, total, consumers)});

  std::set<uint32_t> sms;
  for (uint32_t sm : producers.download(stream)) sms.insert(sm);
  for (uint32_t sm : consumers.download(stream)) sms.insert(sm);
  const uint32_t sum = total.download(stream)[0];
  std::printf("%u + %u blocks ran on %zu SMs, and the sum is %u\n", many, few, sms.size(), sum);
  return sms.size() == stream.sms() && sum == 199 * 200 / 2 ? 0 : 1;
}
