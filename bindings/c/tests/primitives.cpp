#include "test.hpp"

TEST(signals_pass_between_kernels_streams_and_the_host) {
  const Stream other = rig.device.stream();
  auto x = Buffer<float>::upload(rig.stream, {1});
  const auto signals_on_device = signals(rig.stream);
  const auto& [notifier, listener] = signals_on_device;
  rig.plan("double_when_ready").launch(listener, x);
  rig.plan("notify").launch_on(other, notifier);
  CHECK(x.download(rig.stream) == Floats{2});
  notifier.reset_on(rig.stream);
  FAILS(INVALID_ARGUMENT, "that the host can use", signals_on_device.first.notify());

  const auto [start, started] = host_signals(rig.stream);
  const auto [finish, finished] = host_signals(rig.stream, 2);
  started.wait_on(other, 0);
  finish.notify_on(other, 1, 5);
  CHECK(finished.load(1) == 0);
  start.notify(0);
  finished.wait(1, 5);
}

TEST(channels_pass_to_and_from_the_host) {
  const auto [sender, from_kernel] = channel_to_host<uint32_t>(rig.stream, 2);
  CHECK(!from_kernel.try_receive());
  rig.plan("produce", Config::blocks(1, 1))
      .launch(Buffer<uint32_t>::upload(rig.stream, {1, 2, 3}), sender);
  Words received;
  while (const auto message = from_kernel.receive()) received.push_back(*message);
  CHECK(received == Words{1, 2, 3});

  auto [to_kernel, receiver] = channel_from_host<uint32_t>(rig.stream, 2);
  CHECK(to_kernel.send_some(received.data(), 3) == 2 && !to_kernel.try_send(9));
  const Buffer<uint32_t> total(rig.stream, 1);
  rig.plan("consume", Config::blocks(1, 1)).launch(receiver, total);
  to_kernel.send(10);
  to_kernel.reset();
  CHECK(total.download(rig.stream) == Words{13});
}

TEST(blocks_meet_through_exchanges_queues_and_launch_signals) {
  auto x = Buffer<float>::upload(rig.stream, {1, 2, 3});
  rig.plan("rotate", Config::cooperative(3, 1)).launch(Exchange<float>(rig.stream, 3), 1u, x);
  CHECK(x.download(rig.stream) == Floats{3, 1, 2});

  const Buffer<uint32_t> leaves(rig.stream, 1), digits(rig.stream, 1);
  rig.plan("count_leaves", Config::cooperative(2, 32))
      .launch(WorkQueue<uint32_t>(rig.stream, 64), 4u, leaves);
  rig.plan("add_in_turn", Config::cooperative(3, 32)).launch(LaunchSignals(rig.stream, 3), digits);
  CHECK(leaves.download(rig.stream) == Words{16} && digits.download(rig.stream) == Words{123});
}

TEST(the_host_shares_words_with_running_kernels) {
  const HostWord<uint32_t> input(rig.stream);
  const DeviceWord<uint32_t> output(rig.stream);
  rig.plan("relay").launch(input, output);
  input.store(7);
  CHECK(output.wait_until([](uint32_t value) { return value != 0; }) == 7);
  FAILS(INVALID_ARGUMENT, "only kernels", output.store(1));

  const Counter<uint64_t> blocks(rig.stream, UINT64_MAX - 3);
  rig.plan("count_blocks", Config::blocks(2, 32)).launch(blocks).wait();
  blocks.add(1);
  CHECK(blocks.load() == UINT64_MAX);

  const Atomic<int> least(rig.stream, -1);
  rig.plan("lower_to").launch(-5, least).wait();
  CHECK(least.compare_exchange(-5, -6) == -5 && least.update(GPU_SYNC_OPERATION_MAX, -2) == -6 &&
        least.load() == -2);

  const Mapped<uint32_t> words(rig.stream, 2);
  const Completion echo = rig.plan("echo").launch(words);
  words.store(0, 9);
  echo.wait();
  CHECK(words.load(1) == 9);
  FAILS(INVALID_ARGUMENT, "not within", words.load(2));
}
