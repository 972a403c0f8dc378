// Modules, kernels and plans, and all the ways to run one.
#pragma once

#include <array>
#include <functional>

#include "config.hpp"

namespace gpu_sync::host {

// Device memory of your own, for a kernel's `Span<T>`. The library neither keeps it alive nor
// orders its uses.
template <class T>
struct Span {
  T* data;
  size_t size;
};

template <class T>
Span(T*, size_t) -> Span<T>;

namespace detail {

template <class T>
gpu_sync_argument argument(const Span<T>& span) {
  return {std::is_const_v<T> ? GPU_SYNC_ARGUMENT_KIND_CONST_SPAN : GPU_SYNC_ARGUMENT_KIND_SPAN,
          element_of<T>(), const_cast<const std::remove_cv_t<T>*>(span.data), span.size};
}

template <class T>
gpu_sync_argument argument(const T& value) {
  if constexpr (std::is_base_of_v<Resource, T>) {
    return {GPU_SYNC_ARGUMENT_KIND_RESOURCE, {}, value.get(), 0};
  } else if constexpr (std::is_null_pointer_v<T>) {
    return {GPU_SYNC_ARGUMENT_KIND_POINTER, {}, nullptr, 0};
  } else if constexpr (std::is_pointer_v<T>) {
    using Target = std::remove_pointer_t<T>;
    return {std::is_const_v<Target> ? GPU_SYNC_ARGUMENT_KIND_CONST_POINTER
                                    : GPU_SYNC_ARGUMENT_KIND_POINTER,
            element_of<Target>(), const_cast<const std::remove_cv_t<Target>*>(value), 0};
  } else {
    static_assert(std::is_trivially_copyable_v<T> && !std::is_array_v<T>,
                  "a kernel takes only plain values, pointers, spans and resources");
    return {GPU_SYNC_ARGUMENT_KIND_VALUE, element_of<T>(), std::addressof(value), 0};
  }
}

}  // namespace detail

// A plan with its arguments, for a group or a graph. It refers to them, so use it within the same
// statement.
template <size_t kCount>
struct Call {
  operator gpu_sync_call() const { return {plan, arguments.data(), kCount}; }

  const gpu_sync_plan* plan;
  std::array<gpu_sync_argument, kCount> arguments;
};

// A long kernel that can give up SMs between its items. Destroying it unfinished cancels it.
class Job : public detail::Owned<gpu_sync_job, gpu_sync_job_destroy> {
 public:
  using Owned::Owned;

  void resize(Footprint footprint) const { detail::check(gpu_sync_job_resize(get(), footprint)); }
  void pause() const { detail::check(gpu_sync_job_pause(get())); }
  void resume() const { detail::check(gpu_sync_job_resume(get())); }
  void cancel() const { detail::check(gpu_sync_job_cancel(get())); }
  void wait_for_room(Deadline deadline = {}) const {
    detail::check(gpu_sync_job_wait_for_room(get(), deadline));
  }
  gpu_sync_progress progress() const {
    return detail::info_of<gpu_sync_progress>(gpu_sync_job_progress, get());
  }

  void wait() const { detail::check(gpu_sync_job_wait(get(), kForever.count())); }
  // Returns false if it is not done in time.
  [[nodiscard]] bool wait_for(Seconds timeout) const {
    return detail::check_unless(GPU_SYNC_STATUS_TIMED_OUT,
                                gpu_sync_job_wait(get(), detail::timeout_of(timeout)));
  }
};

// Keeps a service off the device.
using Quiesced = detail::Owned<gpu_sync_quiesced, gpu_sync_quiesced_destroy>;

// A kernel that takes a `Request<Message, Answer>`. Destroying it stops it.
template <class Message, class Answer>
class Service : public detail::Owned<gpu_sync_service, gpu_sync_service_destroy> {
 public:
  using Owned::Owned;

  Answer request(const Message& message, Deadline deadline = {}) const {
    Answer answer;
    detail::check(gpu_sync_service_request(get(), &message, element_of<Message>(), &answer,
                                           element_of<Answer>(), deadline));
    return answer;
  }

  [[nodiscard]] Quiesced quiesce(Deadline deadline = {}) const {
    return Quiesced(
        detail::result_of<gpu_sync_quiesced*>(gpu_sync_service_quiesce, get(), deadline));
  }
};

// Proof that a kernel can run in one shape. Each argument must have its parameter's exact type:
// `3u` for a `uint32_t`.
class Plan : public detail::Owned<gpu_sync_plan, gpu_sync_plan_destroy> {
 public:
  using Owned::Owned;

  gpu_sync_plan_info info() const {
    return detail::info_of<gpu_sync_plan_info>(gpu_sync_plan_describe, get());
  }

  template <class... Arguments>
  [[nodiscard]] Call<sizeof...(Arguments)> call(const Arguments&... arguments) const {
    return {get(), {detail::argument(arguments)...}};
  }

