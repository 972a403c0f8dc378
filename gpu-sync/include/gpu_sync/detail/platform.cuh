// All that the other headers need beyond CUDA C++: inline PTX, and launches from the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace gpu_sync::platform {

enum class Order { kRelaxed, kAcquire, kRelease };
enum class Scope { kDevice, kSystem };

template <class Parameters>
constexpr bool kFitsAChild = std::is_trivially_copyable_v<Parameters> && sizeof(Parameters) <= 4096;

}  // namespace gpu_sync::platform

// For a lambda that calls a kernel's body. The compiler leaves a large one out of line, and the
// library's state then moves from registers to local memory.
#ifdef __GNUC__
#define GPU_SYNC_INLINE_LAMBDA __attribute__((always_inline))
#else
#define GPU_SYNC_INLINE_LAMBDA
#endif

// Keeps a function that nothing calls.
#if defined(__GNUC__) || defined(__CUDACC_RTC__)
#define GPU_SYNC_USED __attribute__((used))
#else
#define GPU_SYNC_USED
#endif

#define GPU_SYNC_INLINE __device__ __forceinline__

#define GPU_SYNC_NVCC_VERSION (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__)
#if GPU_SYNC_NVCC_VERSION < 1200
#error "gpu-sync needs nvcc 12.0 or later"
#endif

// Opens the definition of a kernel's entry, whose body can use `parameters`. A launch bound of 0
// means none.
#define GPU_SYNC_PLATFORM_ENTRY(symbol, Parameters, max_threads, min_blocks) \
  extern "C" __global__ void __launch_bounds__(max_threads, min_blocks)      \
      symbol(const __grid_constant__ Parameters parameters)

namespace gpu_sync::platform {

// Atomics on global or mapped memory. These are PTX because cuda::atomic_ref has no fence that only
// acquires, and no ordered add that does not wait for the old value.

#define GPU_SYNC_LOAD(qualifiers, suffix, constraint)          \
  asm volatile("ld." qualifiers ".global." suffix " %0, [%1];" \
               : "=" constraint(value)                         \
               : "l"(__cvta_generic_to_global(word))           \
               : "memory")
#define GPU_SYNC_UPDATE(instruction, suffix, constraint)                \
  asm volatile(instruction "." suffix " [%0], %1;"                      \
               :                                                        \
               : "l"(__cvta_generic_to_global(word)), constraint(value) \
               : "memory")
#define GPU_SYNC_EXCHANGE(instruction, suffix, constraint) \
  asm volatile(instruction "." suffix " %0, [%1], %0;"     \
               : "+" constraint(value)                     \
               : "l"(__cvta_generic_to_global(word))       \
               : "memory")
#define GPU_SYNC_SIZED(ACCESS, text)                 \
  do {                                               \
    static_assert(sizeof(T) == 4 || sizeof(T) == 8); \
    if constexpr (sizeof(T) == 4) {                  \
      ACCESS(text, "u32", "r");                      \
    } else {                                         \
      ACCESS(text, "u64", "l");                      \
    }                                                \
  } while (false)

template <Order kOrder = Order::kRelaxed, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE T load(const T* word) {
  static_assert(kOrder != Order::kRelease);
  T value;
  if constexpr (kScope == Scope::kDevice) {
    if constexpr (kOrder == Order::kRelaxed) GPU_SYNC_SIZED(GPU_SYNC_LOAD, "relaxed.gpu");
    if constexpr (kOrder == Order::kAcquire) GPU_SYNC_SIZED(GPU_SYNC_LOAD, "acquire.gpu");
  } else {
    if constexpr (kOrder == Order::kRelaxed) GPU_SYNC_SIZED(GPU_SYNC_LOAD, "relaxed.sys");
    if constexpr (kOrder == Order::kAcquire) GPU_SYNC_SIZED(GPU_SYNC_LOAD, "acquire.sys");
  }
  return value;
}

template <Order kOrder = Order::kRelaxed, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE void store(T* word, T value) {
  static_assert(kOrder != Order::kAcquire);
  if constexpr (kScope == Scope::kDevice) {
    if constexpr (kOrder == Order::kRelaxed)
      GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "st.relaxed.gpu.global");
    if constexpr (kOrder == Order::kRelease)
      GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "st.release.gpu.global");
  } else {
    if constexpr (kOrder == Order::kRelaxed)
      GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "st.relaxed.sys.global");
    if constexpr (kOrder == Order::kRelease)
      GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "st.release.sys.global");
  }
}

