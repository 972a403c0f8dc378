// `Condition`: lets a kernel decide whether a conditional node of its graph runs.
#pragma once

#include <type_traits>

#include "detail/parameter.cuh"

namespace gpu_sync {

// `Condition<bool>` steers an `if` or a `while`, and `Condition<uint32_t>` a `switch`. A kernel
// that takes one can run only in a graph.
template <class T>
class Condition : detail::DeviceOnly {
  static_assert(std::is_same_v<T, bool> || std::is_same_v<T, uint32_t>,
                "a condition is a bool or a uint32_t");

 public:
  // Sets the value by which the node chooses. Called by one thread of the grid. Once the stream has
  // stopped, it sets false, or a value that matches no case, whatever `value` is.
  GPU_SYNC_INLINE void set(T value) const {
    const bool is_stopped = platform::load(&launch_->state->stopped);
    platform::set_condition(handle_, is_stopped ? kNothing : value);
  }

 private:
  friend struct detail::Parameter<Condition>;

  static constexpr uint32_t kNothing = std::is_same_v<T, bool> ? 0 : ~uint32_t{0};

  // Clears the condition if the stream has stopped. A kernel that has failed may never call `set`,
  // and the graph's loop must end all the same.
  GPU_SYNC_INLINE Condition(const abi::Launch& launch, uint64_t handle)
      : launch_(&launch), handle_(handle) {
    if (block_rank() == 0 && thread_rank() == 0 && detail::stop_requested(launch)) {
      platform::set_condition(handle_, kNothing);
    }
  }

  const abi::Launch* launch_;
  uint64_t handle_;
};

namespace detail {

template <class T>
struct Parameter<Condition<T>> : Description<uint64_t, void, Flag::kCondition> {
  static constexpr const char* kKind =
      std::is_same_v<T, bool> ? "Condition<bool>" : "Condition<u32>";

  GPU_SYNC_INLINE static Condition<T> make(Context& context, const void* wire) {
    return {context.reporter.launch, *static_cast<const uint64_t*>(wire)};
  }
};

}  // namespace detail
}  // namespace gpu_sync
