// The device half of gpu-sync. Include this one header.
#pragma once

#include "gpu_sync/atomic.cuh"
#include "gpu_sync/channel.cuh"
#include "gpu_sync/condition.cuh"
#include "gpu_sync/grid.cuh"
#include "gpu_sync/group.cuh"
#include "gpu_sync/kernel.cuh"
#include "gpu_sync/mapped.cuh"
#include "gpu_sync/nested.cuh"
#include "gpu_sync/portable.cuh"
#include "gpu_sync/predecessor.cuh"
#include "gpu_sync/preempt.cuh"
#include "gpu_sync/service.cuh"
#include "gpu_sync/shape.cuh"
#include "gpu_sync/signal.cuh"
#include "gpu_sync/span.cuh"
#include "gpu_sync/watch.cuh"
