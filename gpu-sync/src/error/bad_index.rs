//! An index that a kernel used out of bounds.

use std::fmt;

use super::{Site, ThreadIndex};

/// An index beyond the end of a span, of an array of signals, or of an exchange.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let x = stream.upload(&[1.0, 2.0])?;
/// let mut y = stream.zeroed(3)?;
/// let axpy = kernels.axpy.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
/// let outcome = axpy.launch(2.0, &x, &mut y)?.wait();
/// let Err(gpu_sync::Error::BadIndex(bad)) = outcome else { panic!("`x` is too short") };
/// assert_eq!(bad.index(), 2);
/// assert_eq!(bad.span_len(), 2);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadIndex {
    pub(super) kernel: &'static str,
    pub(super) site: Site,
    pub(super) index: u64,
    pub(super) span_len: u64,
    pub(super) indexed: Indexed,
    pub(super) thread: Option<ThreadIndex>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Indexed {
    Span,
    Signals,
    Exchange,
}

impl BadIndex {
    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.kernel
    }

    /// Where the span was indexed.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The index.
    pub fn index(&self) -> u64 {
        self.index
    }

    /// The elements in the span, the signals in the array, or the cells in the exchange.
    pub fn span_len(&self) -> u64 {
        self.span_len
    }

    /// The thread that used the index. It is missing if that thread had not finished its report.
    pub fn thread(&self) -> Option<ThreadIndex> {
        self.thread
    }
}

impl std::error::Error for BadIndex {}

impl fmt::Display for BadIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, site, index, span_len, indexed, thread } = self;
        let (used, within) = match indexed {
            Indexed::Span => ("index", "a span"),
            Indexed::Signals => ("signal", "an array"),
            Indexed::Exchange => ("cell", "an exchange"),
        };
        write!(f, "`{kernel}` used {used} {index} of {within} of {span_len} in {site}")?;
        if let Some(thread) = thread {
            write!(f, " ({thread})")?;
        }
        if *indexed != Indexed::Span {
            write!(f, ". Keep the index below `size()`, or make more {used}s")?;
        }
        Ok(())
    }
}
