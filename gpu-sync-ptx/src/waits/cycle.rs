//! The data flow within one strongly connected part of a function.

use std::collections::{HashMap, HashSet};
use std::iter;

use super::control::branches_deciding;
use super::effect::{Effect, can_keep_changing, is_of_scratch};
use crate::flow::{Flow, Node, Register, cycles};
use crate::{Literal, Opcode, Operand};

/// What holds a value. Shared and local memory count as one register, since no address is known.
type Place = Option<Register>;

/// A function, with what is known of each of its nodes.
pub(super) struct Facts<'a> {
    pub(super) flow: &'a Flow<'a>,
    pub(super) effects: Vec<Effect>,
    /// Whether every path from it ends in a trap.
    pub(super) is_doomed: Vec<bool>,
    /// The number of the outermost loop that it is in.
    pub(super) outermost_loops: Vec<Option<usize>>,
}

pub(super) struct Cycle<'a> {
    facts: &'a Facts<'a>,
    /// In order.
    members: &'a [usize],
    /// Its members that define each place, and those that use it.
    definers: HashMap<Place, Vec<usize>>,
    users: HashMap<Place, Vec<usize>>,
    polls_weakly: bool,
}

impl<'a> Cycle<'a> {
    pub(super) fn new(facts: &'a Facts<'a>, members: &'a [usize]) -> Self {
        let has = |effect| members.iter().any(|&member| facts.effects[member] == effect);
        // Behind a barrier, a weak load may be of data that other threads are working on.
        let polls_weakly = has(Effect::Fence) && !has(Effect::Barrier);
        let mut cycle =
            Self { facts, members, definers: HashMap::new(), users: HashMap::new(), polls_weakly };
        for &member in members {
            for place in cycle.defines(member) {
                cycle.definers.entry(place).or_default().push(member);
            }
            for place in cycle.uses(member) {
                cycle.users.entry(place).or_default().push(member);
            }
        }
        cycle
    }

    /// The members at which control comes in.
    pub(super) fn headers(&self) -> Vec<usize> {
        let is_entered = |member: usize| {
            let predecessors = &self.facts.flow.predecessors[member];
            predecessors.iter().any(|&predecessor| !self.contains(predecessor))
        };
        let mut headers = self.members_that(is_entered);
        // The function may start in it, or it may be unreachable.
        headers.extend(headers.is_empty().then_some(self.members[0]));
        headers
    }

    /// The polls on which its branches depend, unless it has no exit.
    pub(super) fn awaited_polls(&self) -> Vec<usize> {
        let deciding = self.sources_of(self.members_that(|member| self.node(member).is_branch));
        match self.exits().is_empty() {
            true => Vec::new(),
            false => self.members_that(|member| self.is_poll(member) && deciding.contains(&member)),
        }
    }

    /// Members through which no wait passes, since they make progress, or lead to some whatever other
    /// threads do. `spend` is told of work beyond a few passes over the members, and can refuse it.
    pub(super) fn progress(&self, spend: &mut impl FnMut(usize) -> bool) -> Vec<usize> {
        let exits = self.exits();
        let polls = self.members_that(|member| self.is_poll(member));
        let mut deciding = self.sources_of([&exits[..], &polls].concat());
        // A thread may end the loop by a flag in shared memory, which it sets once a count has run out.
        let stores = self.members_that(|member| {
            self.effect(member) == Effect::ScratchStore && deciding.contains(&member)
        });
        if !stores.is_empty() {
            let branches =
                branches_deciding(self.facts.flow, self.members, &self.headers(), &stores, spend);
            deciding.extend(self.sources_of(branches));
        }
        let is_load = |member| {
            matches!(self.effect(member), Effect::Poll | Effect::WeakLoad | Effect::ScratchLoad)
        };
        let loaded = self.places_of(self.results_of(self.members_that(is_load)));
        let mut progress = self.members_that(|member| match self.effect(member) {
            // A timeout.
            Effect::Clock => deciding.contains(&member),
            Effect::Poll => self.is_retry(member, &loaded),
            _ => false,
        });
        progress.extend(self.advancing(&deciding, spend));
        if progress.is_empty() {
            progress = self.exits_to_work(exits, polls);
        }
        progress
    }

