//! A simulator with `model.cu` loaded, and helpers that keep raw driver calls short.

use std::ffi::{CString, c_void};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{env, ptr, thread};

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::*;

/// Makes a driver call, and returns its result code as a number.
macro_rules! code {
    ($function:ident($($argument:expr),*)) => {{
        let function = gpu_sync_sim::Simulator::driver().$function().unwrap();
        // SAFETY: tests pass live pointers, and the simulator checks handles and device addresses.
        unsafe { function($($argument),*) }.0
    }};
}

/// Makes a driver call that must succeed.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        assert_eq!(code!($function($($argument),*)), 0, stringify!($function))
    };
}

/// Makes a driver call whose first parameter is an output, and returns that output.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut result = Default::default();
        cu!($function(&raw mut result $(, $argument)*));
        result
    }};
}

pub(crate) const NOT_READY: u32 = 600;
pub(crate) const TOO_LARGE: u32 = 720;

/// Indices of the pinned words that tests share with kernels. `words.cuh` describes them.
pub(crate) const FLAG: usize = 0;
pub(crate) const STARTED: usize = 1;
pub(crate) const VALUE: usize = 2;
pub(crate) const SEEN: usize = 3;
const POLLS: usize = 4;
pub(crate) const LOG: usize = 5;
const WORDS: usize = 1024;

/// The size of `abi::Launch`, the library's header at the start of each kernel's parameter.
const HEADER_BYTES: usize = 64;

const IMAGE: (Option<&[u8]>, Option<&[u8]>) =
    include!(concat!(env!("OUT_DIR"), "/gpu_sync/model.rs"));
const CHILDREN_IMAGE: (Option<&[u8]>, Option<&[u8]>) =
    include!(concat!(env!("OUT_DIR"), "/gpu_sync/children.rs"));

pub(crate) fn load_module() -> CUmodule {
    get!(cuModuleLoadData(IMAGE.1.unwrap().as_ptr().cast()))
}

pub(crate) fn function_of(module: CUmodule, name: &str) -> CUfunction {
    let name = CString::new(format!("gpu_sync_kernel_{name}")).unwrap();
    get!(cuModuleGetFunction(module, name.as_ptr()))
}

pub(crate) fn stream() -> CUstream {
    get!(cuStreamCreateWithPriority(1, 0))
}

pub(crate) fn untimed_event() -> CUevent {
    get!(cuEventCreate(CUevent_flags::CU_EVENT_DISABLE_TIMING.0))
}

