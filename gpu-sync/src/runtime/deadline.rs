//! How long a wait may last, and the environment variable that scales that.

use std::time::Duration;

use crate::base::abi;
use crate::error::{Error, Result};

/// How long any one wait in a kernel, or on a signal or a channel, may last. The default is 60
/// seconds. A wait that [can never end](crate::error::Deadlock) fails sooner, and one that has lasted
/// 5 seconds [is shown](crate::error::LongWait).
///
/// For a foreign kernel that waits, it bounds the host's wait for that kernel, or for the whole
/// group or graph that it is in.
///
/// A wait in the kernel can give its own instead. The environment variable `GPU_SYNC_DEADLINE`
/// multiplies both kinds by a number, or turns them `off`.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use std::time::Duration;
/// use gpu_sync::{Blocks, Deadline, Error};
///
/// let (_never_notified, listener) = stream.host_signals(1)?;
/// let mut x = stream.upload(&[1.0])?;
/// let config = Blocks::new(1).threads(32).deadline(Deadline::After(Duration::from_millis(10)));
/// let launch = kernels.double_when_ready.plan(&stream, config)?.launch(&listener, &mut x)?;
/// assert!(matches!(launch.wait(), Err(Error::Stalled(_))));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deadline {
    /// The wait stalls after this long. Time queued before the kernel starts does not count,
    /// but a kernel that is first in its stream gets as long, and at least a second, to start.
    After(Duration),
    /// Only a [cancel](crate::Completion::cancel), or another wait's stall, ends the wait.
    CancelOnly,
}

impl Deadline {
    pub(crate) fn duration(self) -> Option<Duration> {
        match self {
            Self::After(duration) => Some(duration),
            Self::CancelOnly => None,
        }
    }
}

impl Default for Deadline {
    fn default() -> Self {
        Self::After(Duration::from_secs(60))
    }
}

impl From<Duration> for Deadline {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

/// What every deadline is multiplied by. Infinity turns them off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DeadlineScale(f32);

impl DeadlineScale {
    const VARIABLE: &str = "GPU_SYNC_DEADLINE";

    pub(crate) fn from_environment() -> Result<Self> {
        Self::parse(&std::env::var_os(Self::VARIABLE).unwrap_or_default().to_string_lossy())
    }

    fn parse(value: &str) -> Result<Self> {
        let factor = match value.trim() {
            "" => Some(1.0),
            off if off.eq_ignore_ascii_case("off") => Some(f32::INFINITY),
            number => number.parse().ok().filter(|&factor: &f32| factor > 0.0),
        };
        factor.map(Self).ok_or_else(|| Error::Environment {
            variable: Self::VARIABLE,
            value: value.into(),
            remedy: "set it to `off`, or to a positive number that multiplies every deadline",
        })
    }

    pub(crate) fn factor(self) -> f32 {
        self.0
    }

    pub(crate) fn scale(self, deadline: Deadline) -> Duration {
        Duration::from_nanos(self.nanoseconds(deadline))
    }

    pub(crate) fn nanoseconds(self, deadline: Deadline) -> u64 {
        match deadline {
            // The cast saturates, at `NO_DEADLINE`.
            Deadline::After(duration) if self.0.is_finite() => {
                (duration.as_nanos() as f64 * f64::from(self.0)) as u64
            }
            _ => abi::NO_DEADLINE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaled(variable: &str, deadline: impl Into<Deadline>) -> u64 {
        DeadlineScale::parse(variable).unwrap().nanoseconds(deadline.into())
    }

    #[test]
    fn the_variable_scales_deadlines_or_turns_them_off() {
        assert_eq!(scaled("", Deadline::default()), 60_000_000_000);
        assert_eq!(scaled(" 0.5 ", Duration::from_millis(4)), 2_000_000);
        assert_eq!(scaled("OFF", Duration::ZERO), abi::NO_DEADLINE);
        assert_eq!(scaled("1", Duration::MAX), abi::NO_DEADLINE);
        assert_eq!(scaled("0.001", Deadline::CancelOnly), abi::NO_DEADLINE);
    }

    #[test]
    fn a_bad_scale_is_refused_by_name() {
        for value in ["0", "-1", "NaN", "5s"] {
            let message = DeadlineScale::parse(value).unwrap_err().to_string();
            assert!(message.starts_with(&format!("GPU_SYNC_DEADLINE={value:?}")), "{message}");
        }
    }
}
