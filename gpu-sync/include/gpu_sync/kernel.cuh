// GPU_SYNC_KERNEL makes a kernel of a `__device__` function. It defines the `__global__` entry that
// calls the function, and a signature that the host checks against the kernel's Rust declaration.
#pragma once

#include <initializer_list>
#include <utility>

#include "detail/parameter.cuh"

// GPU_SYNC_KERNEL(function);
// GPU_SYNC_KERNEL(function, max_threads);
// GPU_SYNC_KERNEL(function, max_threads, min_blocks_per_sm);
//
// The numbers are the entry's `__launch_bounds__`. Rust declares the kernel by the same name.
#define GPU_SYNC_KERNEL(...) GPU_SYNC_DETAIL_EXPAND(GPU_SYNC_DETAIL_KERNEL(__VA_ARGS__, 0, 0, 0, ~))

// GPU_SYNC_KERNEL_AS(scale_f32, (scale<float, 4>));
//
// The same for a template instance or a qualified name, which Rust declares by the first argument.
#define GPU_SYNC_KERNEL_AS(...) \
  GPU_SYNC_DETAIL_EXPAND(GPU_SYNC_DETAIL_KERNEL_AS(__VA_ARGS__, 0, 0, 0, ~))

// MSVC's preprocessor splits `__VA_ARGS__` only on a second pass.
#define GPU_SYNC_DETAIL_EXPAND(tokens) tokens
#define GPU_SYNC_DETAIL_KERNEL(function, max_threads, min_blocks, extra, ...) \
  GPU_SYNC_DETAIL_KERNEL_AS(function, function, max_threads, min_blocks, extra, ~)
#define GPU_SYNC_DETAIL_KERNEL_AS(name, function, max_threads, min_blocks, extra, ...)            \
  static_assert((extra) == 0, "a kernel has at most two launch bounds");                          \
  using gpu_sync_entry_##name = ::gpu_sync::detail::Entry<decltype(&function)>;                   \
  GPU_SYNC_PLATFORM_ENTRY(gpu_sync_kernel_##name, gpu_sync_entry_##name::Parameters, max_threads, \
                          min_blocks) {                                                           \
    gpu_sync_entry_##name::run<&function>(parameters);                                            \
  }                                                                                               \
  extern "C" __device__ const ::gpu_sync::abi::Signature gpu_sync_signature_##name =              \
      gpu_sync_entry_##name::kSignature

namespace gpu_sync::detail {

// Builds a kernel's signature. Its parameters follow the `abi::Launch`, each at its natural
// alignment.
template <class... Ps>
constexpr abi::Signature describe() {
  abi::Signature signature{abi::kVersion, 0, abi::TypeClass::kOther, 0, {}};
  uint32_t offset = sizeof(abi::Launch);
  [[maybe_unused]] const auto add = [&](auto parameter) {
    using P = decltype(parameter);
    offset = (offset + P::kWireAlignment - 1) / P::kWireAlignment * P::kWireAlignment;
    signature.parameters[signature.parameter_count++] = {P::kKind, P::Element::kClass,
                                                         P::Element::kSize, offset};
    offset += P::kWireSize;
    if (P::kKind != abi::ParameterKind::kRequest) return;
    signature.answer_class = P::Answer::kClass;
    signature.answer_size = P::Answer::kSize;
  };
  (add(Ps{}), ...);
  return signature;
}

// All that follows from a kernel's parameter types, where each of `Ps` is a `Parameter<T>`: the
// signature, the rules on which types go together, and the entry's code.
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

  using Kind = abi::ParameterKind;

  // How many of the parameters are of a kind, and of any of several kinds.
  template <Kind kKind>
  static constexpr size_t kCountOf = (size_t{Ps::kKind == kKind} + ... + 0);
  template <Kind... kKinds>
  static constexpr size_t kCount = (kCountOf<kKinds> + ...);

