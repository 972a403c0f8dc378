// Makes a `__global__` entry, and a record of its parameters, from a `__device__` function.
#pragma once

#include <initializer_list>
#include <utility>

#include "parameter.cuh"

// GPU_SYNC_KERNEL(function);
// GPU_SYNC_KERNEL(function, max_threads);
// GPU_SYNC_KERNEL(function, max_threads, min_blocks_per_sm);
//
// The numbers are the entry's `__launch_bounds__`. Rust declares the kernel by the same name.
#define GPU_SYNC_KERNEL(...) GPU_SYNC_DETAIL_EXPAND(GPU_SYNC_DETAIL_KERNEL(__VA_ARGS__, 0, 0, ~))

// GPU_SYNC_KERNEL_AS(scale_f32, (scale<float, 4>));
//
// The same for a template instance or a qualified name, which Rust declares by the first argument.
#define GPU_SYNC_KERNEL_AS(...) \
  GPU_SYNC_DETAIL_EXPAND(GPU_SYNC_DETAIL_KERNEL_AS(__VA_ARGS__, 0, 0, ~))

// MSVC's preprocessor splits `__VA_ARGS__` only on a second pass.
#define GPU_SYNC_DETAIL_EXPAND(tokens) tokens
#define GPU_SYNC_DETAIL_KERNEL(function, max_threads, min_blocks, ...) \
  GPU_SYNC_DETAIL_KERNEL_AS(function, function, max_threads, min_blocks, ~)
#define GPU_SYNC_DETAIL_KERNEL_AS(name, function, max_threads, min_blocks, ...)                   \
  using gpu_sync_entry_##name = ::gpu_sync::detail::Entry<decltype(&function)>;                   \
  GPU_SYNC_PLATFORM_ENTRY(gpu_sync_kernel_##name, gpu_sync_entry_##name::Parameters, max_threads, \
                          min_blocks) {                                                           \
    gpu_sync_entry_##name::run<&function>(parameters);                                            \
  }                                                                                               \
  extern "C" __device__ const ::gpu_sync::abi::Signature gpu_sync_signature_##name =              \
      gpu_sync_entry_##name::kSignature

namespace gpu_sync::detail {

// Parameters follow the launch header, each at its natural alignment.
template <class... Ps>
constexpr abi::Signature describe() {
  abi::Signature signature{abi::kVersion, 0, {}};
  [[maybe_unused]] uint32_t offset = sizeof(abi::Launch);
  ((offset = (offset + Ps::kWireAlignment - 1) / Ps::kWireAlignment * Ps::kWireAlignment,
    signature.parameters[signature.parameter_count++] = {Ps::kKind, Ps::kClass, Ps::kElementSize,
                                                         offset},
    offset += Ps::kWireSize),
   ...);
  return signature;
}

template <class Indices, class... Ps>
struct Layout;

template <size_t... kIndices, class... Ps>
struct Layout<std::index_sequence<kIndices...>, Ps...> {
  static_assert(sizeof...(Ps) <= abi::kMaxParameters, "a kernel takes at most 64 parameters");

  static constexpr abi::Signature kSignature = describe<Ps...>();

  template <size_t kIndex>
  static constexpr uint32_t kOffset = kSignature.parameters[kIndex].offset;

  static constexpr size_t largest(std::initializer_list<size_t> sizes) {
    size_t result = 0;
    for (size_t size : sizes) result = size > result ? size : result;
    return result;
  }

  using Parameters = Bytes<largest({sizeof(abi::Launch), kOffset<kIndices> + Ps::kWireSize...}),
                           largest({alignof(abi::Launch), Ps::kWireAlignment...})>;
  static_assert(sizeof(Parameters) <= abi::kMaxParameterBytes, "parameters take at most 4 KiB");

  static constexpr bool kHasGrid = ((Ps::kKind == abi::ParameterKind::kGrid) || ...);
  static constexpr bool kWaits = (Ps::kUsesWatch || ...);
  static constexpr bool kDependent = ((Ps::kKind == abi::ParameterKind::kPredecessor) || ...);
  static_assert(!(kHasGrid && kDependent), "a cooperative grid cannot be a dependent launch");

  template <auto kFunction>
  GPU_SYNC_INLINE static void run(const Parameters& parameters) {
    const auto& launch = *reinterpret_cast<const abi::Launch*>(parameters.bytes);
    if (launch.kernel == abi::kRehearsal) return;
    Context::run<kWaits, kHasGrid>(launch, [&]([[maybe_unused]] Context& context) {
      kFunction(Ps::make(context, parameters.bytes + kOffset<kIndices>)...);
      // Later work waits for this kernel alone, so it must not end before its predecessor.
      if constexpr (kDependent) platform::wait_for_predecessor();
    });
  }
};

template <class Function>
struct Entry {
  static_assert(sizeof(Function) == 0, "a kernel is a __device__ function that returns void");
};

template <class... Args>
struct Entry<void (*)(Args...)>
    : Layout<std::index_sequence_for<Args...>, Parameter<std::decay_t<Args>>...> {};

template <class... Args>
struct Entry<void (*)(Args...) noexcept> : Entry<void (*)(Args...)> {};

}  // namespace gpu_sync::detail
