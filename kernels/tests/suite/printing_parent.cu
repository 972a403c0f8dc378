#include <cstdio>
#include <gpu_sync.cuh>

__device__ void say(uint32_t number) { printf("<%u>\n", number); }

__device__ void have_child_say(gpu_sync::Launcher launcher, uint32_t number) {
  launcher.launch<say>({1, 1}, number);
}
GPU_SYNC_KERNEL(have_child_say);