// These two access a pair of words that starts at a multiple of 16 bytes, in one relaxed access.
// Before CUDA 12.4 only a vector access can say that, and it gives the same instruction.
// ptxas splits the load all the same unless its caller uses every bit.
#if GPU_SYNC_NVCC_VERSION >= 1204
#define GPU_SYNC_LOAD_PAIR(scope) \
  "{ .reg .b128 both; ld.relaxed." scope ".global.b128 both, [%2]; mov.b128 {%0, %1}, both; }"
#define GPU_SYNC_STORE_PAIR \
  "{ .reg .b128 both; mov.b128 both, {%1, %2}; st.relaxed.gpu.global.b128 [%0], both; }"
#else
#define GPU_SYNC_LOAD_PAIR(scope) "ld.relaxed." scope ".global.v2.u64 {%0, %1}, [%2];"
#define GPU_SYNC_STORE_PAIR "st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};"
#endif

template <Scope kScope>
GPU_SYNC_INLINE ulonglong2 load_pair(const void* words) {
  const size_t address = __cvta_generic_to_global(words);
  ulonglong2 pair;
  if constexpr (kScope == Scope::kDevice) {
    asm volatile(GPU_SYNC_LOAD_PAIR("gpu") : "=l"(pair.x), "=l"(pair.y) : "l"(address) : "memory");
  } else {
    asm volatile(GPU_SYNC_LOAD_PAIR("sys") : "=l"(pair.x), "=l"(pair.y) : "l"(address) : "memory");
  }
  return pair;
}

GPU_SYNC_INLINE void store_pair(void* words, ulonglong2 pair) {
  asm volatile(GPU_SYNC_STORE_PAIR
               :
               : "l"(__cvta_generic_to_global(words)), "l"(pair.x), "l"(pair.y)
               : "memory");
}

// Adds at device scope without waiting for the old value.
template <Order kOrder, class T>
GPU_SYNC_INLINE void add(T* word, T value) {
  static_assert(kOrder != Order::kAcquire);
  if constexpr (kOrder == Order::kRelaxed)
    GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "red.relaxed.gpu.global.add");
  if constexpr (kOrder == Order::kRelease)
    GPU_SYNC_SIZED(GPU_SYNC_UPDATE, "red.release.gpu.global.add");
}

#if __CUDA_ARCH__ >= 900 && GPU_SYNC_NVCC_VERSION >= 1208
constexpr bool kHasOneWayFences = true;
#define GPU_SYNC_FENCE(order, scope) asm volatile("fence." order "." scope ";" : : : "memory")
#else
constexpr bool kHasOneWayFences = false;
#define GPU_SYNC_FENCE(order, scope) asm volatile("fence.acq_rel." scope ";" : : : "memory")
#endif

// Orders earlier accesses before later relaxed stores.
template <Scope kScope = Scope::kDevice>
GPU_SYNC_INLINE void release() {
  if constexpr (kScope == Scope::kDevice) GPU_SYNC_FENCE("release", "gpu");
  if constexpr (kScope == Scope::kSystem) GPU_SYNC_FENCE("release", "sys");
}

