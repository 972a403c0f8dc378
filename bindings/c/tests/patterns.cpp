#include "test.hpp"

TEST(a_group_spans_partitions) {
  const std::vector<Partition> parts = rig.device.partition({2});
  const Stream small = parts[0].stream();
  CHECK(small.sms() + parts[1].stream().sms() == rig.stream.sms());
  const Plan first = rig.native.kernel("swap_with_peer").plan(small, Config::blocks(1, 32));
  const Plan second =
      rig.native.kernel("swap_with_peer").plan(parts[1].stream(), Config::blocks(1, 32));
  const Group both(rig.stream, {first, second});
  auto pair = Buffer<uint32_t>::upload(rig.stream, {1, 2});
  FAILS(INVALID_ARGUMENT, "number of calls", both.launch({first.call(0u, pair)}));
  both.launch({first.call(0u, pair), second.call(1u, pair)});
  CHECK(pair.download(rig.stream) == Words{2, 1});
}

TEST(a_graph_keeps_its_values_and_replays_in_order) {
  auto x = Buffer<float>::upload(rig.stream, {1});
  const Plan scale = rig.plan("scale");
  const Plan axpy = rig.plan("axpy");
  const Graph graph(rig.stream, {scale.call(2.0f, x),
                                 axpy.call(1.0f, Buffer<float>::upload(rig.stream, {1}), x)});
  graph.replay();
  graph.replay().wait();
  CHECK(x.download(rig.stream) == Floats{7});
}

TEST(a_job_has_its_buffer_until_it_is_waited_for) {
  const Buffer<uint64_t> squares(rig.stream, 4);
  const Job job = rig.plan("square_ranks", Config::items(4, 32).footprint(Footprint::blocks(0)))
                      .start_job(squares);
  CHECK(!job.wait_for(1ms) && job.progress().items_done == 0 && job.progress().items == 4);
  FAILS(IN_USE, "`square_ranks`", squares.download(rig.stream));
  job.wait();
  CHECK(job.progress().is_done &&
        squares.download(rig.stream) == std::vector<uint64_t>{0, 1, 4, 9});
}

TEST(a_service_checks_its_types_and_may_go_before_its_guard) {
  const Plan plan = rig.plan("look_up", Config::cooperative(1, 32).idle_time(1ms));
  const auto table = Buffer<float>::upload(rig.stream, {0.5, 1.5});
  FAILS(INVALID_ARGUMENT, "Request<uint32_t, float>, not <uint32_t, int32_t>",
        plan.start_service<uint32_t, int>(table).request(1));
  FAILS(INVALID_ARGUMENT, "cooperative", rig.plan("look_up"));

  auto service = plan.start_service<uint32_t, float>(table);
  CHECK(service.request(1) == 1.5);
  const Quiesced away = service.quiesce();
  service.reset();
}
