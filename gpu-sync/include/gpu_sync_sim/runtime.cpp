// The simulator's runtime, which is linked into every image that is built for the host. Unlike the
// kernels, it is compiled without the instrumentation that counts steps.
#include <cstdio>
#include <cstring>

#include "machine.hpp"

namespace gpu_sync::sim {

Machine machine = {kVersion, {}, INT64_MAX, 0, nullptr, nullptr, {}};

uint64_t request(Request what, uint64_t value, uint32_t mask, uint32_t lane) {
  const void* self = machine.fiber;
  const uint64_t reply = machine.suspend(self, what, value, mask, lane);
  machine.fiber = self;
  return reply;
}

template <class Bits>
static bool swap_bits(void* word, const void* expected, const void* value) {
  constexpr int kBusDelay = 100;
  const Bits seen = __atomic_load_n(static_cast<Bits*>(word), __ATOMIC_RELAXED);
  if (std::memcmp(&seen, expected, sizeof seen) != 0) return false;
  for (int step = 0; step < kBusDelay; ++step) asm volatile("");
  __atomic_store_n(static_cast<Bits*>(word), *static_cast<const Bits*>(value), __ATOMIC_RELAXED);
  return true;
}

bool swap_across_bus(void* word, const void* expected, const void* value, uint32_t bytes) {
  return (bytes == 2   ? swap_bits<uint16_t>
          : bytes == 4 ? swap_bits<uint32_t>
                       : swap_bits<uint64_t>)(word, expected, value);
}

}  // namespace gpu_sync::sim

using gpu_sync::sim::Machine;
using gpu_sync::sim::machine;
using gpu_sync::sim::Request;
using gpu_sync::sim::request;

extern "C" {

// The two exported symbols. From them the simulator finds the rest, and the `__shared__` variables.
[[gnu::visibility("default")]] Machine* gpu_sync_sim_machine() { return &machine; }
[[gnu::visibility("default")]] thread_local char gpu_sync_sim_shared_anchor;

// `-fsanitize-coverage=trace-pc` calls this in every basic block of a kernel, so the simulator can
// preempt any loop.
void __sanitizer_cov_trace_pc() {
  char on_stack;
  if (reinterpret_cast<uintptr_t>(&on_stack) < machine.stack_limit) {
    request(Request::kStackOverflow);
  } else if (--machine.steps_left < 0) {
    request(Request::kPreempt);
  }
}

// Replaces the C library's, which would end the process.
void __assert_fail(const char* condition, const char* file, unsigned line, const char*) {
  char message[512];
  std::snprintf(message, sizeof message, "`%s` at %s:%u", condition, file, line);
  request(Request::kAssert, reinterpret_cast<uintptr_t>(message));
}

}  // extern "C"
