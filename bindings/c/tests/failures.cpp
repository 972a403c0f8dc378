#include <sanitizer/lsan_interface.h>

#include <future>
#include <thread>

#include "test.hpp"

TEST(a_stall_names_its_line_and_is_sticky) {
  const Plan plan = rig.plan("skip_barrier", Config::cooperative(3, 32).deadline(200ms));
  const Error error = FAILS(STALLED, "2 of 3 blocks arrived", plan.launch(1u).wait());
  // The thread's next failure must not change it.
  FAILS(INVALID_ARGUMENT, "null", Completion().wait());
  const gpu_sync_report& report = error.report();
  CHECK(std::string(report.file) == "native.cu" && report.line > 0 && report.deadline == 0.2);
  CHECK(std::string(report.kernel) == "skip_barrier" && std::string(report.wait) == "Barrier");
  CHECK(report.absent_count == 1 && report.absent[0] == 1 && report.block == -1);

  bool is_stall = false;
  try {
    rig.stream.check();
  } catch (const Stalled&) {
    is_stall = true;
  }
  CHECK(is_stall);
  rig.stream.acknowledge();
  plan.launch(9u).wait();
}

TEST(an_unchanged_kernel_has_a_deadline) {
  const Kernel spin = rig.foreign.foreign("spin", kWaits, "volatile int* flag");
  const Buffer<int> flag(rig.stream, 1);
  const Plan plan = spin.plan(rig.stream, Config::blocks(1, 1).deadline(20ms));
  const Error error = FAILS(STALLED, "byte 0 of `flag`", plan.launch(flag).wait());
  CHECK(std::string(error.report().file) == "foreign.cu" && error.report().thread == 0);
  CHECK(error.report().address == reinterpret_cast<uintptr_t>(flag.data()));
  CHECK(*plan.info().why_unbounded == 0);
  CHECK(*spin.plan(rig.stream, Config::blocks(1, 1).bound_waits(false)).info().why_unbounded != 0);
}

TEST(a_bad_index_fails_whoever_reads_the_output) {
  const Buffer<float> x(rig.stream, 2), y(rig.stream, 3);
  rig.plan("axpy").launch(1.0f, x, y);
  const Error error = FAILS(BAD_INDEX, "`axpy`", y.download(rig.device.stream()));
  CHECK(error.report().index == 2 && error.report().capacity == 2);
}

TEST(a_waiter_times_out_and_is_cancelled) {
  const auto [never, listener] = host_signals(rig.stream);
  const Completion launch =
      rig.plan("double_when_ready").launch(listener, Buffer<float>(rig.stream, 1));
  CHECK(!launch.wait_for(1ms) && !launch.is_done() && rig.device.info().live_waiters == 1);
  std::promise<gpu_sync_status> told;
  std::future<gpu_sync_status> status = told.get_future();
  launch.then([told = std::move(told)](std::optional<Error> failure) mutable {
    told.set_value(failure ? failure->status() : GPU_SYNC_STATUS_OK);
  });
  launch.cancel();
  CHECK(status.get() == GPU_SYNC_STATUS_CANCELLED);
}

TEST(the_hosts_own_wait_names_its_line) {
  const auto signals = host_signals(rig.stream);
  const Error error = FAILS(EXPIRED, "failures.cpp", signals.second.wait(0, 1, 0ms));
  CHECK(error.report().line == __LINE__ - 1);
}

TEST(a_step_that_throws_fails_its_stream_and_skips_later_ones) {
  rig.stream.host_step([] { throw std::runtime_error("the disk is full"); });
  bool has_run = false;
  rig.stream.host_step([&] { has_run = true; });
  FAILS(STEP_FAILED, "the disk is full", rig.stream.synchronize());
  rig.stream.acknowledge();
  CHECK(!has_run);
}

TEST(a_handle_is_cancelled_and_used_again) {
  const Handle handle = Handle::watch(rig.stream, "theirs", 1s);
  handle.wait();
  CHECK(handle.raw().words[0] != 0 && handle.info().blocks[0] == 0);
  handle.cancel();
  FAILS(CANCELLED, "cancelled", handle.wait());
  rig.stream.acknowledge();
  handle.wait();
  FAILS(INVALID_ARGUMENT, "`function` is null",
        Handle::grid(rig.stream, nullptr, Config::largest(32)));
}

TEST(a_call_from_a_late_destructor_still_has_its_report) {
  struct Late {
    ~Late() {
#ifdef __SANITIZE_ADDRESS__
      // The library cannot free this report.
      const __lsan::ScopedDisabler may_leak;
#endif
      try {
        rig.native.kernel("absent");
      } catch (const Error& error) {
        status = error.status();
      }
    }

    const Rig& rig;
    gpu_sync_status& status;
  };
  gpu_sync_status status = GPU_SYNC_STATUS_OK;
  std::thread([&] {
    // The library's own variables are made after this one, and so are destroyed before it.
    thread_local const Late late{rig, status};
    FAILS(WRONG_ARGUMENTS, "absent", rig.native.kernel("absent"));
  }).join();
  CHECK(status == GPU_SYNC_STATUS_WRONG_ARGUMENTS);
}
