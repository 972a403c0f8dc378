//! The device's thread. It advances the queues, places blocks on SMs and runs them.

use std::time::{Duration, Instant};

use gpu_sync_sys::driver::CUlimit;
use parking_lot::MutexGuard;

use super::objects::Launch;
use super::work::{Grid, GridKey};
use super::{Device, State};
use crate::base::Fault;
use crate::execution::{BlockProgress, Machine, Scheduler};
use crate::hardware::occupancy::{SmAllocation, SmAllocator};
use crate::race::Checker;

const ROUNDS_PER_HEARTBEAT: u64 = 128;
/// The thread ends, and forgets the accesses that it has recorded, after this long without work.
const IDLE_LIFETIME: Duration = Duration::from_millis(500);
/// While blocks only poll, the worker sleeps at this interval, because the host thread that they
/// wait for may need its core.
const POLLING_ROUNDS_PER_SLEEP: u32 = 64;
const MIN_SLEEP: Duration = Duration::from_micros(50);
/// While streams only wait for values, each sleep lasts the wait so far divided by this.
const WAIT_PER_SLEEP: u32 = 8;
const MAX_SLEEP: Duration = Duration::from_millis(1);

/// The body of the device's thread. A fault in queued work kills the context.
pub(super) fn run(device: &'static Device) {
    let mut state = device.state.lock();
    if let Err(fault) = Worker::new(device).run(&mut state) {
        let (code, message) = fault.into_parts();
        let message = format!("{message} (GPU_SYNC_SEED={})", device.seed);
        if state.sticky_error.is_none() {
            device.note_fault(code, &message);
        }
        state.call_log.diagnose(message);
        state.kill(code);
    }
    state.has_worker = false;
    device.progressed.notify_all();
}

struct Worker {
    device: &'static Device,
    sms: SmAllocator<'static>,
    scheduler: Scheduler<(GridKey, SmAllocation)>,
    advanced_at: Instant,
}

impl Worker {
    fn new(device: &'static Device) -> Self {
        // Logical time rises by less than 1 a nanosecond, so this is past that of earlier workers.
        let time = device.epoch.elapsed().as_nanos() as u64;
        let checker = Checker::new(device.ordinal, &device.host_clock, time);
        let machine = Machine::new(device.ordinal, &device.profile, checker, &device.heap);
        Self {
            device,
            sms: SmAllocator::new(&device.profile),
            scheduler: Scheduler::new(device.epoch, machine),
            advanced_at: Instant::now(),
        }
    }

    /// Runs until the context is killed, or has been idle for [`IDLE_LIFETIME`].
    fn run(mut self, state: &mut MutexGuard<State>) -> Result<(), Fault> {
        let mut rounds = 0_u64;
        while state.sticky_error.is_none() {
            if std::mem::take(&mut state.has_new_work) || state.queues.has_finished_poll()? {
                self.advance(state)?;
            }
            if !self.scheduler.is_idle() {
                self.run_blocks(state)?;
            } else if state.queues.is_polling() {
                // A plain store by the host can end a value wait, and wakes nobody.
                let sleep =
                    (self.advanced_at.elapsed() / WAIT_PER_SLEEP).clamp(MIN_SLEEP, MAX_SLEEP);
                self.device.submitted.wait_for(state, sleep);
            } else {
                let wait = self.device.submitted.wait_for(state, IDLE_LIFETIME);
                if wait.timed_out() && state.queues.is_empty() {
                    break;
                }
                continue;
            }
            rounds += 1;
            if rounds.is_multiple_of(ROUNDS_PER_HEARTBEAT) {
                state.heartbeats += 1;
                self.device.progressed.notify_all();
            }
        }
        Ok(())
    }

    fn run_blocks(&mut self, state: &mut MutexGuard<State>) -> Result<(), Fault> {
        let limit = state.limits[&CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT];
        let capacity = limit.saturating_sub(state.queues.grids.pending_children());
        for progress in MutexGuard::unlocked(state, || self.scheduler.run_round(capacity))? {
            self.record(state, progress);
        }
        if (self.scheduler.polling_rounds() + 1).is_multiple_of(POLLING_ROUNDS_PER_SLEEP) {
            self.device.submitted.wait_for(state, MIN_SLEEP);
        }
        Ok(())
    }

    fn record(&mut self, state: &mut State, progress: BlockProgress<(GridKey, SmAllocation)>) {
        let grids = &mut state.queues.grids;
        match progress {
            BlockProgress::Launched((key, _), child) => {
                grids.add_child(key, child, &self.device.profile)
            }
            BlockProgress::Triggered((key, _)) => grids.trigger_block(key),
            BlockProgress::Ended((key, allocation)) => {
                grids.end_block(key, &mut self.scheduler.machine.checker);
                self.sms.release(&allocation);
            }
        }
        state.has_new_work = true;
    }

    /// Advances commands and places blocks until nothing more can happen without running a block.
    fn advance(&mut self, state: &mut State) -> Result<(), Fault> {
        let connections = self.device.settings.connections;
        self.scheduler.machine.checker.is_on = state.checks_races;
        self.device.heap.set_limit(state.limits[&CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE]);
        loop {
            let checker = &mut self.scheduler.machine.checker;
            let has_retired = state.queues.retire(&mut state.memory, checker, connections)?;
            let has_placed = state.queues.grids.place(|key, grid| self.place(key, grid))?;
            if !has_retired && !has_placed {
                break;
            }
        }
        self.advanced_at = Instant::now();
        self.device.progressed.notify_all();
        Ok(())
    }

    /// Makes as many of the grid's blocks resident as fit: all or none, if it is cooperative.
    fn place(&mut self, key: GridKey, grid: &mut Grid) -> Result<(), Fault> {
        let Launch { shape, is_cooperative, ref footprint, ref partition, .. } = grid.launch;
        let size = shape.cluster_blocks();
        let clusters = if is_cooperative { shape.blocks() / u64::from(size) } else { 1 };
        while grid.started.blocks < shape.blocks()
            && let Some(allocations) = self.sms.place(footprint, partition, size, clusters)
        {
            if self.scheduler.is_idle() && grid.started.blocks == 0 {
                self.scheduler.restart(self.device.schedule_seed(grid.inputs.number));
            }
            grid.inputs.start(&grid.order, &mut self.scheduler.machine.checker);
            for cluster in allocations.chunks(size as usize) {
                let blocks =
                    cluster.iter().map(|&allocation| (allocation.sm as u32, (key, allocation)));
                self.scheduler.add_cluster(&grid.inputs, grid.started.blocks, blocks)?;
                cluster
                    .iter()
                    .for_each(|_| grid.started.count(shape.blocks(), || grid.order.clone()));
            }
        }
        Ok(())
    }
}
