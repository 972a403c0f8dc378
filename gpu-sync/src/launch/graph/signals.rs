//! Which nodes of a graph wait for each signal or channel, and which notify it.
//!
//! Only a group's members are sure to run together. So what a node waits for must come from outside
//! the graph, or from a node that it follows.

use std::collections::{BTreeMap, BTreeSet};

use super::order::Order;
use crate::driver::trace;
use crate::error::{Error, Hazard, Result};
use crate::runtime::admission::{WaitKey, WaitSet};

#[derive(Default)]
pub(super) struct SignalUsers {
    waiters: Users,
    notifiers: Users,
}

/// For each key and node, the name of the node's wait set.
#[derive(Default)]
struct Users(BTreeMap<(WaitKey, usize), &'static str>);

impl Users {
    /// The key's users before the node `end`, in order, with their names.
    fn before(
        &self,
        key: WaitKey,
        end: usize,
    ) -> impl DoubleEndedIterator<Item = (usize, &'static str)> {
        self.0.range((key, 0)..(key, end)).map(|(&(_, node), &name)| (node, name))
    }
}

impl SignalUsers {
    pub(super) fn add(&mut self, node: usize, wait_set: &WaitSet) {
        let entry = |&key: &WaitKey| ((key, node), wait_set.name);
        self.waiters.0.extend(values_needed_by(wait_set).map(entry));
        self.notifiers.0.extend(wait_set.notified.iter().map(entry));
    }

    /// Fails if any node waits for one that it does not follow.
    pub(super) fn check(&self, order: &Order) -> Result<()> {
        let mut waiters = self.waiters.0.iter();
        waiters.try_for_each(|(&(key, node), name)| self.check_wait(order, key, node, name))
    }

    /// Changes a node's wait set. If that would fail [`check`](Self::check), nothing changes.
    pub(super) fn replace(
        &mut self,
        order: &Order,
        node: usize,
        old: &WaitSet,
        new: &WaitSet,
    ) -> Result<()> {
        // Another notifier can harm a key's waiters only if it is the first.
        let is_first = |&&key: &&WaitKey| self.notifiers.before(key, usize::MAX).next().is_none();
        let lost = old.notified.iter().filter(|key| !new.notified.contains(key));
        let affected: BTreeSet<_> = new.notified.iter().filter(is_first).chain(lost).collect();
        self.remove(node, old);
        self.add(node, new);
        let own = values_needed_by(new).map(|&key| (key, node, new.name));
        let others = affected.into_iter().flat_map(|&key| {
            self.waiters.before(key, usize::MAX).map(move |(waiter, name)| (key, waiter, name))
        });
        let checked = own
            .chain(others)
            .try_for_each(|(key, waiter, name)| self.check_wait(order, key, waiter, name));
        checked.inspect_err(|_| {
            self.remove(node, new);
            self.add(node, old);
        })
    }

    fn remove(&mut self, node: usize, wait_set: &WaitSet) {
        for &key in values_needed_by(wait_set) {
            self.waiters.0.remove(&(key, node));
        }
        for &key in wait_set.notified.iter() {
            self.notifiers.0.remove(&(key, node));
        }
    }

    fn check_wait(
        &self,
        order: &Order,
        key: WaitKey,
        node: usize,
        waiter: &'static str,
    ) -> Result<()> {
        let Some((_, notifier)) = self.notifiers.before(key, usize::MAX).next() else {
            return Ok(());
        };
        // The likeliest notifiers come first: those with an edge to the node, and then the latest.
        let notifies = |&earlier: &usize| self.notifiers.0.contains_key(&(key, earlier));
        let is_supplied = order.predecessors(node).iter().any(notifies)
            || self.notifiers.before(key, node).rev().any(|(other, _)| order.follows(node, other));
        if is_supplied {
            return Ok(());
        }
        let hazard = Hazard::HiddenWait { waiter };
        Err(trace::refused(Error::WouldStall { work: Some(notifier), hazard }))
    }
}

fn values_needed_by(wait_set: &WaitSet) -> impl Iterator<Item = &WaitKey> {
    wait_set.needs().filter(|key| matches!(key, WaitKey::Value(_)))
}
