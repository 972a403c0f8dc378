//! Whatever is admitted becomes resident, for any shapes and in any placement.

use gpu_sync::{Blocks, Cluster, Config, Cooperative, Error, Group};
use gpu_sync_sim::{Profile, Simulator};
use proptest::prelude::*;

use crate::groups::{gather_in, groups};
use crate::rig::{Test, check};

#[derive(Clone, Copy, Debug)]
struct Member {
    threads: u32,
    shared_memory: usize,
    carve_out: Option<u8>,
    cluster: u32,
}

impl Member {
    fn any() -> impl Strategy<Value = Self> {
        let threads = prop_oneof![3 => 1..=128u32, 1 => 1..=1024u32];
        // Few blocks fit, so that the simulator is quick.
        let shared_memory = prop_oneof![3 => 12_000..66_000usize, 1 => 0..240_000usize];
        let carve_out = prop::option::weighted(0.3, 0..=100u8);
        let cluster = prop_oneof![3 => Just(1), 1 => 2..=8u32];
        (threads, shared_memory, carve_out, cluster).prop_map(
            |(threads, shared_memory, carve_out, cluster)| Self {
                threads,
                shared_memory,
                carve_out,
                cluster,
            },
        )
    }

    fn configure<Mode: Copy>(self, config: Config<Mode>) -> Config<Mode> {
        let config = config.shared_memory(self.shared_memory);
        let config = self.carve_out.map_or(config, |percent| config.carve_out(percent));
        if self.cluster > 1 { config.cluster(Cluster::new(self.cluster)) } else { config }
    }
}

fn any_simulator() -> impl Strategy<Value = Simulator> {
    let profile = prop_oneof![3 => Just(Profile::hopper()), 1 => Just(Profile::turing())];
    (profile, prop::collection::vec(1..=4u8, 1..=2), any::<u64>(), 16..=128u8).prop_map(
        |(profile, gpcs, seed, registers)| {
            let simulator = Simulator::with_seed(profile.gpcs(gpcs), seed);
            simulator.set_registers("gather", registers);
            simulator
        },
    )
}

/// Gives `None` for a refusal.
fn admitted<T>(result: gpu_sync::Result<T>) -> Test<Option<T>> {
    match result {
        Err(
            Error::InvalidPlan { .. }
            | Error::DoesNotFit(_)
            | Error::WouldStall { .. }
            | Error::Unsupported { .. },
        ) => Ok(None),
        other => Ok(Some(other?)),
    }
}

#[test]
fn the_largest_grid_that_is_admitted_is_resident() {
    check(32, (any_simulator(), Member::any()), |(simulator, member)| {
        let stream = simulator.gpu()?.stream()?;
        let config = member.configure(Cooperative::largest().threads(member.threads));
        let Some(plan) = admitted(groups::load(stream.gpu())?.gather.plan(&stream, config))? else {
            return Ok(false);
        };
        gather_in(&Group::new(&stream, &[&plan])?, &[&plan]).map(|_| true)
    });
}

#[test]
fn the_largest_group_that_is_admitted_is_resident() {
    let members = prop::collection::vec((Member::any(), 1..=3u32), 2..=3);
    check(32, (any_simulator(), members, any::<bool>()), |(simulator, members, is_reversed)| {
        let stream = simulator.gpu()?.stream()?;
        let gather = groups::load(stream.gpu())?.gather;
        let mut largest = None;
        // The first member grows until the group is refused.
        for growth in 0.. {
            let plan = |(index, &(member, clusters)): (usize, &(Member, u32))| {
                let blocks = member.cluster * if index == 0 { 1 + growth } else { clusters };
                gather.plan(&stream, member.configure(Blocks::new(blocks).threads(member.threads)))
            };
            let Some(mut plans) =
                admitted(members.iter().enumerate().map(plan).collect::<Result<Vec<_>, _>>())?
            else {
                break;
            };
            if is_reversed {
                plans.reverse();
            }
            let Some(group) =
                admitted(Group::new(&stream, &Vec::from_iter(plans.iter().map(|plan| &**plan))))?
            else {
                break;
            };
            largest = Some((group, plans));
        }
        let Some((group, plans)) = largest else { return Ok(false) };
        gather_in(&group, &Vec::from_iter(&plans)).map(|_| true)
    });
}
