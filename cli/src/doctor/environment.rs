//! The environment variables that change what the driver or the library does.

use std::env;
use std::time::Duration;

use serde_json::{Map, Value};

use super::report::{Entry, Log};

/// A value's effect, and the remedy, if it is risky.
type Risk = Option<(&'static str, &'static str)>;
type RiskOf = fn(&str) -> Risk;

const UNSET: &str = "Unset it";

/// Each is shown if it is set, even if no value of it is risky.
const VARIABLES: [(&str, RiskOf); 16] = [
    ("CUDA_VISIBLE_DEVICES", |value| {
        (value.is_empty() || value.starts_with('-')).then_some((
            "hides every GPU",
            "Unset it, or list GPUs as `nvidia-smi -L` numbers them",
        ))
    }),
    ("CUDA_LAUNCH_BLOCKING", |value| {
        is_on(value).then_some((
            "makes each launch wait for its kernel, so waiters are refused outside groups",
            UNSET,
        ))
    }),
    ("CUDA_DEVICE_MAX_CONNECTIONS", |value| {
        is_below(value, 8.0).then_some((
            "leaves fewer than the usual 8 hardware queues, so more work is held back",
            "Unset it, or under MPS raise it to between 8 and 32",
        ))
    }),
    ("CUDA_DEVICE_MAX_COPY_CONNECTIONS", |value| {
        is_below(value, 8.0)
            .then_some(("lets fewer than 3 streams hold a copy behind a waiter", UNSET))
    }),
    ("CUDA_SCALE_LAUNCH_QUEUES", |value| {
        is_below(value.trim_end_matches('x'), 1.0).then_some((
            "shortens the driver's queues, so a launch behind a waiter may block where it would \
             be refused",
            UNSET,
        ))
    }),
    ("CUDA_FORCE_PTX_JIT", |value| {
        is_on(value).then_some(("rules out images with no PTX, such as device-linked ones", UNSET))
    }),
    ("CUDA_DISABLE_PTX_JIT", |value| {
        is_on(value).then_some(("rules out images with no machine code for the GPU", UNSET))
    }),
    ("CUDA_DEVICE_WAITS_ON_EXCEPTION", |value| {
        is_on(value).then_some(("makes a kernel's fault wait for a debugger, for good", UNSET))
    }),
    ("CUDA_INJECTION64_PATH", |value| {
        (!value.is_empty()).then_some((
            "loads a profiler or a sanitizer, which may run kernels one at a time",
            "Unset it, or see docs/debugging.md",
        ))
    }),
    ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", |value| {
        is_below(value, 100.0).then_some((
            "limits the process to some of the SMs, which is untested",
            "Unset it, and divide the device with partitions",
        ))
    }),
    ("GPU_SYNC_DEADLINE", |value| match value.eq_ignore_ascii_case("off") {
        true => Some(("turns every stall into a hang", "Unset it outside a debugger")),
        false => is_below(value, 1.0)
            .then_some(("shortens every deadline, so slow work may pass for a stall", UNSET)),
    }),
    ("GPU_SYNC_DEVICE", |value| match value.to_ascii_lowercase().as_str() {
        "" | "gpu" => None,
        "sim" => Some(("keeps tests and examples off the GPU", "Unset it to use the GPU")),
        _ => Some(("makes tests and examples fail", "Set it to `gpu` or `sim`, or unset it")),
    }),
    ("CUDA_MODULE_LOADING", |_| None),
    ("GPU_SYNC_ARCHITECTURES", |_| None),
    ("GPU_SYNC_SEED", |_| None),
    ("GPU_SYNC_SIM_PROFILE", |_| None),
];

pub(crate) fn examine(log: &Log) {
    let mut set = Map::new();
    for (name, risk_of) in VARIABLES {
        let Some(value) = read(name) else { continue };
        if let Some((effect, remedy)) = risk_of(value.trim()) {
            log.warning(format!("{name}={value:?} {effect}"), remedy);
        }
        set.insert(name.into(), value.into());
    }
    log.add(Entry::Section("environment".into(), Value::Object(set)));
}

pub(crate) fn chooses_simulator() -> bool {
    read("GPU_SYNC_DEVICE").is_some_and(|value| value.eq_ignore_ascii_case("sim"))
}

/// Whether a stall of `deadline` would be reported within `limit`.
pub(crate) fn reports_stall_within(deadline: Duration, limit: Duration) -> bool {
    let scale = read("GPU_SYNC_DEADLINE").unwrap_or_default();
    let is_too_long = |factor: f64| factor > limit.div_duration_f64(deadline);
    !scale.trim().eq_ignore_ascii_case("off") && !scale.trim().parse().is_ok_and(is_too_long)
}

fn read(name: &str) -> Option<String> {
    env::var_os(name).map(|value| value.to_string_lossy().into())
}

fn is_on(value: &str) -> bool {
    value.parse::<u32>().is_ok_and(|number| number > 0)
}

fn is_below(value: &str, least: f64) -> bool {
    value.parse::<f64>().is_ok_and(|number| number > 0.0 && number < least)
}