// Orders earlier relaxed loads before later accesses.
template <Scope kScope = Scope::kDevice>
GPU_SYNC_INLINE void acquire() {
  if constexpr (kScope == Scope::kDevice) GPU_SYNC_FENCE("acquire", "gpu");
  if constexpr (kScope == Scope::kSystem) GPU_SYNC_FENCE("acquire", "sys");
}

// A spin loop that must acquire reads with `poll` or `add_and_poll`, and calls `acquire_polled`
// once it is done. Where PTX has an acquire fence, the reads are relaxed and `acquire_polled` is
// that fence, which saves 0.1 µs a barrier. Elsewhere each read acquires.
constexpr bool kPollsAcquire = !kHasOneWayFences;

template <Scope kScope = Scope::kDevice>
GPU_SYNC_INLINE void acquire_polled() {
  if constexpr (!kPollsAcquire) acquire<kScope>();
}

template <bool kOrdered, Scope kScope = Scope::kDevice, class T>
GPU_SYNC_INLINE T poll(const T* word) {
  return load<(kOrdered && kPollsAcquire) ? Order::kAcquire : Order::kRelaxed, kScope>(word);
}

// Adds, and returns the old value. With kOrdered it releases, and counts as a `poll`.
template <bool kOrdered, class T>
GPU_SYNC_INLINE T add_and_poll(T* word, T value) {
  if constexpr (!kOrdered) {
    GPU_SYNC_SIZED(GPU_SYNC_EXCHANGE, "atom.relaxed.gpu.global.add");
  } else if constexpr (kPollsAcquire) {
    GPU_SYNC_SIZED(GPU_SYNC_EXCHANGE, "atom.acq_rel.gpu.global.add");
  } else {
    GPU_SYNC_SIZED(GPU_SYNC_EXCHANGE, "atom.release.gpu.global.add");
  }
  return value;
}

#undef GPU_SYNC_FENCE
#undef GPU_SYNC_LOAD
#undef GPU_SYNC_LOAD_PAIR
#undef GPU_SYNC_STORE_PAIR
#undef GPU_SYNC_UPDATE
#undef GPU_SYNC_EXCHANGE
#undef GPU_SYNC_SIZED

GPU_SYNC_INLINE uint32_t count_at_barrier(bool vote) {
  uint32_t votes;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.popc.u32 %0, 0, p; }"
               : "=r"(votes)
               : "r"(uint32_t{vote})
               : "memory");
  return votes;
}

// If a warp's lanes reach that barrier at different instructions, the GPU runs one of them for all,
// and the other lanes get the result in the wrong register. Here they meet at one instruction.
template <class Vote>
__device__ __noinline__ uint32_t count_at_shared_barrier(Vote vote) {
  return count_at_barrier(vote);
}

// As `__syncthreads_count`, but without PTX's `.aligned`: threads may reach the barrier from
// different places in the code, even threads of one warp.
GPU_SYNC_INLINE uint32_t syncthreads_count_unaligned(bool vote) {
  if (__builtin_expect(__activemask() != ~0u, false)) {
    // Lanes that wait in that function while another runs on can get out of step with it.
    // gpu-sync-ptx knows this instruction by its register's name.
    asm volatile(
        "{ .reg .b32 gpu_sync_whole_warp; mov.b32 gpu_sync_whole_warp, -1;"
        "  bar.warp.sync gpu_sync_whole_warp; }" ::
            : "memory");
    if (__activemask() != ~0u) return count_at_shared_barrier(uint32_t{vote});
  }
  return count_at_barrier(vote);
}

// These keep subnormal floats, which the operators flush to zero under fast math.

GPU_SYNC_INLINE float ieee_add(float a, float b) {
  asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

GPU_SYNC_INLINE double ieee_widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}

GPU_SYNC_INLINE float ieee_narrow(double value) {
  float narrow;
  asm("cvt.rn.f32.f64 %0, %1;" : "=f"(narrow) : "d"(value));
  return narrow;
}

