//! Kernels that take a `Handle`, and that the library does not launch.

use std::ffi::{CStr, c_void};
use std::time::Duration;
use std::{ptr, thread};

use gpu_sync::{
    Absence, Cluster, Config, Cooperative, Deadline, Error, Handle, Module, Stream, WaitKind,
};
use gpu_sync_sys::driver::{CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig};

use crate::groups::{groups, occupy_sms};
use crate::raw::Raw;
use crate::recording::ForeignStream;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of};

gpu_sync::kernels! {
    // SAFETY: it is only declared, for its module.
    unsafe mod handles {
        #[foreign]
        unsafe fn sum_ranks(out: *mut u32, absent: u32, handle: gpu_sync::RawHandle);
    }
}

const SOURCE: &str = include_str!("handles.cu");
const NOBODY: u32 = u32::MAX;

/// A kernel of `handles.cu`, as another library would launch it.
struct Theirs {
    function: CUfunction,
    module: Module,
}

impl Theirs {
    fn find(rig: &Rig, name: &CStr) -> Test<Self> {
        let module = handles::load(rig.gpu)?.sum_ranks.module().clone();
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, and the result is writable.
        unsafe {
            call!(
                Raw::enter(rig.gpu)?,
                cuModuleGetFunction(&mut function, module.as_raw(), name.as_ptr())
            )
        };
        Ok(Self { function, module })
    }

    fn grid(&self, stream: &Stream, config: Config<Cooperative>) -> gpu_sync::Result<Handle> {
        // SAFETY: `module` keeps the function loaded.
        unsafe { Handle::grid(stream, self.function, config) }
    }

    /// `words` has one for each block, or more than `number` if that is an index.
    fn launch(&self, handle: &Handle, shape: [u32; 2], words: u64, number: u32) -> Test {
        self.launch_with(&mut [], handle, shape, words, number)
    }

    fn launch_with(
        &self,
        attributes: &mut [CUlaunchAttribute],
        handle: &Handle,
        [blocks, threads]: [u32; 2],
        words: u64,
        number: u32,
    ) -> Test {
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: handle.stream().as_raw(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len().try_into()?,
            ..Default::default()
        };
        let argument = handle.as_raw();
        let mut arguments: [*mut c_void; 3] = [
            (&raw const words).cast_mut().cast(),
            (&raw const number).cast_mut().cast(),
            (&raw const argument).cast_mut().cast(),
        ];
        // SAFETY: each kernel takes these three, and each test keeps the words until it has waited.
        unsafe {
            call!(
                Raw::enter(self.module.gpu())?,
                cuLaunchKernelEx(&config, self.function, arguments.as_mut_ptr(), ptr::null_mut())
            )
        };
        Ok(())
    }
}

fn four_blocks() -> Config<Cooperative> {
    Cooperative::blocks(4).threads(64).deadline(LONG)
}

#[test]
fn a_grid_serves_many_launches_and_names_an_absent_block() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    for stream in [rig.stream.clone(), ForeignStream::new(rig.gpu)?.stream] {
        let out = stream.zeroed::<u32>(4)?;
        let handle = kernel.grid(&stream, four_blocks())?;
        for absent in [2, 0] {
            (0..3).try_for_each(|_| kernel.launch(&handle, [4, 64], out.as_raw(), NOBODY))?;
            handle.wait()?;
            assert_eq!(stream.download(&out)?, [10; 4]);

            kernel.launch(&handle, [4, 64], out.as_raw(), absent)?;
            let stall = assert_fails!(stream.synchronize(), Error::Stalled(stall) => stall);
            assert_eq!((stall.kernel(), stall.kind()), ("sum_ranks", WaitKind::Barrier));
            assert_eq!(
                stall.site().to_string(),
                format!("handles.cu:{}", line_of(SOURCE, "The barrier."))
            );
            let missing = stall.attendance().unwrap().absent()[0];
            assert_eq!((missing.block(), missing.why()), (absent, Absence::Exited));
            assert_fails!(stream.download(&out), Error::Stalled(_));
            stream.acknowledge()?;
        }
    }
    Ok(())
}

