//! A test's handle on one simulated device.

use std::cell::Cell;
use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use gpu_sync::__private::invalid;
use gpu_sync::Gpu;
use gpu_sync_sys::driver::{CUresult, Driver};

use crate::address_space::Mapping;
use crate::device::{Device, FailureTrigger};
use crate::driver;
use crate::environment;
use crate::hardware::profile::Profile;

thread_local! {
    /// The simulator within whose [`Simulator::stand_in`] this thread is running.
    static STAND_IN: Cell<Option<Simulator>> = const { Cell::new(None) };
}

/// A simulated device, with the controls that a real one lacks.
///
/// Like a real device it lasts as long as the process, but it has a thread only while it has work.
/// Failures are given as the numbers of CUDA's result codes, such as 2 for "out of memory".
///
/// # Examples
///
/// ```
/// use gpu_sync_sim::{Profile, Simulator};
///
/// let simulator = Simulator::new(Profile::hopper());
/// let stream = simulator.gpu()?.stream()?;
/// let buffer = stream.upload(&[7_u32; 4])?;
/// assert_eq!(stream.download(&buffer)?, [7; 4]);
///
/// simulator.poison(700); // CUDA_ERROR_ILLEGAL_ADDRESS
/// assert!(stream.download(&buffer).is_err());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Simulator {
    device: &'static Device,
}

