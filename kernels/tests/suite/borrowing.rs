//! Other libraries' streams, memory, modules and functions.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{env, ptr, thread};

use gpu_sync::{Error, Gpu, Hazard, Kernel, Module, Priority};
use gpu_sync_sys::driver::{CUipcMem_flags, CUipcMemHandle_v1, CUmodule};

use crate::graphs::graphs;
use crate::groups::{groups, whole_sms};
use crate::images::{assert_counts, at_run_time, image};
use crate::legacy::{interop, legacy};
use crate::raw::Raw;
use crate::recording::ForeignStream;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, is_own_process, own_process, until};
use crate::signals::one_thread;

/// Reclaims, and says whether the library has dropped every clone of `token`.
pub(crate) fn is_released(gpu: Gpu, token: &Arc<()>) -> Test<bool> {
    gpu.reclaim()?;
    Ok(Arc::strong_count(token) == 1)
}

/// Memory from `cuMemAlloc`, which is freed by a call that waits for the device.
pub(crate) struct ForeignMemory {
    gpu: Gpu,
    pub(crate) address: u64,
    _token: Arc<()>,
}

impl ForeignMemory {
    pub(crate) fn new(gpu: Gpu, bytes: usize, token: &Arc<()>) -> Test<Self> {
        let mut address = 0;
        // SAFETY: the result is writable.
        unsafe { call!(Raw::enter(gpu)?, cuMemAlloc(&mut address, bytes)) };
        Ok(Self { gpu, address, _token: Arc::clone(token) })
    }
}

impl Drop for ForeignMemory {
    fn drop(&mut self) {
        let free = || -> Test {
            // SAFETY: the address came from `cuMemAlloc`, and only this frees it.
            unsafe { call!(Raw::enter(self.gpu)?, cuMemFree(self.address)) };
            Ok(())
        };
        free().unwrap();
    }
}

#[test]
fn work_on_a_borrowed_or_the_null_stream_is_ordered_with_its_owners_and_with_ours() -> Test {
    let rig = Rig::new()?;
    let axpy = interop::load(rig.gpu)?.axpy;
    let owned = ForeignStream::new(rig.gpu)?;
    // SAFETY: the null stream is always there.
    let null = unsafe { rig.gpu.borrow_stream(ptr::null_mut(), ()) }?;
    for stream in [&owned.stream, &null] {
        let x = rig.stream.upload(&[1.0])?;
        let mut y = stream.zeroed(1)?;
        let plan = axpy.plan(stream, one_thread())?;
        plan.launch(10_000, 1.0, &x, &mut y)?;
        // SAFETY: `y` has one element, and outlives the wait below.
        unsafe {
            call!(
                Raw::enter(rig.gpu)?,
                cuMemsetD32Async(y.as_raw(), 10f32.to_bits(), 1, stream.as_raw())
            )
        };
        plan.launch(10_000, 2.0, &x, &mut y)?;
        assert_eq!(rig.stream.download(&y)?, [12.0]);
    }
    assert_eq!(
        (owned.stream.priority(), null.priority()),
        (Priority::raised_by(1), Priority::NORMAL)
    );
    Ok(())
}

#[test]
fn a_completion_waits_for_none_of_the_owners_later_work_but_synchronize_does() -> Test {
    let rig = Rig::new()?;
    let nothing = legacy::load(rig.gpu)?.nothing;
    let owned = ForeignStream::new(rig.gpu)?;
    let flag = rig.gpu.pinned::<u64>(1)?;
    let ours = nothing.plan(&owned.stream, one_thread())?.launch()?;
    let raw = Raw::enter(rig.gpu)?;
    let address = flag.as_raw();
    // SAFETY: the word outlives the wait, which is ended below.
    unsafe { call!(raw, cuStreamWaitValue64(owned.stream.as_raw(), address, 1, 0)) };
    let ended = ours.wait_for(LONG);
    std::thread::scope(|scope| -> Test {
        let all = scope.spawn(|| owned.stream.synchronize());
        std::thread::sleep(SHORT);
        let has_waited = !all.is_finished();
        // SAFETY: `flag` outlives the write, which the join below waits for.
        unsafe { call!(raw, cuStreamWriteValue64(rig.stream.as_raw(), address, 1, 0)) };
        assert!(has_waited);
        Ok(ended.and(all.join().unwrap())?)
    })
}

