//! Sequences of safe calls, in the simulator.
//!
//! The simulator poisons memory that is freed, so a use after free shows as a wrong value.

mod busy;
mod call;
mod interpreter;
mod model;
mod pool;
mod traffic;
mod work;

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use arbitrary::{Arbitrary, Unstructured};
use gpu_sync::Error;
use gpu_sync_kernels::assorted;
use gpu_sync_sim::{LiveObjects, Profile, Simulator};

use self::busy::Step;
use self::call::Call;
use self::interpreter::Interpreter;
use self::pool::Skip;
use self::traffic::Traffic;

const MOST_CALLS: usize = 48;
const MOST_STEPS: usize = 8;
/// How long dropped work may take to end, and the library's threads to free it.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(10);

/// A device lasts as long as the process, and so all sequences share one.
static DEVICE: LazyLock<Mutex<(Simulator, assorted::Kernels, LiveObjects)>> = LazyLock::new(|| {
    let simulator = Simulator::new(Profile::hopper());
    let gpu = simulator.gpu().expect("a simulator");
    let kernels = assorted::load(gpu).expect("the kernels");
    gpu.reclaim().expect("no waiter");
    Mutex::new((simulator, kernels, simulator.live_objects()))
});

/// Each call returns, with the right result or an error of the library's own.
/// Once all is dropped, the device is as it was.
///
/// If the first byte is odd, a waiter is live throughout, and no call may be refused.
pub fn calls(bytes: &[u8]) {
    let [mode, bytes @ ..] = bytes else { return };
    let is_busy = mode % 2 == 1;
    let (simulator, kernels, at_start) = &*DEVICE.lock().expect("no earlier fault");
    let gpu = simulator.gpu().expect("a simulator");
    let token = Arc::new(());
    let calls: Vec<Call> = match is_busy {
        true => decode(bytes, MOST_STEPS).into_iter().flat_map(Step::calls).collect(),
        false => decode(bytes, MOST_CALLS),
    };

    let traffic = is_busy.then(|| Traffic::start(gpu, kernels).expect("an idle device"));
    let mut interpreter = Interpreter::new(gpu, kernels.clone(), Arc::clone(&token), traffic)
        .ok()
        .expect("an idle device");
    calls.iter().for_each(|&call| execute(&mut interpreter, call));
    interpreter.last_calls().for_each(|call| execute(&mut interpreter, call));
    drop(interpreter);

    let start = Instant::now();
    while gpu.reclaim().is_err()
        || simulator.live_objects() != *at_start
        || Arc::strong_count(&token) > 1
    {
        let reclaimed = gpu.reclaim();
        let now = simulator.live_objects();
        assert!(
            start.elapsed() < CLEANUP_TIMEOUT,
            "{calls:#?} left {reclaimed:?}, {now:?}, not {at_start:?}"
        );
        std::thread::sleep(Duration::from_micros(100));
    }
    assert_eq!(simulator.diagnostics(), [""; 0], "{calls:#?}");
}

fn decode<'a, T: Arbitrary<'a>>(bytes: &'a [u8], most: usize) -> Vec<T> {
    let mut input = Unstructured::new(bytes);
    let next = |_| if input.is_empty() { None } else { input.arbitrary().ok() };
    (0..most).map_while(next).collect()
}

fn execute(interpreter: &mut Interpreter, call: Call) {
    let is_traced = std::env::var_os("GPU_SYNC_FUZZ_TRACE").is_some();
    if is_traced {
        eprintln!("{call:?}");
    }
    if let Err(Skip::Failed(error)) = interpreter.execute(call) {
        let is_fault = match error {
            Error::Driver(_) | Error::ContextLost(_) => true,
            Error::WouldStall { .. }
            | Error::WaiterLive { .. }
            | Error::Stalled(_)
            | Error::Expired { .. } => interpreter.is_busy(),
            _ => false,
        };
        assert!(!is_fault, "{call:?}: {error}");
        if is_traced {
            eprintln!("    {error}");
        }
    }
}
