//! The simulator's tests that need kernels. See `tests/`.