    /// The exits to work that no poll decides, so that the threads which stay are only idle. If
    /// threads agree on when to leave, it also gives those by which one thread goes off to work for a
    /// turn, since that work may be what keeps them all going.
    fn exits_to_work(&self, mut exits: Vec<usize>, polls: Vec<usize>) -> Vec<usize> {
        let polled = self.decided_by(polls);
        let is_collective = |member: usize| {
            let instruction = self.node(member).instruction;
            match instruction.opcode {
                Opcode::Ld => is_of_scratch(instruction),
                Opcode::Vote | Opcode::Shfl => true,
                _ => self.effect(member) == Effect::Barrier,
            }
        };
        let agreed = self.results_of(
            self.members_that(|member| polled.contains(&member) && is_collective(member)),
        );
        let leaves_together = exits.iter().any(|exit| agreed.contains(exit))
            || self.members.iter().any(|&member| self.effect(member) == Effect::Barrier);
        let loops = &self.facts.outermost_loops;
        let can_return =
            |exit: usize| self.node(exit).successors.iter().all(|&next| loops[next] == loops[exit]);
        // As in `while (is_needed && !flag)`, where no work is done before the loop goes on.
        let ends = HashSet::<usize>::from_iter(
            exits.iter().filter(|exit| polled.contains(exit)).map(|&exit| self.landing_of(exit)),
        );
        exits.retain(|&exit| {
            can_return(exit)
                && match polled.contains(&exit) {
                    true => leaves_together && !agreed.contains(&exit),
                    false => !ends.contains(&self.landing_of(exit)),
                }
        });
        exits
    }

    /// Where an exit leads, past any instructions that only set registers for what follows.
    fn landing_of(&self, exit: usize) -> usize {
        const MAX_STEPS: usize = 16;
        let outside = self.node(exit).successors.iter().copied().find(|&next| !self.contains(next));
        let step = |&node: &usize| match self.facts.flow.nodes.get(node)?.successors[..] {
            [next] if self.effect(node) == Effect::None && !self.contains(next) => Some(next),
            _ => None,
        };
        let is_join = |&node: &usize| self.facts.flow.predecessors[node].len() > 1;
        let path = iter::successors(outside, step).take(MAX_STEPS);
        path.clone().find(is_join).or(path.last()).unwrap_or(exit)
    }

    fn node(&self, member: usize) -> &'a Node<'a> {
        &self.facts.flow.nodes[member]
    }

    fn effect(&self, member: usize) -> Effect {
        self.facts.effects[member]
    }

    fn contains(&self, node: usize) -> bool {
        self.members.binary_search(&node).is_ok()
    }

    fn members_that(&self, holds: impl Fn(usize) -> bool) -> Vec<usize> {
        self.members.iter().copied().filter(|&member| holds(member)).collect()
    }

