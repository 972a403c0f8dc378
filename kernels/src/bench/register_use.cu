// One small kernel, alone and with each primitive, to show the registers that each adds.
#include <gpu_sync.cuh>

using namespace gpu_sync;

// Calls `between` after each step, until that gives false.
template <class T, class Between>
__device__ void iterate(Span<T> x, Between between) {
  T value = x[threadIdx.x];
  while (value < 1000) {
    value = value * 3 + 1;
    if (!between(value)) return;
  }
  x[threadIdx.x] = value;
}

__device__ void alone(Span<uint32_t> x) {
  iterate(x, [](uint32_t) { return true; });
}
GPU_SYNC_KERNEL(alone);

__device__ void wait_until(Watch& watch, Span<uint32_t> x) {
  const auto is_set = [&] { return *static_cast<volatile uint32_t*>(&x[0]) != 0; };
  iterate(x, [&](uint32_t) { return watch.wait_until(is_set); });
}
GPU_SYNC_KERNEL(wait_until);

__device__ void barrier(Grid& grid, Span<uint32_t> x) {
  iterate(x, [&](uint32_t) { return grid.sync(); });
}
GPU_SYNC_KERNEL(barrier);

template <class T>
__device__ void all_reduce(Grid& grid, Span<T> x) {
  iterate(x, [&](T& value) { return grid.all_reduce(value); });
}
GPU_SYNC_KERNEL_AS(all_reduce_u32, all_reduce<uint32_t>);
GPU_SYNC_KERNEL_AS(all_reduce_f64, all_reduce<double>);

__device__ void scan_u32(Grid& grid, Span<uint32_t> x) {
  uint32_t total;
  iterate(x, [&](uint32_t& value) { return grid.exclusive_scan(value, total) && total; });
}
GPU_SYNC_KERNEL(scan_u32);

__device__ void team_all_reduce_u32(Grid& grid, Span<uint32_t> x) {
  iterate(x, [&](uint32_t& value) { return grid.row().all_reduce(value); });
}
GPU_SYNC_KERNEL(team_all_reduce_u32);

__device__ void exchange(Exchange<uint32_t> cells, Span<uint32_t> x) {
  iterate(x, [&](uint32_t& value) {
    cells.next_round();
    cells.publish(threadIdx.x, value);
    return cells.wait(threadIdx.x ^ 1, value);
  });
}
GPU_SYNC_KERNEL(exchange);

__device__ void work_queue(Grid& grid, WorkQueue<uint32_t> queue, Span<uint32_t> x) {
  (void)queue.drain(
      grid, [&](uint32_t) { iterate(x, [&](uint32_t value) { return queue.push(value); }); });
}
GPU_SYNC_KERNEL(work_queue);

__device__ void group_barrier(Group& group, Span<uint32_t> x) {
  iterate(x, [&](uint32_t) { return group.sync(); });
}
GPU_SYNC_KERNEL(group_barrier);

__device__ void signals(Listener in, Notifier out, Span<uint32_t> x) {
  iterate(x, [&](uint32_t value) { return out.notify(0), in.wait(0, value); });
}
GPU_SYNC_KERNEL(signals);

__device__ void channels(Receiver<uint32_t> in, Sender<uint32_t> out, Span<uint32_t> x) {
  iterate(x, [&](uint32_t& value) { return out.thread_send(value) && in.thread_receive(value); });
}
GPU_SYNC_KERNEL(channels);

__device__ void yield_point(Item<uint32_t> item, Span<uint32_t> x) {
  iterate(x, [&](uint32_t& value) { return item.resume(value), !item.yield(value); });
}
GPU_SYNC_KERNEL(yield_point);

__device__ void service(Request<uint32_t, uint32_t> request, Span<uint32_t> x) {
  iterate(x, [&](uint32_t value) { return (request.answer() = value) != request.message(); });
}
GPU_SYNC_KERNEL(service);
