// For raw launches, with none of the library's guards. Each takes the address of some host words.
#include "delay.cuh"

enum Word { kFlag, kStarted, kGaveUp };

__device__ void spin(uint64_t address) {
  volatile uint32_t* words = reinterpret_cast<uint32_t*>(address);
  atomicAdd_system(const_cast<uint32_t*>(words + kStarted), 1);
  if (!holds_within(500'000, [&] { return words[kFlag]; })) words[kGaveUp] = 1;
}
GPU_SYNC_KERNEL(spin);

__device__ void release(uint64_t address) {
  reinterpret_cast<volatile uint32_t*>(address)[kFlag] = 1;
}
GPU_SYNC_KERNEL(release);
GPU_SYNC_KERNEL_AS(release_unloaded, release);

__device__ void release_printing(uint64_t address) {
  if (address == 0) printf("%d\n", 0);
  release(address);
}
GPU_SYNC_KERNEL(release_printing);

// Adds to a host word with a system-scope atomic, again and again until the flag is set.
__device__ void add_at_system_scope(uint64_t address) {
  uint32_t* words = reinterpret_cast<uint32_t*>(address);
  uint32_t added = 0;
  holds_within(3'000'000, [&] {
    for (int time = 0; time < 100; ++time, ++added) atomicAdd_system(words + kStarted, 1);
    return static_cast<volatile uint32_t*>(words)[kFlag];
  });
  words[kGaveUp] = added;
}
GPU_SYNC_KERNEL(add_at_system_scope);
