//! Foreign kernels that share one declaration.

#![allow(unsafe_code)]

use std::fmt;

use super::{Declaration, Kernel};
use crate::error::{Error, Result};
use crate::kernel::module::{self, Module};

/// The foreign kernels that one declaration in [`kernels!`](crate::kernels) covers, to be chosen
/// from at run time. All have been checked against it, and their plans have one type.
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// let mut x = stream.upload(&[1, 2])?;
/// let kernel = kernels.scale_any.get("ops::scale<int>")?;
/// let scale = kernel.plan(&stream, Blocks::new(1).threads(32))?;
/// // SAFETY: `x` has 2 elements.
/// unsafe { scale.launch(&mut x, 3, 2) }?;
/// assert_eq!(stream.download(&x)?, [3, 6]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub struct Variants<D>(Vec<Kernel<D>>);

impl<D: Declaration> Variants<D> {
    /// # Safety
    ///
    /// The declaration `D` is foreign, and is true of every kernel that it names in `module`.
    #[doc(hidden)]
    pub unsafe fn find(module: &Module) -> Result<Self> {
        // SAFETY: the caller guarantees that `D` is true of every kernel that it names.
        unsafe { Kernel::find_all(module) }.map(Self)
    }

    /// The one with that C++ name or mangled symbol. This makes no driver call, but it compares
    /// text, so keep the result or its plan rather than call it for each launch.
    ///
    /// # Errors
    ///
    /// [`Error::Declaration`], which lists the candidates, unless exactly one has that name.
    pub fn get(&self, name: &str) -> Result<&Kernel<D>> {
        let names = self.0.iter().filter_map(|kernel| kernel.function.foreign_name.as_ref());
        let index = module::choose(names, name)
            .map_err(|reason| Error::Declaration { kernel: D::NAME, reason })?;
        Ok(&self.0[index])
    }

    /// All of them, in the order of their names. There is at least one.
    pub fn all(&self) -> &[Kernel<D>] {
        &self.0
    }
}

impl<D> Clone for Variants<D> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<D> fmt::Debug for Variants<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Variants").field(&self.0).finish()
    }
}
