// This folder is all of the C library that the CUDA headers need. With it in place of the
// system's, the bindings come out the same on every machine.
#pragma once
typedef __SIZE_TYPE__ size_t;
