//! A job's memory and its blocks: launching them, dismissing them, and seeing where they are.

#![allow(unsafe_code)]

use bytemuck::Zeroable;

use super::budget::{BlockBudget, Bounds, Generation, STREAMS};
use super::mailbox::JobMailbox;
use crate::base::abi::{self, RawJob};
use crate::base::sync::{Arc, AtomicU64, Mutex, Ordering, rank};
use crate::driver::fork;
use crate::error::{Result, Unmet};
use crate::launch::{Footprint, LaunchStream, PersistentLaunch, Plan, Relaunch};
use crate::primitives::parameter::Argument;
use crate::runtime::host_wait::Readiness;
use crate::runtime::memory::{Allocation, Initialization};

/// All that the user has asked for. The job keeps within each.
#[derive(Debug)]
pub(super) struct Constraints {
    pub(super) footprint: Footprint,
    pub(super) is_paused: bool,
    pub(super) is_stopped: bool,
    pub(super) interrupts: Vec<Footprint>,
}

impl Constraints {
    pub(super) fn footprints(&self) -> impl Iterator<Item = Footprint> {
        let none = (self.is_paused || self.is_stopped).then_some(Footprint::Blocks(0));
        self.interrupts.iter().copied().chain(none).chain([self.footprint])
    }

    pub(super) fn allow_no_block(&self) -> bool {
        self.footprints().any(|it| matches!(it, Footprint::Blocks(0) | Footprint::Sms(0)))
    }
}

#[derive(Debug)]
pub(super) struct JobInner {
    pub(super) call: PersistentLaunch,
    /// One for each lane.
    mailboxes: Vec<JobMailbox>,
    /// The job's state, and then its runs.
    state: Arc<Allocation>,
    saved: Arc<Allocation>,
    raw: RawJob,
    /// Never held across a driver call, so that blocks can be dismissed while the driver is
    /// blocked.
    steering: Mutex<rank::JobBudget, (Constraints, BlockBudget)>,
    items_done: AtomicU64,
}

