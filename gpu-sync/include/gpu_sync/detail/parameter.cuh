// `Parameter<T>`, for each type `T` that a kernel can take. It describes the type to the host, and
// its `make` builds the kernel's argument from the bytes that the host has sent.
#pragma once

#include <cstring>
#include <type_traits>

// nvcc lays out `__shared__` variables in the order in which they are defined. With the context's
// word first, a kernel that takes an `Item` needs no padding between them.
#include "context.cuh"

#include "../atomic.cuh"
#include "../channel.cuh"
#include "../condition.cuh"
#include "../mapped.cuh"
#include "../predecessor.cuh"
#include "../preempt.cuh"
#include "../service.cuh"
#include "../signal.cuh"
#include "../span.cuh"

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

// The base of each `Parameter`. `Wire` is what the host sends, `ElementType` is the type that the
// Rust declaration must name, and `AnswerType` is a service's answer. Each is void where there is
// none.
template <abi::ParameterKind kKindOf, class Wire, class ElementType, class AnswerType = void>
struct Description {
  using Element = TypeInfo<ElementType>;
  using Answer = TypeInfo<AnswerType>;
  static constexpr abi::ParameterKind kKind = kKindOf;
  static constexpr uint32_t kWireSize = TypeInfo<Wire>::kSize;
  static constexpr uint32_t kWireAlignment = alignof(VoidAsChar<Wire>);
};

template <class T>
struct Parameter : Description<abi::ParameterKind::kValue, T, T> {
  static_assert(alignof(T) <= 256, "the device aligns a parameter to at most 256 bytes");

  GPU_SYNC_INLINE static const T& make(Context&, const void* wire) {
    return *static_cast<const T*>(wire);
  }

  // The inverse of `make`. Only the types that a child grid can take have it.
  GPU_SYNC_INLINE static void pack(void* wire, const T& value) {
    memcpy(wire, &value, sizeof value);
  }
};

template <class T>
struct Parameter<Span<T>>
    : Description<std::is_const_v<T> ? abi::ParameterKind::kSpan : abi::ParameterKind::kMutableSpan,
                  abi::RawSpan, std::remove_const_t<T>> {
  static_assert(alignof(T) <= 256, "buffers are aligned to 256 bytes");

  GPU_SYNC_INLINE static Span<T> make(Context& context, const void* wire) {
    const auto& raw = *static_cast<const abi::RawSpan*>(wire);
    return {static_cast<T*>(raw.data), raw.size, context.reporter};
  }

  GPU_SYNC_INLINE static void pack(void* wire, const Span<T>& span) {
    Parameter<abi::RawSpan>::pack(wire,
                                  {const_cast<std::remove_const_t<T>*>(span.data_), span.size_});
  }
};

template <class T>
struct Parameter<Mapped<T>> : Description<abi::ParameterKind::kMapped, abi::RawSpan, T> {
  GPU_SYNC_INLINE static Mapped<T> make(Context& context, const void* wire) {
    return Mapped<T>(Parameter<Span<T>>::make(context, wire));
  }
};

template <>
struct Parameter<Grid> : Description<abi::ParameterKind::kGrid, void, void> {
  GPU_SYNC_INLINE static Grid& make(Context& context, const void*) { return context.grid; }
};

template <>
struct Parameter<Watch> : Description<abi::ParameterKind::kWatch, void, void> {
  GPU_SYNC_INLINE static Watch& make(Context& context, const void*) { return context.watch; }
};

template <>
struct Parameter<Predecessor> : Description<abi::ParameterKind::kPredecessor, void, void> {
  GPU_SYNC_INLINE static Predecessor make(Context&, const void*) { return {}; }
};

template <>
struct Parameter<Group> : Description<abi::ParameterKind::kGroup, void, void> {
  GPU_SYNC_INLINE static Group& make(Context& context, const void*) { return context.group; }
};

