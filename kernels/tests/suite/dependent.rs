//! Programmatic dependent launches.

use gpu_sync::{Blocks, Error};

use crate::rig::{Rig, Test};

macro_rules! declare {
    ($($image:ident),*) => {$(
        gpu_sync::kernels! {
            // SAFETY: each touches only its arguments, and no buffer before it has waited.
            unsafe mod $image {
                fn produce(flags: Mapped<u32>, timeout_us: u32, value: u32, product: &mut [u32]);
                fn consume(ahead: Predecessor, flags: Mapped<u32>, product: &[u32], copy: &mut [u32]);
                fn outlast(watch: Watch, flags: Mapped<u32>, timeout_us: u32);
                fn fail_early(ahead: Predecessor, flags: Mapped<u32>);
                fn never_wait(ahead: Predecessor, flags: Mapped<u32>);
            }
        }
    )*};
}
declare!(dependent, old_dependent);

const OVERLAPPED: usize = 1;
const WORDS: usize = 4 * 64;

/// How long the producer waits for a consumer to start, in microseconds.
fn timeout_us(can_overlap: bool) -> u32 {
    if can_overlap { 3_000_000 } else { 2000 }
}

macro_rules! assert_consumer_is_never_stale {
    ($rig:expr, $consumers:ident, $can_overlap:expr) => {{
        let produce = dependent::load($rig.gpu)?.produce;
        let stream = &$rig.stream;
        let config = Blocks::covering(WORDS).threads(64);
        let produce = produce.plan(stream, config)?;
        let consume = $consumers::load($rig.gpu)?.consume.plan(stream, config)?;
        let mut product = stream.zeroed(WORDS)?;
        let mut copy = stream.zeroed(WORDS)?;
        // A stream records an event every 512 operations, and kernels cannot overlap across one.
        // This loop queues fewer.
        for value in 1..=$rig.scaled(60, 10) {
            let flags = $rig.gpu.mapped(2)?;
            produce.launch(&flags, timeout_us($can_overlap), value, &mut product)?;
            consume.launch(&flags, &product, &mut copy)?;
            assert_eq!(stream.download(&copy)?, [value; WORDS]);
            assert_eq!(flags.load(OVERLAPPED)?, $can_overlap.into());
        }
        Ok(())
    }};
}

#[test]
fn a_dependent_starts_early_and_still_reads_its_predecessors_output() -> Test {
    let rig = Rig::new()?;
    assert_consumer_is_never_stale!(rig, dependent, rig.gpu.limits().has_dependent_launch())
}

#[test]
fn a_dependent_built_for_an_older_architecture_is_ordered_as_usual() -> Test {
    let rig = Rig::new()?;
    assert_consumer_is_never_stale!(rig, old_dependent, false)
}

#[test]
fn a_dependent_that_never_waits_does_not_finish_first() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let stream = &rig.stream;
    let can_overlap = rig.gpu.limits().has_dependent_launch();
    let config = Blocks::new(1).threads(64);
    let produce = kernels.produce.plan(stream, config)?;
    let never_wait = kernels.never_wait.plan(stream, config)?;
    let mut product = stream.zeroed(WORDS)?;
    let consume = kernels.consume.plan(stream, Blocks::covering(WORDS).threads(64))?;
    let mut copy = stream.zeroed(WORDS)?;
    for value in 1..=rig.scaled(40, 10) {
        let flags = rig.gpu.mapped(2)?;
        produce.launch(&flags, timeout_us(can_overlap), value, &mut product)?;
        never_wait.launch(&flags)?;
        // This one waits only for the kernel just ahead of it.
        consume.launch(&flags, &product, &mut copy)?;
        assert_eq!(stream.download(&copy)?, [value; WORDS]);
        assert_eq!(flags.load(OVERLAPPED)?, can_overlap.into());
    }
    Ok(())
}

#[test]
fn a_dependent_that_fails_early_does_not_stop_its_predecessor() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let config = Blocks::new(1).threads(1);
    let flags = rig.gpu.mapped(2)?;
    let outlast = kernels.outlast.plan(&rig.stream, config)?;
    let fail_early = kernels.fail_early.plan(&rig.stream, config)?;
    let first = outlast.launch(&flags, timeout_us(rig.gpu.limits().has_dependent_launch()))?;
    assert_fails!(fail_early.launch(&flags)?.wait(), Error::BadIndex(_));
    assert_eq!((first.wait(), flags.load(OVERLAPPED)?), (Ok(()), 1));
    Ok(())
}
