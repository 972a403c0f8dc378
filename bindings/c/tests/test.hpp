// What the tests of the C++ header share. They launch the kernels of the Rust API's examples.
#pragma once

#include <gpu_sync.hpp>

using namespace gpu_sync::host;
using namespace std::chrono_literals;
using Floats = std::vector<float>;
using Words = std::vector<uint32_t>;

struct Rig {
  Plan plan(const char* kernel, const Config& config = Config::blocks(1, 32)) const {
    return native.kernel(kernel).plan(stream, config);
  }

  const Device& device;
  const Module& native;
  const Module& foreign;
  const Stream& stream;
};

bool add_test(const char* name, void (*body)(const Rig&));

#define TEST(name)                                           \
  static void name(const Rig&);                              \
  static const bool name##_is_added = add_test(#name, name); \
  static void name(const Rig& rig)

#define CHECK(...)    \
  if (!(__VA_ARGS__)) \
  throw std::logic_error(__FILE__ ":" + std::to_string(__LINE__) + ": " #__VA_ARGS__)

// Returns the error of a call that must fail with that status and a message that holds `text`.
template <class Body>
Error failure(gpu_sync_status status, const std::string& text, Body body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.status() == status && std::string(error.what()).find(text) != std::string::npos)
      return error;
    throw;
  }
  throw std::logic_error("no error said: " + text);
}

#define FAILS(status, text, ...) \
  failure(GPU_SYNC_STATUS_##status, text, [&] { (void)(__VA_ARGS__); })
