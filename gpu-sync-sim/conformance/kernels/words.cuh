// The pinned words through which the tests of the device model watch their kernels.
#pragma once

#include <gpu_sync.cuh>

// tests/model/support/fixture.rs has the same.
enum Word { kFlag, kStarted, kValue, kSeen, kPolls, kLog };

struct Words {
  __device__ unsigned* at(unsigned word) const {
    return reinterpret_cast<unsigned*>(address) + word;
  }
  __device__ volatile unsigned& operator[](unsigned word) const { return *at(word); }

  __device__ void log(unsigned number) const { (*this)[kLog + atomicAdd(at(kSeen), 1)] = number; }

  // Spins as a user would, with no help from the library.
  __device__ void wait_for_flag() const {
    atomicAdd_system(at(kStarted), 1);
    while ((*this)[kFlag] == 0) atomicAdd(at(kPolls), 1);
  }

  uint64_t address;
};
