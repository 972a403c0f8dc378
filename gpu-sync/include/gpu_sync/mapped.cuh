// Words in host memory that the host and running kernels share.
#pragma once

#include "span.cuh"

namespace gpu_sync {

// Takes Rust's `Mapped<T>`. Indices are checked as a `Span`'s are.
//
// There is no read-modify-write: over PCIe it would lose the host's updates, which the types
// of atomic.cuh do not. Each load crosses the
// bus, and loads queue up, so let one thread poll.
template <class T>
class Mapped {
  static_assert(std::is_integral_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                "mapped words are 32- or 64-bit integers");

 public:
  GPU_SYNC_INLINE size_t size() const { return words_.size(); }

  // Acquires at system scope.
  GPU_SYNC_INLINE T load(detail::Index index) const {
    return platform::load<detail::Order::kAcquire, detail::Scope::kSystem>(&words_[index]);
  }

  // Releases at system scope.
  GPU_SYNC_INLINE void store(detail::Index index, T value) const {
    platform::store<detail::Order::kRelease, detail::Scope::kSystem>(&words_[index], value);
  }

 private:
  template <class>
  friend struct detail::Parameter;

  GPU_SYNC_INLINE explicit Mapped(Span<T> words) : words_(words) {}

  Span<T> words_;
};

}  // namespace gpu_sync