/// Waits until `condition` holds. The timeout only turns a hang into a failure.
#[track_caller]
pub(crate) fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120), "it never happened");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `body` under `CUDA_LAUNCH_BLOCKING=1`, by running the calling test again in a new process.
pub(crate) fn with_blocking_launches(body: impl FnOnce()) {
    const VARIABLE: &str = "CUDA_LAUNCH_BLOCKING";
    if env::var_os(VARIABLE).is_some() {
        return body();
    }
    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(VARIABLE, "1");
    let output = again.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

/// A simulator, a module, a stream and the pinned words. The simulator's context is current on the
/// thread that made the fixture.
pub(crate) struct Fixture {
    pub(crate) simulator: Simulator,
    pub(crate) module: CUmodule,
    pub(crate) stream: CUstream,
    words: &'static [AtomicU32; WORDS],
}

impl Fixture {
    pub(crate) fn new() -> Self {
        Self::on(Simulator::new(Profile::hopper()))
    }

    pub(crate) fn on(simulator: Simulator) -> Self {
        // The kernels pass results through volatile words, and some race on purpose.
        simulator.check_races(false);
        make_current(simulator);
        let words: *mut c_void = get!(cuMemHostAlloc(4 * WORDS, 0));
        // SAFETY: the allocation is that long, initialised and never freed.
        let words = unsafe { &*words.cast::<[AtomicU32; WORDS]>() };
        words.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        Self { simulator, module: load_module(), stream: stream(), words }
    }

    /// As [`Self::new`], with room for many streams and graphs beside a running kernel.
    pub(crate) fn with_spare_streams() -> Self {
        let fixture = Self::new();
        [(); 128].map(|()| stream()).into_iter().for_each(|stream| cu!(cuStreamDestroy(stream)));
        fixture
    }

    pub(crate) fn word(&self, index: usize) -> u32 {
        self.words[index].load(Ordering::Acquire)
    }

    pub(crate) fn log(&self, length: usize) -> Vec<u32> {
        (LOG..LOG + length).map(|index| self.word(index)).collect()
    }

    pub(crate) fn address(&self, index: usize) -> u64 {
        self.words[index..].as_ptr().expose_provenance() as u64
    }

    /// A word that another thread can use.
    pub(crate) fn shared_word(&self, index: usize) -> &'static AtomicU32 {
        &self.words[index]
    }

    pub(crate) fn flag(&self) -> &'static AtomicU32 {
        self.shared_word(FLAG)
    }

    /// Checks that there is exactly one diagnostic for each of `parts`, and that it contains that
    /// text.
    #[track_caller]
    pub(crate) fn assert_diagnostics(&self, parts: &[&str]) {
        let messages = self.simulator.diagnostics();
        let all_match = messages.iter().zip(parts).all(|(message, part)| message.contains(part));
        assert!(messages.len() == parts.len() && all_match, "{messages:?}");
    }

    pub(crate) fn set_flag(&self) {
        self.flag().store(1, Ordering::Release);
    }

    /// A launch of one thread on the fixture's stream.
    pub(crate) fn kernel(&self, name: &str) -> Launch {
        Launch {
            function: function_of(self.module, name),
            stream: self.stream,
            blocks: 1,
            threads: 1,
            shared_bytes: 0,
            attributes: Vec::new(),
            words: self.address(0),
            number: 0,
        }
    }

    pub(crate) fn logger(&self, number: u32) -> Launch {
        Launch { number, ..self.kernel("log_number") }
    }

    /// A launch of a kernel of `children.cu`, which this loads anew.
    pub(crate) fn parent(&self, name: &str) -> Launch {
        let module = get!(cuModuleLoadData(CHILDREN_IMAGE.1.unwrap().as_ptr().cast()));
        Launch { function: function_of(module, name), ..self.logger(0) }
    }

    pub(crate) fn synchronize(&self) {
        cu!(cuStreamSynchronize(self.stream));
    }

    /// Lets a running `wait_for_flag` poll for many time slices, so that whatever can run beside it
    /// has done so.
    pub(crate) fn let_device_run(&self) {
        self.let_device_run_until(|| false);
    }

    /// Like [`Self::let_device_run`], but returns early once `is_over`.
    pub(crate) fn let_device_run_until(&self, is_over: impl Fn() -> bool) {
        // A time slice makes one poll, or two.
        let start = self.word(POLLS);
        eventually(|| is_over() || self.word(POLLS).wrapping_sub(start) > 400);
    }

    /// Makes `call` on another thread, where it must stall, and `beside` on this one meanwhile. The
    /// flag is set once `beside` returns or stalls too. Returns the calls that stalled.
    pub(crate) fn beside_stalled(
        &self,
        call: impl FnOnce() + Send,
        beside: impl FnOnce(),
    ) -> Vec<&'static str> {
        let simulator = self.simulator;
        thread::scope(|scope| {
            scope.spawn(|| {
                make_current(simulator);
                call();
            });
            eventually(|| simulator.stalled_calls().len() == 1);
            self.release_on_stall(beside);
        });
        simulator.stalled_calls()
    }

    /// Makes `call` beside a waiting kernel, and returns the calls that stalled. Another thread
    /// releases the kernel once one does.
    pub(crate) fn stalls_of(&self, waiter: &Launch, call: impl FnOnce()) -> Vec<&'static str> {
        self.flag().store(0, Ordering::Release);
        let before = self.simulator.stalled_calls().len();
        waiter.start();
        self.release_on_stall(call);
        self.synchronize();
        self.simulator.stalled_calls().split_off(before)
    }

    /// Makes `call`, and sets the flag as soon as it stalls or returns.
    pub(crate) fn release_on_stall(&self, call: impl FnOnce()) {
        let simulator = self.simulator;
        let flag = self.flag();
        let before = simulator.stalled_calls().len();
        thread::scope(|scope| {
            scope.spawn(|| {
                let is_set = || flag.load(Ordering::Acquire) != 0;
                eventually(|| simulator.stalled_calls().len() > before || is_set());
                flag.store(1, Ordering::Release);
            });
            call();
            self.set_flag();
        });
    }
}