    fn defines(&self, member: usize) -> impl Iterator<Item = Place> + use<'a> {
        let memory = (self.effect(member) == Effect::ScratchStore).then_some(None);
        self.node(member).defines.iter().copied().map(Some).chain(memory)
    }

    fn uses(&self, member: usize) -> impl Iterator<Item = Place> + use<'a> {
        let instruction = self.node(member).instruction;
        let memory =
            (instruction.opcode == Opcode::Ld && is_of_scratch(instruction)).then_some(None);
        self.node(member).uses.iter().copied().map(Some).chain(memory)
    }

    fn is_poll(&self, member: usize) -> bool {
        match self.effect(member) {
            Effect::WeakLoad => self.polls_weakly,
            effect => effect == Effect::Poll,
        }
    }

    /// The branches that can leave it. One that leads only to a trap does not end a wait well.
    fn exits(&self) -> Vec<usize> {
        let leaves = |&next: &usize| !self.contains(next) && !self.facts.is_doomed[next];
        self.members_that(|member| self.node(member).successors.iter().any(leaves))
    }

    /// Whether the poll is an atomic, or a call, that is given what the loop has just read. That is
    /// work, as in a lock-free retry or a relaxation, and not a test of a lock.
    fn is_retry(&self, poll: usize, loaded: &HashSet<Place>) -> bool {
        let node = self.node(poll);
        let given = match node.instruction.opcode {
            Opcode::Atom => node.operands.get(2),
            Opcode::Call => Some(&node.uses),
            _ => None,
        };
        given.into_iter().flatten().any(|&register| loaded.contains(&Some(register)))
    }

    fn places_of(&self, definers: impl IntoIterator<Item = usize>) -> HashSet<Place> {
        definers.into_iter().flat_map(|member| self.defines(member)).collect()
    }

    fn keeps_changing(&self, recurrence: &[usize]) -> bool {
        recurrence.iter().any(|&member| can_keep_changing(self.node(member).instruction))
    }

    /// The members whose results reach any of `members`, and those themselves.
    fn sources_of(&self, members: Vec<usize>) -> HashSet<usize> {
        closure(members, |member| self.uses(member), &self.definers)
    }

    /// The members that the result of any of `members` reaches, and those themselves.
    fn results_of(&self, members: Vec<usize>) -> HashSet<usize> {
        closure(members, |member| self.defines(member), &self.users)
    }

    /// As `results_of`, but also through branches: one may choose among a place's values.
    fn decided_by(&self, mut members: Vec<usize>) -> HashSet<usize> {
        let reached = self.results_of(members.clone());
        if !reached.iter().any(|&member| self.node(member).is_branch) {
            return reached;
        }
        // An inner loop's index has two values too: its first, and its next.
        let changing =
            self.recurrences().into_iter().filter(|members| self.keeps_changing(members));
        let indices = self.places_of(changing.flatten());
        let chosen = self.definers.iter().filter(|(place, definers)| {
            place.is_none() || (definers.len() > 1 && !indices.contains(place))
        });
        members.extend(chosen.flat_map(|(_, definers)| definers));
        self.results_of(members)
    }

    /// The members that change a value from one iteration to the next, where that value matters.
    fn advancing(
        &self,
        deciding: &HashSet<usize>,
        spend: &mut impl FnMut(usize) -> bool,
    ) -> Vec<usize> {
        let outlasting = self.sources_of(self.members_that(|member| self.outlasts(member)));
        let recurrences = self.recurrences();
        // Such as the best of the candidates that a counter goes through.
        let settling = recurrences.iter().filter(|members| !self.keeps_changing(members)).flatten();
        let searched = self
            .sources_of(settling.copied().filter(|member| outlasting.contains(member)).collect());
        let headers = self.headers();
        let size = self.facts.flow.size_of(self.members);
        let mut advancing = Vec::new();
        for recurrence in recurrences {
            // A count of spins may be kept for later, and a back-off is not kept at all.
            let is_result = |member| {
                searched.contains(&member) || (outlasting.contains(&member) && !self.counts(member))
            };
            let matters = |&member: &usize| {
                can_keep_changing(self.node(member).instruction)
                    && (deciding.contains(&member) || is_result(member))
            };
            let steps = Vec::from_iter(recurrence.iter().copied().filter(matters));
            let is_carried = |place| spend(size) && self.is_live_at(&headers, place);
            if !steps.is_empty() && self.places_of(recurrence).into_iter().any(is_carried) {
                advancing.extend(steps);
            }
        }
        advancing
    }

    /// The sets of members whose results feed each other.
    fn recurrences(&self) -> Vec<Vec<usize>> {
        // Each place is a vertex too, after the nodes, which keeps the edges few.
        let first_place = self.facts.flow.nodes.len();
        let vertex_of = |place: Place| first_place + place.map_or(0, |register| register + 1);
        let mut vertices = self.members.to_vec();
        vertices.extend(self.definers.keys().copied().map(vertex_of));
        let mut recurrences = cycles(&vertices, |vertex| match vertex.checked_sub(first_place) {
            None => self.defines(vertex).map(vertex_of).collect(),
            Some(place) => self.users.get(&place.checked_sub(1)).cloned().unwrap_or_default(),
        });
        recurrences.iter_mut().for_each(|members| members.retain(|&vertex| vertex < first_place));
        recurrences
    }

    /// Whether its result may be used after the cycle.
    fn outlasts(&self, member: usize) -> bool {
        let is_used_outside = |register: Register| {
            let inside = self.users.get(&Some(register)).map_or(0, Vec::len);
            self.facts.flow.users[register].len() > inside
        };
        self.defines(member).any(|place| place.is_none_or(is_used_outside))
    }

    fn counts(&self, member: usize) -> bool {
        let instruction = self.node(member).instruction;
        instruction.opcode == Opcode::Add
            && matches!(instruction.operands.last(), Some(Operand::Literal(Literal::Integer(_))))
    }

    /// Whether an iteration can use the value that the last one left there. The index of an inner
    /// loop, which each iteration sets afresh, is not live.
    fn is_live_at(&self, headers: &[usize], place: Place) -> bool {
        let mut seen = HashSet::<usize>::from_iter(headers.iter().copied());
        let mut open = headers.to_vec();
        while let Some(member) = open.pop() {
            if self.uses(member).any(|used| used == place) {
                return true;
            }
            // A store overwrites only a part of memory.
            if place.is_none() || self.defines(member).all(|defined| defined != place) {
                let successors = self.node(member).successors.iter().copied();
                open.extend(successors.filter(|&next| self.contains(next) && seen.insert(next)));
            }
        }
        false
    }
}

/// All that can be reached from `open`, by going from a member to its places, and from a place to its
/// members in `members_of`.
fn closure<Places: Iterator<Item = Place>>(
    mut open: Vec<usize>,
    places_of: impl Fn(usize) -> Places,
    members_of: &HashMap<Place, Vec<usize>>,
) -> HashSet<usize> {
    let mut reached = HashSet::from_iter(open.iter().copied());
    let mut visited = HashSet::new();
    while let Some(member) = open.pop() {
        let places = places_of(member).filter(|&place| visited.insert(place));
        let next = places.filter_map(|place| members_of.get(&place)).flatten().copied();
        open.extend(next.filter(|&member| reached.insert(member)));
    }
    reached
}
