//! A job's memory and its blocks: launching them, lowering their budgets, and seeing where they
//! are.

#![allow(unsafe_code)]

use bytemuck::Zeroable;

use super::budget::{BlockBudget, Bounds, Generation, STREAMS};
use super::mailbox::JobMailbox;
use crate::base::abi::{self, RawJob};
use crate::base::sync::{Arc, AtomicU64, Mutex, Ordering, rank};
use crate::driver::fork;
use crate::error::{Result, Unmet};
use crate::launch::{Footprint, LaunchStream, PersistentLaunch, Plan, Relaunch};
use crate::occupancy::GridDemand;
use crate::primitives::parameter::Argument;
use crate::runtime::admission::Preemptible;
use crate::runtime::host_wait::Readiness;
use crate::runtime::memory::{Allocation, Initialization};
use crate::runtime::threads::PollThread;

/// All that the user and other work have asked for. The job keeps within each.
#[derive(Default)]
pub(super) struct Constraints {
    pub(super) footprint: Footprint,
    pub(super) is_paused: bool,
    pub(super) is_stopped: bool,
    pub(super) interrupts: Vec<Footprint>,
    /// The SMs that urgent work or a synchronising call leaves it, if they take any.
    pub(super) sms_left: Option<u32>,
}

impl Constraints {
    fn footprints(&self) -> impl Iterator<Item = Footprint> {
        self.users_footprints().chain(self.sms_left.map(Footprint::Sms))
    }

    fn users_footprints(&self) -> impl Iterator<Item = Footprint> {
        let none = (self.is_paused || self.is_stopped).then_some(Footprint::Blocks(0));
        self.interrupts.iter().copied().chain(none).chain([self.footprint])
    }

    pub(super) fn allow_no_block(&self) -> bool {
        self.users_footprints()
            .any(|footprint| matches!(footprint, Footprint::Blocks(0) | Footprint::Sms(0)))
    }
}

pub(super) struct JobInner {
    pub(super) persistent: PersistentLaunch,
    /// One for each private stream.
    mailboxes: Vec<JobMailbox>,
    /// An `abi::JobState`, and then an `abi::ItemRange` for each block that fits.
    state: Arc<Allocation>,
    /// The saved state of each thread of an item that has yielded.
    saved: Arc<Allocation>,
    raw: RawJob,
    /// Never locked across a driver call, so that the job can shrink while the driver is blocked.
    budget: Mutex<rank::JobBudget, (Constraints, BlockBudget)>,
    items_done: AtomicU64,
    pub(super) launch_thread: &'static PollThread,
}