  static constexpr bool kHasGrid = kCount<Kind::kGrid>;
  static constexpr bool kDependent = kCount<Kind::kPredecessor>;
  static constexpr bool kRepeats = kCount<Kind::kItem, Kind::kRequest>;
  static constexpr bool kHasEndpoint =
      kCount<Kind::kNotifier, Kind::kListener, Kind::kSender, Kind::kReceiver>;
  // Whether the kernel itself tells the host when it starts and finishes (`Reporting::Kernel` in
  // Rust). Otherwise the stream does (`Reporting::Stream`). The host must derive the same answer.
  static constexpr bool kHasKernelReporting =
      kHasGrid || kRepeats || kHasEndpoint || kCount<Kind::kWatch, Kind::kGroup, Kind::kAtomic>;
  // Whether the kernel may see the host's memory change while it runs.
  static constexpr bool kSharesWithHost =
      kHasEndpoint ||
      kCount<Kind::kMapped, Kind::kHostWord, Kind::kDeviceWord, Kind::kCounter, Kind::kAtomic>;

  static_assert(!(kHasGrid && kDependent), "a cooperative grid cannot be a dependent launch");
  static_assert(!kRepeats ||
                    kCount<Kind::kItem, Kind::kRequest, Kind::kGroup, Kind::kPredecessor> == 1,
                "a kernel with an Item or a Request takes no other, and no Group or Predecessor");
  static_assert(!(kHasGrid && kCount<Kind::kItem>), "items cannot wait for each other in a Grid");
  static_assert(!kCount<Kind::kLauncher> || !(kHasKernelReporting || kDependent),
                "a kernel with a Launcher ends before its children do, so it takes nothing that "
                "waits or signals");

  // Builds the entry's parameter on the device, for a child grid.
  template <class... Args>
  GPU_SYNC_INLINE static Parameters pack(const abi::Launch& launch, const Args&... args) {
    static_assert(
        kCount<Kind::kValue, Kind::kSpan, Kind::kMutableSpan, Kind::kLauncher> == sizeof...(Ps),
        "a child grid takes values, spans and a Launcher");
    Parameters parameters{};
    Parameter<abi::Launch>::pack(parameters.bytes, launch);
    (Ps::pack(parameters.bytes + kOffset<kIndices>, args), ...);
    return parameters;
  }

  template <auto kFunction>
  GPU_SYNC_INLINE static void run(const Parameters& parameters) {
    const auto& launch = *reinterpret_cast<const abi::Launch*>(parameters.bytes);
    if (launch.kernel == abi::kWarmUp) return;
    Context::run<kHasKernelReporting, kHasGrid>(
        launch, [&]([[maybe_unused]] Context& context) GPU_SYNC_INLINE_LAMBDA {
          const auto body = [&]() GPU_SYNC_INLINE_LAMBDA {
            kFunction(Ps::make(context, parameters.bytes + kOffset<kIndices>)...);
          };
          if constexpr (kRepeats) {
            (repeat_if_persistent<Ps>(context, parameters.bytes + kOffset<kIndices>, body), ...);
          } else {
            body();
          }
          // Later work waits for this kernel alone, so it must not end before its predecessor.
          if constexpr (kDependent) platform::wait_for_predecessor();
        });
  }

  // If `P` is an `Item` or a `Request`, runs its loop, which calls `body` many times.
  template <class P, class Body>
  GPU_SYNC_INLINE static void repeat_if_persistent([[maybe_unused]] Context& context,
                                                   [[maybe_unused]] const void* wire,
                                                   [[maybe_unused]] Body body) {
    if constexpr (P::kKind == Kind::kItem || P::kKind == Kind::kRequest) {
      P::template repeat<kSharesWithHost>(context, wire, body);
    }
  }
};

template <class T>
constexpr bool kMustBeReference = std::is_same_v<T, Grid> || std::is_same_v<T, Watch>;

// The `Layout` of a kernel, found from the type of its function.
template <class Function>
struct Entry {
  static_assert(sizeof(Function) == 0, "a kernel is a __device__ function that returns void");
};

template <class... Args>
struct Entry<void (*)(Args...)>
    : Layout<std::index_sequence_for<Args...>, Parameter<std::decay_t<Args>>...> {
  static_assert(!(kMustBeReference<Args> || ...), "take a Grid or a Watch by reference");
};

template <class... Args>
struct Entry<void (*)(Args...) noexcept> : Entry<void (*)(Args...)> {};

}  // namespace gpu_sync::detail
