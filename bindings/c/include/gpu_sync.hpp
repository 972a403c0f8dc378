// The C++17 interface of gpu-sync, for host code. The manual's page "C and C++" describes it.
//
// Each class owns one object of gpu_sync.h, whose comments have the details, and `get()` gives
// that. A call that fails throws `Error`. The names are in `gpu_sync::host`, since a kernel has its
// own `Span`, `Group` and others.
#pragma once

#include "gpu_sync/host/handle.hpp"
#include "gpu_sync/host/launch.hpp"
#include "gpu_sync/host/resource.hpp"
#include "gpu_sync/host/stream.hpp"