  template <class... Arguments>
  Completion launch(const Arguments&... arguments) const {
    return queue(call(arguments...), nullptr);
  }

  template <class... Arguments>
  Completion launch_on(const Stream& stream, const Arguments&... arguments) const {
    return queue(call(arguments...), detail::required(stream));
  }

  template <class... Arguments>
  [[nodiscard]] Job start_job(const Arguments&... arguments) const {
    return Job(start<gpu_sync_job>(gpu_sync_job_start, call(arguments...)));
  }

  template <class Message, class Answer, class... Arguments>
  [[nodiscard]] Service<Message, Answer> start_service(const Arguments&... arguments) const {
    return Service<Message, Answer>(
        start<gpu_sync_service>(gpu_sync_service_start, call(arguments...)));
  }

 private:
  static Completion queue(const gpu_sync_call& call, const gpu_sync_stream* stream) {
    return Completion(detail::result_of<gpu_sync_completion*>(gpu_sync_launch, &call, stream));
  }

  template <class Started, class Function>
  static Started* start(Function function, const gpu_sync_call& call) {
    return detail::result_of<Started*>(function, &call);
  }
};

class Kernel : public detail::Owned<gpu_sync_kernel, gpu_sync_kernel_destroy> {
 public:
  using Owned::Owned;

  gpu_sync_kernel_info info() const {
    return detail::info_of<gpu_sync_kernel_info>(gpu_sync_kernel_describe, get());
  }

  // Checks everything about a launch but its arguments. Leave `site` out.
  Plan plan(const Stream& stream, const Config& config, Deadline site = {}) const {
    const gpu_sync_config raw = config.raw(site);
    return Plan(detail::result_of<gpu_sync_plan*>(gpu_sync_plan_create, get(), stream.get(), &raw));
  }
};

// What a plain `__global__` function does that its symbol cannot say. Combine them with `|`.
enum Behaviour : unsigned {
  kWaits = 1,        // It may spin until another kernel, the host or one of its own blocks acts.
  kCooperative = 2,  // It calls `grid.sync()`.
  kDependent = 4,    // It calls `cudaGridDependencySynchronize`.
  kLaunchesChildren = 8,  // It has `<<<>>>` launches.
};

class Module : public detail::Owned<gpu_sync_module, gpu_sync_module_destroy> {
 public:
  Module(const Device& device, const gpu_sync_image& image)
      : Owned(make(gpu_sync_module_load, device.get(), &image)) {}

  // Finds a `GPU_SYNC_KERNEL`, or a plain `__global__` function that has no `Behaviour`.
  Kernel kernel(const std::string& name) const {
    return Kernel(
        detail::result_of<gpu_sync_kernel*>(gpu_sync_kernel_find, get(), name.c_str(), nullptr));
  }

  // `parameters` is its parameter list, such as "float* x, int n". An `extern "C"` symbol has no
  // types.
  Kernel foreign(const std::string& name, unsigned behaviour,
                 const char* parameters = nullptr) const {
    const gpu_sync_foreign described{
        sizeof(gpu_sync_foreign),      parameters,
        (behaviour & kWaits) != 0,     (behaviour & kCooperative) != 0,
        (behaviour & kDependent) != 0, (behaviour & kLaunchesChildren) != 0};
    return Kernel(
        detail::result_of<gpu_sync_kernel*>(gpu_sync_kernel_find, get(), name.c_str(), &described));
  }
};

// Plans whose kernels start together, and so may wait for each other.
class Group : public detail::Owned<gpu_sync_group, gpu_sync_group_destroy> {
 public:
  Group(const Stream& stream, const std::vector<std::reference_wrapper<const Plan>>& plans)
      : Owned(of(stream, plans)) {}

  // Takes a `call` of each plan, in order.
  Completion launch(const std::vector<gpu_sync_call>& calls) const {
    return Completion(detail::result_of<gpu_sync_completion*>(gpu_sync_group_launch, get(),
                                                              calls.data(), calls.size()));
  }

 private:
  static Owned of(const Stream& stream,
                  const std::vector<std::reference_wrapper<const Plan>>& plans) {
    std::vector<const gpu_sync_plan*> members;
    for (const Plan& plan : plans) members.push_back(plan.get());
    return make(gpu_sync_group_create, stream.get(), members.data(), members.size());
  }
};

// Launches that are replayed in order, as one CUDA graph.
class Graph : public detail::Owned<gpu_sync_graph, gpu_sync_graph_destroy> {
 public:
  Graph(const Stream& stream, const std::vector<gpu_sync_call>& calls)
      : Owned(make(gpu_sync_graph_create, stream.get(), calls.data(), calls.size())) {}

  Completion replay() const {
    return Completion(detail::result_of<gpu_sync_completion*>(gpu_sync_graph_replay, get()));
  }
};

}  // namespace gpu_sync::host