impl Drop for Fixture {
    /// Ends whatever a failed test left spinning.
    fn drop(&mut self) {
        self.simulator.poison(999);
    }
}

pub(crate) fn make_current(simulator: Simulator) {
    let context = get!(cuDevicePrimaryCtxRetain(simulator.ordinal().cast_signed()));
    cu!(cuCtxPushCurrent(context));
}

/// An element of a launch's array of arguments.
pub(crate) fn argument<T: ?Sized>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// What every kernel of `model.cu` takes. None of them reads the header.
#[repr(C)]
pub(crate) struct Parameter {
    header: [u8; HEADER_BYTES],
    words: u64,
    number: u32,
}

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) function: CUfunction,
    pub(crate) stream: CUstream,
    pub(crate) blocks: u32,
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
    pub(crate) attributes: Vec<CUlaunchAttribute>,
    pub(crate) words: u64,
    pub(crate) number: u32,
}

impl Launch {
    pub(crate) fn with(
        mut self,
        id: CUlaunchAttributeID,
        set: impl FnOnce(&mut CUlaunchAttributeValue),
    ) -> Self {
        let mut attribute = CUlaunchAttribute { id, ..Default::default() };
        set(&mut attribute.value);
        self.attributes.push(attribute);
        self
    }

    pub(crate) fn cooperative(self) -> Self {
        self.with(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, |value| {
            value.cooperative = 1
        })
    }

    pub(crate) fn clustered(self, size: u32) -> Self {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        self.with(id, |value| {
            [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z] = [size, 1, 1]
        })
    }

    pub(crate) fn max_clusters(&self) -> u32 {
        let clusters: i32 = get!(cuOccupancyMaxActiveClusters(self.function, &self.config()));
        clusters.cast_unsigned()
    }

    /// Pads each block so that it has an SM to itself.
    pub(crate) fn whole_sm(self) -> Self {
        let key = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        cu!(cuFuncSetAttribute(self.function, key, 227 << 10));
        Self { shared_bytes: 227 << 10, ..self }
    }

    pub(crate) fn config(&self) -> CUlaunchConfig {
        CUlaunchConfig {
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            hStream: self.stream,
            attrs: self.attributes.as_ptr().cast_mut(),
            numAttrs: self.attributes.len() as u32,
        }
    }

    pub(crate) fn parameter(&self) -> Parameter {
        Parameter { header: [0; HEADER_BYTES], words: self.words, number: self.number }
    }

    pub(crate) fn try_start(&self) -> u32 {
        self.try_start_with(&[argument(&self.parameter())])
    }

    /// Passes `arguments` in place of the launch's own parameter.
    pub(crate) fn try_start_with(&self, arguments: &[*mut c_void]) -> u32 {
        let array = arguments.first().map_or(ptr::null_mut(), |_| arguments.as_ptr().cast_mut());
        code!(cuLaunchKernelEx(&self.config(), self.function, array, ptr::null_mut()))
    }

    #[track_caller]
    pub(crate) fn start_with(&self, arguments: &[*mut c_void]) {
        assert_eq!(self.try_start_with(arguments), 0);
    }

    /// Gives a node of an executable graph this launch's parameter.
    pub(crate) fn try_update(&self, executable: CUgraphExec, node: CUgraphNode) -> u32 {
        self.try_update_with(executable, node, &[argument(&self.parameter())])
    }

    pub(crate) fn try_update_with(
        &self,
        executable: CUgraphExec,
        node: CUgraphNode,
        arguments: &[*mut c_void],
    ) -> u32 {
        let new = CUDA_KERNEL_NODE_PARAMS_v2 {
            func: self.function,
            gridDimX: self.blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: self.shared_bytes,
            kernelParams: arguments.as_ptr().cast_mut(),
            ..Default::default()
        };
        code!(cuGraphExecKernelNodeSetParams(executable, node, &new))
    }

    #[track_caller]
    pub(crate) fn start(&self) {
        assert_eq!(self.try_start(), 0);
    }
}
