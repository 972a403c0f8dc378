//! The stalls that the library avoids, reproduced with raw driver calls. A kernel spins on a flag,
//! and gives up if the kernel that sets the flag is held up.

use std::ffi::CString;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, thread};

use gpu_sync::{Gpu, Stream};
use gpu_sync_sim::Profile;
use gpu_sync_sys::driver::{CUfunction, CUlaunchConfig, CUlimit, CUmodule};

use crate::raw::Raw;
use crate::rig::{Rig, SHORT, Test, in_own_process, until};

const FLAG: usize = 0;
const STARTED: usize = 1;
const GAVE_UP: usize = 2;

/// A module, host words and streams for raw launches. The first two are never freed.
struct Control {
    gpu: Gpu,
    raw: Raw,
    module: CUmodule,
    words: &'static [AtomicU32; 3],
    streams: Vec<Stream>,
}

impl Control {
    fn new(rig: &Rig) -> Test<Self> {
        let raw = Raw::enter(rig.gpu)?;
        let module = load(rig.gpu, &raw)?;
        let mut words = ptr::null_mut();
        // SAFETY: the result is writable. The memory is never freed, and is zeroed before its use.
        let words = unsafe {
            call!(raw, cuMemHostAlloc(&mut words, 12, 0));
            words.write_bytes(0, 12);
            &*words.cast()
        };
        let streams = (0..129).map(|_| rig.gpu.stream()).collect::<Result<_, _>>()?;
        let control = Self { gpu: rig.gpu, raw, module, words, streams };
        control.function("release")?;
        Ok(control)
    }

    fn function(&self, name: &str) -> Test<CUfunction> {
        let name = CString::new(format!("gpu_sync_kernel_{name}"))?;
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, and the result is writable.
        unsafe { call!(self.raw, cuModuleGetFunction(&mut function, self.module, name.as_ptr())) };
        Ok(function)
    }

    fn launch(&self, name: &str, stream: &Stream) -> Test {
        let config = CUlaunchConfig {
            gridDimX: 1,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: 1,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: stream.as_raw(),
            ..Default::default()
        };
        // A header of zeroes. The address fills the rest, so that its offset does not matter.
        let mut parameter = [self.words.as_ptr().expose_provenance(); 512];
        parameter[..6].fill(0);
        let mut parameters = [parameter.as_mut_ptr().cast()];
        // SAFETY: each kernel takes that address, and uses no library state.
        unsafe {
            call!(
                self.raw,
                cuLaunchKernelEx(
                    &config,
                    self.function(name)?,
                    parameters.as_mut_ptr(),
                    ptr::null_mut()
                )
            )
        };
        Ok(())
    }

    /// Parks so many spins, makes the calls, launches `releaser`, and says whether a spin gave up.
    fn stalls(&self, spins: u32, calls: impl FnOnce() -> Test, releaser: &str) -> Test<bool> {
        [FLAG, STARTED, GAVE_UP]
            .into_iter()
            .for_each(|word| self.words[word].store(0, Ordering::SeqCst));
        self.streams[..spins as usize].iter().try_for_each(|stream| self.launch("spin", stream))?;
        until(|| Ok(self.words[STARTED].load(Ordering::SeqCst) == spins))?;
        calls()?;
        self.launch(releaser, &self.streams[128])?;
        self.synchronize()?;
        Ok(self.words[GAVE_UP].load(Ordering::SeqCst) == 1)
    }

    fn synchronize(&self) -> Test {
        for stream in &self.streams {
            // SAFETY: the stream is alive.
            unsafe { call!(self.raw, cuStreamSynchronize(stream.as_raw())) };
        }
        Ok(())
    }
}

fn load(gpu: Gpu, raw: &Raw) -> Test<CUmodule> {
    let (fatbin, archive) = include!(concat!(env!("OUT_DIR"), "/gpu_sync/controls.rs"));
    let image: Option<&[u8]> = if gpu.is_simulated() { archive } else { fatbin };
    let mut module = ptr::null_mut();
    // SAFETY: the image is whole, and the result is writable.
    unsafe { call!(raw, cuModuleLoadData(&mut module, image.ok_or("no image")?.as_ptr().cast())) };
    Ok(module)
}