#[test]
fn a_grid_may_wait_past_its_deadline_behind_the_owners_work() -> Test {
    let rig = Rig::new()?;
    let ForeignStream { stream } = ForeignStream::new(rig.gpu)?;
    let kernel = groups::load(rig.gpu)?.count_threads;
    let grid = kernel.plan(&stream, whole_sms(1).deadline(10 * SHORT))?;
    let mut flag = rig.gpu.pinned::<u64>(1)?;
    let mut total = stream.zeroed(1)?;
    // SAFETY: the word outlives the wait, which is ended below.
    unsafe {
        call!(Raw::enter(rig.gpu)?, cuStreamWaitValue64(stream.as_raw(), flag.as_raw(), 1, 0))
    };
    let work = grid.launch(0, &mut total)?;
    let early = work.wait_for(Duration::from_millis(1500));
    rig.stream.fill(&mut flag, 1)?;
    assert_fails!(early, Error::TimedOut { .. });
    Ok(work.wait()?)
}

#[test]
fn waiters_on_borrowed_streams_each_take_a_hardware_queue() -> Test {
    let rig = Rig::new()?;
    let spin = legacy::load(rig.gpu)?.spin;
    let words = rig.gpu.mapped(2)?;
    let owned = (0..8).map(|_| ForeignStream::new(rig.gpu)).collect::<Test<Vec<_>>>()?;
    let park = |owner: &ForeignStream| {
        spin.plan(&owner.stream, one_thread())?.launch(&words, &mut owner.stream.zeroed(1)?)
    };
    let parked = owned[..7].iter().map(park).collect::<Result<Vec<_>, _>>()?;
    let eighth = thread::scope(|scope| {
        let parking = scope.spawn(|| park(&owned[7]));
        thread::sleep(10 * SHORT);
        assert!(!parking.is_finished());
        words.store(0, 1).and(parking.join().unwrap())
    })?;
    Ok(parked.iter().chain([&eighth]).try_for_each(|waiter| waiter.wait())?)
}

#[test]
fn a_stream_that_cannot_be_borrowed_is_refused_and_its_owner_released() -> Test {
    let rig = Rig::new()?;
    let token = Arc::new(());
    let owned = ForeignStream::new(rig.gpu)?;
    // SAFETY: each handle is valid during the call.
    let borrow = |raw| unsafe { rig.gpu.borrow_stream(raw, Arc::clone(&token)) };
    assert_says(borrow(ptr::without_provenance_mut(2)), "the per-thread stream");
    owned.capture(|raw| {
        assert_says(borrow(raw), "it is being captured");
        Ok(())
    })?;
    assert!(is_released(rig.gpu, &token)?);
    Ok(())
}

#[test]
fn owners_outlast_the_work_and_are_never_dropped_beside_a_waiter() -> Test {
    let rig = Rig::new()?;
    let tokens = [Arc::new(()), Arc::new(())];
    let kernels = legacy::load(rig.gpu)?;
    let words = rig.gpu.mapped(2)?;
    let mut out = rig.stream.zeroed(1)?;
    let owned = ForeignStream::new(rig.gpu)?;
    let memory = ForeignMemory::new(rig.gpu, 8, &tokens[0])?;
    // SAFETY: `owned` outlives the first, and `memory` has the two elements.
    let (stream, mut adopted) = unsafe {
        (
            rig.gpu.borrow_stream(owned.stream.as_raw(), Arc::clone(&tokens[1]))?,
            rig.gpu.adopt(memory.address, 2, memory)?,
        )
    };
    stream.fill(&mut adopted, 9)?;
    kernels.hidden.plan(&stream, one_thread())?.launch(&mut adopted)?;
    assert_eq!(rig.stream.download(&adopted)?, [3, 9]);
    assert!(!is_released(rig.gpu, &tokens[0])? && !is_released(rig.gpu, &tokens[1])?);

    let waiter = kernels.spin.plan(&rig.stream, one_thread())?.launch(&words, &mut out)?;
    drop((stream, adopted));
    rig.gpu.stream()?.synchronize()?;
    assert_eq!(tokens.each_ref().map(Arc::strong_count), [2, 2]);
    words.store(0, 1)?;
    waiter.wait()?;
    until(|| {
        Ok(rig
            .stream
            .synchronize()
            .map(|()| tokens.iter().all(|token| Arc::strong_count(token) == 1))?)
    })
}

