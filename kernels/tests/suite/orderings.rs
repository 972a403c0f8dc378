//! Each primitive orders plain memory. In the simulator, the race checker proves that.

use gpu_sync::{Blocks, Config, Cooperative, Resident};

use crate::rig::{LONG, Rig, Test};
use crate::service::staying;
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, and the word at any address that it is given.
    unsafe mod orderings {
        fn pass_by_word(watch: Watch, flag: u32, word: DeviceWord<u32>, counter: Counter<u32>, mapped: Mapped<u32>, cells: &mut [u32]);
        fn pass_by_signal(notifier: Notifier, listener: Listener, cells: &mut [u32]);
        fn pass_by_sum(grid: Grid, cells: &mut [u32]);
        fn pass_by_close(sender: Sender<u32>, receiver: Receiver<u32>, cells: &mut [u32]);
        fn write_word(address: u64);
        fn read_word(address: u64, cells: &mut [u32]);
        fn read_once_closed(channel: Receiver<u32>, address: u64, cells: &mut [u32]);
        fn write_on_request(request: Request<u64, u32>, mapped: Mapped<u32>);
        fn write_and_finish(watch: Watch, cells: &mut [u32]);
    }
}

const BLOCKS: usize = 6;
const PASSED: [u32; BLOCKS] = [7; BLOCKS];

fn together() -> Config<Cooperative> {
    Cooperative::blocks(BLOCKS as u32).threads(64).deadline(LONG)
}

#[test]
fn a_release_and_an_acquire_of_each_kind_of_word_pass_data_between_blocks() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = orderings::load(*gpu)?.pass_by_word.plan(stream, together())?;
    for flag in 0..4 {
        let mut cells = stream.zeroed(BLOCKS)?;
        plan.launch(flag, &gpu.device_word(0)?, &gpu.counter(0)?, &gpu.mapped(1)?, &mut cells)?;
        assert_eq!(stream.download(&cells)?, PASSED);
    }
    Ok(())
}

#[test]
fn a_late_signal_passes_data_to_every_lane_of_every_listener() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = orderings::load(*gpu)?.pass_by_signal.plan(stream, together())?;
    let [mut by_device, mut by_host] = [stream.zeroed(BLOCKS)?, stream.zeroed(BLOCKS)?];
    let (notifier, listener) = stream.signals(1)?;
    plan.launch(&notifier, &listener, &mut by_device)?;
    let (notifier, listener) = stream.host_signals(1)?;
    plan.launch(&notifier, &listener, &mut by_host)?;
    assert_eq!([stream.download(&by_device)?, stream.download(&by_host)?], [PASSED; 2]);
    Ok(())
}

#[test]
fn an_ordered_sum_passes_data_between_blocks() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut cells = stream.zeroed(BLOCKS)?;
    orderings::load(*gpu)?.pass_by_sum.plan(stream, together())?.launch(&mut cells)?;
    assert_eq!(stream.download(&cells)?, PASSED);
    Ok(())
}

#[test]
fn a_close_passes_data_to_every_receiver_that_finds_it() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let plan = orderings::load(*gpu)?.pass_by_close.plan(stream, together())?;
    let (sender, receiver) = stream.channel(1)?;
    let mut cells = stream.zeroed(BLOCKS)?;
    plan.launch(&sender, &receiver, &mut cells)?;
    assert_eq!(stream.download(&cells)?, PASSED);
    Ok(())
}

#[test]
fn a_receiver_that_finds_its_sender_gone_sees_what_the_host_had_waited_for() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = orderings::load(*gpu)?;
    let other = gpu.stream()?;
    let (sender, receiver) = stream.channel(1)?;
    let word = other.zeroed::<u32>(1)?;
    let mut cells = stream.zeroed(BLOCKS)?;
    let config = Blocks::new(BLOCKS as u32).threads(32).deadline(LONG);
    kernels.read_once_closed.plan(stream, config)?.launch(&receiver, word.as_raw(), &mut cells)?;
    kernels.write_word.plan(&other, one_thread())?.launch(word.as_raw())?.wait()?;
    drop(sender);
    assert_eq!(stream.download(&cells)?, PASSED);
    Ok(())
}

#[test]
fn a_kernel_that_is_launched_after_an_answer_sees_what_the_service_wrote() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = orderings::load(*gpu)?;
    let other = gpu.stream()?;
    let word = other.zeroed::<u32>(1)?;
    let mut cells = other.zeroed(1)?;
    other.synchronize()?;
    let config = staying(Resident::one_block().threads(1));
    let service = kernels.write_on_request.plan(stream, config)?.launch(&gpu.mapped(1)?)?;
    service.request(&word.as_raw(), LONG)?;
    kernels.read_word.plan(&other, one_thread())?.launch(word.as_raw(), &mut cells)?;
    assert_eq!(other.download(&cells)?, [7]);
    Ok(())
}

#[test]
fn a_kernel_that_reports_its_own_end_releases_pinned_memory_to_the_host() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut cells = gpu.pinned(1)?;
    orderings::load(*gpu)?
        .write_and_finish
        .plan(stream, one_thread())?
        .launch(&mut cells)?
        .wait()?;
    assert_eq!(cells.to_vec()?, [7]);
    Ok(())
}
