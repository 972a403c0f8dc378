//! What kernels give to `printf` is out by the time that a wait returns.

use std::fs;
use std::io::stdout;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use gpu_sync::{Error, Group, Items, Resident};
use gpu_sync_sim::Profile;
use tempfile::NamedTempFile;

use crate::rig::{LONG, Rig, SHORT, Test, block_on};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    unsafe mod printing {
        fn say(number: u32, x: &mut [u32]);
        fn keep_quiet(x: &mut [u32]);
        #[foreign]
        fn say_as_foreign(number: u32);
        fn say_and_wait(number: u32, said: Notifier, heard: Listener);
        fn say_as_job(item: Item, number: u32);
        fn say_as_service(request: Request<u32, u32>);
    }

    // SAFETY: it touches nothing.
    unsafe mod printing_parent {
        fn have_child_say(launcher: Launcher, number: u32);
    }
}

/// Sends the process's standard output to a file, until it is dropped.
struct Output {
    file: NamedTempFile,
    original: OwnedFd,
}

fn redirect_to(target: &impl AsRawFd) {
    // SAFETY: both descriptors are open, and the standard output stays so.
    assert_ne!(unsafe { libc::dup2(target.as_raw_fd(), libc::STDOUT_FILENO) }, -1);
}

impl Output {
    fn capture() -> Test<Self> {
        let output =
            Self { file: NamedTempFile::new()?, original: stdout().as_fd().try_clone_to_owned()? };
        redirect_to(&output.file);
        Ok(output)
    }

    #[track_caller]
    fn assert_ends_with(&self, number: u32) {
        let text = fs::read_to_string(&self.file).unwrap();
        assert!(text.ends_with(&format!("<{number}>\n")), "{number} is not last in {text:?}");
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        redirect_to(&self.original);
    }
}

own_process_tests!(
    fn every_kind_of_wait_prints(rig: Rig) {
        let kernels = printing::load(rig.gpu)?;
        let stream = &rig.stream;
        let say = kernels.say.plan(stream, one_thread())?;
        let mut x = stream.zeroed(1)?;
        let output = Output::capture()?;

        say.launch(1, &mut x)?.wait()?;
        output.assert_ends_with(1);
        say.launch(2, &mut x)?;
        stream.synchronize()?;
        output.assert_ends_with(2);
        say.launch(3, &mut x)?;
        rig.gpu.stream()?.download(&x)?;
        output.assert_ends_with(3);
        block_on(say.launch(4, &mut x)?.into_future())?;
        output.assert_ends_with(4);
        say.launch(5, &mut x)?;
        stream.acknowledge()?;
        output.assert_ends_with(5);

        let (said, heard) = stream.host_signals(1)?;
        kernels.say_and_wait.plan(stream, one_thread().deadline(LONG))?.launch(6, &said, &heard)?;
        heard.wait(0, 1, LONG)?;
        output.assert_ends_with(6);
        said.notify(0, 1)?;

        let (said, heard) = stream.signals(1)?;
        let stalling = kernels.say_and_wait.plan(stream, one_thread().deadline(SHORT))?;
        assert_fails!(stalling.launch(7, &said, &heard)?.wait(), Error::Stalled(_));
        output.assert_ends_with(7);
    }

    fn every_kind_of_work_prints(rig: Rig) {
        let kernels = printing::load(rig.gpu)?;
        let stream = &rig.stream;
        let foreign = kernels.say_as_foreign.plan(stream, one_thread())?;
        let output = Output::capture()?;

        foreign.launch(1)?.wait()?;
        output.assert_ends_with(1);
        let mut graph = stream.graph()?;
        graph.launch(kernels.say.plan(stream, one_thread())?.call(2, &mut stream.zeroed(1)?))?;
        graph.finish()?.replay()?.wait()?;
        output.assert_ends_with(2);
        Group::new(stream, &[&foreign])?.launch([foreign.call(3)])?.wait()?;
        output.assert_ends_with(3);
        kernels.say_as_job.plan(stream, Items::new(1).threads(1))?.launch(4)?.wait()?;
        output.assert_ends_with(4);

        let service =
            kernels.say_as_service.plan(stream, Resident::one_block().threads(1))?.launch()?;
        service.request(&5, LONG)?;
        output.assert_ends_with(5);
        block_on(service.request_async(&6, LONG))?;
        output.assert_ends_with(6);
        drop(service);

        let parent = printing_parent::load(rig.gpu)?.have_child_say;
        parent.plan(stream, one_thread())?.launch(7)?.wait()?;
        output.assert_ends_with(7);
    }
);

#[test]
fn a_kernel_that_cannot_print_costs_no_flush_even_beside_one_that_can() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let kernels = printing::load(rig.gpu)?;
    let say = kernels.say.plan(&rig.stream, one_thread())?;
    let keep_quiet = kernels.keep_quiet.plan(&rig.stream, one_thread())?;
    let mut x = rig.stream.zeroed(1)?;
    for flushes in 0..3 {
        keep_quiet.launch(&mut x)?.wait()?;
        assert_eq!(simulator.calls("cuEventSynchronize"), flushes);
        say.launch(0, &mut x)?.wait()?;
    }
    Ok(())
}