// Gives every lane of a full warp the sum of their values. Tensor cores do that in two steps, where
// shuffles take five. Only sm_80 and sm_90 are sure to have fast tensor cores for doubles.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900
#define GPU_SYNC_PLATFORM_HAS_WARP_SUM
GPU_SYNC_INLINE double warp_sum(double value) {
  const auto multiply = [](double a, double b) {
    double2 product;
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%4, %4};"
                 : "=d"(product.x), "=d"(product.y)
                 : "d"(a), "d"(b), "d"(-0.0));
    return product;
  };
  // The first product sums the lanes in eight groups of four. Each lane gets two of those sums, and
  // each group of four lanes has all eight between them, which the second product adds.
  const double2 fours = multiply(1, value);
  return multiply(fours.x + fours.y, 1).x;
}
#endif

// The device's clock. It wraps every 4.3 s, and ticks every 32 ns on Hopper and about every
// microsecond on older GPUs.
GPU_SYNC_INLINE uint32_t nanoseconds() {
  uint32_t now;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

// Ends the thread, with no destructor run.
GPU_SYNC_INLINE void exit() { asm volatile("exit;"); }

// The SM's count of cycles.
GPU_SYNC_INLINE uint32_t cycles() {
  uint32_t now;
  asm volatile("mov.u32 %0, %%clock;" : "=r"(now));
  return now;
}

GPU_SYNC_INLINE uint32_t sm_id() {
  uint32_t id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  return id;
}

GPU_SYNC_INLINE unsigned char* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char gpu_sync_dynamic_shared[];
  return gpu_sync_dynamic_shared;
}

GPU_SYNC_INLINE uint32_t dynamic_shared_bytes() {
  uint32_t bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

// Makes the compiler keep a value in a register, and not work it out again at each use.
GPU_SYNC_INLINE uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

// Lets the compiler use global, not generic, loads and stores.
template <class T>
GPU_SYNC_INLINE T* assume_global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Waits for the previous kernel, if this is a programmatic dependent launch. The memory clobber
// keeps later loads from moving above it.
GPU_SYNC_INLINE void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
#endif
}

GPU_SYNC_INLINE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

GPU_SYNC_INLINE void fence_proxy_async() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async;" : : : "memory");
#endif
}

// Sets the value by which a conditional node of the running graph chooses. It is a template so that
// an older nvcc refuses only the kernels that call it.
template <class Handle>
GPU_SYNC_INLINE void set_condition([[maybe_unused]] Handle handle,
                                   [[maybe_unused]] uint32_t value) {
#if GPU_SYNC_NVCC_VERSION >= 1203
  cudaGraphSetConditional(handle, value);
#else
  static_assert(sizeof(Handle) == 0, "a kernel that takes a Condition needs nvcc 12.3 or later");
#endif
}

template <class Body, class Parameters>
__global__ void child_entry(const __grid_constant__ Parameters parameters) {
  Body::run(parameters);
}

// Launches a grid whose threads each call `Body::run` on a copy of `parameters`, and returns a
// `cudaError`. A tail launch starts once this grid and its other children are complete.
template <class Body, class Parameters>
GPU_SYNC_INLINE uint32_t launch_child(dim3 blocks, dim3 threads, uint32_t shared_bytes,
                                      bool is_tail, const Parameters& parameters) {
  static_assert(kFitsAChild<Parameters>, "a child takes at most 4 KiB, trivially copyable");
#ifdef __CUDACC_RDC__
  const cudaStream_t stream = is_tail ? cudaStreamTailLaunch : cudaStreamFireAndForget;
  // clang-format off: it would split the closing brackets.
  child_entry<Body, Parameters><<<blocks, threads, shared_bytes, stream>>>(parameters);
  // clang-format on
  return cudaGetLastError();
#else
  static_assert(sizeof(Parameters) == 0, "to launch children, call device_link(true) in build.rs");
  return cudaErrorNotSupported;
#endif
}

}  // namespace gpu_sync::platform
