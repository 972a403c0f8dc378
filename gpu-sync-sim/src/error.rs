//! Why no device could be opened.

/// Why [`open`](crate::open()) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An environment variable has a value that means nothing.
    #[error("`{variable}` is `{value}`; set it to `{}` or `{}`", expected[0], expected[1])]
    #[non_exhaustive]
    InvalidVariable {
        /// The variable's name.
        variable: &'static str,
        /// Its value.
        value: String,
        /// The values that it may have.
        expected: [&'static str; 2],
    },

    /// The device itself could not be opened.
    #[error(transparent)]
    Gpu(#[from] gpu_sync::Error),
}
