// Small types that most of the other headers use.
#pragma once

#include <cstring>

#include "../site.cuh"
#include "platform.cuh"

namespace gpu_sync::detail {

using platform::Order;
using platform::Scope;

// A base of the types that only a kernel's entry can construct. Its assignment operator makes any
// struct that holds one not trivially copyable, so that such a struct cannot be a parameter that
// the host fills with bytes. The copy constructor is trivial, so copies still travel in registers.
struct DeviceOnly {
  DeviceOnly() = default;
  DeviceOnly(const DeviceOnly&) = default;
  GPU_SYNC_INLINE DeviceOnly& operator=(const DeviceOnly&) { return *this; }
};

// An index with its source location. `operator[]` cannot take a `Site` as a default argument, so
// the conversion to this type does.
struct Index {
  GPU_SYNC_INLINE Index(size_t value, Site site = Site::here()) : value(value), site(site) {}

  size_t value;
  Site site;
};

// Defined in parameter.cuh. Each primitive makes it a friend, so that it alone can construct one.
template <class T>
struct Parameter;

template <class To, class From>
GPU_SYNC_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <size_t kSize, size_t kAlignment>
struct alignas(kAlignment) Bytes {
  unsigned char bytes[kSize];
};

}  // namespace gpu_sync::detail
