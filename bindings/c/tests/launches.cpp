#include "test.hpp"

TEST(a_launch_takes_values_buffers_and_spans) {
  auto x = Buffer<float>::upload(rig.stream, {1, 2});
  auto y = Buffer<float>::upload(rig.stream, {10, 20});
  const Plan axpy = rig.plan("axpy");
  axpy.launch(2.0f, x, y);
  axpy.launch(1.0f, Span<const float>{x.data(), 2}, Span{y.data(), 2});
  CHECK(y.download(rig.stream) == Floats{13, 26});
}

TEST(wrong_arguments_are_named_and_queue_nothing) {
  auto x = Buffer<float>::upload(rig.stream, {1});
  const Plan scale = rig.plan("scale");
  FAILS(WRONG_ARGUMENTS, "`argument 1` is double, but the kernel takes float",
        scale.launch(2.0, x));
  FAILS(WRONG_ARGUMENTS, "takes 2", scale.launch(2.0f));
  FAILS(WRONG_ARGUMENTS, "an array of int32_t", scale.launch(2.0f, Buffer<int>(rig.stream, 1)));
  FAILS(WRONG_ARGUMENTS, "read-only", scale.launch(2.0f, Span<const float>{x.data(), 1}));
  FAILS(INVALID_ARGUMENT, "needs a length", scale.launch(2.0f, x.data()));
  FAILS(INVALID_ARGUMENT, "`stream` is null", scale.launch_on(Stream(), 2.0f, x));
  FAILS(WRONG_ARGUMENTS, "normalize", rig.native.kernel("normalise"));
  CHECK(x.download(rig.stream) == Floats{1});
}

TEST(a_foreign_kernel_takes_pointers_and_buffers) {
  auto x = Buffer<float>::upload(rig.stream, {1, 2});
  const Kernel kernel = rig.foreign.kernel("ops::scale<float>");
  CHECK(std::string(kernel.info().parameters) == "float*, int32_t, int32_t");
  CHECK(std::string(kernel.info().spin_loops) == "no spin loops");
  const Plan scale = kernel.plan(rig.stream, Config::covering(2, 32));
  scale.launch(x.data(), 2, 2);
  scale.launch(x, 3, 1);
  scale.launch(nullptr, 3, 0);
  FAILS(WRONG_ARGUMENTS, "read-only", scale.launch(static_cast<const float*>(x.data()), 2, 2));
  CHECK(x.download(rig.stream) == Floats{6, 4});
}

TEST(a_plan_has_its_shape_and_attributes) {
  const Buffer<float> x(rig.stream, 64);
  const Config config = Config::largest({8, 4}).shared_memory(1024).priority(1).carve_out(50);
  const gpu_sync_plan_info info = rig.plan("normalize", config).info();
  CHECK(info.blocks[0] == info.capacity && info.threads[1] == 4 && info.shared_memory == 1024);
  CHECK(rig.plan("normalize", Config::one_block_per_sm(32)).info().blocks[0] == rig.stream.sms());
  FAILS(INVALID_PLAN, "101%", rig.plan("normalize", config.carve_out(101)));
  FAILS(INVALID_PLAN, "clusters", rig.plan("scale", Config::blocks(3, 32).cluster(2)));
  FAILS(INVALID_PLAN, "fraction",
        rig.plan("normalize", config.access_window(x, GPU_SYNC_CACHING_STREAMING, 2)));
  FAILS(INVALID_PLAN, "`scale`", rig.plan("scale", Config::blocks({2, 0}, 32)));
  FAILS(INVALID_PLAN, "`normalize`", rig.plan("normalize", Config::one_block_on_each_of(0, 32)));
  const Error error =
      FAILS(DOES_NOT_FIT, "`normalize`", rig.plan("normalize", Config::cooperative(1 << 20, 32)));
  CHECK(error.report().blocks == 1 << 20 && error.report().capacity >= rig.stream.sms());
}

TEST(a_launch_goes_to_a_borrowed_stream_which_keeps_its_owner) {
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> is_kept = owner;
  auto x = Buffer<float>::upload(rig.stream, {3, 4});
  {
    const Stream null_stream = rig.device.borrow(nullptr, std::move(owner));
    rig.plan("normalize", Config::cooperative(2, 32)).launch_on(null_stream, x);
    CHECK(x.download(null_stream) == Floats{0.6f, 0.8f} && !is_kept.expired());
  }
  rig.stream.synchronize();
  rig.device.reclaim();
  CHECK(is_kept.expired());
}

TEST(adopted_memory_is_kept_until_its_work_has_ended) {
  const auto memory = std::make_shared<Buffer<float>>(Buffer<float>::upload(rig.stream, {1}));
  bool is_released = false;
  std::shared_ptr<float> pointer(memory->data(), [&](float*) { is_released = true; });
  const auto [ready, listener] = host_signals(rig.stream);
  rig.plan("double_when_ready").launch(listener, Buffer<float>(rig.device, std::move(pointer), 1));
  CHECK(!is_released);
  ready.notify();
  CHECK(memory->download(rig.stream) == Floats{2});
  rig.device.reclaim();
  CHECK(is_released);
}

TEST(a_buffer_is_copied_in_parts) {
  Buffer<uint32_t> words(rig.stream, 4);
  uint32_t part[] = {1, 2};
  words.write(rig.stream, part, 2, 1);
  words.read(rig.stream, part, 2, 2);
  CHECK(part[0] == 2 && part[1] == 0);
  FAILS(INVALID_ARGUMENT, "not within", words.write(rig.stream, part, 2, 3));
  FAILS(INVALID_ARGUMENT, "not within", words.write(rig.stream, part, 1, size_t{1} << 62));
}
