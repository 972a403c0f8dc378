#include <cstdio>
#include <gpu_sync.cuh>

using namespace gpu_sync;

// Out of line, so that only the call graph shows who prints.
__device__ __noinline__ void print(uint32_t number) { printf("<%u>\n", number); }

__device__ void say(uint32_t number, Span<uint32_t>) { print(number); }
GPU_SYNC_KERNEL(say);

__device__ void keep_quiet(Span<uint32_t> x) { x[0] += 1; }
GPU_SYNC_KERNEL(keep_quiet);

__global__ void say_as_foreign(uint32_t number) { print(number); }

// Prints and raises a signal, and then waits for that to be raised again.
__device__ void say_and_wait(uint32_t number, Notifier said, Listener heard) {
  print(number);
  said.notify(0);
  (void)heard.wait(0, 2);
}
GPU_SYNC_KERNEL(say_and_wait);

__device__ void say_as_job(Item<>, uint32_t number) { print(number); }
GPU_SYNC_KERNEL(say_as_job);

__device__ void say_as_service(Request<uint32_t, uint32_t> request) { print(request.message()); }
GPU_SYNC_KERNEL(say_as_service);
