// Errors, times, element types and ownership.
#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>

#include "../../gpu_sync.h"

struct __half;
struct __nv_bfloat16;

namespace gpu_sync::host {

// A call that has failed.
class Error : public std::runtime_error {
 public:
  explicit Error(const gpu_sync_report& report)
      : std::runtime_error(report.message), copy_(std::make_shared<const Copy>(report)) {}

  gpu_sync_status status() const { return report().status; }
  // Its strings last as long as this error.
  const gpu_sync_report& report() const { return copy_->report; }

 private:
  struct Copy {
    explicit Copy(const gpu_sync_report& original) : report(original) {
      std::string* next = strings;
      for (const char** text :
           {&report.message, &report.file, &report.kernel, &report.wait, &report.deadlock}) {
        *text = (*next++ = *text).c_str();
      }
    }

    gpu_sync_report report;
    std::string strings[5];
  };

  // Shared, since copying an exception must not throw.
  std::shared_ptr<const Copy> copy_;
};

// A wait in a kernel has passed its deadline, or can never end.
class Stalled : public Error {
 public:
  using Error::Error;
};

using Seconds = std::chrono::duration<double>;
inline constexpr Seconds kForever{std::numeric_limits<double>::infinity()};

// How long a wait may last: any `std::chrono` duration, `kForever`, or by default 60 seconds. A
// report on the host's own wait names the line that made it.
struct Deadline : gpu_sync_deadline {
  Deadline(const char* file_name = __builtin_FILE(), uint32_t line_number = __builtin_LINE())
      : gpu_sync_deadline{0, file_name, line_number} {}

  template <class Rep, class Period>
  Deadline(std::chrono::duration<Rep, Period> time, const char* file_name = __builtin_FILE(),
           uint32_t line_number = __builtin_LINE())
      : gpu_sync_deadline{Seconds(time).count(), file_name, line_number} {
    // In C, 0 means the default.
    if (seconds == 0) seconds = std::numeric_limits<double>::min();
  }
};

template <class T>
constexpr gpu_sync_element element_of() {
  using Plain = std::remove_cv_t<T>;
  if constexpr (std::is_void_v<Plain>) {
    return {GPU_SYNC_CLASS_OTHER, 0};
  } else {
    constexpr bool is_integer = std::is_integral_v<Plain> && !std::is_same_v<Plain, char>;
    constexpr bool is_float = std::is_floating_point_v<Plain> || std::is_same_v<Plain, __half>;
    return {is_integer ? std::is_signed_v<Plain> ? GPU_SYNC_CLASS_SIGNED : GPU_SYNC_CLASS_UNSIGNED
            : is_float ? GPU_SYNC_CLASS_FLOAT
            : std::is_same_v<Plain, __nv_bfloat16> ? GPU_SYNC_CLASS_BFLOAT
                                                   : GPU_SYNC_CLASS_OTHER,
            sizeof(T)};
  }
}

namespace detail {

template <class T>
T sized() {
  T value{};
  value.size = sizeof(T);
  return value;
}

[[noreturn]] inline void throw_last_report() {
  auto report = sized<gpu_sync_report>();
  gpu_sync_last_report(&report);
  if (report.status == GPU_SYNC_STATUS_STALLED) throw Stalled(report);
  throw Error(report);
}

// It saturates, so that a wild count is refused.
template <class T>
size_t bytes_of(size_t count) {
  return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
}

// A time that has passed already, as `end - now` may have, is no time to wait.
inline double timeout_of(Seconds time) { return time.count() < 0 ? 0 : time.count(); }

inline void check(gpu_sync_status status) {
  if (status != GPU_SYNC_STATUS_OK) throw_last_report();
}

// Returns false for `expected`, and throws for any other failure.
inline bool check_unless(gpu_sync_status expected, gpu_sync_status status) {
  if (status != expected) check(status);
  return status != expected;
}

// Calls a function whose last parameter is its result.
template <class Result, class Function, class... Arguments>
Result result_of(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

template <class Info, class Function, class Object>
Info info_of(Function describe, const Object* object) {
  auto info = sized<Info>();
  check(describe(object, &info));
  return info;
}

// Moves `value` to the heap, until the library releases it.
template <class T>
gpu_sync_owner owner_of(T value) {
  return {new T(std::move(value)), [](void* data) { delete static_cast<T*>(data); }};
}

template <class T, void (*kDestroy)(T*)>
class Owned {
 public:
  // Takes over an object from the C interface.
  explicit Owned(T* object = nullptr) : object_(object) {}

  T* get() const { return object_.get(); }
  explicit operator bool() const { return object_ != nullptr; }
  // Destroys the object now.
  void reset() { object_.reset(); }

 protected:
  // Calls a function whose last parameter is a new object.
  template <class Function, class... Arguments>
  static Owned make(Function function, Arguments... arguments) {
    return Owned(result_of<T*>(function, arguments...));
  }

 private:
  struct Destroy {
    void operator()(T* object) const { kDestroy(object); }
  };

  std::unique_ptr<T, Destroy> object_;
};

}  // namespace detail
}  // namespace gpu_sync::host
