//! A kernel's own spin loops, and what one of them was polling when it stalled.

use std::fmt;

use gpu_sync_ptx::rewrite::{Manifest, Polled};

use super::{Site, WaitKind};
use crate::base::abi;

/// The spin loops that were found in a kernel's own code, such as those of `grid.sync()` or of a
/// lock. [`Kernel::spin_loops`](crate::Kernel::spin_loops) gives them.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// let loops = kernels.spin.spin_loops();
/// assert_eq!(loops.sites()[0].file(), Some("foreign.cu"));
/// assert_eq!(loops.why_unbounded(), None);
/// assert!(kernels.scale.spin_loops().sites().is_empty());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpinLoops {
    sites: Vec<Site>,
    /// A report names one by its index. The compiler may have made several of one loop.
    polls: Vec<PollSite>,
    why_unbounded: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct PollSite {
    site: Site,
    polled: Polled,
    argument: Option<&'static str>,
}

impl SpinLoops {
    pub(crate) const NONE: &Self =
        &Self { sites: Vec::new(), polls: Vec::new(), why_unbounded: None };

    /// `argument_at` names the argument that has a byte of a parameter.
    pub(crate) fn new(
        manifest: &Manifest,
        argument_at: impl Fn(usize, usize) -> Option<&'static str>,
    ) -> Self {
        let polls = Vec::from_iter(manifest.polls.iter().map(|poll| PollSite {
            site: Site::in_kernel(Some(poll.file.as_deref().unwrap_or("PTX").into()), poll.line),
            polled: poll.polled,
            argument: poll.parameter.and_then(|(index, offset)| argument_at(index, offset)),
        }));
        let mut sites = Vec::from_iter(polls.iter().map(|poll| poll.site.clone()));
        sites.sort_by(|left, right| (left.file(), left.line()).cmp(&(right.file(), right.line())));
        sites.dedup();
        Self { sites, polls, why_unbounded: manifest.obstacle.clone() }
    }

    /// Keeps any reason that it has already.
    pub(crate) fn unbounded_because(self, reason: &str) -> Self {
        Self { why_unbounded: self.why_unbounded.or_else(|| Some(reason.into())), ..self }
    }

    /// The line of each loop, in order. For PTX with no source lines, the file is `PTX`.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Why the loops have no deadline, or why none could be looked for. It is a clause, such as "it
    /// was compiled with `-G`".
    pub fn why_unbounded(&self) -> Option<&str> {
        self.why_unbounded.as_deref()
    }

    /// Reads a report of `abi::Fault::Spin` or `GridSync`.
    pub(super) fn describe(&self, raw: &abi::Report) -> (WaitKind, Site, Option<PolledWord>) {
        let Some(PollSite { site, polled, argument }) = self.polls.get(raw.line as usize) else {
            return (WaitKind::Spin, Site::in_kernel(None, 0), None);
        };
        let abi::WaitProgress { index: address, expected: pointer, seen: value } = raw.progress;
        let word = match polled {
            Polled::Mbarrier => return (WaitKind::Mbarrier, site.clone(), None),
            // A generic address of shared memory is reported as 0.
            Polled::Word if address != 0 => PolledWord {
                address: Some(address),
                argument: argument.zip(address.checked_sub(pointer)),
                value,
            },
            _ => PolledWord { address: None, argument: None, value },
        };
        (WaitKind::Spin, site.clone(), (raw.bound != 0).then_some(word))
    }
}

impl fmt::Display for SpinLoops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sites = Vec::from_iter(self.sites.iter().map(Site::to_string)).join(", ");
        match (&*sites, &self.why_unbounded) {
            ("", None) => f.write_str("no spin loops"),
            ("", Some(reason)) => write!(f, "not searched for spin loops, since {reason}"),
            (_, None) => write!(f, "spin loops with deadlines at {sites}"),
            (_, Some(reason)) => {
                write!(f, "spin loops at {sites}, with no deadline since {reason}")
            }
        }
    }
}

/// The word that a kernel's own spin loop was polling when it [stalled](super::Stall::polled).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PolledWord {
    address: Option<u64>,
    argument: Option<(&'static str, u64)>,
    value: u64,
}

impl PolledWord {
    /// Its address, unless it is in shared memory.
    pub fn address(&self) -> Option<u64> {
        self.address
    }

    /// If its address was computed from a pointer that the kernel was given: the name of that
    /// argument, and the bytes from there to the word.
    pub fn argument(&self) -> Option<(&'static str, u64)> {
        self.argument
    }

    /// The bits that the loop last read, or the first 64 of them.
    pub fn value(&self) -> u64 {
        self.value
    }
}

impl fmt::Display for PolledWord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value {
            value @ ..=0xffff => write!(f, "it last read {value} ")?,
            value => write!(f, "it last read {value:#x} ")?,
        }
        match (self.argument, self.address) {
            (Some((name, offset)), _) => write!(f, "at byte {offset} of `{name}`"),
            (None, Some(address)) => write!(f, "at {address:#x}"),
            (None, None) => f.write_str("in shared memory"),
        }
    }
}
