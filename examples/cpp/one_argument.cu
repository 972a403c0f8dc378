// Gives a kernel that is launched with `<<<>>>` a deadline, for one more argument.
#include <cstdio>
#include <gpu_sync.cuh>
#include <gpu_sync.hpp>

namespace host = gpu_sync::host;
using namespace std::chrono_literals;

// Moves each value one place to the left. With too few values, the last block never reaches the
// barrier.
__global__ void rotate(float* values, int count, gpu_sync::Handle handle) {
  GPU_SYNC_GRID(grid, handle);
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const float next = values[(i + 1) % count];
  if (!grid.sync()) return;
  values[i] = next;
}

int main() {
  const host::Device device = host::Device::open();
  const host::Stream stream = device.borrow(nullptr);  // The null stream, which `<<<>>>` uses.
  const auto handle =
      host::Handle::grid(stream, rotate, host::Config::cooperative(4, 32).deadline(200ms));

  float values[128] = {0, 1};
  float* on_device = nullptr;
  cudaMalloc(&on_device, sizeof(values));
  cudaMemcpy(on_device, values, sizeof(values), cudaMemcpyHostToDevice);

  bool was_named = false;
  rotate<<<4, 32>>>(on_device, 96, handle);
  try {
    handle.wait();
  } catch (const host::Stalled& stall) {
    std::puts(stall.what());
    was_named = stall.report().absent[0] == 3;
    stream.acknowledge();
  }

  rotate<<<4, 32>>>(on_device, 128, handle);
  handle.wait();
  cudaMemcpy(values, on_device, sizeof(values), cudaMemcpyDeviceToHost);
  cudaFree(on_device);
  return was_named && values[0] == 1 && values[1] == 0 ? 0 : 1;
}
