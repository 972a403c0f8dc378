//! Other libraries' calls on our streams and buffers.

use std::ffi::{c_int, c_void};
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

use gpu_sync::{Blocks, Error, Loan};
use gpu_sync_sim::Profile;
use gpu_sync_sys::runtime::{Runtime, cudaMemcpyKind};
use libloading::Library;

use crate::legacy::interop;
use crate::raw::Raw;
use crate::recording::ForeignStream;
use crate::rig::{LONG, Rig, SHORT, Test};
use crate::signals::one_thread;

#[test]
fn lent_work_is_ordered_with_every_stream_even_if_it_ends_in_an_error_or_a_panic() -> Test {
    let rig = Rig::new()?;
    let raw = Raw::enter(rig.gpu)?;
    let owned = ForeignStream::new(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let slow_axpy = interop::load(rig.gpu)?.axpy.plan(&other, one_thread())?;
    for (stream, ending) in [&rig.stream, &owned.stream]
        .into_iter()
        .flat_map(|stream| (0..3).map(move |ending| (stream, ending)))
    {
        let ones = other.upload(&[1.0])?;
        let mut x = other.zeroed(1)?;
        let mut y = other.zeroed::<f32>(1)?;
        slow_axpy.launch(10_000, 5.0, &ones, &mut x)?;
        let lend = || {
            stream.lend(|loan| -> Test {
                let into = loan.writes(&mut y)?;
                let from = loan.reads(&x)?;
                // SAFETY: both have 4 bytes.
                unsafe { call!(raw, cuMemcpyAsync(into, from, 4, loan.raw_stream())) };
                assert!(ending != 2, "it is meant to panic");
                if ending == 1 { Err("its own error".into()) } else { Ok(()) }
            })
        };
        let outcome = panic::catch_unwind(AssertUnwindSafe(lend));
        assert_eq!(outcome.map_or(2, |lent| i32::from(lent.is_err())), ending);
        rig.gpu.stream()?.fill(&mut x, 0.0)?;
        assert_eq!(rig.gpu.stream()?.download(&y)?, [5.0]);
    }
    Ok(())
}

#[test]
fn the_library_can_be_called_during_a_loan() -> Test {
    let rig = Rig::new()?;
    let elsewhere = Rig::simulated(Profile::hopper())?;
    let theirs = elsewhere.stream.zeroed::<u32>(1)?;
    let lend = |loan: &mut Loan<'_>| {
        assert_eq!(loan.raw_stream(), rig.stream.as_raw());
        rig.stream.synchronize()
    };
    rig.stream.lend(lend)?.wait()?;
    assert_fails!(rig.stream.lend(|loan| loan.reads(&theirs).map(drop)), Error::WrongDevice { .. });
    Ok(())
}

#[test]
fn a_lent_call_that_waits_holds_up_the_users_of_its_buffers_but_no_earlier_work() -> Test {
    for synchronizes in [false, true] {
        let rig = Rig::simulated(Profile::hopper())?;
        let raw = Raw::enter(rig.gpu)?;
        let other = rig.gpu.stream()?;
        let mut flag = rig.gpu.pinned::<u64>(1)?;
        let mut copy = other.zeroed(1)?;
        let mut word = rig.stream.zeroed(1)?;
        let earlier = rig.stream.fill(&mut word, 1u32)?;
        rig.stream.lend(|loan| -> Test {
            let address = loan.writes(&mut word)?;
            if synchronizes {
                // The library then knows that all the word's uses so far have ended.
                rig.stream.synchronize()?;
            }
            // SAFETY: the loan keeps the word, and `flag` outlives the wait.
            unsafe {
                call!(raw, cuStreamWaitValue64(loan.raw_stream(), flag.as_raw(), 1, 0));
                call!(raw, cuMemsetD32Async(address, 2, 1, loan.raw_stream()));
            }
            Ok(())
        })?;
        let earlier = earlier.wait_for(LONG / 4);
        let later = other.copy(&word, &mut copy)?.wait_for(SHORT);
        rig.gpu.stream()?.fill(&mut flag, 1)?;
        assert_eq!(other.download(&copy)?, [2]);
        assert_fails!(later, Error::TimedOut { .. });
        earlier?;
    }
    Ok(())
}

#[test]
fn a_graph_cannot_use_what_is_lent_until_the_loan_ends() -> Test {
    let rig = Rig::new()?;
    let mut x = rig.stream.zeroed(2)?;
    let mut graph = rig.gpu.stream()?.graph()?;
    graph.fill(&mut x, 7u32)?;
    let graph = graph.finish()?;
    let (left, right) = x.split_at_mut(1)?;
    rig.stream.lend(|loan| -> Test {
        assert_eq!(loan.writes(left)? + 4, loan.writes(right)?);
        assert_fails!(graph.replay(), Error::InUse { kernel: "Stream::lend", .. });
        Ok(())
    })?;
    let (left, right) = x.split_at_mut(1)?;
    rig.stream.lend(|loan| loan.reads(left).and(loan.writes(right)).map(drop))?;
    graph.replay()?;
    assert_eq!(rig.stream.download(&x)?, [7, 7]);
    Ok(())
}

