//! The environment variables that the simulator reads.

use std::env;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic;
use std::sync::LazyLock;

use gpu_sync::__private::bad_variable;
use gpu_sync::Result;

use crate::hardware::profile::Profile;

/// The values of `GPU_SYNC_DEVICE`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum DeviceChoice {
    Gpu,
    Simulator,
}

/// Reads a variable. An empty one counts as unset.
fn read(variable: &str) -> Option<String> {
    env::var_os(variable)
        .map(|value| value.to_string_lossy().into_owned())
        .filter(|value| !value.is_empty())
}

pub(crate) fn device_choice() -> Result<Option<DeviceChoice>> {
    let options = [("gpu", DeviceChoice::Gpu), ("sim", DeviceChoice::Simulator)];
    select("GPU_SYNC_DEVICE", options, "set it to `gpu` or `sim`")
}

pub(crate) fn profile() -> Result<Profile> {
    let options = [("hopper", Profile::hopper()), ("turing", Profile::turing())];
    let chosen = select("GPU_SYNC_SIM_PROFILE", options, "set it to `hopper` or `turing`")?;
    Ok(chosen.unwrap_or_else(Profile::hopper))
}

pub(crate) fn checks_races() -> Result<bool> {
    let chosen =
        select("GPU_SYNC_SIM_RACES", [("on", true), ("off", false)], "set it to `on` or `off`")?;
    Ok(chosen.unwrap_or(true))
}

/// The seed that `GPU_SYNC_SEED` gives, if it is set.
pub(crate) fn given_seed() -> Option<u64> {
    let hash = |text| BuildHasherDefault::<DefaultHasher>::new().hash_one(text);
    read("GPU_SYNC_SEED").map(|text| text.parse().unwrap_or_else(|_| hash(text)))
}

fn select<T>(
    variable: &'static str,
    options: [(&str, T); 2],
    remedy: &'static str,
) -> Result<Option<T>> {
    let Some(value) = read(variable) else { return Ok(None) };
    match options.into_iter().find(|(name, _)| value.eq_ignore_ascii_case(name)) {
        Some((_, option)) => Ok(Some(option)),
        None => Err(bad_variable(variable, value, remedy)),
    }
}

/// The process's seed. The first call installs a hook that prints the seed after every panic
/// message.
pub(crate) fn seed() -> u64 {
    static SEED: LazyLock<u64> = LazyLock::new(|| {
        let seed = given_seed().unwrap_or_else(|| fastrand::u32(..).into());
        // Changing the hook during a panic would abort.
        if !std::thread::panicking() {
            let previous = panic::take_hook();
            panic::set_hook(Box::new(move |panic| {
                previous(panic);
                eprintln!(
                    "note: run with `GPU_SYNC_SEED={seed}` to repeat the simulator's choices"
                );
            }));
        }
        seed
    });
    *SEED
}

/// The settings that the real driver reads from `CUDA_*` variables.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverSettings {
    /// The number of hardware queues, at least one.
    pub(crate) connections: usize,
    pub(crate) launches_block: bool,
    pub(crate) loads_eagerly: bool,
}

impl DriverSettings {
    pub(crate) fn read(profile: &Profile) -> Self {
        let default_connections = if profile.is_under_mps { 2 } else { 8 };
        let connections = read("CUDA_DEVICE_MAX_CONNECTIONS").and_then(|value| value.parse().ok());
        Self {
            connections: connections.unwrap_or(default_connections).clamp(1, 32),
            launches_block: read("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"),
            loads_eagerly: read("CUDA_MODULE_LOADING").is_some_and(|value| value == "EAGER"),
        }
    }
}
