// The kernels that CUB's scan and radix sort instantiate.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

void scan_and_sort(void* scratch, size_t bytes, unsigned* in, unsigned* out, int count) {
  cub::DeviceScan::ExclusiveSum(scratch, bytes, in, out, count);
  cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, count);
}
