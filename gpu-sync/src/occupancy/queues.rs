//! How many hardware queues the driver gives a process.

use std::env;

const MAX_CONNECTIONS: u32 = 32;

/// The queues that a process's streams share. Work that waits in one holds up all later work there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HardwareQueues {
    pub(crate) compute: u32,
    /// For each direction across the bus.
    pub(crate) copy: u32,
}

impl HardwareQueues {
    pub(crate) fn from_environment(compute_capability: (u32, u32), is_mps_client: bool) -> Self {
        let setting = env::var("CUDA_DEVICE_MAX_CONNECTIONS").unwrap_or_default();
        let copy_setting = env::var("CUDA_DEVICE_MAX_COPY_CONNECTIONS").unwrap_or_default();
        Self::new(compute_capability, is_mps_client, &setting, &copy_setting)
    }

    fn new(
        compute_capability: (u32, u32),
        is_mps_client: bool,
        setting: &str,
        copy_setting: &str,
    ) -> Self {
        let compute = connections(setting, if is_mps_client { 2 } else { 8 });
        // Older devices ignore the second variable.
        let copy =
            if compute_capability >= (8, 0) { connections(copy_setting, compute) } else { compute };
        // Measured: each direction has 2 at a setting of 2, 4 at 8, and at least 10 at 32.
        Self { compute, copy: (copy / 2).clamp(2, 10).min(copy) }
    }
}

/// Parses a number of connections. NVIDIA documents only 1 to 32. Assuming too many queues can
/// deadlock, so a number with text after it, such as `16x`, cannot raise the default.
fn connections(setting: &str, default: u32) -> u32 {
    let setting = setting.trim().trim_start_matches('+');
    let rest = setting.trim_start_matches(|character: char| character.is_ascii_digit());
    match setting[..setting.len() - rest.len()].parse::<u32>() {
        Ok(0) | Err(_) => default,
        Ok(number) => number.min(if rest.is_empty() { MAX_CONNECTIONS } else { default }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(major: u32, is_mps_client: bool, setting: &str, copy_setting: &str) -> [u32; 2] {
        let queues = HardwareQueues::new((major, 0), is_mps_client, setting, copy_setting);
        [queues.compute, queues.copy]
    }

    #[test]
    fn mps_lowers_the_default_but_not_a_setting() {
        assert_eq!(count(9, false, "", ""), [8, 4]);
        assert_eq!(count(9, true, "", ""), [2, 2]);
        assert_eq!(count(9, true, "16", ""), [16, 8]);
    }

    #[test]
    fn the_copy_setting_counts_from_ampere_on() {
        assert_eq!(count(8, false, "", "32"), [8, 10]);
        assert_eq!(count(7, false, "", "32"), [8, 4]);
    }

    #[test]
    fn one_connection_is_one_copy_queue() {
        assert_eq!(count(9, false, "1", ""), [1, 1]);
        assert_eq!(count(9, false, "", "1"), [8, 1]);
    }

    #[test]
    fn an_undocumented_setting_is_read_cautiously() {
        let settings = [" 12 ", "64", "0", "-3", "many", "4x", "16x"];
        assert_eq!(settings.map(|setting| connections(setting, 8)), [12, 32, 8, 8, 8, 4, 8]);
    }
}
