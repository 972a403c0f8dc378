//! The layouts and constants that the host shares with kernels.
//!
//! They are written, and documented, in `include/gpu_sync/detail/abi.cuh`, from which
//! `./dev bindings` generates `generated.rs`. This file adds what only the host needs.

mod generated;

use std::any::TypeId;

use bytemuck::Zeroable;

pub(crate) use self::generated::*;

/// `GPU_SYNC_KERNEL` puts these before a kernel's name, to name its entry and its [`Signature`].
pub(crate) const KERNEL_PREFIX: &str = "gpu_sync_kernel_";
pub(crate) const SIGNATURE_PREFIX: &str = "gpu_sync_signature_";

/// The most blocks whose arrivals an all-reduce can count.
pub(crate) const MAX_GRID_BLOCKS: u32 = (1 << COUNT_BITS) - 1;

impl TypeClass {
    pub(crate) fn of<T: 'static>() -> Self {
        macro_rules! is_any {
            ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&TypeId::of::<T>()) };
        }
        match () {
            _ if is_any!(u8, u16, u32, u64, u128, usize) => Self::Unsigned,
            _ if is_any!(i8, i16, i32, i64, i128, isize) => Self::Signed,
            _ if is_any!(f32, f64) => Self::Float,
            #[cfg(feature = "half")]
            _ if is_any!(half::f16) => Self::Float,
            #[cfg(feature = "half")]
            _ if is_any!(half::bf16) => Self::BrainFloat,
            _ => Self::Other,
        }
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::BrainFloat)
    }
}

/// A set of [`Flag`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Flags(u32);

impl Flags {
    #[inline]
    pub(crate) fn has(self, flag: Flag) -> bool {
        self.0 & flag as u32 != 0
    }

    pub(crate) fn add_if(&mut self, condition: bool, flags: &[Flag]) {
        if condition {
            flags.iter().for_each(|&flag| self.0 |= flag as u32);
        }
    }
}

impl Signature {
    pub(crate) fn flags(&self) -> Flags {
        Flags(self.flags)
    }
}

impl Launch {
    /// Copies this to the start of `parameter`.
    #[inline]
    pub(crate) fn write(&self, parameter: &mut [u8]) {
        parameter[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(self));
    }
}

/// A parameter that makes any `GPU_SYNC_KERNEL` return at once, for a warm-up launch.
pub(crate) fn warm_up_parameter() -> [u8; MAX_PARAMETER_BYTES] {
    let mut parameter = [0; MAX_PARAMETER_BYTES];
    Launch { kernel: WARM_UP, ..Launch::zeroed() }.write(&mut parameter);
    parameter
}

/// A value that starts with as many of `bytes` as it holds, and ends in zeros.
#[cfg(feature = "__fuzzing")]
pub(crate) fn padded<T: bytemuck::Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value).iter_mut().zip(bytes).for_each(|(into, from)| *into = *from);
    value
}
