//! Loads images: PTX, fatbins that hold PTX, and what `gpu-sync-build` makes for the simulator.
//!
//! [`Image::load`] finds the PTX ([`container`]), and compiles it to [`code`] unless an earlier load
//! has. It then allocates this load's [`variables`].

mod code;
mod container;
mod cubin;
mod variables;

use std::ops::Deref;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use self::code::{Code, CompiledKernel};
use crate::address_space::OwnedRegion;
use crate::hardware::profile::Profile;
use crate::program::Invalid;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("the image is not PTX in UTF-8, or a whole fatbin")]
    Malformed,
    #[error(
        "the simulator runs PTX, and the image has none for compute capability {0} or lower. \
         Compile it with `-gencode=arch=compute_{0},code=compute_{0}`"
    )]
    NoPtx(u32),
    #[error("the PTX does not parse: {0}")]
    Syntax(#[from] gpu_sync_ptx::Error),
    #[error("the PTX is invalid: {0}")]
    Invalid(#[from] Invalid),
    #[error("the image's variables do not fit in memory")]
    OutOfMemory,
}

impl LoadError {
    pub(crate) fn code(&self) -> CUresult {
        match self {
            Self::Malformed => CUresult::CUDA_ERROR_INVALID_IMAGE,
            Self::NoPtx(_) => CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
            Self::Syntax(_) | Self::Invalid(_) => CUresult::CUDA_ERROR_INVALID_PTX,
            Self::OutOfMemory => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
        }
    }
}

/// A loaded image, with its own copy of every `__device__` variable.
#[derive(Debug)]
pub(crate) struct Image {
    code: Arc<Code>,
    /// For each of the code's variables.
    variables: Vec<OwnedRegion>,
}

impl Image {
    /// # Safety
    ///
    /// `start` points to a string, or to a whole binary file.
    pub(crate) unsafe fn load(
        start: *const u8,
        device: u32,
        profile: &Profile,
    ) -> Result<Arc<Self>, LoadError> {
        let (major, minor) = profile.compute_capability;
        let architecture = major * 10 + minor;
        // SAFETY: `start` points to a string or a whole binary, which outlasts this call.
        let bytes = unsafe { container::bytes_at(start) }.ok_or(LoadError::NoPtx(architecture))?;
        let code = Code::of(bytes, architecture)?;
        let variables = variables::allocate(&code.variables, device, profile.memory_bytes);
        Ok(Arc::new(Self { variables: variables.ok_or(LoadError::OutOfMemory)?, code }))
    }

    /// In the order of their symbols.
    pub(crate) fn kernels(self: &Arc<Self>) -> impl Iterator<Item = Kernel> {
        (0..self.code.kernels.len()).map(|index| Kernel { image: Arc::clone(self), index })
    }

    /// The kernel that has this index among the image's functions.
    pub(crate) fn kernel_at(self: &Arc<Self>, function: usize) -> Option<Kernel> {
        let index = self.code.kernels.iter().position(|kernel| kernel.function == function)?;
        Some(Kernel { image: Arc::clone(self), index })
    }

    pub(crate) fn variable_at(&self, index: usize) -> &OwnedRegion {
        &self.variables[index]
    }

    /// Each variable, with its symbol.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&str, &OwnedRegion)> {
        self.code.variables.iter().map(|variable| &*variable.symbol).zip(&self.variables)
    }
}

/// A kernel of a loaded image.
#[derive(Clone, Debug)]
pub(crate) struct Kernel {
    pub(crate) image: Arc<Image>,
    index: usize,
}

impl Deref for Kernel {
    type Target = CompiledKernel;

    fn deref(&self) -> &CompiledKernel {
        &self.image.code.kernels[self.index]
    }
}
