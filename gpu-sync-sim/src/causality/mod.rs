//! Vector clocks, which say what happens before a point in a thread, in a stream or on the host.
//!
//! A clock with an entry for each of a device's threads would be far too large. So launches are put
//! in *chains*, each of whose launches ends before the next begins, as a stream's do. For each
//! chain a clock holds one time, before which all is known. Only for the launch after that time
//! does it have entries for blocks, and for the lanes of warps.

mod map;

use smallvec::SmallVec;

pub(crate) use self::map::{Join, Joined, Map};

/// Logical time. All of a device's threads share one counter, which rises at each release.
pub(crate) type Time = u64;

/// Who makes an access: a warp, or the copies that a warp has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Agent {
    pub(crate) chain: u32,
    /// The block's rank in its grid.
    pub(crate) block: u64,
    /// A warp's index, [`Agent::WHOLE_BLOCK`], or a higher number for a set of copies.
    pub(crate) unit: u32,
}

impl Agent {
    /// Stands for every warp of the block.
    pub(crate) const WHOLE_BLOCK: u32 = 32;
    const UNIT_BITS: u32 = 24;

    pub(crate) fn is_warp(self) -> bool {
        self.unit < Self::WHOLE_BLOCK
    }

    fn key(self) -> u64 {
        self.block << Self::UNIT_BITS | u64::from(self.unit)
    }
}

/// A set of accesses that is closed under happens-before. Cloning one takes constant time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Clock {
    chains: Map<Progress>,
    /// The accesses that a proxy fence has made visible to the async proxy.
    proxied: Map<Progress>,
    /// The chain that a launch after this point can most likely continue.
    pub(crate) likely_chain: Option<u32>,
}

impl Clock {
    /// All accesses of `chain` before `time`.
    pub(crate) fn of_chain(chain: u32, time: Time) -> Self {
        let progress = Progress { complete_before: time, agents: Map::default() };
        let chains = Map::single(chain.into(), progress);
        Self { chains, proxied: Map::default(), likely_chain: Some(chain) }
    }

    /// The accesses of some lanes before `time`, in the launch that began at `start`.
    pub(crate) fn of_lanes(agent: Agent, lanes: u32, start: Time, time: Time) -> Self {
        let agents = Map::single(agent.key(), LaneTimes([(lanes, time)].into_iter().collect()));
        let chains = Map::single(agent.chain.into(), Progress { complete_before: start, agents });
        Self { chains, ..Self::default() }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.chains.merge(&other.chains);
        self.proxied.merge(&other.proxied);
        self.likely_chain = other.likely_chain.or(self.likely_chain);
    }

    #[must_use]
    pub(crate) fn merged(mut self, other: &Self) -> Self {
        self.merge(other);
        self
    }

    /// Whether one is a clone of the other. Equal clocks need not be.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.chains.is(&other.chains) && self.proxied.is(&other.proxied)
    }

    /// Makes all the accesses of `fenced` visible to the async proxy.
    pub(crate) fn fence_proxy(&mut self, fenced: &Self) {
        self.proxied.merge(&fenced.chains);
    }

    pub(crate) fn complete_before(&self, chain: u32) -> Time {
        self.chains.get(chain.into()).map_or(0, |progress| progress.complete_before)
    }

    /// The lanes of `agent` whose accesses at `time` are in the set.
    pub(crate) fn lanes_at(&self, agent: Agent, time: Time) -> u32 {
        lanes_at(&self.chains, agent, time)
    }

    /// As [`Self::lanes_at`], for the async proxy. The end of a launch is a proxy fence too.
    pub(crate) fn proxied_lanes_at(&self, agent: Agent, time: Time) -> u32 {
        match time < self.complete_before(agent.chain) {
            true => u32::MAX,
            false => lanes_at(&self.proxied, agent, time),
        }
    }
}

impl Join for Clock {
    fn join(&self, other: &Self) -> Joined<Self> {
        let chains = (&self.chains, &other.chains, self.chains.join(&other.chains));
        let proxied = (&self.proxied, &other.proxied, self.proxied.join(&other.proxied));
        Joined::both(chains, proxied).map(|(chains, proxied)| Self {
            chains,
            proxied,
            likely_chain: None,
        })
    }
}

