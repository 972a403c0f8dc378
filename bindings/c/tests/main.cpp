#include <cstdio>
#include <map>

#include "foreign_image.h"
#include "native_image.h"
#include "test.hpp"

static auto& tests() {
  static std::map<std::string, void (*)(const Rig&)> all;
  return all;
}

bool add_test(const char* name, void (*body)(const Rig&)) {
  return tests().emplace(name, body).second;
}

int main() {
  const Device device = Device::open_or_simulate();
  const Module native(device, native_image);
  const Module foreign(device, foreign_image);
  size_t failures = 0;
  for (const auto& [name, body] : tests()) {
    try {
      body({device, native, foreign, device.stream()});
    } catch (const std::exception& exception) {
      std::printf("%s failed: %s\n", name.c_str(), exception.what());
      ++failures;
    }
  }
  std::printf("%zu of %zu tests failed\n", failures, tests().size());
  return failures != 0;
}
