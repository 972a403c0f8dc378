// The pinned words through which the tests of the device model watch their kernels.
#pragma once

#include <gpu_sync.cuh>

// tests/model/support/fixture.rs has the same indices.
enum Word {
  kFlag,     // Waiting kernels spin until this is not zero.
  kStarted,  // The number of threads that have begun to wait.
  kValue,    // A result, whose meaning depends on the kernel.
  kSeen,     // The length of the log, or the value that `read_value` read.
  kPolls,    // The number of times that waiting kernels have read the flag.
  kLog,      // The first word of the log.
};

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
