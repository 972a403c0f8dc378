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
  GPU_SYNC_DETAIL_EXIT(gpu_sync_exit_##name, gpu_sync_entry_##name)                               \
  extern "C" __device__ const ::gpu_sync::abi::Signature gpu_sync_signature_##name =              \
      gpu_sync_entry_##name::kSignature

namespace gpu_sync::detail {

// Adds to the flags of a kernel's parameters those that follow from them.
constexpr uint32_t with_implied(uint32_t flags) {
  if (flags & kFlagSet<Flag::kWaits> && flags & kFlagSet<Flag::kRaisesSignals>) {
    flags |= kFlagSet<Flag::kWaitsForItself>;
  }
  if (flags & kFlagSet<Flag::kWaits, Flag::kHasPartners, Flag::kGrid, Flag::kItem, Flag::kRequest,
                       Flag::kHasTags>) {
    flags |= kFlagSet<Flag::kReportsProgress>;
  }
  if (flags & kFlagSet<Flag::kWaits, Flag::kHasPartners, Flag::kSharesWithHost, Flag::kItem,
                       Flag::kCondition>) {
    flags |= kFlagSet<Flag::kNeedsAdmission>;
  }
  return flags;
}

// Builds a kernel's signature. Its parameters follow the `abi::Launch`, each at its natural
// alignment.
template <class... Ps>
constexpr abi::Signature describe() {
  abi::Signature signature{
      abi::kVersion, with_implied((Ps::kFlags | ... | 0)), 0, abi::TypeClass::kOther, 0, {}};
  uint32_t offset = sizeof(abi::Launch);
  [[maybe_unused]] const auto add = [&](auto parameter) {
    using P = decltype(parameter);
    offset = (offset + P::kWireAlignment - 1) / P::kWireAlignment * P::kWireAlignment;
    abi::ParameterRecord& record = signature.parameters[signature.parameter_count++];
    record = {{}, P::Element::kClass, P::Element::kSize, offset};
    for (size_t at = 0; P::kKind[at]; ++at) record.kind[at] = P::kKind[at];
    offset += P::kWireSize;
    if (P::Answer::kSize == 0) return;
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

  // Whether the kernel has any of the flags, and how many of its parameters do.
  template <Flag... kFlags>
  static constexpr bool kHas = (kSignature.flags & kFlagSet<kFlags...>) != 0;
  template <uint32_t kFlags>
  static constexpr size_t kCount = (size_t{(Ps::kFlags & kFlags) != 0} + ... + 0);

  static constexpr uint32_t kRepeating = kFlagSet<Flag::kItem, Flag::kRequest>;
  static constexpr bool kRepeats = kCount<kRepeating>;
  static constexpr bool kHasGrid = kHas<Flag::kGrid>;
  static constexpr bool kDependent = kHas<Flag::kPredecessor>;
  static constexpr bool kHasKernelReporting = kHas<Flag::kReportsProgress>;

  static_assert(!(kHasGrid && kDependent), "a cooperative grid cannot be a dependent launch");
  static_assert(!kRepeats || kCount<kRepeating | kFlagSet<Flag::kGroup, Flag::kPredecessor>> == 1,
                "a kernel with an Item or a Request takes no other, and no Group or Predecessor");
  static_assert(!(kHasGrid && kHas<Flag::kItem>), "items cannot wait for each other in a Grid");
  static_assert(!kHas<Flag::kHasTags> || !(kRepeats || kDependent),
                "an Exchange, a WorkQueue or LaunchSignals belongs to one launch at a time, so it "
                "cannot go with an Item, a Request or a Predecessor");
  static_assert(!kHas<Flag::kLauncher> || !(kHasKernelReporting || kDependent),
                "a kernel with a Launcher ends before its children do, so it takes nothing that "
                "waits or signals");

  // Builds the entry's parameter on the device, for a child grid.
  template <class... Args>
  GPU_SYNC_INLINE static Parameters pack(const abi::Launch& launch, const Args&... args) {
    static_assert((Ps::kCanBePacked && ...), "a child grid takes values, spans and a Launcher");
    Parameters parameters{};
    Parameter<abi::Launch>::pack(parameters.bytes, launch);
    (Ps::pack(parameters.bytes + kOffset<kIndices>, args), ...);
    return parameters;
  }

  template <auto kFunction>
  GPU_SYNC_INLINE static void run(const Parameters& parameters) {
    const auto& launch = *reinterpret_cast<const abi::Launch*>(parameters.bytes);
    if (launch.kernel == abi::kWarmUp) return;
    Context::run<kHasKernelReporting, kHasGrid, kHas<Flag::kGroup>>(
        launch, ForEachTagged{parameters},
        [&]([[maybe_unused]] Context& context) GPU_SYNC_INLINE_LAMBDA {
          const auto body = [&]() GPU_SYNC_INLINE_LAMBDA {
            rewriting::enter_body();
            kFunction(Ps::make(context, parameters.bytes + kOffset<kIndices>)...);
            rewriting::leave_body();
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

  // What is left of `run` for a thread that has given up in a rewritten spin loop.
  GPU_SYNC_INLINE static void abandon(const Parameters& parameters, bool owns_report) {
    const auto& launch = *reinterpret_cast<const abi::Launch*>(parameters.bytes);
    (abandon_if_job<Ps>(parameters.bytes + kOffset<kIndices>), ...);
    if constexpr (kDependent) platform::wait_for_predecessor();
    Context::abandon<kHasKernelReporting, kHasGrid, kHas<Flag::kGroup>>(launch, owns_report,
                                                                        ForEachTagged{parameters});
  }

  template <class P>
  GPU_SYNC_INLINE static void abandon_if_job([[maybe_unused]] const void* wire) {
    if constexpr ((P::kFlags & kFlagSet<Flag::kItem>) != 0) P::abandon(wire);
  }

  struct ForEachTagged {
    template <class Visit>
    GPU_SYNC_INLINE void operator()([[maybe_unused]] Visit visit) const {
      (visit_if_tagged<Ps>(parameters.bytes + kOffset<kIndices>, visit), ...);
    }

    const Parameters& parameters;
  };

  template <class P, class Visit>
  GPU_SYNC_INLINE static void visit_if_tagged([[maybe_unused]] const void* wire,
                                              [[maybe_unused]] Visit visit) {
    if constexpr ((P::kFlags & kFlagSet<Flag::kHasTags>) != 0) {
      visit(*static_cast<const abi::RawTagged*>(wire));
    }
  }

  // If `P` is an `Item` or a `Request`, runs its loop, which calls `body` many times.
  template <class P, class Body>
  GPU_SYNC_INLINE static void repeat_if_persistent([[maybe_unused]] Context& context,
                                                   [[maybe_unused]] const void* wire,
                                                   [[maybe_unused]] Body body) {
    if constexpr ((P::kFlags & kRepeating) != 0) {
      P::template repeat<kHas<Flag::kSharesWithHost>>(context, wire, body);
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
