// Devices, partitions, streams and completions.
#pragma once

#include <optional>
#include <vector>

#include "base.hpp"

namespace gpu_sync::host {

// A piece of work, and all that is ahead of it on its stream. It is empty if a capture has recorded
// the work.
class Completion : public detail::Owned<gpu_sync_completion, gpu_sync_completion_destroy> {
 public:
  using Owned::Owned;

  // Each of these three throws the work's failure.
  void wait() const { detail::check(gpu_sync_completion_wait(get(), kForever.count())); }
  // Returns false if the work has not ended in time.
  [[nodiscard]] bool wait_for(Seconds timeout) const {
    return detail::check_unless(GPU_SYNC_STATUS_TIMED_OUT,
                                gpu_sync_completion_wait(get(), detail::timeout_of(timeout)));
  }
  [[nodiscard]] bool is_done() const {
    return detail::result_of<bool>(gpu_sync_completion_is_done, get());
  }

  void cancel() const { detail::check(gpu_sync_completion_cancel(get())); }

  // Calls `callback(failure)` on a thread of the library's, once the work has ended. `failure` is a
  // `std::optional<Error>`. As on any thread, an exception that leaves the callback ends the
  // program.
  template <class Callback>
  void then(Callback callback) const {
    const auto call = [](void* data, const gpu_sync_report* report) noexcept {
      Callback& callee = *static_cast<Callback*>(data);
      if (report->status == GPU_SYNC_STATUS_OK) {
        callee(std::optional<Error>());
      } else {
        callee(std::optional<Error>(std::in_place, *report));
      }
    };
    detail::check(gpu_sync_completion_then(get(), call, detail::owner_of(std::move(callback))));
  }
};

// A queue of work that runs in order. Its first failure fails all later work, until `acknowledge`.
class Stream : public detail::Owned<gpu_sync_stream, gpu_sync_stream_destroy> {
 public:
  using Owned::Owned;

  // Its `cudaStream_t`.
  CUstream_st* raw() const { return detail::result_of<CUstream_st*>(gpu_sync_stream_raw, get()); }
  uint32_t sms() const { return detail::result_of<uint32_t>(gpu_sync_stream_sms, get()); }

  void synchronize() const { detail::check(gpu_sync_stream_synchronize(get())); }
  // Throws its failure so far, without waiting.
  void check() const { detail::check(gpu_sync_stream_status(get())); }
  void acknowledge() const { detail::check(gpu_sync_stream_acknowledge(get())); }

  Completion completion() const {
    return Completion(detail::result_of<gpu_sync_completion*>(gpu_sync_stream_completion, get()));
  }
  void after(const Completion& work) const {
    detail::check(gpu_sync_stream_after(get(), work.get()));
  }

  // Runs `step()` in stream order, and holds up no other stream. If it throws, the stream fails.
  template <class Step>
  Completion host_step(Step step, Deadline deadline = {}) const {
    struct State {
      Step step;
      std::string failure;
    };
    const auto call = [](void* data) noexcept -> const char* {
      State& state = *static_cast<State*>(data);
      try {
        state.step();
        return nullptr;
      } catch (const std::exception& exception) {
        return (state.failure = exception.what()).c_str();
      } catch (...) {
        return "it threw an exception";
      }
    };
    return Completion(detail::result_of<gpu_sync_completion*>(
        gpu_sync_stream_host_step, get(), call, detail::owner_of(State{std::move(step), {}}),
        deadline));
  }
};

namespace detail {

// For a function to which a null stream means something else.
inline const gpu_sync_stream* required(const Stream& stream) {
  if (!stream) stream.check();
  return stream.get();
}

}  // namespace detail

// Some of a device's SMs.
class Partition : public detail::Owned<gpu_sync_partition, gpu_sync_partition_destroy> {
 public:
  using Owned::Owned;

  Stream stream(uint32_t priority = 0) const {
    return Stream(
        detail::result_of<gpu_sync_stream*>(gpu_sync_stream_create_in_partition, get(), priority));
  }
};

class Device : public detail::Owned<gpu_sync_device, gpu_sync_device_destroy> {
 public:
  using Owned::Owned;

  static Device open(uint32_t ordinal = 0) {
    return Device(detail::result_of<gpu_sync_device*>(gpu_sync_device_open, ordinal));
  }
  // With no GPU, or with `GPU_SYNC_DEVICE=sim`, it opens the simulator.
  static Device open_or_simulate() {
    return Device(detail::result_of<gpu_sync_device*>(gpu_sync_device_open_or_simulate));
  }

  gpu_sync_device_info info() const {
    return detail::info_of<gpu_sync_device_info>(gpu_sync_device_describe, get());
  }

  // `priority` is the number of levels above normal.
  Stream stream(uint32_t priority = 0) const {
    return Stream(detail::result_of<gpu_sync_stream*>(gpu_sync_stream_create, get(), priority));
  }

  // Queues work on a `cudaStream_t` of yours, or on the null stream. The library keeps `owner` for
  // as long as it uses that stream. With no owner, call `reclaim` before you destroy the stream.
  Stream borrow(CUstream_st* raw, std::shared_ptr<void> owner = {}) const {
    return Stream(detail::result_of<gpu_sync_stream*>(
        gpu_sync_stream_borrow, get(), raw,
        owner ? detail::owner_of(std::move(owner)) : gpu_sync_owner{}));
  }

  // Gives a partition of at least each size, and then one of the remaining SMs.
  std::vector<Partition> partition(const std::vector<uint32_t>& sizes) const {
    std::vector<gpu_sync_partition*> made(sizes.size() + 1);
    detail::check(gpu_sync_partitions_create(get(), sizes.data(), sizes.size(), made.data()));
    return std::vector<Partition>(made.begin(), made.end());
  }

  void reclaim() const { detail::check(gpu_sync_device_reclaim(get())); }
  void set_persisting_cache(size_t bytes) const {
    detail::check(gpu_sync_device_set_persisting_cache(get(), bytes));
  }
};

}  // namespace gpu_sync::host
