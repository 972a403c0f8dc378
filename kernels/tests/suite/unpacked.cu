// A foreign kernel whose image is loaded from bytes.

template <class T>
__global__ void iota(T* out, T first) {
  out[threadIdx.x] = first + threadIdx.x;
}
