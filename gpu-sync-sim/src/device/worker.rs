//! The thread that is the device: it moves the queues on, places blocks and runs them.

use std::time::{Duration, Instant};

use gpu_sync_sys::driver::CUlimit;
use parking_lot::MutexGuard;

use super::objects::Launch;
use super::work::{Grid, GridKey};
use super::{Device, State};
use crate::execution::{Fault, Milestone, Scheduler};
use crate::hardware::occupancy::{Lease, Placement};

const ROUNDS_PER_BEAT: u64 = 128;
/// The thread ends, and frees its stacks, after this long without work.
const IDLE_LIFETIME: Duration = Duration::from_millis(500);
/// While blocks only poll, the thread naps now and then: the host thread that they wait for may
/// need this core.
const QUIET_ROUNDS_PER_NAP: u32 = 64;
const NAP: Duration = Duration::from_micros(50);
/// While streams only wait for values, each nap is this fraction of the wait so far.
const NAPS_PER_WAIT: u32 = 8;
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// The body of the device's thread. A fault in queued work kills the context.
pub(super) fn run(device: &'static Device) {
    let mut state = device.state.lock();
    if let Err(Fault { code, message }) = Worker::new(device).run(&mut state) {
        state.ledger.diagnose(format!("{message} (GPU_SYNC_SEED={})", device.seed));
        state.die(code);
    }
    state.has_worker = false;
    device.progressed.notify_all();
}

struct Worker {
    device: &'static Device,
    placement: Placement<'static>,
    scheduler: Scheduler<(GridKey, Lease)>,
    advanced_at: Instant,
}

impl Worker {
    fn new(device: &'static Device) -> Self {
        Self {
            device,
            placement: Placement::new(&device.profile),
            scheduler: Scheduler::new(device.epoch, device.profile.timer_tick_ns),
            advanced_at: Instant::now(),
        }
    }

    /// Works until the context dies or has long been idle.
    fn run(mut self, state: &mut MutexGuard<State>) -> Result<(), Fault> {
        let mut rounds = 0_u64;
        while state.fatal.is_none() {
            if std::mem::take(&mut state.has_new_work) || state.queues.can_end_a_poll()? {
                self.advance(state)?;
            }
            if !self.scheduler.is_idle() {
                self.run_blocks(state)?;
            } else if state.queues.is_polling() {
                // A plain store can end the wait, and nothing announces one.
                let nap = (self.advanced_at.elapsed() / NAPS_PER_WAIT).clamp(NAP, LONGEST_NAP);
                self.device.submitted.wait_for(state, nap);
            } else {
                let wait = self.device.submitted.wait_for(state, IDLE_LIFETIME);
                if wait.timed_out() && state.queues.is_empty() {
                    break;
                }
                continue;
            }
            rounds += 1;
            if rounds.is_multiple_of(ROUNDS_PER_BEAT) {
                state.beats += 1;
                self.device.progressed.notify_all();
            }
        }
        Ok(())
    }

    fn run_blocks(&mut self, state: &mut MutexGuard<State>) -> Result<(), Fault> {
        let limit = state.limits[&CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT];
        let room = limit.saturating_sub(state.queues.roster.pending_children());
        for milestone in MutexGuard::unlocked(state, || self.scheduler.run_round(room))? {
            self.record(state, milestone);
        }
        if (self.scheduler.quiet_rounds() + 1).is_multiple_of(QUIET_ROUNDS_PER_NAP) {
            self.device.submitted.wait_for(state, NAP);
        }
        Ok(())
    }

    fn record(&mut self, state: &mut State, milestone: Milestone<(GridKey, Lease)>) {
        let roster = &mut state.queues.roster;
        match milestone {
            Milestone::Launched((key, _), child) => {
                roster.add_child(key, child, &self.device.profile)
            }
            Milestone::Released((key, _)) => roster.release_block(key),
            Milestone::Ended((key, lease)) => {
                roster.end_block(key);
                self.placement.release(&lease);
            }
        }
        state.has_new_work = true;
    }

    /// Does all that can be done without running a block.
    fn advance(&mut self, state: &mut State) -> Result<(), Fault> {
        let connections = self.device.settings.connections;
        loop {
            let has_retired = state.queues.retire(&mut state.memory, connections)?;
            let has_placed = state.queues.roster.place(|key, grid| self.place(key, grid))?;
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
            && let Some(leases) = self.placement.place(footprint, partition, size, clusters)
        {
            if self.scheduler.is_idle() && grid.started.blocks == 0 {
                self.scheduler.wake(self.device.schedule_seed(grid.number));
            }
            for lease in leases {
                let (rank, sm) = (grid.started.blocks, lease.sm as u32);
                self.scheduler.add_block(&grid.invocation, rank, sm, (key, lease))?;
                grid.started.count(shape.blocks());
            }
        }
        Ok(())
    }
}
