//! The race checker names each mistake, and is silent on correct code.

mod litmus;
mod mistakes;

use gpu_sync::{Gpu, Result};
use gpu_sync_sim::{Profile, Simulator};

const SEEDS: u64 = 8;

/// Runs `program` under several seeds, and gives the text of its error under each.
fn outcomes(program: impl Fn(Gpu) -> Result<()>) -> impl Iterator<Item = Option<String>> {
    (0..SEEDS).map(move |seed| {
        let gpu = Simulator::with_seed(Profile::hopper(), seed).gpu().unwrap();
        program(gpu).err().map(|error| error.to_string())
    })
}

#[track_caller]
fn assert_silent(program: impl Fn(Gpu) -> Result<()>) {
    assert_eq!(outcomes(program).flatten().next(), None);
}

/// Under every seed, the error must have each of `parts`.
#[track_caller]
fn assert_named(program: impl Fn(Gpu) -> Result<()>, parts: &[&str]) {
    for outcome in outcomes(program) {
        let message = outcome.expect("nothing was reported");
        for part in parts {
            assert!(message.contains(part), "{part:?} is not in: {message}");
        }
    }
}
