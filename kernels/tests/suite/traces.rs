//! The events of the `tracing` feature. A subscriber is the whole process's, so each test has its
//! own.

use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;
use std::{io, panic, thread};

use gpu_sync::{Cooperative, Error, Group, Items};
use gpu_sync_kernels::assorted;
use tracing::Level;

use crate::loader::while_reading;
use crate::rig::{LONG, PanicsOnDrop, SHORT, Test, block_on, line_of, until};
use crate::signals::one_thread;

/// The lines that a subscriber has written.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn subscribe() -> Self {
        let log = Self::default();
        let writer = log.clone();
        let format = tracing_subscriber::fmt().without_time().with_max_level(Level::TRACE);
        format.with_writer(move || writer.clone()).init();
        log
    }

    /// Takes out all lines, and gives those of one target.
    fn take(&self, target: &str) -> Vec<String> {
        let prefix = format!(" gpu_sync::{target}:");
        let lines = std::mem::take(&mut *self.0.lock().unwrap());
        lines
            .iter()
            .filter(|line| line.contains(&prefix))
            .map(|line| line.replace(&prefix, ""))
            .collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().push(String::from_utf8_lossy(line).trim().into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn warning<T>(result: gpu_sync::Result<T>) -> Test<String> {
    Ok(format!("WARN {}", result.err().ok_or("it was not refused")?))
}

own_process_tests!(
    fn each_launch_is_traced(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let log = Log::subscribe();
        let add = kernels.add_after_sum.plan(stream, Cooperative::blocks([2, 3]).threads(32))?;
        let group = Group::new(stream, &[&add])?;
        let mut graph = stream.graph()?;
        let mut words = stream.zeroed(1)?;
        graph.launch(add.call(1, &mut words))?;
        add.launch(1, &mut words)?;
        group.launch([add.call(1, &mut words)])?;
        graph.finish()?.replay()?;
        let expected = [
            r#"kernel kernel="add_after_sum" blocks=6 threads=32"#,
            r#"group kernel="add_after_sum" members=1"#,
            "graph nodes=1",
        ];
        let stream = stream.as_raw().addr();
        assert_eq!(
            log.take("launch"),
            expected.map(|event| format!("TRACE {event} stream={stream}"))
        );
    }

    fn refusals_are_traced_and_deferred_cleanup_is_not(rig: Rig) {
        let gpu = rig.gpu;
        let stream = &rig.stream;
        let log = Log::subscribe();
        let kernels = assorted::load(gpu)?;
        let mut words = stream.zeroed(1)?;
        let (notifier, listener) = stream.host_signals(1)?;
        let other = gpu.stream()?;
        // SAFETY: the buffer has no elements, so its address is never used.
        drop(unsafe { gpu.adopt::<u8>(0, 0, ()) }?);
        let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(LONG))?;
        let parked = wait.launch(&listener, 1, 1, &mut words)?;
        other.synchronize()?;
        let refusals = [
            warning(kernels.add_after_sum.plan(stream, Cooperative::blocks(8000).threads(1024)))?,
            warning(gpu.reclaim())?,
            warning(kernels.notify.plan(stream, one_thread())?.launch(&notifier))?,
        ];
        assert_eq!(log.take("refusal"), refusals);
        notifier.notify(0, 1)?;
        parked.wait()?;

        let job =
            kernels.add_in_steps.plan(stream, Items::new(1).threads(1))?.launch(1, &mut words)?;
        let refusals = [warning(stream.download(&words))?];
        job.wait()?;
        assert_eq!(log.take("refusal"), refusals);
    }

    fn a_stall_is_traced_once_with_its_file_and_line(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let log = Log::subscribe();
        let skip_barrier = kernels
            .skip_barrier
            .plan(stream, Cooperative::blocks(2).threads(32).deadline(SHORT))?;
        let stall = skip_barrier
            .launch(&rig.gpu.device_word(0)?, &mut stream.zeroed(0)?)?
            .wait()
            .unwrap_err();
        assert_fails!(stream.status(), Error::Stalled(_));
        stream.acknowledge()?;
        let line = line_of(include_str!("../../src/assorted.cu"), "else if (grid.sync())");
        let id = stream.as_raw().addr();
        assert_eq!(
            log.take("stall"),
            [format!(r#"ERROR {stall} file="assorted.cu" line={line} stream={id}"#)]
        );

        let (_notifier, listener) = stream.host_signals(1)?;
        let line = line!() + 1;
        let expired = listener.wait(0, 1, SHORT).unwrap_err();
        assert_eq!(log.take("stall"), [format!("ERROR {expired} file={:?} line={line}", file!())]);

        // Nobody waits for this one.
        stream.after_signal(&listener, 0, 1, SHORT)?;
        until(|| {
            Ok(log.take("stall").iter().any(|line| line.starts_with("ERROR a stream waited")))
        })?;
        stream.acknowledge()?;
        stream.after_signal(&listener, 0, 1, LONG)?.cancel();
        stream.acknowledge()?;
        until(|| Ok(log.take("stall") == [format!("DEBUG the work was cancelled stream={id}")]))?;
        assert_fails!(listener.wait(0, 1, Duration::ZERO), Error::Expired { .. });
        assert_eq!(log.take("stall"), [""; 0]);
    }

    fn a_free_is_traced_when_it_is_deferred_and_when_it_is_done(rig: Rig) {
        let gpu = rig.gpu;
        let stream = &rig.stream;
        let kernels = assorted::load(rig.gpu)?;
        let (notifier, listener) = stream.host_signals(1)?;
        let mut words = stream.zeroed(25)?;
        let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(LONG))?;
        let other = gpu.stream()?;
        let log = Log::subscribe();
        wait.launch(&listener, 1, 1, &mut words)?;
        // With only one stream left that uses it, that stream could have it again at once.
        let follower = gpu.stream()?;
        let mut copies = [gpu.pinned(25)?, gpu.pinned(25)?];
        stream.copy(&words, &mut copies[0]).and(follower.copy(&words, &mut copies[1]))?;
        drop(words);
        other.synchronize()?;
        assert_eq!(log.take("free"), [r#"DEBUG deferred what="device memory" bytes=100"#]);
        notifier.notify(0, 1)?;
        stream.synchronize().and(follower.synchronize())?;
        gpu.reclaim()?;
        assert_eq!(log.take("free"), [r#"DEBUG released what="device memory" bytes=100"#]);

        drop((wait, kernels));
        gpu.reclaim()?;
        assert_eq!(
            log.take("free"),
            ["deferred", "released"].map(|event| format!(r#"DEBUG {event} what="module""#))
        );
    }

    fn held_work_and_long_waits_are_traced_once(rig: Rig) {
        let stream = &rig.stream;
        let wait = assorted::load(rig.gpu)?.add_after_signal.plan(stream, one_thread())?;
        let (notifier, listener) = stream.host_signals(1)?;
        let mut words = stream.zeroed(1)?;
        let log = Log::subscribe();
        wait.launch(&listener, 1, 1, &mut words)?;
        (0..300).try_for_each(|_| stream.fill(&mut words, 0).map(drop))?;
        let held = log.take("hold");
        assert!(
            matches!(&held[..], [only] if only.starts_with("DEBUG work is held: more than 256"))
        );

        let mut long_waits = Vec::new();
        until(|| {
            long_waits = log.take("stall");
            Ok(!long_waits.is_empty())
        })?;
        thread::sleep(5 * SHORT);
        long_waits.extend(log.take("stall"));
        let expected =
            "WARN `add_after_signal` has waited for over 5 s at the signal in assorted.cu";
        assert!(matches!(&long_waits[..], [only] if only.starts_with(expected)), "{long_waits:?}");
        notifier.notify(0, 1).and(stream.synchronize())?;
    }

    fn a_subscriber_that_blocks_holds_up_no_deadline(rig: Rig) {
        let (_notifier, listener) = rig.stream.host_signals(1)?;
        let [pinned, other] = [rig.gpu.pinned::<u8>(1)?, rig.gpu.pinned(1)?];
        let (_sender, never) = mpsc::channel::<()>();
        let log = Log::subscribe();
        let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
        let blocked = log.0.lock().unwrap();
        streams[0].after_signal(&listener, 0, 1, SHORT)?;
        streams[1].host_step(&pinned, SHORT, move |_| _ = never.recv())?;
        until(|| Ok(rig.gpu.live_waiters().is_empty()))?;
        rig.stream.host_step(&other, LONG, |_| panic!("on purpose"))?;
        until(|| Ok(rig.gpu.live_waiters().is_empty()))?;
        drop(blocked);
        until(|| {
            Ok(log.0.lock().unwrap().iter().filter(|line| line.starts_with("ERROR")).count() == 3)
        })?;
    }

    fn a_first_event_while_a_library_is_being_loaded_holds_up_no_deadline(rig: Rig) {
        let (_notifier, listener) = rig.stream.host_signals(1)?;
        let stall = || -> Test {
            let outcome = rig.stream.after_signal(&listener, 0, 1, SHORT)?.wait_for(LONG);
            assert_fails!(outcome, Error::Expired { .. });
            Ok(rig.stream.acknowledge().map(drop)?)
        };
        stall()?;
        let log = Log::subscribe();
        while_reading(rig.gpu, || stall().and_then(|()| stall()))?;
        until(|| Ok(log.take("stall").iter().any(|line| line.starts_with("ERROR"))))?;
    }

    fn a_subscriber_that_blocks_one_thread_holds_up_no_future(rig: Rig) {
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let (_notifier, listener) = stream.host_signals(1)?;
        let mut words = stream.zeroed(1)?;
        let plan = kernels.add_in_steps.plan(stream, Items::new(1).threads(1))?;
        let job = plan.launch(u32::MAX, &mut words)?;
        let log = Log::subscribe();
        let mut context = Context::from_waker(Waker::noop());
        let mut parked = pin!((&job).into_future());
        assert!(parked.as_mut().poll(&mut context).is_pending());

        let blocked = log.0.lock().unwrap();
        thread::scope(|scope| {
            // The cancel is traced by a call that locks the job and its stream.
            scope.spawn(|| job.cancel());
            thread::sleep(SHORT);
            let other = scope.spawn(|| block_on(listener.wait_async(0, 1, SHORT)));
            let has_ended = until(|| Ok(other.is_finished()));
            drop(blocked);
            has_ended.map(|()| assert_fails!(other.join().unwrap(), Error::Expired { .. }))
        })?;
        assert_fails!(block_on(parked), Error::Cancelled);
    }

    fn a_subscriber_that_panics_cuts_no_work_short(rig: Rig) {
        tracing_subscriber::fmt()
            .with_writer(|| -> io::Sink { panic::panic_any(PanicsOnDrop) })
            .init();
        let (_notifier, listener) = rig.stream.host_signals(1)?;
        for _ in 0..2 {
            rig.stream.after_signal(&listener, 0, 1, SHORT)?;
            assert!(matches!(rig.stream.acknowledge()?, Some(Error::Expired { .. })));
            assert_fails!(listener.wait(0, 1, SHORT), Error::Expired { .. });
        }
    }
);