fn allocate_and_free(raw: &Raw) -> Test {
    let mut address = 0;
    // SAFETY: the result is writable, and nothing else knows of the memory.
    unsafe {
        call!(raw, cuMemAlloc(&mut address, 1 << 20));
        call!(raw, cuMemFree(address));
    }
    Ok(())
}

/// Calls `cuMemFree`, which waits for running kernels, as another library may at any time.
pub(crate) fn free_memory(gpu: Gpu) -> Test {
    allocate_and_free(&Raw::enter(gpu)?)
}

/// Loads a module, which also waits for running kernels.
pub(crate) fn load_a_module(gpu: Gpu) -> Test {
    load(gpu, &Raw::enter(gpu)?).map(drop)
}

#[test]
fn a_first_launch_or_a_128th_grid_stalls() -> Test {
    in_own_process(
        "controls::a_first_launch_or_a_128th_grid_stalls",
        &[("CUDA_MODULE_LOADING", "LAZY")],
        || {
            let control = Control::new(&Rig::new()?)?;
            control.function("release_printing")?;
            for releaser in ["release_unloaded", "release_printing"] {
                assert!(control.stalls(1, || Ok(()), releaser)?, "{releaser}");
                assert!(!control.stalls(1, || Ok(()), releaser)?, "{releaser}");
            }
            assert!(!control.stalls(127, || Ok(()), "release")?);
            assert!(control.stalls(128, || Ok(()), "release")?);
            Ok(())
        },
    )
}

#[test]
fn freeing_loading_and_setting_a_limit_stall() -> Test {
    in_own_process("controls::freeing_loading_and_setting_a_limit_stall", &[], || {
        let control = Control::new(&Rig::new()?)?;
        let raw = &control.raw;
        let raise_stack_limit = || {
            // SAFETY: the driver checks the size.
            unsafe { call!(raw, cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 2048)) };
            Ok(())
        };
        assert!(control.stalls(1, || allocate_and_free(raw), "release")?);
        assert!(control.stalls(1, || load_a_module(control.gpu), "release")?);
        assert!(control.stalls(1, raise_stack_limit, "release")?);
        Ok(())
    })
}

#[test]
fn another_threads_free_between_two_launches_stalls() -> Test {
    in_own_process("controls::another_threads_free_between_two_launches_stalls", &[], || {
        let control = Control::new(&Rig::new()?)?;
        let gpu = control.gpu;
        thread::scope(|scope| {
            let interfere = || {
                scope.spawn(move || free_memory(gpu).unwrap());
                thread::sleep(10 * SHORT);
                Ok(())
            };
            assert!(control.stalls(1, interfere, "release")?);
            Ok(())
        })
    })
}

#[test]
fn a_system_scope_add_loses_the_hosts_updates_unless_the_device_has_host_atomics() -> Test {
    const SUM: usize = STARTED;
    const ADDED_BY_DEVICE: usize = GAVE_UP;
    let loses_updates = |control: &Control| -> Test<bool> {
        control.words.iter().for_each(|word| word.store(0, Ordering::SeqCst));
        control.launch("add_at_system_scope", &control.streams[0])?;
        until(|| Ok(control.words[SUM].load(Ordering::SeqCst) > 0))?;
        (0..1_000_000).for_each(|_| _ = control.words[SUM].fetch_add(1, Ordering::SeqCst));
        control.words[FLAG].store(1, Ordering::SeqCst);
        control.synchronize()?;
        let [sum, added] =
            [SUM, ADDED_BY_DEVICE].map(|word| control.words[word].load(Ordering::SeqCst));
        Ok(sum != added + 1_000_000)
    };
    for rig in [Rig::new()?, Rig::simulated(Profile::hopper().host_atomics(true))?] {
        let control = Control::new(&rig)?;
        match rig.gpu.limits().has_host_atomics() {
            true => assert!(!loses_updates(&control)?),
            false => until(|| loses_updates(&control))?,
        }
    }
    Ok(())
}