fn lanes_at(chains: &Map<Progress>, agent: Agent, time: Time) -> u32 {
    let Some(progress) = chains.get(agent.chain.into()) else { return 0 };
    let of =
        |agent: Agent| progress.agents.get(agent.key()).map_or(0, |times| times.lanes_at(time));
    let is_whole_block_known =
        || agent.is_warp() && of(Agent { unit: Agent::WHOLE_BLOCK, ..agent }) != 0;
    if time < progress.complete_before || is_whole_block_known() { u32::MAX } else { of(agent) }
}

/// What is known of one chain.
#[derive(Clone, Debug)]
struct Progress {
    complete_before: Time,
    /// What is known of the launch that began then.
    agents: Map<LaneTimes>,
}

impl Join for Progress {
    fn join(&self, other: &Self) -> Joined<Self> {
        match self.complete_before.cmp(&other.complete_before) {
            std::cmp::Ordering::Greater => Joined::Left,
            std::cmp::Ordering::Less => Joined::Right,
            std::cmp::Ordering::Equal => (self.agents.join(&other.agents))
                .map(|agents| Self { complete_before: self.complete_before, agents }),
        }
    }
}

/// Disjoint sets of lanes, each with the time before which their accesses are known.
#[derive(Clone, Debug)]
struct LaneTimes(SmallVec<[(u32, Time); 2]>);

impl LaneTimes {
    fn lanes_at(&self, time: Time) -> u32 {
        self.0.iter().filter(|(_, before)| time < *before).fold(0, |all, (lanes, _)| all | lanes)
    }

    fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|&(lanes, before)| lanes & !self.lanes_at(before - 1) == 0)
    }
}

impl Join for LaneTimes {
    fn join(&self, other: &Self) -> Joined<Self> {
        match (self.covers(other), other.covers(self)) {
            (true, true) => Joined::Either,
            (true, false) => Joined::Left,
            (false, true) => Joined::Right,
            (false, false) => {
                let ours =
                    self.0.iter().map(|&(lanes, time)| (lanes & !other.lanes_at(time), time));
                let theirs =
                    other.0.iter().map(|&(lanes, time)| (lanes & !self.lanes_at(time - 1), time));
                Joined::New(Self(ours.chain(theirs).filter(|&(lanes, _)| lanes != 0).collect()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Entry = (Agent, u32, Time);

    fn any_entries() -> impl Strategy<Value = Vec<Entry>> {
        let agent = (0..3_u32, 0..40_u64, prop::sample::select(vec![0, 1, Agent::WHOLE_BLOCK]));
        let agent = agent.prop_map(|(chain, block, unit)| Agent { chain, block, unit });
        prop::collection::vec((agent, 1..16_u32, 2..8_u64), 0..60)
    }

    fn clock_of(entries: &[Entry]) -> Clock {
        let single = |&(agent, lanes, time): &Entry| Clock::of_lanes(agent, lanes, 1, time);
        entries.iter().map(single).fold(Clock::default(), |clock, entry| clock.merged(&entry))
    }

    proptest! {
        #[test]
        fn a_merged_clock_holds_what_either_held(left in any_entries(), right in any_entries()) {
            let merged = clock_of(&left).merged(&clock_of(&right));
            let all = [left, right].concat();
            for (agent, time) in all.iter().flat_map(|entry| (1..8).map(|time| (entry.0, time))) {
                let agent = Agent { unit: agent.unit % Agent::WHOLE_BLOCK, ..agent };
                let known = all.iter().filter(|&&(other, _, before)| {
                    (other.chain, other.block) == (agent.chain, agent.block) && time < before
                });
                let expected = known.fold(0, |known, &(other, lanes, _)| match other.unit {
                    Agent::WHOLE_BLOCK => u32::MAX,
                    unit if unit == agent.unit => known | lanes,
                    _ => known,
                });
                prop_assert_eq!(merged.lanes_at(agent, time), expected);
            }
        }

        #[test]
        fn merging_what_is_known_copies_nothing(entries in any_entries()) {
            let clock = clock_of(&entries);
            let merged = clock.clone().merged(&clock_of(&entries[..entries.len() / 2]));
            prop_assert!(merged.is(&clock));
        }
    }
}