impl JobInner {
    /// # Safety
    ///
    /// The kernel takes an `Item`. `arguments` are the declared ones, in order, and meet its
    /// preconditions.
    pub(super) unsafe fn new<'a>(plan: &'a Plan, arguments: &[Argument<'a, '_>]) -> Result<Self> {
        let (stream, spec, capacity) = (plan.stream(), plan.spec(), plan.capacity());
        let persistent_config = spec.persistent_config();
        let (extent, items, footprint) =
            (persistent_config.extent, persistent_config.items(), persistent_config.footprint);

        let streams: Vec<_> =
            (0..STREAMS).map(|_| LaunchStream::new(plan)).collect::<Result<_>>()?;
        let mailboxes = streams.iter().map(|lane| JobMailbox::new(lane.stream(), capacity));
        let mailboxes = mailboxes.collect::<Result<_>>()?;
        let state_bytes =
            size_of::<abi::JobState>() + capacity as usize * size_of::<abi::ItemRange>();
        let state = Allocation::on_device(stream, state_bytes, Initialization::Zeroed)?;
        let threads = capacity as usize * plan.threads().count() as usize;
        let saved_bytes = threads.saturating_mul(spec.layout().state_bytes);
        let saved = Allocation::on_device(stream, saved_bytes, Initialization::Unset)?;

        let raw = RawJob {
            state: state.address(),
            ranges: state.address() + size_of::<abi::JobState>() as u64,
            saved: saved.address(),
            extent,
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
        let constraints =
            Constraints { footprint, is_paused: false, is_stopped: false, interrupts: vec![] };
        // SAFETY: the caller vouches for the arguments, and the lanes are the plan's.
        let call = unsafe { PersistentLaunch::new(plan.call_unchecked(arguments), streams) }?;
        let steering = Mutex::new((constraints, budget));
        Ok(Self { call, mailboxes, state, saved, raw, steering, items_done: AtomicU64::new(0) })
    }

    /// Changes the wishes, and then the blocks. Only a job that needs a new wave calls the driver.
    pub(super) fn steer(&self, change: impl FnOnce(&mut Constraints)) -> Result<()> {
        fork::check()?;
        self.launch_generation(self.order(change))
    }

    /// The first half of that: it dismisses blocks, and returns the wave that must be launched.
    pub(super) fn order(
        &self,
        change: impl FnOnce(&mut Constraints),
    ) -> Option<(usize, Generation)> {
        fork::check().ok()?;
        self.with_budget(|constraints, budget| {
            change(constraints);
            constraints.is_stopped |= self.is_complete();
            let lane =
                budget.fit(constraints.footprints(), |lane| self.call.streams()[lane].is_idle())?;
            Some((lane, budget.generations[lane]))
        })
    }

    pub(super) fn launch_generation(
        &self,
        new_generation: Option<(usize, Generation)>,
    ) -> Result<()> {
        let Some((lane, wave)) = new_generation else { return Ok(()) };
        let forget = |_: &_| self.with_budget(|_, budget| budget.dismiss(wave.number));
        self.launch(lane, wave).inspect_err(forget)
    }

    pub(super) fn conclude(&self, outcome: Result<()>) -> Result<()> {
        fork::check()?;
        self.order(|constraints| constraints.is_stopped = true);
        self.call.conclude(outcome)
    }

    /// Concludes the job as soon as its outcome is known, and gives that once its blocks have left.
    pub(super) fn look_for_end(&self) -> Result<Readiness<()>> {
        // Read first: a wave tells its progress before it ends, and fails before it is counted.
        let is_complete = self.is_complete();
        // Its first items may loop for good on input that is half written.
        let has_begun = self.items_done() > 0 || self.call.has_started();
        let (has_ended, failure) = self.call.poll_streams();
        let failure = failure.or_else(|| has_begun.then(|| self.call.inherited())?.err());
        let outcome = match self.call.outcome().cloned().or(failure.map(Err)) {
            None if has_ended && is_complete => Some(Ok(())),
            // A launch that failed may have left it with no wave.
            None if has_ended => self.steer(|_| {}).err().map(Err),
            known => known,
        };
        match outcome.map(|outcome| self.conclude(outcome)).filter(|_| has_ended) {
            Some(outcome) => outcome.map(Readiness::Ready),
            None => Ok(Readiness::Unmet(Unmet::End { kernel: self.call.spec().name() })),
        }
    }

    fn with_budget<T>(&self, change: impl FnOnce(&mut Constraints, &mut BlockBudget) -> T) -> T {
        let (constraints, budget) = &mut *self.steering.lock();
        let result = change(constraints, budget);
        let used =
            self.mailboxes.iter().zip(budget.generations).filter(|(_, wave)| wave.number > 0);
        used.for_each(|(mailbox, wave)| mailbox.post(wave));
        result
    }

    fn launch(&self, index: usize, wave: Generation) -> Result<()> {
        let (lane, mailbox) = (&self.call.streams()[index], &self.mailboxes[index].memory);
        let raw = RawJob {
            generation: mailbox.address(),
            mailbox: mailbox.host_address(),
            generation_number: wave.number,
            is_picking_sms: wave.is_picking_sms().into(),
            ..self.raw
        };
        let relaunch = Relaunch {
            grid: wave.launched.into(),
            control: bytemuck::bytes_of(&raw),
            memory: &[mailbox, &self.state, &self.saved],
        };
        // Another thread may have dismissed the wave since, and launched a later one on its lane.
        let prepare = || match self.generations()[index] {
            now if now.number != wave.number || !now.is_staying() => Ok(false),
            _ => mailbox.zero(lane.stream(), size_of::<abi::GenerationState>()).map(|_| true),
        };
        // SAFETY: the memory has a slot and a seat for each block that fits, which is the most that
        // a wave has. The wave's state is zeroed just ahead of it, and the job's before the start.
        unsafe { self.call.launch(lane, &relaunch, prepare) }
    }

    fn generations(&self) -> [Generation; STREAMS] {
        self.steering.lock().1.generations
    }

    pub(super) fn is_paused(&self) -> bool {
        let (constraints, _) = &*self.steering.lock();
        !constraints.is_stopped && constraints.allow_no_block()
    }

    pub(super) fn items(&self) -> u64 {
        self.raw.items
    }

    pub(super) fn is_complete(&self) -> bool {
        self.items_done() == self.items()
    }

    pub(super) fn items_done(&self) -> u64 {
        // A slow block can overwrite a board's number with an older one.
        let told = self.mailboxes.iter().map(JobMailbox::items_done).fold(0, u64::max);
        self.items_done.fetch_max(told, Ordering::AcqRel).max(told)
    }

    /// The SM of each live block.
    pub(super) fn live_blocks(&self) -> impl Iterator<Item = u16> {
        self.mailboxes.iter().flat_map(JobMailbox::live_blocks)
    }

    pub(super) fn has_made_room(&self) -> bool {
        let streams = self.call.streams().iter().zip(&self.mailboxes);
        self.generations().into_iter().zip(streams).all(|(wave, (lane, mailbox))| {
            match wave.is_staying() {
                true => mailbox.has_only(wave),
                false => lane.is_idle(),
            }
        })
    }
}
