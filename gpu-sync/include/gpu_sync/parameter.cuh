// The types that a kernel can take: how each is described to the host, and made from its bytes.
#pragma once

#include <type_traits>

#include "channel.cuh"
#include "context.cuh"
#include "mapped.cuh"
#include "predecessor.cuh"
#include "signal.cuh"
#include "span.cuh"

namespace gpu_sync::detail {

// `Wire` is what the host sends, and `Element` the type that its declaration must name. Either is
// void where there is none.
template <abi::ParameterKind kKindOf, class WireType, class Element>
struct Description {
  using Wire = WireType;
  static constexpr abi::ParameterKind kKind = kKindOf;
  static constexpr bool kUsesWatch =
      kKind >= abi::ParameterKind::kGrid && kKind != abi::ParameterKind::kPredecessor;
  static constexpr abi::TypeClass kClass = std::is_floating_point_v<Element>
                                               ? abi::TypeClass::kFloat
                                           : std::is_signed_v<Element>   ? abi::TypeClass::kSigned
                                           : std::is_unsigned_v<Element> ? abi::TypeClass::kUnsigned
                                                                         : abi::TypeClass::kOther;

  template <class T>
  using Sized = std::conditional_t<std::is_void_v<T>, char, T>;
  static constexpr uint32_t kElementSize = std::is_void_v<Element> ? 0 : sizeof(Sized<Element>);
  static constexpr uint32_t kWireSize = std::is_void_v<Wire> ? 0 : sizeof(Sized<Wire>);
  static constexpr uint32_t kWireAlignment = alignof(Sized<Wire>);

  static_assert(std::is_trivially_copyable_v<Sized<Element>>, "the host sends plain bytes");
  static_assert(!std::is_pointer_v<Element>, "take a gpu_sync::Span, not a pointer");
  static_assert(!std::is_same_v<Element, bool>, "take an integer: not every byte is a bool");
};

template <class T>
struct Parameter : Description<abi::ParameterKind::kValue, T, T> {
  GPU_SYNC_INLINE static const T& make(Context&, const void* wire) {
    return *static_cast<const T*>(wire);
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
struct Parameter<Waiter> : Description<abi::ParameterKind::kWaiter, abi::RawSignals, void> {
  GPU_SYNC_INLINE static Waiter make(Context& context, const void* wire) {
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

}  // namespace gpu_sync::detail
