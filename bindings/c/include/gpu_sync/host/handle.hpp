// Deadlines for `__global__` functions that you launch yourself. gpu_sync/handle.cuh has the
// kernel's side.
#pragma once

#include <cstring>

#include "config.hpp"

#ifdef __CUDACC__
#include "../handle.cuh"
#endif

namespace gpu_sync::host {

// Pass it to the kernel, on the stream that it was made for. A stall fails that stream. It may be
// destroyed once the last launch or replay has been queued.
class Handle : public detail::Owned<gpu_sync_handle, gpu_sync_handle_destroy> {
 public:
  // For `GPU_SYNC_WATCH`, in a kernel of any shape. Reports call the kernel `name`.
  static Handle watch(const Stream& stream, const std::string& name, Deadline deadline = {}) {
    return Handle(make(gpu_sync_handle_create_watch, stream.get(), name.c_str(), deadline));
  }

  // For `GPU_SYNC_GRID`. It checks that the cooperative grid of `config` fits.
  static Handle grid(const Stream& stream, CUfunc_st* function, const Config& config) {
    const gpu_sync_config raw = config.raw();
    return Handle(make(gpu_sync_handle_create_grid, stream.get(), function, &raw));
  }

  // The kernel's argument, for a launcher that takes its address.
  const gpu_sync_raw_handle& raw() const { return info_.raw; }
  const gpu_sync_handle_info& info() const { return info_; }

  // Waits for all that is queued on its stream, and throws that stream's failure.
  void wait() const { detail::check(gpu_sync_handle_wait(get())); }
  void cancel() const { detail::check(gpu_sync_handle_cancel(get())); }

#ifdef __CUDACC__
  // The stream's device must be the runtime's current one.
  template <class... Parameters>
  static Handle grid(const Stream& stream, void (*kernel)(Parameters...), const Config& config) {
    cudaFunction_t function = nullptr;
    const cudaError_t error = cudaGetFuncBySymbol(&function, reinterpret_cast<const void*>(kernel));
    if (error != cudaSuccess) {
      const std::string message =
          std::string("cannot find the kernel: ") + cudaGetErrorString(error);
      auto report = detail::sized<gpu_sync_report>();
      report.status = GPU_SYNC_STATUS_DRIVER_ERROR;
      report.file = report.kernel = report.wait = report.deadlock = "";
      report.message = message.c_str();
      throw Error(report);
    }
    return grid(stream, function, config);
  }

  // The one shape to launch a grid in.
  dim3 blocks() const { return {info_.blocks[0], info_.blocks[1], info_.blocks[2]}; }
  dim3 threads() const { return {info_.threads[0], info_.threads[1], info_.threads[2]}; }
  size_t shared_memory() const { return info_.shared_memory; }

  // The result would outlive the state that it refers to.
  operator gpu_sync::Handle() const&& = delete;
  operator gpu_sync::Handle() const& {
    static_assert(sizeof(gpu_sync::Handle) == sizeof(gpu_sync_raw_handle));
    // One that has been moved from or reset throws here, and not in the kernel.
    if (!*this) wait();
    gpu_sync::Handle handle;
    std::memcpy(&handle, &info_.raw, sizeof(handle));
    return handle;
  }
#endif

 private:
  explicit Handle(Owned made)
      : Owned(std::move(made)),
        info_(detail::info_of<gpu_sync_handle_info>(gpu_sync_handle_describe, get())) {}

  gpu_sync_handle_info info_;
};

}  // namespace gpu_sync::host