impl Simulator {
    /// Makes a new device, which shares nothing with any other. Its seed is `GPU_SYNC_SEED`, or
    /// else one drawn for this process.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_sync_sim::{Profile, Simulator};
    ///
    /// let first = Simulator::new(Profile::hopper());
    /// let second = Simulator::new(Profile::hopper());
    /// assert_ne!(first.gpu()?, second.gpu()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn new(profile: Profile) -> Self {
        Self::with_seed(profile, environment::seed())
    }

    /// Makes a new device whose schedule follows `seed`.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_sync_sim::{Profile, Simulator};
    ///
    /// let simulator = Simulator::with_seed(Profile::hopper(), 42);
    /// assert!(simulator.gpu()?.name().contains("seed 42"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn with_seed(profile: Profile, seed: u64) -> Self {
        Self { device: Device::create(profile, seed) }
    }

    /// The simulator behind `gpu`, or `None` if that is a real one.
    ///
    /// # Examples
    ///
    /// ```
    /// let gpu = gpu_sync_sim::open()?;
    /// match gpu_sync_sim::Simulator::of(gpu) {
    ///     Some(simulator) => println!("simulated, with seed {}", simulator.seed()),
    ///     None => println!("a real GPU"),
    /// }
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn of(gpu: Gpu) -> Option<Self> {
        let device = Device::get(gpu.ordinal()).filter(|_| gpu.is_simulated())?;
        Some(Self { device })
    }

    /// Opens the device. Every call gives the same [`Gpu`].
    ///
    /// # Errors
    ///
    /// Fails if the profile has no SM, `GPU_SYNC_SIM_RACES` has an unknown value, a call was made
    /// to fail, or the context is poisoned.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let gpu = simulator.gpu()?;
    /// assert!(gpu.is_simulated());
    /// assert_eq!(gpu, simulator.gpu()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn gpu(&self) -> gpu_sync::Result<Gpu> {
        environment::checks_races()?;
        if self.device.profile.sms() == 0 {
            return Err(invalid("profile", "it has no SM".into()));
        }
        // SAFETY: `get_proc_address` returns each function only at its binding's signature, and
        // those functions are linked into this program, so they stay loaded.
        unsafe { Gpu::open_stand_in(driver::get_proc_address, self.device.ordinal) }
    }

    /// Runs `program`, in which [`open()`](crate::open()) gives this device on this thread.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let opened = simulator.stand_in(gpu_sync_sim::open)?;
    /// assert_eq!(opened, simulator.gpu()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn stand_in<T>(&self, program: impl FnOnce() -> T) -> T {
        struct Restore(Option<Simulator>);

        impl Drop for Restore {
            fn drop(&mut self) {
                STAND_IN.set(self.0);
            }
        }

        let _earlier = Restore(STAND_IN.replace(Some(*self)));
        program()
    }

    /// The explanation of the fault that has killed the context, if one has.
    pub(crate) fn fault(&self) -> Option<String> {
        let code = self.device.state.lock().sticky_error?;
        Some(self.device.explanation_of(code)?.to_string_lossy().into_owned())
    }

    pub(crate) fn current_stand_in() -> Option<Self> {
        STAND_IN.get()
    }

    /// The profile that the device was made with.
    #[must_use]
    pub fn profile(&self) -> Profile {
        self.device.profile.clone()
    }

    /// The seed that decides the order in which blocks run, and where they are preempted.
    #[must_use]
    pub fn seed(&self) -> u64 {
        self.device.seed
    }

    /// The function table that serves every simulator, for raw driver calls.
    #[must_use]
    pub fn driver() -> &'static Driver {
        static DRIVER: LazyLock<Driver> = LazyLock::new(|| {
            // SAFETY: `get_proc_address` returns each function only at its binding's signature,
            // and those functions are linked into this program, so they stay loaded.
            unsafe { Driver::from_get_proc_address(driver::get_proc_address) }
        });
        &DRIVER
    }

    /// This device's ordinal in [`driver`](Self::driver).
    #[must_use]
    pub fn ordinal(&self) -> u32 {
        self.device.ordinal
    }

    /// Lets kernels use `length` bytes of the process's own memory as if it were this device's, until
    /// the result is dropped. Mappings may overlap.
    ///
    /// # Safety
    ///
    /// The bytes can be read until then, and written if any kernel does so. No Rust reference covers
    /// them while a kernel uses them, and the result is kept until those kernels have ended.
    ///
    /// # Examples
    ///
    /// ```
    /// let simulator = gpu_sync_sim::Simulator::new(gpu_sync_sim::Profile::hopper());
    /// let gpu = simulator.gpu()?;
    /// let values = vec![1_u32, 2].leak().as_mut_ptr().expose_provenance() as u64;
    /// // SAFETY: the 8 bytes are never freed, and nothing else refers to them.
    /// let buffer = unsafe { gpu.adopt::<u32>(values, 2, simulator.map(values, 8)) }?;
    /// assert_eq!(gpu.stream()?.download(&buffer)?, [1, 2]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub unsafe fn map(&self, address: u64, length: usize) -> Mapping {
        Mapping::new(address as usize, length, self.device.ordinal)
    }

    /// Lets `n` more calls of `function`, such as `"cuLaunchKernelEx"`, through, and makes the one
    /// after them fail with `code`.
    ///
    /// # Errors
    ///
    /// Fails if the simulator has no function of that name.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let stream = simulator.gpu()?.stream()?;
    /// simulator.fail_call("cuMemcpyAsync", 0, 2)?; // CUDA_ERROR_OUT_OF_MEMORY
    /// assert!(stream.upload(&[1_u32]).is_err());
    /// assert!(stream.upload(&[1_u32]).is_ok());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn fail_call(&self, function: &str, n: u64, code: u32) -> gpu_sync::Result<()> {
        if !driver::implements(function) {
            let reason = format!("the simulator has no function named `{function}`");
            return Err(invalid("planned failure", reason));
        }
        let call_log = &mut self.device.state.lock().call_log;
        let number = call_log.calls.get(function).unwrap_or(&0).saturating_add(n).saturating_add(1);
        call_log
            .injected_failures
            .push((FailureTrigger::Function(function.to_owned(), number), CUresult(code)));
        Ok(())
    }

    /// Cancels the injected failures that have not happened yet, and returns how many those were.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// simulator.fail_any_call(0, 2);
    /// assert_eq!(simulator.call_off_failures(), 1);
    /// assert!(simulator.gpu().is_ok());
    /// ```
    pub fn call_off_failures(&self) -> usize {
        self.device.state.lock().call_log.injected_failures.drain(..).count()
    }

    /// Lets `n` more calls of any function through, and makes the one after them fail with `code`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// simulator.fail_any_call(0, 999); // CUDA_ERROR_UNKNOWN
    /// assert!(simulator.gpu().is_err());
    /// ```
    pub fn fail_any_call(&self, n: u64, code: u32) {
        let call_log = &mut self.device.state.lock().call_log;
        let number = self.total_calls().saturating_add(n).saturating_add(1);
        call_log.injected_failures.push((FailureTrigger::AnyCall(number), CUresult(code)));
    }

    /// Kills the context, as a fault in a kernel does. Kernels stop where they are, queued work
    /// never runs, and every later call that needs the context fails with `code`.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let gpu = simulator.gpu()?;
    /// simulator.poison(719); // CUDA_ERROR_LAUNCH_FAILED
    /// assert!(gpu.stream().is_err());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn poison(&self, code: u32) {
        self.device.poison(CUresult(code));
    }

    /// Turns the race checker on or off, for the work that starts from now on. It starts on, unless
    /// `GPU_SYNC_SIM_RACES` is `off`. Turn it on only while the device is idle.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// simulator.check_races(false); // For a kernel that races on purpose.
    /// ```
    pub fn check_races(&self, is_on: bool) {
        self.device.state.lock().checks_races = is_on;
    }

    /// Sets the registers of each thread of the kernel declared as `kernel`, in modules loaded
    /// from now on. Otherwise a kernel has as many as its cubin says. Name a foreign kernel by its
    /// symbol.
    pub fn set_registers(&self, kernel: &str, registers: u8) {
        let overrides = &mut self.device.state.lock().overrides;
        overrides.entry(kernel.to_owned()).or_default().registers = Some(registers.into());
    }

    /// Sets the named barriers of each block of the kernel declared as `kernel`, in modules loaded
    /// from now on. Otherwise a kernel has those that its PTX uses. Name a foreign kernel by its
    /// symbol.
    ///
    /// # Errors
    ///
    /// Fails for more than 16, which no block can have.
    pub fn set_named_barriers(&self, kernel: &str, barriers: u8) -> gpu_sync::Result<()> {
        if barriers > 16 {
            let reason = format!("a block can have 16 named barriers, not {barriers}");
            return Err(invalid("barrier count", reason));
        }
        let overrides = &mut self.device.state.lock().overrides;
        overrides.entry(kernel.to_owned()).or_default().barriers = Some(barriers.into());
        Ok(())
    }

    /// Sets the stack size that the kernel declared as `kernel` reports, in modules loaded from
    /// now on. Otherwise it reports what its cubin says. Name a foreign kernel by its symbol.
    pub fn set_local_memory(&self, kernel: &str, bytes: u32) {
        let overrides = &mut self.device.state.lock().overrides;
        overrides.entry(kernel.to_owned()).or_default().local_bytes = Some(bytes);
    }

    /// How often `function`, such as `"cuLaunchKernelEx"`, has been called on this device.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let stream = simulator.gpu()?.stream()?;
    /// let before = simulator.calls("cuMemcpyAsync");
    /// stream.upload(&[1_u32, 2, 3])?;
    /// assert_eq!(simulator.calls("cuMemcpyAsync"), before + 1);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn calls(&self, function: &str) -> u64 {
        self.device.state.lock().call_log.calls.get(function).copied().unwrap_or(0)
    }

    /// The names of the functions that have been called on this device.
    #[must_use]
    pub fn called_functions(&self) -> Vec<&'static str> {
        self.device.state.lock().call_log.calls.keys().copied().collect()
    }

    /// How many driver calls have been made on this device. Those that concern no device,
    /// `cuCtxGetCurrent` and `cuThreadExchangeStreamCaptureMode` are not counted and cannot be made
    /// to fail.
    #[must_use]
    pub fn total_calls(&self) -> u64 {
        self.device.total_calls.load(Ordering::Relaxed)
    }

    /// The calls that have blocked implicitly behind a kernel or a value wait, such as `cuMemFree`,
    /// in order. Each would deadlock if that work were waiting for the calling thread. A call is
    /// listed while it still blocks, but not if the work ends within a few hundred time slices.
    #[must_use]
    pub fn stalled_calls(&self) -> Vec<&'static str> {
        self.device.state.lock().call_log.stalled_calls.clone()
    }

    /// The explanations of faults and refusals so far. Each was also written to standard error.
    #[must_use]
    pub fn diagnostics(&self) -> Vec<String> {
        self.device.state.lock().call_log.diagnostics.clone()
    }

    /// What has been created and not yet destroyed.
    ///
    /// # Examples
    ///
    /// ```
    /// # use gpu_sync_sim::{Profile, Simulator};
    /// let simulator = Simulator::new(Profile::hopper());
    /// let stream = simulator.gpu()?.stream()?;
    /// let before = simulator.live_objects().device_bytes;
    /// let _buffer = stream.upload(&[0_u8; 4096])?;
    /// assert!(simulator.live_objects().device_bytes >= before + 4096);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn live_objects(&self) -> LiveObjects {
        let state = self.device.state.lock();
        LiveObjects {
            green_contexts: state.green_contexts(),
            streams: state.created_streams(),
            events: state.events.len(),
            modules: state.modules.len(),
            pools: state.pools.len(),
            graphs: state.graphs.len(),
            executable_graphs: state.executables.len(),
            user_objects: state.user_objects.len(),
            device_allocations: state.memory.device.allocations,
            device_bytes: state.memory.device.bytes,
            pinned_allocations: state.memory.pinned.allocations,
            pinned_bytes: state.memory.pinned.bytes,
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Device { ordinal, profile, seed, .. } = self.device;
        let mut debug = formatter.debug_struct("Simulator");
        debug.field("ordinal", ordinal).field("profile", &profile.name).field("seed", seed).finish()
    }
}

/// Counts of a device's objects. Memory stops counting once its free is queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LiveObjects {
    /// Green contexts.
    pub green_contexts: usize,
    /// Streams, apart from the null stream.
    pub streams: usize,
    /// Events.
    pub events: usize,
    /// Loaded modules.
    pub modules: usize,
    /// Memory pools.
    pub pools: usize,
    /// Graphs, created or captured, and those that their nodes hold.
    pub graphs: usize,
    /// Instantiated graphs.
    pub executable_graphs: usize,
    /// User objects whose destructor has not yet returned.
    pub user_objects: usize,
    /// Allocations of device memory.
    pub device_allocations: usize,
    /// Their total size.
    pub device_bytes: usize,
    /// Allocations of pinned host memory.
    pub pinned_allocations: usize,
    /// Their total size.
    pub pinned_bytes: usize,
}
