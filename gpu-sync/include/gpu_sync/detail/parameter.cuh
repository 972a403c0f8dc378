// `Parameter<T>` describes a type that a kernel can take, and builds the kernel's argument from the
// bytes that the host has sent. Each primitive's header specialises it, and its Rust module
// implements the trait of the same name. Plain values, and the parts of the `Context`, are here.
#pragma once

#include <cstring>
#include <type_traits>

#include "context.cuh"

// Declared here because cuda_fp16.h and cuda_bf16.h are slow to compile, and most kernels need
// neither.
struct __half;
struct __nv_bfloat16;

namespace gpu_sync::detail {

// Lets `sizeof` and `alignof` be applied to a type that may be void.
template <class T>
using VoidAsChar = std::conditional_t<std::is_void_v<T>, char, T>;

// The size and class of a type that the host and the device both read. `T` may be void.
template <class T>
struct TypeInfo {
  static constexpr uint32_t kSize = std::is_void_v<T> ? 0 : sizeof(VoidAsChar<T>);
  static constexpr abi::TypeClass kClass =
      std::is_floating_point_v<T> || std::is_same_v<T, __half> ? abi::TypeClass::kFloat
      : std::is_same_v<T, __nv_bfloat16>                       ? abi::TypeClass::kBrainFloat
      : std::is_same_v<T, char> ? abi::TypeClass::kOther  // Its sign depends on the host.
      : std::is_signed_v<T>     ? abi::TypeClass::kSigned
      : std::is_unsigned_v<T>   ? abi::TypeClass::kUnsigned
                                : abi::TypeClass::kOther;

  static_assert(
      std::is_trivially_copyable_v<VoidAsChar<T>>,
      "the host sends plain bytes, so this type cannot hold a Span or any other of "
      "gpu_sync's types, or have a copy constructor. Make each Span a parameter of its own");
  static_assert(!std::is_pointer_v<T>, "take a gpu_sync::Span, not a pointer");
  static_assert(!std::is_same_v<T, bool>, "take an integer: not every byte is a bool");
};

using abi::Flag;

template <Flag... kFlags>
constexpr uint32_t kFlagSet = (static_cast<uint32_t>(kFlags) | ... | 0);

// The base of each `Parameter`, which adds `kKind` (see `abi::ParameterRecord`) and `make`. `Wire`
// is what the host sends, and `ElementType` is the type that the Rust declaration must name. Each
// is void where there is none.
template <class Wire, class ElementType, Flag... kOwnFlags>
struct Description {
  using Element = TypeInfo<ElementType>;
  using Answer = TypeInfo<void>;  // Only a service has one.
  static constexpr uint32_t kFlags = kFlagSet<kOwnFlags...>;
  static constexpr uint32_t kWireSize = TypeInfo<Wire>::kSize;
  static constexpr uint32_t kWireAlignment = alignof(VoidAsChar<Wire>);
  // Whether it has `pack`, the inverse of `make`, so that a child grid can take it.
  static constexpr bool kCanBePacked = false;
};

template <class T>
struct Parameter : Description<T, T> {
  static constexpr const char* kKind = "{}";
  static constexpr bool kCanBePacked = true;

  static_assert(alignof(T) <= 256, "the device aligns a parameter to at most 256 bytes");

  GPU_SYNC_INLINE static const T& make(Context&, const void* wire) {
    return *static_cast<const T*>(wire);
  }

  GPU_SYNC_INLINE static void pack(void* wire, const T& value) {
    memcpy(wire, &value, sizeof value);
  }
};

template <>
struct Parameter<Grid> : Description<void, void, Flag::kGrid> {
  static constexpr const char* kKind = "Grid";

  GPU_SYNC_INLINE static Grid& make(Context& context, const void*) { return context.grid; }
};

template <>
struct Parameter<Watch> : Description<void, void, Flag::kWaits, Flag::kWaitsForItself> {
  static constexpr const char* kKind = "Watch";

  GPU_SYNC_INLINE static Watch& make(Context& context, const void*) { return context.watch; }
};

template <>
struct Parameter<Group> : Description<void, void, Flag::kGroup, Flag::kWaits, Flag::kWaitsForItself,
                                      Flag::kHasPartners> {
  static constexpr const char* kKind = "Group";

  GPU_SYNC_INLINE static Group& make(Context& context, const void*) { return context.group; }
};

}  // namespace gpu_sync::detail