impl JobInner {
    /// # Safety
    ///
    /// The kernel takes an `Item`. `arguments` are the declared ones, in order, and meet its
    /// preconditions.
    pub(super) unsafe fn new<'a>(plan: &'a Plan, arguments: &[Argument<'a, '_>]) -> Result<Self> {
        let launch_thread = PollThread::for_launches()?;
        let stream = plan.stream();
        let capacity = plan.capacity();
        let config = plan.spec().persistent_config();
        let items = config.items();

        let streams: Vec<_> =
            (0..STREAMS).map(|_| LaunchStream::new(plan)).collect::<Result<_>>()?;
        let mailboxes = streams.iter().map(|private| JobMailbox::new(private.stream(), capacity));
        let mailboxes = mailboxes.collect::<Result<_>>()?;
        let state_bytes =
            size_of::<abi::JobState>() + capacity as usize * size_of::<abi::ItemRange>();
        let state = Allocation::on_device(stream, state_bytes, Initialization::Zeroed)?;
        let threads = capacity as usize * plan.threads().count() as usize;
        let saved_bytes = threads.saturating_mul(plan.spec().layout().state_bytes);
        let saved = Allocation::on_device(stream, saved_bytes, Initialization::Unset)?;

        let raw = RawJob {
            state: state.address(),
            ranges: state.address() + size_of::<abi::JobState>() as u64,
            saved: saved.address(),
            extent: config.extent,
            items,
            slots: capacity,
            ..RawJob::zeroed()
        };
        let budget = BlockBudget::new(Bounds {
            sms: stream.sms(),
            blocks_per_sm: plan.blocks_per_sm(),
            capacity,
            useful_blocks: items.min(capacity.into()) as u32,
        });
        let constraints = Constraints { footprint: config.footprint, ..Constraints::default() };
        // SAFETY: the caller guarantees that the arguments are valid, and the streams were made
        // from this plan.
        let persistent = unsafe { PersistentLaunch::new(plan.call_unchecked(arguments), streams) }?;
        let budget = Mutex::new((constraints, budget));
        Ok(Self {
            persistent,
            mailboxes,
            state,
            saved,
            raw,
            budget,
            items_done: AtomicU64::new(0),
            launch_thread,
        })
    }

    /// Changes the constraints, and makes the blocks meet them. This calls the driver only if a new
    /// generation is needed.
    pub(super) fn update(&self, change: impl FnOnce(&mut Constraints)) -> Result<()> {
        fork::check()?;
        self.launch_generation(self.set_budget(change))
    }

    /// Changes the constraints, and lowers budgets to meet them. If a new generation must be
    /// launched, returns it with the index of its stream.
    pub(super) fn set_budget(
        &self,
        change: impl FnOnce(&mut Constraints),
    ) -> Option<(usize, Generation)> {
        fork::check().ok()?;
        self.with_budget(|constraints, budget| {
            change(constraints);
            constraints.is_stopped |= self.is_complete();
            let is_idle = |index: usize| self.persistent.streams()[index].is_idle();
            let index = budget.fit(constraints.footprints(), is_idle)?;
            Some((index, budget.generations[index]))
        })
    }

    pub(super) fn launch_generation(
        &self,
        new_generation: Option<(usize, Generation)>,
    ) -> Result<()> {
        let Some((index, generation)) = new_generation else { return Ok(()) };
        let revoke = |_: &_| self.with_budget(|_, budget| budget.revoke(generation.number));
        self.launch(index, generation).inspect_err(revoke)
    }

    pub(super) fn finish(&self, outcome: Result<()>) -> Result<()> {
        fork::check()?;
        self.set_budget(|constraints| constraints.is_stopped = true);
        self.persistent.finish(outcome)
    }

    /// Finishes the job as soon as its outcome is known, and returns that once its blocks have
    /// left.
    pub(super) fn poll_end(&self) -> Result<Readiness<()>> {
        // Read first. A generation reports its progress before it ends, and an item's failure
        // before that item is counted.
        let is_complete = self.is_complete();
        // If the job's input has failed, its first items may loop forever on half-written data. So
        // the input is checked as soon as the job has begun.
        let has_begun = self.items_done() > 0 || self.persistent.has_started();
        let (has_ended, failure) = self.persistent.poll_streams();
        let failure = failure.or_else(|| has_begun.then(|| self.persistent.input_outcome())?.err());
        let outcome = match self.persistent.outcome().cloned().or(failure.map(Err)) {
            None if has_ended && is_complete => Some(Ok(())),
            // A launch that failed may have left the job with no generation.
            None if has_ended => self.update(|_| {}).err().map(Err),
            known => known,
        };
        match outcome.map(|outcome| self.finish(outcome)).filter(|_| has_ended) {
            Some(outcome) => outcome.map(Readiness::Ready),
            None => Ok(Readiness::Unmet(Unmet::End {
                kernel: self.persistent.spec().name(),
                why_no_line: None,
            })),
        }
    }

    fn with_budget<T>(&self, change: impl FnOnce(&mut Constraints, &mut BlockBudget) -> T) -> T {
        let (constraints, budget) = &mut *self.budget.lock();
        let result = change(constraints, budget);
        for (mailbox, generation) in self.mailboxes.iter().zip(budget.generations) {
            if generation.number > 0 {
                mailbox.post(generation);
            }
        }
        result
    }

    fn launch(&self, index: usize, generation: Generation) -> Result<()> {
        let private = &self.persistent.streams()[index];
        let mailbox = &self.mailboxes[index].memory;
        let raw = RawJob {
            generation: mailbox.address(),
            mailbox: mailbox.host_address(),
            generation_number: generation.number,
            is_picking_sms: generation.is_picking_sms().into(),
            ..self.raw
        };
        let relaunch = Relaunch {
            grid: generation.launched.into(),
            control: bytemuck::bytes_of(&raw),
            memory: &[mailbox, &self.state, &self.saved],
        };
        // Another thread may have revoked this generation, and launched a later one on its stream.
        let prepare = || match self.generations()[index] {
            now if now.number != generation.number || !now.is_active() => Ok(false),
            _ => mailbox.zero(private.stream(), size_of::<abi::GenerationState>()).map(|_| true),
        };
        // SAFETY: the memory has a slot and a status word for each block that fits, and no
        // generation has more blocks. `prepare` zeroes the generation's state, and the job's was
        // zeroed in `new`.
        unsafe { self.persistent.launch(private, &relaunch, prepare) }
    }

    fn generations(&self) -> [Generation; STREAMS] {
        self.budget.lock().1.generations
    }

    pub(super) fn is_paused(&self) -> bool {
        let (constraints, _) = &*self.budget.lock();
        !constraints.is_stopped && constraints.allow_no_block()
    }

    pub(super) fn items(&self) -> u64 {
        self.raw.items
    }

    pub(super) fn is_complete(&self) -> bool {
        self.items_done() == self.items()
    }

    pub(super) fn items_done(&self) -> u64 {
        // A slow block can overwrite a mailbox's count with an older one, so keep the greatest
        // seen.
        let reported = self.mailboxes.iter().map(JobMailbox::items_done).fold(0, u64::max);
        self.items_done.fetch_max(reported, Ordering::AcqRel).max(reported)
    }

    /// The SM of each live block.
    pub(super) fn live_blocks(&self) -> impl Iterator<Item = u16> {
        self.mailboxes.iter().flat_map(JobMailbox::live_blocks)
    }

    pub(super) fn has_shrunk(&self) -> bool {
        self.generations().into_iter().enumerate().all(|(index, generation)| {
            match generation.is_active() {
                true => self.mailboxes[index].has_only(generation),
                false => self.persistent.streams()[index].is_idle(),
            }
        })
    }
}

impl Preemptible for JobInner {
    fn demand(&self) -> Option<(u32, GridDemand)> {
        let (level, grid) = self.persistent.spec().demand();
        let (constraints, budget) = &*self.budget.lock();
        let (blocks, sms) = budget.extent(constraints.users_footprints());
        let grid = GridDemand { blocks: blocks.into(), sms, ..grid.clone() };
        (blocks > 0 && constraints.interrupts.is_empty()).then_some((level, grid))
    }

    fn keep_within(self: Arc<Self>, sms: Option<u32>) {
        let launch_thread = self.launch_thread;
        let is_changed = self.budget.lock().0.sms_left != sms;
        let set_budget = || self.set_budget(|constraints| constraints.sms_left = sms);
        if let Some(generation) = is_changed.then(set_budget).flatten() {
            launch_thread.add(move || {
                // After a failure, the job launches again when it is waited for.
                let _ = self.launch_generation(Some(generation));
                true
            });
        } else if let mut last @ Some(_) = Arc::into_inner(self) {
            // Dropping a job takes locks that come before the caller's.
            launch_thread.add(move || last.take().is_some());
        }
    }
}
