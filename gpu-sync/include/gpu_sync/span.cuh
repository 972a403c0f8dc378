// `Span`: a buffer as a kernel sees it, with checked indices.
#pragma once

#include <type_traits>

#include "detail/parameter.cuh"

namespace gpu_sync {
namespace detail {

// An access that is out of bounds reads or writes this instead.
template <size_t kSize, size_t kAlignment>
static __device__ Bytes<kSize, kAlignment> out_of_bounds_sink;

}  // namespace detail

// `Span<const T>` is the parameter for Rust's `&[T]`, and `Span<T>` for its `&mut [T]`.
//
// An index that is out of bounds touches none of the program's memory. It stops the stream, as a
// stalled wait does, and the host gets a report with the source line.
template <class T>
class Span : detail::DeviceOnly {
 public:
  template <class U, class = std::enable_if_t<std::is_same_v<const U, T>>>
  GPU_SYNC_INLINE Span(const Span<U>& other) : Span(other.data_, other.size_, *other.reporter_) {}

  GPU_SYNC_INLINE size_t size() const { return size_; }
  GPU_SYNC_INLINE bool empty() const { return size_ == 0; }

  GPU_SYNC_INLINE T& operator[](detail::Index index) const {
    T* element = data_ + index.value;
    if (__builtin_expect(index.value >= size_, false)) {
      reporter_->fault(abi::Fault::kOutOfBounds, index.site, index.value, size_);
      element = reinterpret_cast<T*>(&detail::out_of_bounds_sink<sizeof(T), alignof(T)>);
    }
    return *platform::assume_global(element);
  }

  // The `count` elements that start at `offset`. If they are out of bounds, it reports the last
  // index and returns an empty span.
  GPU_SYNC_INLINE Span subspan(size_t offset, size_t count, Site site = Site::here()) const {
    if (offset > size_ || count > size_ - offset) {
      const size_t last = offset + (count ? count - 1 : 0);
      reporter_->fault(abi::Fault::kOutOfBounds, site, last < offset ? SIZE_MAX : last, size_);
      offset = count = 0;
    }
    // A second `return`, in the branch above, would make the compiler keep the reporter in local
    // memory.
    return {data_ + offset, count, *reporter_};
  }

  // Accesses through these four are not checked.
  GPU_SYNC_INLINE T& unchecked(size_t index) const { return data()[index]; }
  GPU_SYNC_INLINE T* data() const { return platform::assume_global(data_); }
  GPU_SYNC_INLINE T* begin() const { return data(); }
  GPU_SYNC_INLINE T* end() const { return data() + size_; }

 private:
  template <class>
  friend class Span;
  template <class>
  friend struct detail::Parameter;

  GPU_SYNC_INLINE Span(T* data, size_t size, detail::Reporter& reporter)
      : data_(data), size_(size), reporter_(&reporter) {}

  T* data_;
  size_t size_;
  detail::Reporter* reporter_;
};

namespace detail {

template <class T>
struct Parameter<Span<T>> : Description<abi::RawSpan, std::remove_const_t<T>> {
  static constexpr const char* kKind = std::is_const_v<T> ? "&[{}]" : "&mut [{}]";
  static constexpr bool kCanBePacked = true;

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

}  // namespace detail
}  // namespace gpu_sync
