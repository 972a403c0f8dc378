//! The host's part in a stream's work: learning that it has ended, and taking a step in it.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, Ordering};

use gpu_sync::{Blocks, Deadline};
use gpu_sync_examples::Failure;

use crate::measure::{Comparison, Side, check_all, compare, spin_until};
use crate::rig::Rig;
use crate::stock::argument;

const TURNS: usize = 100;
const LAUNCHES: u32 = 50;

/// From a launch until the host knows that it has ended, which the baseline learns by `wait`.
fn completion(
    Rig { stream, kernels, stock, .. }: &Rig,
    wait: impl Fn() -> Result<(), Failure>,
) -> Result<Comparison, Failure> {
    let ours = kernels.increment.plan(stream, Blocks::new(1).threads(1))?;
    let raw = stock.kernel(c"increment", stream, [1, 1])?;
    let mut count = stream.zeroed(1)?;
    compare(TURNS, |side, samples| {
        stream.fill(&mut count, 0)?.wait()?;
        for _ in 0..LAUNCHES {
            samples.time(1, || match side {
                Side::Ours => Ok(ours.launch(&mut count)?.wait()?),
                Side::Stock => {
                    // SAFETY: `increment` takes a pointer to one word, and `wait` outlasts the
                    // kernel.
                    unsafe { raw.launch(&mut [argument(&count.as_raw())]) }.and_then(|()| wait())
                }
            })?;
        }
        check_all(side, &stream.download(&count)?, &LAUNCHES)
    })
}

pub(crate) fn completion_against_a_host_function(rig: &Rig) -> Result<Comparison, Failure> {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    completion(rig, || {
        let before = CALLS.load(Ordering::Relaxed);
        rig.stock.increment_on_host(&rig.stream, &CALLS)?;
        spin_until(|| Ok(CALLS.load(Ordering::Acquire) != before))
    })
}

pub(crate) fn completion_against_an_event(rig: &Rig) -> Result<Comparison, Failure> {
    let event = rig.stock.event()?;
    completion(rig, || event.record(&rig.stream).and_then(|()| spin_until(|| event.has_fired())))
}

/// A kernel and then the host add 1 to the same word, in a chain of such steps.
pub(crate) fn step(Rig { gpu, stream, kernels, stock }: &Rig) -> Result<Comparison, Failure> {
    const STEPS: u32 = 100;
    let ours = kernels.increment.plan(stream, Blocks::new(1).threads(1))?;
    let mut word = gpu.pinned(1)?;
    let raw = stock.kernel(c"increment", stream, [1, 1])?;
    let [raw_word] = stock.host_words()?;
    compare(TURNS, |side, samples| {
        word.write_at(0, &[0])?;
        raw_word.store(0, Ordering::Release);
        samples.time(STEPS, || match side {
            Side::Ours => {
                for _ in 0..STEPS {
                    ours.launch(&mut word)?;
                    stream.host_step(&mut word, Deadline::default(), |word| word[0] += 1)?;
                }
                Ok(stream.synchronize()?)
            }
            Side::Stock => {
                for _ in 0..STEPS {
                    // SAFETY: `increment` takes a pointer to one word, and this one is never freed.
                    unsafe { raw.launch(&mut [argument(&raw_word)]) }?;
                    stock.increment_on_host(stream, raw_word)?;
                }
                stock.synchronize(stream)
            }
        })?;
        check_all(side, &[word.to_vec()?[0] + raw_word.load(Ordering::Acquire)], &(2 * STEPS))
    })
}
