//! The jobs that are compared.

use gpu_sync_examples::Failure;

use crate::grid::Collective::{Barrier, RelaxedSumF64, RelaxedSumU32, SumF64};
use crate::measure::Comparison;
use crate::rig::Rig;
use crate::{
    bounded, channel, dependent, exchange, host, launch, preempt, service, solve, together,
    wavefront,
};

type Measure = fn(&Rig) -> Result<Comparison, Failure>;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) baseline: &'static str,
    pub(crate) measure: Measure,
}

const fn row(name: &'static str, baseline: &'static str, measure: Measure) -> Row {
    Row { name, baseline, measure }
}

const AS_COMPILED: &str = "the same kernel, as it was compiled";
const STOCK_SUM: &str = "block reduce, atomicAdd, grid.sync(), read";

pub(crate) const ROWS: &[Row] = &[
    row("launch", "cuLaunchKernelEx", launch::kernel),
    #[cfg(feature = "peers")]
    row("launch_cudarc", "cudarc, default settings", crate::peers::cudarc),
    #[cfg(feature = "peers")]
    row("launch_cuda_core", "cuda-core", crate::peers::cuda_core),
    row("launch_bound", "cuLaunchKernelEx", launch::forty_bound_buffers),
    row("barrier", "grid.sync()", |rig| Barrier.measure(rig, rig.sms())),
    row("barrier_528", "grid.sync()", |rig| Barrier.measure(rig, 4 * rig.sms())),
    row("all_reduce_f64", STOCK_SUM, |rig| SumF64.measure(rig, rig.sms())),
    row("all_reduce_relaxed_f64", STOCK_SUM, |rig| RelaxedSumF64.measure(rig, rig.sms())),
    row("all_reduce_relaxed_u32", STOCK_SUM, |rig| RelaxedSumU32.measure(rig, rig.sms())),
    row("barrier_cluster", "grid.sync()", |rig| Barrier.measure_in_cluster(rig, 8)),
    row("all_reduce_cluster", STOCK_SUM, |rig| RelaxedSumF64.measure_in_cluster(rig, 8)),
    row("bounded_grid_sync", AS_COMPILED, |rig| bounded::measure(rig, "grid_syncs")),
    row("bounded_barriers", AS_COMPILED, |rig| bounded::measure(rig, "block_barriers")),
    row("scan", "store, grid.sync(), load, sum", exchange::scan),
    row("halo", "grid.sync()", exchange::halo_against_a_barrier),
    row("halo_flags", "release/acquire flags between neighbours", exchange::halo_against_flags),
    row("all_gather", "store, grid.sync(), load", exchange::all_gather),
    row("recurrent", "a graph of dependent launches", exchange::recurrent),
    row("wavefront", "a graph node for each task", wavefront::against_a_node_for_each_task),
    row(
        "wavefront_levels",
        "a dependent launch for each level",
        wavefront::against_a_launch_for_each_level,
    ),
    row("message", "a bare release/acquire spin", together::message),
    row("channel", "a bare ring, one add for each warp", |rig| channel::between_kernels(rig, 32)),
    row("channel_threads", "a bare ring, one add for each thread", |rig| {
        channel::between_kernels(rig, 1)
    }),
    row("channel_host", "a bare ring with a head and a tail", channel::from_host),
    row("solve", "one kernel on the stock primitives", solve::against_one_kernel),
    row("solve_launches", "a kernel for each step, as a graph", solve::against_a_graph),
    row("signal", "a bare release/acquire spin", together::signal),
    row("group", "two launches and two syncs", together::group),
    row("overlap", "the stages in turn, each on the whole GPU", together::overlap),
    row("service", "launch + stream sync", service::against_a_launch),
    row("service_graph", "graph launch + stream sync", service::against_a_graph),
    row("preempt_latency", "stream priority", preempt::latency),
    row("preempt_overhead", "a plain grid", preempt::overhead),
    row("completion", "host function", host::completion_against_a_host_function),
    row("completion_event", "event polling", host::completion_against_an_event),
    row("host_step", "host function", host::step),
    row("graph_replay", "cuGraphLaunch", launch::graph),
    row("graph_dependent", "a raw graph with programmatic edges", dependent::graph),
];
