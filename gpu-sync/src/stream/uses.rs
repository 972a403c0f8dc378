//! Which work uses a resource, so that streams take turns with it and it outlasts them all.

use smallvec::SmallVec;

use super::{Epoch, Point, Submission};
use crate::driver::Current;
use crate::error::Result;
use crate::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Follows other streams' writes.
    Read,
    /// Follows other streams' reads and writes.
    Write,
    /// Follows nothing: the resource is made to be used from many places at once.
    Share,
}

/// The last use on one stream.
#[derive(Debug)]
struct Use {
    epoch: Arc<Epoch>,
    used: u64,
    /// 0 if the stream has only read.
    written: u64,
}

impl Use {
    /// Whether no later work need wait for it or fail with it.
    fn is_spent(&self) -> bool {
        self.epoch.timeline.has_ended(self.used)
            && (self.written == 0
                || self.epoch.is_closed()
                || self.epoch.outcome(self.written).is_ok())
    }

    fn last_conflicting(&self, access: Access) -> u64 {
        match access {
            Access::Read => self.written,
            Access::Write => self.used,
            Access::Share => 0,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Uses(Mutex<SmallVec<[Use; 2]>>);

impl Uses {
    /// Orders `submission` after the uses that conflict with it, and adds it.
    #[inline]
    pub(crate) fn add(&self, submission: &mut Submission<'_>, access: Access) -> Result<()> {
        let mut uses = self.0.lock();
        let index = match &uses[..] {
            [only] if Arc::ptr_eq(&only.epoch, &submission.queue.epoch) => 0,
            _ => follow_others(&mut uses, submission, access)?,
        };
        uses[index].used = submission.sequence;
        if access == Access::Write {
            uses[index].written = submission.sequence;
        }
        Ok(())
    }

    /// The work that the host must wait for before it has that access itself.
    pub(crate) fn conflicts(&self, access: Access) -> SmallVec<[Point; 2]> {
        let uses = self.0.lock();
        let point =
            |it: &Use| Point { epoch: it.epoch.clone(), sequence: it.last_conflicting(access) };
        let is_pending = |point: &Point| point.sequence != 0 && !point.epoch.is_closed();
        uses.iter().map(point).filter(is_pending).collect()
    }

    /// The only stream that may still be using the resource, as far as is known with no query.
    pub(crate) fn only_user(&mut self) -> Option<&Epoch> {
        let uses = self.0.get_mut();
        uses.retain(|it| !it.epoch.timeline.has_ended(it.used));
        if let [only] = &uses[..] { Some(&only.epoch) } else { None }
    }

    pub(crate) fn have_ended(&mut self, current: &Current<'_>) -> Result<bool> {
        let mut uses = self.0.get_mut().iter();
        uses.try_fold(true, |all, it| Ok(all && it.epoch.timeline.poll(current, it.used)?))
    }
}

/// Returns the index of the submission's own entry.
fn follow_others(
    uses: &mut SmallVec<[Use; 2]>,
    submission: &mut Submission<'_>,
    access: Access,
) -> Result<usize> {
    // An earlier epoch of the same stream is closed, so it is spent.
    let own = Arc::as_ptr(&submission.queue.epoch);
    let is_own = |it: &Use| Arc::as_ptr(&it.epoch) == own;
    uses.retain(|it| is_own(it) || !it.is_spent());
    for other in uses.iter().filter(|it| !is_own(it)) {
        let awaited = other.last_conflicting(access);
        if awaited != 0 {
            submission.follow(&other.epoch, awaited, other.written)?;
        }
    }
    Ok(uses.iter().position(is_own).unwrap_or_else(|| {
        uses.push(Use { epoch: submission.queue.epoch.clone(), used: 0, written: 0 });
        uses.len() - 1
    }))
}
