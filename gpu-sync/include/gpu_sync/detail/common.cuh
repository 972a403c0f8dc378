// Small types that most of the other headers use.
#pragma once

#include "../site.cuh"
#include "platform.cuh"

namespace gpu_sync::detail {

using platform::Order;
using platform::Scope;

// A base of each type that only the entry can make. Its assignment keeps a struct that holds one
// from passing for plain bytes, which the host could send. Copies still travel in registers.
struct DeviceOnly {
  DeviceOnly() = default;
  DeviceOnly(const DeviceOnly&) = default;
  GPU_SYNC_INLINE DeviceOnly& operator=(const DeviceOnly&) { return *this; }
};

// An index that knows where it was written: `operator[]` can have no default argument.
struct Index {
  GPU_SYNC_INLINE Index(size_t value, Site site = Site::here()) : value(value), site(site) {}

  size_t value;
  Site site;
};

template <class T>
struct Parameter;

template <size_t kSize, size_t kAlignment>
struct alignas(kAlignment) Bytes {
  unsigned char bytes[kSize];
};

}  // namespace gpu_sync::detail