#[test]
fn a_streams_owner_outlasts_a_kernel_that_is_no_waiter() -> Test {
    let rig = Rig::new()?;
    let token = Arc::new(());
    let run_until = graphs::load(rig.gpu)?.run_until;
    let flag = rig.gpu.host_word(0)?;
    let theirs = ForeignStream::new(rig.gpu)?;
    // SAFETY: a `ForeignStream` is never destroyed.
    let stream = unsafe { rig.gpu.borrow_stream(theirs.stream.as_raw(), Arc::clone(&token)) }?;
    let running = run_until.plan(&stream, one_thread())?.launch(&flag, 1)?;
    drop(stream);
    // Synchronising drops the owners that are done with.
    let is_kept = || rig.stream.synchronize().map(|()| Arc::strong_count(&token) == 2);
    let was_kept = is_kept()?;
    flag.store(1, SeqCst);
    assert!(was_kept);
    running.wait()?;
    until(|| Ok(!is_kept()?))
}

#[test]
fn adopted_memory_may_start_anywhere_that_its_type_allows() -> Test {
    let rig = Rig::new()?;
    let whole = rig.stream.zeroed::<u8>(10)?;
    // SAFETY: `whole` outlives all of them, and those that are refused are never used.
    unsafe {
        rig.stream.fill(&mut rig.gpu.adopt(whole.as_raw() + 1, 2, ())?, [1u8, 2, 3, 4])?;
        assert_says(rig.gpu.adopt::<u32>(whole.as_raw() + 1, 1, ()), "is not aligned to 4 bytes");
        assert_says(rig.gpu.adopt::<u32>(0, 1, ()), "its address is null");
        assert_says(rig.gpu.adopt::<u32>(whole.as_raw(), usize::MAX, ()), "do not fit");
        assert!(rig.gpu.adopt::<u32>(0, 0, ())?.is_empty());
    }
    assert_eq!(rig.stream.download(&whole)?, [0, 1, 2, 3, 4, 1, 2, 3, 4, 0]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU: the simulator has no IPC"]
fn another_processs_memory_is_adopted() -> Test {
    const VARIABLE: &str = "GPU_SYNC_TEST_HANDLE";
    let rig = Rig::new()?;
    let raw = Raw::enter(rig.gpu)?;
    let mut handle = CUipcMemHandle_v1::default();
    if is_own_process() {
        let text = env::var(VARIABLE)?;
        let mut address = 0;
        handle
            .reserved
            .iter_mut()
            .zip(text.split(','))
            .for_each(|(byte, text)| *byte = text.parse().unwrap());
        // SAFETY: the parent keeps its two elements until we have ended.
        let mut theirs = unsafe {
            call!(
                raw,
                cuIpcOpenMemHandle(
                    &mut address,
                    handle,
                    CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.0
                )
            );
            rig.gpu.adopt(address, 2, ())?
        };
        let x = rig.stream.upload(&[1.0, 2.0])?;
        interop::load(rig.gpu)?
            .axpy
            .plan(&rig.stream, one_thread())?
            .launch(0, 10.0, &x, &mut theirs)?
            .wait()?;
        // SAFETY: the work on it has ended.
        unsafe { call!(raw, cuIpcCloseMemHandle(address)) };
        return Ok(());
    }
    let memory = ForeignMemory::new(rig.gpu, 8, &Arc::default())?;
    // SAFETY: the handle is writable, and `memory` has the two elements.
    let mut ours = unsafe {
        call!(raw, cuIpcGetMemHandle(&mut handle, memory.address));
        rig.gpu.adopt(memory.address, 2, memory)?
    };
    rig.stream.fill(&mut ours, 0.5f32)?.wait()?;
    let mut child = own_process("borrowing::another_processs_memory_is_adopted")?;
    let output =
        child.env(VARIABLE, handle.reserved.map(|byte| byte.to_string()).join(",")).output()?;
    assert_eq!(rig.stream.download(&ours)?, [10.5, 20.5], "{output:?}");
    Ok(())
}

#[test]
fn a_borrowed_module_or_function_runs_and_is_left_loaded() -> Test {
    let rig = Rig::new()?;
    let token = Arc::new(());
    let raw = Raw::enter(rig.gpu)?;
    let mut module: CUmodule = ptr::null_mut();
    let mut function = ptr::null_mut();
    // SAFETY: the image is whole and holds `iota`, and the module is unloaded only at the end.
    unsafe {
        call!(raw, cuModuleLoadData(&mut module, image()?.as_ptr().cast()));
        call!(raw, cuModuleGetFunction(&mut function, module, c"_Z4iotaIiEvPT_S0_".as_ptr()));
        let by_function = Kernel::borrow(rig.gpu, function, Arc::clone(&token))?;
        let by_module = at_run_time::from_module(&Module::borrow(
            rig.gpu,
            "theirs",
            module,
            Arc::clone(&token),
        )?)?
        .iota;
        for iota in [by_function, by_module] {
            assert_counts(&rig, &iota)?;
            assert_eq!((iota.as_raw(), iota.module().as_raw()), (function, module));
            assert!(!is_released(rig.gpu, &token)?);
        }
        assert_says(
            Kernel::<legacy::nothing>::borrow(rig.gpu, function, ()),
            "the kernel takes 2, in `iota<int>(int*, int)`",
        );
        assert!(is_released(rig.gpu, &token)?);
        call!(raw, cuModuleUnload(module));
    }
    Ok(())
}

#[test]
fn our_module_and_function_can_be_lent() -> Test {
    let rig = Rig::new()?;
    let raw = Raw::enter(rig.gpu)?;
    let hidden = legacy::load(rig.gpu)?.hidden;
    let mut out = rig.stream.zeroed::<i32>(1)?;
    let ours = interop::load(rig.gpu)?.axpy;
    rig.stream.lend(|loan| -> Test {
        let mut address = loan.writes(&mut out)?;
        let config = gpu_sync_sys::driver::CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: loan.raw_stream(),
            ..Default::default()
        };
        // SAFETY: it takes that one pointer, and its module outlives the download.
        unsafe {
            call!(
                raw,
                cuLaunchKernelEx(
                    &config,
                    hidden.as_raw(),
                    [(&raw mut address).cast()].as_mut_ptr(),
                    ptr::null_mut()
                )
            )
        };
        Ok(())
    })?;
    assert_eq!(rig.gpu.stream()?.download(&out)?, [3]);
    // SAFETY: it is the declared image, and the owner keeps it.
    let again = unsafe {
        interop::from_module(&Module::borrow(
            rig.gpu,
            "again",
            ours.module().as_raw(),
            ours.clone(),
        )?)
    }?;
    assert_eq!(again.axpy.as_raw(), ours.as_raw());
    Ok(())
}

#[test]
fn a_stream_that_is_borrowed_twice_is_one_queue() -> Test {
    let rig = Rig::new()?;
    let kernels = gpu_sync_kernels::parking::load(rig.gpu)?;
    let (notifier, listener) = rig.stream.signals(1)?;
    // SAFETY: handles 0 and 1 both name the null stream, which is always valid.
    let [first, second] = [0, 1]
        .map(|handle| unsafe { rig.gpu.borrow_stream(ptr::without_provenance_mut(handle), ()) });
    let payloads = rig.gpu.mapped(1)?;
    let release = kernels.release.plan(&second?, one_thread())?;
    let parked = kernels.park.plan(&first?, one_thread())?.launch(&listener, &payloads, 0)?;
    assert_fails!(
        release.launch(&notifier, &payloads, 1),
        Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. }
    );
    kernels.release.plan(&rig.stream, one_thread())?.launch(&notifier, &payloads, 1)?;
    Ok(parked.wait()?)
}
