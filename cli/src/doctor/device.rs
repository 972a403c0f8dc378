//! One GPU, or the simulator.

use gpu_sync::{Error, Gpu};
use gpu_sync_sys::driver::CUdevice_attribute;
use serde_json::{Value, json};

use super::report::{Entry, Log};
use super::{driver, self_test};

/// Describes and tests a device. If it cannot be opened, returns the cause and the remedy.
pub(crate) fn examine(
    log: &Log,
    name: &str,
    open: impl FnOnce() -> Result<Gpu, Error>,
) -> Result<(), (String, String)> {
    log.begin(format!("opening {name}"));
    let gpu = open().map_err(|error| (format!("{name}: {error}"), remedy_for(&error)))?;
    let key = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT;
    let has_watchdog = !gpu.is_simulated() && driver::attribute(gpu.ordinal(), key) == Some(1);
    log.add(Entry::Device(describe(gpu, has_watchdog)));
    if has_watchdog {
        log.warning(
            format!("{name} has a display's watchdog, which may end a long kernel and its context"),
            "Keep deadlines short, or use a GPU that drives no display",
        );
    }
    self_test::run(log, gpu, name);
    Ok(())
}

fn describe(gpu: Gpu, has_watchdog: bool) -> Value {
    let limits = gpu.limits();
    let granularity = gpu.partition_granularity().ok();
    let (major, minor) = limits.compute_capability();
    json!({
        "name": gpu.name(),
        "ordinal": gpu.ordinal(),
        "simulated": gpu.is_simulated(),
        "compute_capability": format!("{major}.{minor}"),
        "limits": {
            "sms": limits.sms(),
            "memory_bytes": limits.memory(),
            "threads_per_block": limits.threads_per_block(),
            "threads_per_sm": limits.threads_per_sm(),
            "blocks_per_sm": limits.blocks_per_sm(),
            "registers_per_sm": limits.registers_per_sm(),
            "shared_bytes_per_sm": limits.shared_memory_per_sm(),
            "shared_bytes_per_block": limits.shared_memory_per_block(),
            "priority_levels": limits.priority_levels(),
        },
        "partition_granularity": granularity.map(|step| {
            json!({"sms": step.sms(), "sms_with_clusters": step.sms_with_clusters()})
        }),
        "host_atomics": limits.has_host_atomics(),
        "clusters": limits.has_clusters(),
        "dependent_launch": limits.has_dependent_launch(),
        "display_watchdog": has_watchdog,
        "self_test": {},
    })
}

pub(crate) fn remedy_for(error: &Error) -> String {
    match error {
        Error::Environment { variable, .. } => return format!("Unset {variable}"),
        Error::Unsupported { .. } => "Use another GPU or driver: see the README's limits",
        Error::Image { .. } => {
            "Build this program again, with nvcc at hand and this GPU in GPU_SYNC_ARCHITECTURES"
        }
        Error::OutOfMemory { .. } | Error::Driver(_) => {
            "See in `nvidia-smi` whether other processes fill the GPU, or its compute mode keeps \
             this one out"
        }
        Error::ContextLost(_) => "Look for Xid errors in `dmesg`, and try another GPU",
        _ => "See docs/my-kernel-hangs.md. Another process or a debugger may hold the GPU",
    }
    .into()
}
