// Describes a plain `__global__` function to the simulator. The files that gpu-sync-build generates
// for `foreign_file` use it.
#pragma once

#include <array>
#include <utility>

#include "machine.hpp"

// `id` is unique in the image. The rest names the kernel, and may hold commas.
#define GPU_SYNC_FOREIGN_KERNEL(id, ...)                \
  extern "C" constexpr auto gpu_sync_sim_foreign_##id = \
      ::gpu_sync::sim::Foreign<(__VA_ARGS__)>::record()

namespace gpu_sync::sim {

template <class... Parameters>
constexpr auto lay_out(void (*)(Parameters...)) {
  std::array<ParameterRecord, sizeof...(Parameters)> layout = {};
  uint32_t index = 0, end = 0;
  [[maybe_unused]] const auto add = [&](uint32_t size, uint32_t alignment) {
    const uint32_t offset = (end + alignment - 1) / alignment * alignment;
    layout[index++] = {offset, size};
    end = offset + size;
  };
  (add(sizeof(Parameters), alignof(Parameters)), ...);
  return layout;
}

template <auto kKernel>
struct Foreign {
  static constexpr auto kLayout = lay_out(kKernel);

  static constexpr ForeignRecord<decltype(kKernel)> record() {
    return {kKernel, &entry, kLayout.data(), kLayout.size(), __CUDA_ARCH__ / 10};
  }

  static void entry(const void* parameters) {
    call(kKernel, static_cast<const char*>(parameters), std::make_index_sequence<kLayout.size()>());
  }

  template <class... Parameters, size_t... kIndices>
  static void call(void (*)(Parameters...), const char* bytes, std::index_sequence<kIndices...>) {
    kKernel(*reinterpret_cast<const Parameters*>(bytes + kLayout[kIndices].offset)...);
  }
};

}  // namespace gpu_sync::sim
