// Kernels that launch kernels. They have the same parameters as those of model.cu.
#include "words.cuh"

using gpu_sync::platform::launch_child;

namespace {

struct Job {
  Words words;
  unsigned number;
};

template <class Body>
__device__ unsigned fork(Words words, unsigned number) {
  return launch_child<Body>(1, 1, 0, false, Job{words, number});
}

template <class Body>
__device__ unsigned tail(Words words, unsigned number) {
  return launch_child<Body>(1, 1, 0, true, Job{words, number});
}

struct Log {
  __device__ static void run(const Job& job) { job.words.log(job.number); }
};

struct Hold {
  __device__ static void run(const Job& job) { job.words.wait_for_flag(); }
};

struct Open {
  __device__ static void run(const Job& job) { job.words[kFlag] = 1; }
};

// Logs its number, the next from a child, and the one after from a tail launch.
struct LogThree {
  __device__ static void run(const Job& job) {
    job.words.log(job.number);
    tail<Log>(job.words, job.number + 2);
    fork<Log>(job.words, job.number + 1);
  }
};

template <bool kIsTail>
struct Descend {
  __device__ static void run(const Job& job) {
    atomicAdd(job.words.at(kValue), 1);
    if (job.number == 0) return;
    const unsigned code = launch_child<Descend>(1, 1, 0, kIsTail, Job{job.words, job.number - 1});
    if (code != 0) job.words.log(code);
  }
};

__device__ unsigned offset;

struct Sum {
  __device__ static void run(const Job& job) {
    __shared__ unsigned terms[64];
    terms[threadIdx.x] = threadIdx.x + blockIdx.x;
    __syncthreads();
    if (threadIdx.x != 0) return;
    unsigned sum = offset;
    for (unsigned term : terms) sum += term;
    job.words[kLog + blockIdx.x] = sum;
  }
};

}  // namespace

__device__ void fork_waiter(Words words, unsigned) { fork<Hold>(words, 0); }
GPU_SYNC_KERNEL(fork_waiter);

__device__ void wait_for_child(Words words, unsigned) {
  fork<Open>(words, 0);
  words.wait_for_flag();
}
GPU_SYNC_KERNEL(wait_for_child);

__device__ void log_in_order(Words words, unsigned) {
  tail<LogThree>(words, 4);
  tail<LogThree>(words, 7);
  words.log(0);
  fork<LogThree>(words, 1);
}
GPU_SYNC_KERNEL(log_in_order);

__device__ void descend(Words words, unsigned depth) { Descend<false>::run({words, depth}); }
GPU_SYNC_KERNEL(descend);

__device__ void relaunch(Words words, unsigned times) { Descend<true>::run({words, times}); }
GPU_SYNC_KERNEL(relaunch);

__device__ void sum_in_child(Words words, unsigned number) {
  offset = number;
  launch_child<Sum>(2, 64, 0, false, Job{words, 0});
}
GPU_SYNC_KERNEL(sum_in_child);

__device__ void try_shapes(Words words, unsigned) {
  const auto attempt = [&](dim3 blocks, dim3 threads, unsigned shared_bytes) {
    words.log(launch_child<Open>(blocks, threads, shared_bytes, false, Job{words, 0}));
  };
  attempt(1, 1024, 48 << 10);
  attempt(0, 1, 0);
  attempt(1, 0, 0);
  attempt({1, 65'536}, 1, 0);
  attempt(1, {64, 32}, 0);
  attempt(1, 1, (48 << 10) + 1);
}
GPU_SYNC_KERNEL(try_shapes);
