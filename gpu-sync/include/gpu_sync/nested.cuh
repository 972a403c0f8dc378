// `Launcher`: dynamic parallelism, in which a kernel launches child grids and continuations.
#pragma once

#include "kernel.cuh"

namespace gpu_sync {
namespace detail {

// The entry of a child grid. CUDA's device runtime loses a parameter that is aligned to more than
// 16 bytes. So such a parameter travels as plain bytes, and the child makes an aligned copy.
template <auto kFunction>
struct Child {
  using Body = Entry<decltype(kFunction)>;
  using Aligned = typename Body::Parameters;
  using Wire = std::conditional_t<alignof(Aligned) <= 16, Aligned, Bytes<sizeof(Aligned), 16>>;

  template <class... Args>
  GPU_SYNC_INLINE static Wire pack(const abi::Launch& launch, const Args&... args) {
    return bit_cast<Wire>(Body::pack(launch, args...));
  }

  GPU_SYNC_INLINE static void run(const Wire& wire) {
    if constexpr (std::is_same_v<Wire, Aligned>) {
      Body::template run<kFunction>(wire);
    } else {
      Body::template run<kFunction>(bit_cast<Aligned>(wire));
    }
  }
};

}  // namespace detail

// The shape of a child grid: `{blocks, threads}`, or with up to 48 KiB of dynamic shared memory.
struct ChildGrid {
  GPU_SYNC_INLINE ChildGrid(dim3 blocks, dim3 threads, uint32_t shared_bytes = 0,
                            Site site = Site::here())
      : blocks(blocks), threads(threads), shared_bytes(shared_bytes), site(site) {}

  dim3 blocks;
  dim3 threads;
  uint32_t shared_bytes;
  Site site;
};

// Launches `__device__` functions as grids. They take values, spans and a `Launcher`, and need no
// GPU_SYNC_KERNEL. Build the image with `device_link(true)`.
//
// Each call is made by one thread, and the new grid sees what that thread could see. A call returns
// false if it has launched nothing: either the launch failed, which stops the stream, or the stream
// had already stopped. The host gets an error either way, so the caller may ignore the result.
class Launcher : detail::DeviceOnly {
 public:
  // Launches a child, which may start at once. The caller's launch is not complete until the child
  // has ended.
  template <auto kFunction, class... Args>
  GPU_SYNC_INLINE bool launch(const ChildGrid& grid, const Args&... args) const {
    return start<kFunction>(grid, false, args...);
  }

  // Launches a continuation (a tail launch). It starts once the caller's whole grid has ended, with
  // all its descendants, and sees what they wrote. A grid's continuations run one after another.
  template <auto kFunction, class... Args>
  GPU_SYNC_INLINE bool then(const ChildGrid& grid, const Args&... args) const {
    return start<kFunction>(grid, true, args...);
  }

 private:
  friend struct detail::Parameter<Launcher>;

  GPU_SYNC_INLINE explicit Launcher(detail::Reporter& reporter) : reporter_(&reporter) {}

  template <auto kFunction, class... Args>
  GPU_SYNC_INLINE bool start(const ChildGrid& grid, bool is_tail, const Args&... args) const {
    const abi::Launch& launch = reporter_->launch;
    if (!detail::stop_requested(launch)) {
      const uint32_t error = platform::launch_child<detail::Child<kFunction>>(
          grid.blocks, grid.threads, grid.shared_bytes, is_tail,
          detail::Child<kFunction>::pack(launch, args...));
      if (error == 0) return true;
      reporter_->fault(abi::Fault::kLaunch, grid.site, error, 0);
    }
    atomicAdd_system(&reporter_->report().lost_launches, 1ull);
    return false;
  }

  detail::Reporter* reporter_;
};

namespace detail {

template <>
struct Parameter<Launcher> : Description<void, void, Flag::kLauncher> {
  static constexpr const char* kKind = "Launcher";
  static constexpr bool kCanBePacked = true;

  GPU_SYNC_INLINE static Launcher make(Context& context, const void*) {
    return Launcher(context.reporter);
  }

  GPU_SYNC_INLINE static void pack(void*, const Launcher&) {}
};

}  // namespace detail
}  // namespace gpu_sync
