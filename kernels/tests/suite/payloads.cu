// Built with fast math.
#include <gpu_sync.cuh>

using namespace gpu_sync;

template <class T>
__device__ void relay(Receiver<T> from, Sender<T> into) {
  T message;
  while (from.thread_receive(message) && into.thread_send(message)) {
  }
  into.close();
}
GPU_SYNC_KERNEL_AS(relay_f32, relay<float>);
GPU_SYNC_KERNEL_AS(relay_f64, relay<double>);
