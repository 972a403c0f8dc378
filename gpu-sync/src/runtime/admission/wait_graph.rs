//! The wait graph: the live work that waits or is waited for.
//!
//! For each stream, it lists the work with a [`WaitSet`] that the stream's next work will come
//! after, whether that is on the stream itself or on one that it has been ordered after.
//!
//! Say that kernel W on stream A waits for a signal, and a copy on stream B reads W's output. W is
//! then in B's list too. A kernel that raises the signal is refused on A and on B, since it would
//! start only after W has ended. On a third stream it is admitted, if it fits beside W.

use std::collections::BTreeMap;

use super::gap::Gap;
use super::monitor::Monitor;
use super::stream_waits::StreamWaits;
use super::wait_set::WaitKeys;
use super::{Demand, ForeignWaiter, LiveWork, Request, StreamPosition};
use crate::base::sync::Arc;
use crate::driver::Address;
use crate::runtime::deadline::Deadline;
use crate::runtime::status_page::StatusPage;

#[derive(Debug, Default)]
pub(super) struct WaitGraph {
    pub(super) streams: Vec<StreamWaits>,
    /// The waiters that are held back on the host, which the checks do not see.
    pub(super) held: BTreeMap<(Address, u64), LiveWork>,
    /// The number of streams that can be given work, whether or not they have any.
    pub(super) open_streams: usize,
    pub(super) gap: Gap,
    pub(super) monitor: Monitor,
}

impl WaitGraph {
    pub(super) fn forget_finished(&mut self) {
        self.streams.retain_mut(|stream| {
            let is_live = stream.forget_finished();
            if !is_live {
                stream.status_page.set_heartbeat(0);
                stream.status_page.set_deadlocked(0);
            }
            is_live
        });
    }

    pub(super) fn any_waiter(&self) -> Option<&'static str> {
        let (_, waiter) = self.streams.iter().find_map(StreamWaits::first_waiter)?;
        Some(waiter.wait_set.name)
    }

    /// Each piece of live work, once.
    pub(super) fn live(&self) -> impl Iterator<Item = &LiveWork> {
        self.streams.iter().flat_map(StreamWaits::own)
    }

    pub(super) fn waiters(&self) -> impl Iterator<Item = &LiveWork> {
        self.live().filter(|work| work.wait_set.waits)
    }

    /// Whether live work waits for any of `keys`, and cannot notify that itself.
    pub(super) fn needs_any(&self, keys: &WaitKeys) -> bool {
        !keys.is_empty()
            && self.live().any(|work| work.wait_set.needs().any(|key| keys.contains(key)))
    }

    /// The running waiters that the host may have to release, by itself or by queueing more work.
    pub(super) fn waiting_for_host(&self) -> impl Iterator<Item = &LiveWork> {
        let has_notifier = |key| self.live().any(|work| work.wait_set.notified.contains(key));
        self.waiters().filter(|work| work.has_started()).filter(
            move |LiveWork { wait_set, .. }| {
                wait_set.polls_host
                    || wait_set.grids.is_empty()
                    || !wait_set.needs().all(has_notifier)
            },
        )
    }

    /// The live work that does not report its own end.
    pub(super) fn unreported(&self) -> Vec<LiveWork> {
        self.live().filter(|work| work.stream_to_query.is_some()).cloned().collect()
    }

    /// A running foreign waiter with a deadline, which the work at `position` is or follows.
    pub(super) fn running_foreign_waiter(&self, position: StreamPosition<'_>) -> Option<&LiveWork> {
        let is_bounded = |waiter: ForeignWaiter| waiter.deadline != Deadline::CancelOnly;
        self.through(position)
            .find(|work| work.wait_set.foreign_waiter.is_some_and(is_bounded) && work.has_started())
    }

    /// The live work that the work at a position is or follows.
    pub(super) fn through<'a>(
        &'a self,
        (status_page, sequence): StreamPosition<'_>,
    ) -> impl Iterator<Item = &'a LiveWork> + use<'a> {
        let ahead = self.stream(status_page).into_iter().flat_map(|stream| &stream.ahead);
        ahead.filter(move |(since, _)| *since <= sequence).map(|(_, work)| work)
    }

    /// The live work that the requested work will come after. Some may be listed twice.
    pub(super) fn ahead_of(&self, request: &Request<'_>) -> impl Iterator<Item = &LiveWork> {
        let positions = [request.position].into_iter().chain(request.follows.iter().copied());
        positions.flat_map(|position| self.through(position))
    }

    pub(super) fn is_blocked(&self, position: StreamPosition<'_>) -> bool {
        self.through(position).any(|work| work.wait_set.waits)
    }

    /// Adds work that has passed its checks, and says whether it stands behind a waiter.
    pub(super) fn add(&mut self, request: &Request<'_>) -> bool {
        let Request { position: (status_page, sequence), demand, .. } = *request;
        for &(other, awaited) in request.follows {
            if self.is_blocked((other, awaited)) {
                // The event that orders the two stands behind the waiter too.
                let tail = &mut self.stream_mut(other).tail;
                *tail = (awaited + 1).max(*tail);
            }
            for work in Vec::from_iter(self.through((other, awaited)).cloned()) {
                let stream = self.stream_mut(status_page);
                if !stream.follows(&work) {
                    stream.ahead.push((sequence, work));
                }
            }
        }
        let is_blocked = self.is_blocked(request.position);
        if is_blocked {
            let stream = self.stream_mut(status_page);
            stream.tail = sequence;
            stream.demands.extend((demand != Demand::default()).then_some((sequence, demand)));
        }
        if let Some(wait_set) = request.wait_set.filter(|_| request.reports_end) {
            let work = LiveWork::new(request.position, wait_set, request.stream_to_query.clone());
            self.stream_mut(status_page).ahead.push((sequence, work));
        }
        is_blocked
    }

    /// Takes out work that could not be queued after all.
    pub(super) fn remove(&mut self, position: StreamPosition<'_>) {
        for stream in &mut self.streams {
            stream.ahead.retain(|(_, work)| !work.is_at(position));
        }
    }

    pub(super) fn stream(&self, status_page: &Arc<StatusPage>) -> Option<&StreamWaits> {
        self.streams.iter().find(|stream| Arc::ptr_eq(&stream.status_page, status_page))
    }

    fn stream_mut(&mut self, status_page: &Arc<StatusPage>) -> &mut StreamWaits {
        let found =
            self.streams.iter().position(|stream| Arc::ptr_eq(&stream.status_page, status_page));
        let index = found.unwrap_or_else(|| {
            self.monitor.start_beating(status_page);
            self.streams.push(StreamWaits {
                status_page: Arc::clone(status_page),
                ahead: Vec::new(),
                tail: 0,
                demands: Vec::new(),
            });
            self.streams.len() - 1
        });
        &mut self.streams[index]
    }
}
