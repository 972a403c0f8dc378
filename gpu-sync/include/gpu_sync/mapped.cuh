// `Mapped`: an array of words in host memory, which the host and running kernels both load and
// store.
#pragma once

#include "span.cuh"

namespace gpu_sync {

// The parameter for Rust's `Mapped<T>`. Any thread may make any call. Indices are checked as a
// `Span`'s are.
//
// It has no read-modify-write, which over PCIe could lose the host's updates. For that, see
// atomic.cuh. Each load crosses the bus, and loads queue up there, so let only one thread poll.
template <class T>
class Mapped {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "mapped words are 32- or 64-bit integers");

 public:
  GPU_SYNC_INLINE size_t size() const { return words_.size(); }

  // Reads a word, and acquires at system scope.
  GPU_SYNC_INLINE T load(detail::Index index) const {
    return platform::load<detail::Order::kAcquire, detail::Scope::kSystem>(&words_[index]);
  }

  // Writes a word, and releases at system scope.
  GPU_SYNC_INLINE void store(detail::Index index, T value) const {
    platform::store<detail::Order::kRelease, detail::Scope::kSystem>(&words_[index], value);
  }

 private:
  template <class>
  friend struct detail::Parameter;

  GPU_SYNC_INLINE explicit Mapped(Span<T> words) : words_(words) {}

  Span<T> words_;
};

namespace detail {

template <class T>
struct Parameter<Mapped<T>> : Description<abi::RawSpan, T, Flag::kSharesWithHost> {
  static constexpr const char* kKind = "Mapped<{}>";

  GPU_SYNC_INLINE static Mapped<T> make(Context& context, const void* wire) {
    return Mapped<T>(Parameter<Span<T>>::make(context, wire));
  }
};

}  // namespace detail
}  // namespace gpu_sync