#[test]
fn a_grid_that_does_not_fit_gets_no_handle() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    let largest = kernel.grid(&rig.stream, Cooperative::largest().threads(256))?;
    let blocks = largest.shape().unwrap().blocks.count() as u32;
    assert_fails!(
        kernel.grid(&rig.stream, Cooperative::blocks(blocks + 1).threads(256)),
        Error::DoesNotFit(_)
    );

    let out = rig.stream.zeroed::<u32>(blocks as usize)?;
    kernel.launch(&largest, [blocks, 256], out.as_raw(), NOBODY)?;
    largest.wait()?;
    assert_eq!(rig.stream.download(&out)?[0], blocks * (blocks + 1) / 2);
    Ok(())
}

#[test]
fn a_block_that_starts_late_is_not_taken_to_have_exited() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    let others = groups::load(rig.gpu)?;
    let handle = kernel.grid(&rig.stream, Cooperative::largest().threads(256).deadline(LONG))?;
    let blocks = handle.shape().unwrap().blocks.count() as u32;
    let out = rig.stream.zeroed::<u32>(blocks as usize)?;
    kernel.launch(&handle, [blocks, 256], out.as_raw(), NOBODY)?;
    handle.wait()?;

    let release = occupy_sms(&rig, &others, rig.sms() / 2)?;
    kernel.launch(&handle, [blocks, 256], out.as_raw(), NOBODY)?;
    // Within a second, a wait finds a block that has exited.
    thread::sleep(Duration::from_millis(1500));
    release.fill(1);
    Ok(handle.wait()?)
}

#[test]
fn a_launch_in_another_shape_or_with_a_watchs_handle_does_nothing() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    let out = rig.stream.zeroed::<u32>(8)?;
    let grid = kernel.grid(&rig.stream, four_blocks())?;
    let watch = Handle::watch(&rig.stream, "sum_ranks", LONG)?;
    let shaped = "made for 4 blocks of 64 threads, but the grid in handles.cu:";
    for (handle, shape, text) in
        [(&grid, [8, 64], shaped), (&grid, [4, 32], shaped), (&watch, [4, 64], "for a watch")]
    {
        kernel.launch(handle, shape, out.as_raw(), NOBODY)?;
        assert_says(handle.wait(), text);
        rig.stream.acknowledge()?;
        assert_eq!(rig.stream.download(&out)?, [0; 8]);
    }
    Ok(())
}

#[test]
fn threads_that_return_before_making_their_grid_spoil_no_later_launch() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"returns_first")?;
    let out = rig.stream.zeroed::<u32>(4)?;
    let handle = kernel.grid(&rig.stream, four_blocks().deadline(10 * SHORT))?;
    for present in [200, 192] {
        kernel.launch(&handle, [4, 64], out.as_raw(), present)?;
        match (present, handle.wait()) {
            (200, Err(Error::PartialBlock { site, present: 8, .. })) => {
                assert_eq!(site.line(), line_of(SOURCE, "Too late."))
            }
            (192, Err(Error::Stalled(_))) => {}
            other => panic!("{other:?}"),
        }
        rig.stream.acknowledge()?;
        for _ in 0..3 {
            kernel.launch(&handle, [4, 64], out.as_raw(), NOBODY)?;
        }
        handle.wait()?;
        assert_eq!(rig.stream.download(&out)?, [256; 4]);
    }
    Ok(())
}

#[test]
fn threads_that_return_before_making_their_grid_take_no_memory_from_their_cluster() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let kernel = Theirs::find(&rig, c"returns_first")?;
    let out = rig.stream.zeroed::<u32>(4)?;
    for blocks in [4, 2] {
        let handle = kernel.grid(&rig.stream, four_blocks().cluster(Cluster::new(blocks)))?;
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let mut cluster = [CUlaunchAttribute { id, ..Default::default() }];
        let value = &mut cluster[0].value;
        [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z] = [blocks, 1, 1];
        let mut launch =
            |threads| kernel.launch_with(&mut cluster, &handle, [4, 64], out.as_raw(), threads);
        for threads in [200, 192] {
            // The second runs before the host knows of the first's failure.
            (0..2).try_for_each(|_| launch(threads))?;
            let error = handle.wait().unwrap_err();
            assert!(
                matches!(error, Error::PartialBlock { present, .. } if present == u64::from(threads % 64)),
                "{error}"
            );
            rig.stream.acknowledge()?;
            launch(NOBODY)?;
            handle.wait()?;
            assert_eq!(rig.stream.download(&out)?, [256; 4]);
        }
    }
    Ok(())
}

