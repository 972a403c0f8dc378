//! Which nodes of a graph use each piece of memory.
//!
//! Two uses *conflict* if at least one writes, and the graph orders all that do. So the writers of
//! one buffer run in the order of their indices, and each reader between the two around it. A new
//! use then needs to be ordered only with its neighbours in that sequence.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use crate::base::sync::Arc;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{Access, AccessTracker};

#[derive(Default)]
pub(super) struct MemoryUsers {
    /// Each allocation once, with the access that a replay needs.
    memory: Vec<(Arc<Allocation>, Access)>,
    /// Where each is in that list, by its identity.
    indices: HashMap<usize, usize>,
    readers: Users,
    writers: Users,
}

/// Uses, each as the memory's identity, the node, and the use's position among that node's.
#[derive(Default)]
struct Users(BTreeSet<(usize, usize, usize)>);

impl Users {
    /// Those of `nodes` that use the memory, in order.
    fn among(
        &self,
        identity: usize,
        nodes: Range<usize>,
    ) -> impl DoubleEndedIterator<Item = usize> {
        let uses = self.0.range((identity, nodes.start, 0)..(identity, nodes.end, 0));
        uses.map(|&(_, node, _)| node)
    }

    fn has_any(&self, identity: usize) -> bool {
        self.among(identity, 0..usize::MAX).next().is_some()
    }
}

impl MemoryUsers {
    /// What a replay uses.
    #[inline]
    pub(super) fn uses(&self) -> impl Iterator<Item = (&AccessTracker, Access)> + Clone {
        self.memory.iter().map(|(memory, access)| (&memory.uses, *access))
    }

    /// The other nodes that such a use by `node` must be ordered with. It is then ordered with all
    /// that it conflicts with.
    pub(super) fn conflicts(
        &self,
        node: usize,
        memory: &Arc<Allocation>,
        access: Access,
    ) -> impl Iterator<Item = usize> {
        let identity = identity_of(memory);
        let neighbours = move |_| {
            let previous = self.writers.among(identity, 0..node).next_back();
            let next = self.writers.among(identity, node + 1..usize::MAX).next();
            let between = previous.unwrap_or(0)..next.unwrap_or(usize::MAX);
            let readers = (access == Access::Write).then(|| self.readers.among(identity, between));
            previous.into_iter().chain(next).chain(readers.into_iter().flatten())
        };
        self.indices
            .get(&identity)
            .into_iter()
            .flat_map(neighbours)
            .filter(move |&other| other != node)
    }

    /// Adds the use that is at `position` among those of `node`.
    pub(super) fn add(
        &mut self,
        node: usize,
        position: usize,
        memory: &Arc<Allocation>,
        access: Access,
    ) {
        let identity = identity_of(memory);
        self.users_for(access).0.insert((identity, node, position));
        match self.indices.entry(identity) {
            Entry::Occupied(index) if access == Access::Write => {
                self.memory[*index.get()].1 = access
            }
            Entry::Occupied(_) => {}
            Entry::Vacant(index) => {
                index.insert(self.memory.len());
                self.memory.push((Arc::clone(memory), access));
            }
        }
    }

    /// Undoes [`add`](Self::add).
    pub(super) fn remove(
        &mut self,
        node: usize,
        position: usize,
        memory: &Arc<Allocation>,
        access: Access,
    ) {
        let identity = identity_of(memory);
        self.users_for(access).0.remove(&(identity, node, position));
        if self.writers.has_any(identity) {
            return;
        }
        if self.readers.has_any(identity) {
            self.memory[self.indices[&identity]].1 = Access::Read;
        } else if let Some(index) = self.indices.remove(&identity) {
            self.memory.swap_remove(index);
            if let Some((moved, _)) = self.memory.get(index) {
                self.indices.insert(identity_of(moved), index);
            }
        }
    }

    fn users_for(&mut self, access: Access) -> &mut Users {
        if access == Access::Write { &mut self.writers } else { &mut self.readers }
    }
}

fn identity_of(memory: &Arc<Allocation>) -> usize {
    Arc::as_ptr(memory).addr()
}
