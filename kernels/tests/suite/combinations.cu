// One kernel for each kind of work. Each can wait on any primitive, and make any mistake.
#include <gpu_sync.cuh>

using namespace gpu_sync;

// As in combinations.rs.
enum Primitive : uint32_t {
  kSignal,
  kReceive,
  kSend,
  kAtomic,
  kSpin,
  kBarrier,
  kAllReduce,
  kScan,
  kTeam,
  kExchange,
  kLaunchSignal,
  kWorkQueue
};
enum Mistake : uint32_t { kNone, kIsLate, kBlockReturns, kThreadsReturn };
enum Control { kPrimitive, kMistake, kStarted, kFlag };

// The parameters that every kernel has.
#define COMMON                                                                                  \
  Watch &watch, Mapped<uint32_t> control, Listener ready, Receiver<uint32_t> inbox,             \
      Sender<uint32_t> outbox, HostWord<uint32_t> word, Notifier done, Span<const uint32_t> in, \
      Span<uint32_t> out
#define RUN(kSpins, block, wait_in_grid) \
  run<kSpins>(block, watch, control, ready, inbox, outbox, word, done, in, out, wait_in_grid)

// There are two blocks, and block 1 makes the mistake.
template <bool kSpins, class WaitInGrid>
__device__ __forceinline__ void run(uint32_t block, Watch& watch, Mapped<uint32_t>& control,
                                    Listener& ready, Receiver<uint32_t>& inbox,
                                    Sender<uint32_t>& outbox, HostWord<uint32_t>& word,
                                    Notifier& done, Span<const uint32_t> in, Span<uint32_t> out,
                                    WaitInGrid wait_in_grid) {
  const uint32_t primitive = control.load(kPrimitive);
  const uint32_t mistake = block == 1 ? control.load(kMistake) : kNone;
  control.store(kStarted, 1);
  if (mistake == kBlockReturns || (mistake == kThreadsReturn && thread_rank() >= 32)) return;
  if (mistake == kIsLate && !watch.wait_until([] { return false; }, Deadline::cancel_only()))
    return;

  bool has_passed = true;
  if (primitive == kSignal) {
    has_passed = ready.wait(0);  // Signal.
  } else if (primitive == kReceive) {
    has_passed = inbox.receive_with([](const uint32_t&) {});  // Receive.
  } else if (primitive == kSend) {
    // Even the first block needs more room than the channel has.
    for (int i = 0; i < 2 && has_passed; ++i) {
      has_passed = outbox.send_with([](uint32_t& message) { message = 1; });  // Send.
    }
  } else if (primitive == kAtomic) {
    has_passed = watch.wait_until([&] { return word.load() != 0; });  // Atomic.
  } else if (kSpins && primitive == kSpin) {
    while (control.load(kFlag) == 0) continue;  // Spin.
  } else {
    has_passed = wait_in_grid(primitive);
  }
  if (!has_passed) return;
  if (thread_rank() == 0) out[block] = in[0] + block;
  done.notify(0);
}

__device__ __forceinline__ bool meet(Grid& grid, uint32_t primitive) {
  uint32_t value = 1;
  uint32_t total = 0;
  const uint32_t threads = block_count() * thread_count();
  if (primitive == kBarrier) return grid.sync();                                   // Barrier.
  if (primitive == kAllReduce) return grid.all_reduce(value) && value == threads;  // AllReduce.
  if (primitive == kScan) return grid.exclusive_scan(value, total) && total == threads;  // Scan.
  return grid.row().sync();                                                              // Team.
}

template <bool kSpins>
__device__ __forceinline__ void as_grid(Grid& grid, Exchange<uint32_t> cells, LaunchSignals turns,
                                        WorkQueue<uint32_t> queue, COMMON) {
  const uint32_t peer = 1 - block_rank();
  const auto wait_in_grid = [&](uint32_t primitive) {
    if (primitive == kExchange) {
      uint32_t theirs;
      if (thread_rank() == 0) cells.publish(block_rank(), block_rank());
      return cells.wait(peer, theirs) && theirs == peer;  // Exchange.
    }
    if (primitive == kLaunchSignal) {
      turns.notify(block_rank());
      return turns.wait(peer);  // LaunchSignal.
    }
    if (primitive == kWorkQueue) {
      if (thread_rank() == 0) queue.push(1);
      return queue.drain(grid, [](uint32_t) {});  // WorkQueue.
    }
    return meet(grid, primitive);
  };
  RUN(kSpins, block_rank(), wait_in_grid);
}
GPU_SYNC_KERNEL_AS(as_written, as_grid<false>, 64, 1);
GPU_SYNC_KERNEL_AS(rewritten, as_grid<true>, 64, 1);

__device__ __forceinline__ void as_job(Item<> item, COMMON) {
  RUN(true, item.rank(), [](uint32_t) { return false; });
}
GPU_SYNC_KERNEL(as_job, 64, 1);

__device__ __forceinline__ void as_service(Request<uint32_t, uint32_t>, Grid& grid, COMMON) {
  RUN(true, block_rank(), [&](uint32_t primitive) { return meet(grid, primitive); });
}
GPU_SYNC_KERNEL(as_service, 64, 1);

// Stalls, so that `out` is the output of failed work.
__device__ void spoil(Watch& watch, Span<uint32_t> out) {
  if (watch.wait_until([] { return false; })) out[0] = 0;
}
GPU_SYNC_KERNEL(spoil);