#[test]
fn a_watch_succeeds_stalls_and_is_cancelled() -> Test {
    let rig = Rig::new()?;
    let kernel = Theirs::find(&rig, c"await_word")?;
    let words = rig.stream.upload(&[0u32, 1, 0])?;
    let grid = kernel.grid(&rig.stream, four_blocks().deadline(SHORT))?;
    for handle in [Handle::watch(&rig.stream, "await_word", SHORT)?, grid] {
        kernel.launch(&handle, [3, 32], words.as_raw(), 1)?;
        handle.wait()?;
        assert_eq!(rig.stream.download(&words)?[0], 7);

        kernel.launch(&handle, [3, 32], words.as_raw(), 2)?;
        let line = line_of(SOURCE, "The wait.");
        let expected = format!(
            "`await_word` stalled for 20 ms at the wait in handles.cu:{line}: the condition of block 2, thread 1 never held"
        );
        assert_eq!(handle.wait().unwrap_err().to_string(), expected);
        rig.stream.acknowledge()?;
    }

    let patient = Handle::watch(&rig.stream, "await_word", Deadline::CancelOnly)?;
    kernel.launch(&patient, [1, 32], words.as_raw(), 2)?;
    assert_fails!(patient.completion()?.wait_for(SHORT), Error::TimedOut { .. });
    patient.cancel();
    assert_fails!(rig.stream.acknowledge()?.map_or(Ok(()), Err), Error::Cancelled);
    Ok(())
}

#[test]
fn a_captured_launch_is_replayed_and_reports() -> Test {
    let rig = Rig::new()?;
    let owned = ForeignStream::new(rig.gpu)?;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    let out = owned.stream.zeroed::<u32>(4)?;
    let handle = kernel.grid(&owned.stream, four_blocks())?;
    let healthy = owned.capture(|_| {
        assert_says(kernel.grid(&owned.stream, four_blocks()), "capturing");
        kernel.launch(&handle, [4, 64], out.as_raw(), NOBODY)
    })?;
    let broken = owned.capture(|_| kernel.launch(&handle, [4, 64], out.as_raw(), 1))?;
    for _ in 0..2 {
        broken.replay()?;
        broken.wait()?;
        assert_says(owned.stream.status(), "block 1 had exited");
        owned.stream.acknowledge()?;
        healthy.replay()?;
        healthy.replay()?;
        handle.wait()?;
        assert_eq!(owned.stream.download(&out)?, [10; 4]);
    }
    Ok(())
}

#[test]
fn a_handle_may_be_dropped_while_its_launch_is_queued() -> Test {
    let rig = Rig::new()?;
    let stream = ForeignStream::new(rig.gpu)?.stream;
    let kernel = Theirs::find(&rig, c"sum_ranks")?;
    let out = stream.zeroed::<u32>(4)?;
    let (open, gate) = rig.stream.host_signals(1)?;
    let handle = kernel.grid(&stream, four_blocks())?;
    stream.after_signal(&gate, 0, 1, LONG)?;
    kernel.launch(&handle, [4, 64], out.as_raw(), NOBODY)?;
    drop(handle);
    // These would take over its state, if that had been freed.
    let scribbles = (8..16).map(|shift| rig.stream.upload(&vec![0xffu8; 1 << shift]));
    let _scribbles = scribbles.collect::<Result<Vec<_>, _>>()?;
    rig.stream.synchronize()?;
    open.notify(0, 1)?;
    stream.synchronize()?;
    assert_eq!(stream.download(&out)?, [10; 4]);
    Ok(())
}