template <>
struct Parameter<Notifier> : Description<abi::ParameterKind::kNotifier, abi::RawSignals, void> {
  GPU_SYNC_INLINE static Notifier make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawSignals*>(wire)};
  }
};

template <>
struct Parameter<Listener> : Description<abi::ParameterKind::kListener, abi::RawSignals, void> {
  GPU_SYNC_INLINE static Listener make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawSignals*>(wire)};
  }
};

template <class T>
struct Parameter<Sender<T>> : Description<abi::ParameterKind::kSender, abi::RawChannel, T> {
  static_assert(alignof(T) <= 256, "slots are aligned to 256 bytes");

  GPU_SYNC_INLINE static Sender<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawChannel*>(wire)};
  }
};

template <class T>
struct Parameter<Receiver<T>> : Description<abi::ParameterKind::kReceiver, abi::RawChannel, T> {
  static_assert(alignof(T) <= 256, "slots are aligned to 256 bytes");

  GPU_SYNC_INLINE static Receiver<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawChannel*>(wire)};
  }
};

template <class T>
struct Parameter<HostWord<T>> : Description<abi::ParameterKind::kHostWord, abi::RawAtomic, T> {
  GPU_SYNC_INLINE static HostWord<T> make(Context&, const void* wire) {
    return HostWord<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<DeviceWord<T>> : Description<abi::ParameterKind::kDeviceWord, abi::RawAtomic, T> {
  GPU_SYNC_INLINE static DeviceWord<T> make(Context&, const void* wire) {
    return DeviceWord<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<Counter<T>> : Description<abi::ParameterKind::kCounter, abi::RawAtomic, T> {
  GPU_SYNC_INLINE static Counter<T> make(Context&, const void* wire) {
    return Counter<T>(*static_cast<const abi::RawAtomic*>(wire));
  }
};

template <class T>
struct Parameter<Atomic<T>> : Description<abi::ParameterKind::kAtomic, abi::RawAtomic, T> {
  GPU_SYNC_INLINE static Atomic<T> make(Context& context, const void* wire) {
    return {context.watch, *static_cast<const abi::RawAtomic*>(wire)};
  }
};

template <class T>
struct Parameter<Condition<T>>
    : Description<abi::ParameterKind::kCondition, uint64_t,
                  std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> {
  GPU_SYNC_INLINE static Condition<T> make(Context& context, const void* wire) {
    return {context.reporter.launch, *static_cast<const uint64_t*>(wire)};
  }
};

// `Item` and `Request` also have `repeat`, which the entry calls to run the kernel's body in a
// loop.

template <class State>
struct Parameter<Item<State>>
    : Description<
          abi::ParameterKind::kItem, abi::RawJob,
          std::conditional_t<std::is_void_v<State>, void, Bytes<sizeof(VoidAsChar<State>), 1>>> {
  static_assert(std::is_trivially_copyable_v<VoidAsChar<State>>, "a state is saved as plain bytes");
  static_assert(alignof(VoidAsChar<State>) <= 256, "saved states are aligned to 256 bytes");

  GPU_SYNC_INLINE static Item<State> make(Context& context, const void* wire) {
    return Item<State>({context.watch, *static_cast<const abi::RawJob*>(wire)});
  }

  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE static void repeat(Context& context, const void* wire, Body body) {
    make(context, wire).worker_.run(body);
  }
};

template <class In, class Out>
struct Parameter<Request<In, Out>>
    : Description<abi::ParameterKind::kRequest, abi::RawService, In, Out> {
  GPU_SYNC_INLINE static Request<In, Out> make(Context& context, const void* wire) {
    return Request<In, Out>({context.watch, *static_cast<const abi::RawService*>(wire)});
  }

  template <bool kSharesWithHost, class Body>
  GPU_SYNC_INLINE static void repeat(Context& context, const void* wire, Body body) {
    make(context, wire).server_.template run<kSharesWithHost>(body);
  }
};

}  // namespace gpu_sync::detail