#[test]
fn loans_that_nobody_waits_for_take_a_bounded_number_of_events() -> Test {
    for offset in 0..4 {
        let rig = Rig::simulated(Profile::hopper())?;
        let x = rig.stream.zeroed::<u8>(1)?;
        let mut y = rig.stream.zeroed::<u8>(1)?;
        (0..offset).try_for_each(|_| rig.stream.fill(&mut y, 0).map(drop))?;
        for _ in 0..5000 {
            rig.stream.lend(|loan| loan.reads(&x).and(loan.writes(&mut y)).map(drop))?;
        }
        assert!(rig.simulator()?.live_objects().events < 2000, "at an offset of {offset}");
    }
    Ok(())
}

fn pointer(address: u64) -> *mut c_void {
    ptr::without_provenance_mut(address as usize)
}

#[test]
#[ignore = "needs a GPU and libcudart"]
fn the_runtime_api_uses_our_streams_and_we_use_its() -> Test {
    let rig = Rig::new()?;
    let runtime = Runtime::get()?;
    let axpy = interop::load(rig.gpu)?.axpy;
    let mut x = rig.stream.zeroed(1)?;
    axpy.plan(&rig.stream, one_thread())?.launch(
        10_000,
        4.0,
        &rig.stream.upload(&[1.0])?,
        &mut x,
    )?;
    let mut memory = ptr::null_mut();
    let mut theirs = ptr::null_mut();
    // SAFETY: each result is writable, each range has 4 bytes, and nothing is destroyed while in
    // use.
    unsafe {
        assert_eq!(runtime.cudaMalloc()?(&mut memory, 4).0, 0);
        assert_eq!(runtime.cudaStreamCreateWithFlags()?(&mut theirs, 0).0, 0);
        let mut y = rig.gpu.adopt(memory as u64, 1, ())?;
        let stream = rig.gpu.borrow_stream(theirs.cast(), ())?;
        rig.gpu.stream()?.lend(|loan| -> Test {
            let into = loan.writes(&mut y)?;
            let from = loan.reads(&x)?;
            let kind = cudaMemcpyKind::cudaMemcpyDeviceToDevice;
            assert_eq!(
                runtime.cudaMemcpyAsync()?(
                    pointer(into),
                    pointer(from),
                    4,
                    kind,
                    loan.raw_stream().cast()
                )
                .0,
                0
            );
            Ok(())
        })?;
        axpy.plan(&stream, one_thread())?.launch(0, 10.0, &x, &mut y)?;
        assert_eq!(stream.download(&y)?, [44.0]);
        drop((y, stream));
        assert_eq!((runtime.cudaStreamDestroy()?(theirs).0, runtime.cudaFree()?(memory).0), (0, 0));
    }
    Ok(())
}

type Handle = *mut c_void;

own_process_tests!(
    // One rank on one GPU. A sum would then be a mere copy, but with a factor NCCL launches a
    // kernel.
    #[ignore = "needs a GPU and libnccl.so.2"]
    fn an_nccl_collective_runs_between_our_kernels_in_a_partition(rig: Rig) {
        const LEN: usize = 1 << 20;
        const FLOAT_32: c_int = 7;
        const HOST_IMMEDIATE: c_int = 1;
        let axpy = interop::load(rig.gpu)?.axpy;
        let ([transfer], compute) = rig.gpu.partition([16])?;
        let stream = transfer.stream()?;
        let axpy = axpy.plan(&compute.stream()?, Blocks::new(64).threads(256))?;
        let ones = stream.upload(&vec![1.0; LEN])?;
        let mut x = stream.zeroed(LEN)?;
        let mut reduced = stream.zeroed(LEN)?;
        let mut y = stream.zeroed(LEN)?;
        // SAFETY: these are the signatures in nccl.h, and each buffer has `LEN` floats.
        unsafe {
            let nccl = Box::leak(Box::new(Library::new("libnccl.so.2")?));
            let init = nccl
                .get::<unsafe extern "C" fn(*mut Handle, c_int, *const c_int) -> c_int>(
                    "ncclCommInitAll",
                )?;
            let scaled_sum = nccl.get::<unsafe extern "C" fn(
                *mut c_int,
                *mut f32,
                c_int,
                c_int,
                Handle,
            ) -> c_int>("ncclRedOpCreatePreMulSum")?;
            let all_reduce = nccl.get::<unsafe extern "C" fn(
                Handle,
                Handle,
                usize,
                c_int,
                c_int,
                Handle,
                Handle,
            ) -> c_int>("ncclAllReduce")?;
            let destroy = nccl.get::<unsafe extern "C" fn(Handle) -> c_int>("ncclCommDestroy")?;
            let mut communicator = ptr::null_mut();
            let mut operation = 0;
            assert_eq!(init(&mut communicator, 1, &0), 0);
            assert_eq!(
                scaled_sum(&mut operation, &mut 3.0, FLOAT_32, HOST_IMMEDIATE, communicator),
                0
            );
            for _ in 0..10 {
                axpy.launch(2000, 1.0, &ones, &mut x)?;
                stream.lend(|loan| -> Test {
                    let from = pointer(loan.reads(&x)?);
                    let into = pointer(loan.writes(&mut reduced)?);
                    assert_eq!(
                        all_reduce(
                            from,
                            into,
                            LEN,
                            FLOAT_32,
                            operation,
                            communicator,
                            loan.raw_stream().cast()
                        ),
                        0
                    );
                    Ok(())
                })?;
                axpy.launch(0, 1.0, &reduced, &mut y)?;
            }
            assert!(stream.download(&y)?.iter().all(|&sum| sum == 3.0 * 55.0));
            assert_eq!(destroy(communicator), 0);
        }
    }
);
