#include "delay.cuh"

using namespace gpu_sync;

__device__ void count(Span<uint32_t> ran) { atomicAdd(&ran[0], 1); }

// Continuations stay pending until their parent ends, so too many are sure to be too many.
__device__ void spawn(Launcher launcher, uint32_t children, uint32_t continuations,
                      Span<uint32_t> ran) {
  for (uint32_t i = 0; i < children; ++i) launcher.launch<count>({1, 1}, ran);
  for (uint32_t i = 0; i < continuations; ++i) launcher.then<count>({1, 1}, ran);  // one too many
}
GPU_SYNC_KERNEL(spawn);

// Each level appends its depth on the way down, and again, after those below, on the way up.
__device__ void append(uint32_t number, Span<uint32_t> trail) { trail[++trail[0]] = number; }

__device__ void descend(Launcher launcher, uint32_t depth, Span<uint32_t> trail) {
  delay(20);
  append(depth, trail);
  launcher.then<append>({1, 1}, depth, trail);
  if (depth > 0) launcher.launch<descend>({1, 1}, launcher, depth - 1, trail);
}
GPU_SYNC_KERNEL(descend);

__device__ void go_on_for_ever(Launcher launcher) {
  launcher.then<go_on_for_ever>({1, 1}, launcher);
}
GPU_SYNC_KERNEL(go_on_for_ever);

struct Round {
  uint8_t tag;
  double number;
};

__device__ void stamp(Round round, Span<uint32_t> stamps) {
  uint32_t* last = dynamic_shared<uint32_t>();
  if (thread_rank() == thread_count() - 1) *last = round.tag * static_cast<uint32_t>(round.number);
  __syncthreads();
  if (thread_rank() == 0) stamps[block_rank()] = *last;
}

// The tallies are the rounds so far, and the stamps that were ever found stale.
__device__ void audit(uint32_t round, Span<const uint32_t> stamps, Span<uint32_t> tallies) {
  for (size_t i : grid_stride(stamps.size())) {
    if (stamps[i] != round) atomicAdd(&tallies[1], 1);
  }
  if (block_rank() + thread_rank() == 0) tallies[0] = round;
}

__device__ void fan_out(Launcher launcher, uint32_t width, uint32_t threads, Span<uint32_t> stamps,
                        Span<uint32_t> tallies) {
  const uint32_t round = tallies[0] + 1;
  launcher.launch<stamp>({dim3(width, 10), threads, 4}, Round{1, 1.0 * round}, stamps);
  launcher.then<audit>({width / 256 + 1, 256}, round, stamps, tallies);
}
GPU_SYNC_KERNEL(fan_out);

struct alignas(128) Line {
  uint32_t words[32];
};

// Copies the value, or nothing if it is misaligned.
__device__ void copy_line(uint8_t, const Line& line, Span<uint32_t> words) {
  const volatile uintptr_t address = reinterpret_cast<uintptr_t>(&line);
  if (address % alignof(Line) != 0) return;
  for (size_t i = 0; i < words.size(); ++i) words[i] = line.words[i];
}

__device__ void hand_down_line(Launcher launcher, const Line& line, Span<uint32_t> words) {
  launcher.launch<copy_line>({1, 1}, uint8_t{9}, line, words.subspan(0, 32));
  launcher.then<copy_line>({1, 1}, uint8_t{9}, line, words.subspan(32, 32));
}
GPU_SYNC_KERNEL(hand_down_line);
