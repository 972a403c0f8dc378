//! Why text is not PTX.

/// A syntax error, or text beyond a [limit](crate#limits).
///
/// ```
/// let error = ".version 8.0\n.target sm_90\n.entry k(".parse::<gpu_sync_ptx::Module>().unwrap_err();
/// assert_eq!(error.to_string(), "line 3: expected a state space, but the text ends");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
#[non_exhaustive]
pub struct Error {
    /// The line of the text, from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
