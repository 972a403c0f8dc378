//! Where something happened: in the source, and in a grid.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;

use super::FrontEnd;

/// The source location of a call into this crate. It is smaller than a [`Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caller {
    Rust(&'static Location<'static>),
    FrontEnd(&'static Site),
}

impl Caller {
    /// The innermost call that is not within a `#[track_caller]` function.
    #[inline]
    #[track_caller]
    pub(crate) fn get() -> Self {
        FrontEnd::site().map_or(Self::Rust(Location::caller()), Self::FrontEnd)
    }

    pub(crate) fn site(self) -> Site {
        match self {
            Self::Rust(call) => Site { file: Some(call.file().into()), line: call.line() },
            Self::FrontEnd(site) => site.clone(),
        }
    }
}

impl Default for Caller {
    #[track_caller]
    fn default() -> Self {
        Self::get()
    }
}

/// A place in a kernel's source, or in the Rust program's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    file: Option<Cow<'static, str>>,
    line: u32,
}

impl Site {
    pub(super) fn in_kernel(file: Option<String>, line: u32) -> Self {
        Self { file: file.map(Cow::Owned), line }
    }

    /// The file. A kernel's has no folder, and is missing if the faulting thread has not returned.
    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    /// The line, from 1.
    pub fn line(&self) -> u32 {
        self.line
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}:{}", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}

/// One thread of a grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadIndex {
    pub(super) block: u64,
    pub(super) thread: u32,
}

impl ThreadIndex {
    /// Its block's number in the grid, with x varying fastest.
    pub fn block(&self) -> u64 {
        self.block
    }

    /// Its number in that block, with x varying fastest.
    pub fn thread(&self) -> u32 {
        self.thread
    }
}

impl fmt::Display for ThreadIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {}, thread {}", self.block, self.thread)
    }
}
