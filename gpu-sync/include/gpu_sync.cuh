// The device half of gpu-sync. Include this one header, write a `__device__` function whose
// parameters are the types below, and name it in GPU_SYNC_KERNEL (kernel.cuh).
//
//   To                                         Take                    From
//   use a buffer, with checked indices         Span                    span.cuh
//   spin on a condition of your own            Watch                   watch.cuh
//   synchronise, reduce or scan across a grid  Grid                    grid.cuh
//   the same across a row or column of blocks  Grid                    team.cuh
//   pass values between blocks, with no fence  Exchange                exchange.cuh
//   share out work that makes more work        WorkQueue               work_queue.cuh
//   synchronise several kernels                Group                   group.cuh
//   wait for an event, or signal one           Listener, Notifier      signal.cuh
//   the same within one launch                 LaunchSignals           signal.cuh
//   pass messages                              Sender, Receiver        channel.cuh
//   share words with the host                  Mapped                  mapped.cuh
//   update a word that the host shares         Atomic, Counter, ...    atomic.cuh
//   run a grid that can give up SMs            Item                    preempt.cuh
//   answer requests in a persistent kernel     Request                 service.cuh
//   steer a graph's conditional node           Condition               condition.cuh
//   launch kernels from a kernel               Launcher                nested.cuh
//   overlap with the previous kernel           Predecessor             predecessor.cuh
//
// A `__global__` function of your own gets a Watch or a Grid from a Handle (handle.cuh).
//
// Every wait can fail, and then returns false: watch.cuh says when. Nothing in gpu_sync/detail/, or
// in the namespaces `detail`, `abi` and `platform`, is public.
#pragma once

#include "gpu_sync/atomic.cuh"
#include "gpu_sync/channel.cuh"
#include "gpu_sync/condition.cuh"
#include "gpu_sync/exchange.cuh"
#include "gpu_sync/fence.cuh"
#include "gpu_sync/grid.cuh"
#include "gpu_sync/group.cuh"
#include "gpu_sync/handle.cuh"
#include "gpu_sync/kernel.cuh"
#include "gpu_sync/mapped.cuh"
#include "gpu_sync/nested.cuh"
#include "gpu_sync/operations.cuh"
#include "gpu_sync/portable.cuh"
#include "gpu_sync/predecessor.cuh"
#include "gpu_sync/preempt.cuh"
#include "gpu_sync/service.cuh"
#include "gpu_sync/shape.cuh"
#include "gpu_sync/signal.cuh"
#include "gpu_sync/site.cuh"
#include "gpu_sync/span.cuh"
#include "gpu_sync/team.cuh"
#include "gpu_sync/watch.cuh"
#include "gpu_sync/work_queue.cuh"
