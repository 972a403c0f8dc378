// This folder is all of the C library that the CUDA headers and abi.cuh need.
#pragma once
typedef __SIZE_TYPE__ size_t;
