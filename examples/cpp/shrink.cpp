// Shrinks a long kernel to two SMs while it runs, watches it, and lets it grow again.
#include <cinttypes>
#include <cstdio>
#include <gpu_sync.hpp>

#include "kernels_image.h"

using namespace gpu_sync::host;
using namespace std::chrono_literals;

int main() {
  const Device device = Device::open_or_simulate();
  const Module module(device, kernels_image);
  const Stream stream = device.stream();
  const size_t items = device.info().is_simulated ? 4000 : 1'000'000;
  Buffer<uint32_t> visits(stream, items);

  const Job job =
      module.kernel("count_slowly").plan(stream, Config::items(items, 32)).start_job(visits);
  job.resize(Footprint::sms(2));
  job.wait_for_room();  // The other SMs are now free for more urgent work.

  bool has_kept_to_two = true;
  for (int look = 0; look < 5 && !job.wait_for(10ms); ++look) {
    const gpu_sync_progress progress = job.progress();
    std::printf("%" PRIu64 " of %zu items are done, on %u SMs\n", progress.items_done, items,
                progress.live_sms);
    has_kept_to_two &= progress.live_sms <= 2;
  }
  job.resize(Footprint::all());
  job.wait();

  const bool each_ran_once = visits.download(stream) == std::vector<uint32_t>(items, 1);
  return has_kept_to_two && each_ran_once ? 0 : 1;
}
