//! An image's `__device__` and `__constant__` variables.

#![allow(unsafe_code)]

use std::any::type_name;
use std::ffi::CString;
use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Module, name};
use crate::driver::Address;
use crate::error::{Error, Result};
use crate::runtime::memory::{Allocation, Buffer};

/// A `__device__` or `__constant__` variable that [`kernels!`](crate::kernels) declares as a
/// `static`.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// let mut hits = kernels.hits.buffer(); // Declared as `static hits: u32;`.
/// stream.fill(&mut hits, 100)?;
/// kernels.count_hits.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch()?;
/// assert_eq!(stream.download(&hits)?, [132]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("cuModuleGetGlobal", "cudaMemcpyToSymbol", "cudaMemcpyFromSymbol"))]
pub struct Global<T> {
    module: Module,
    address: Address,
    len: usize,
    element_type: PhantomData<fn() -> T>,
}

impl<T: Pod> Global<T> {
    /// `names` has the declared name, and then the C++ one if that differs.
    ///
    /// # Safety
    ///
    /// The module's kernels are sound whatever the variable holds.
    #[doc(hidden)]
    pub unsafe fn find(module: &Module, names: &[&'static str], is_array: bool) -> Result<Self> {
        let declared = names.first().copied().unwrap_or_default();
        let name = names.last().unwrap_or(&declared);
        let wrong = |reason| Err(Error::Declaration { kernel: declared, reason });
        let symbol = CString::new(name::mangle_variable(name)).unwrap_or_default();
        let Some((address, bytes)) = module.gpu().enter()?.global(module.0.raw(), &symbol)? else {
            return wrong(format!("the image `{}` has no variable named `{name}`", module.0.name));
        };
        let element = type_name::<T>();
        let size = size_of::<T>();
        if !bytes.is_multiple_of(size) || (!is_array && bytes != size) {
            let count = if is_array { "a whole number of" } else { "one" };
            return wrong(format!(
                "`{name}` has {bytes} bytes, which is not {count} {element} of {size}"
            ));
        }
        if !address.is_multiple_of(align_of::<T>() as u64) {
            return wrong(format!("`{name}` is not aligned for {element}"));
        }
        Ok(Self {
            module: module.clone(),
            address,
            len: bytes / size.max(1),
            element_type: PhantomData,
        })
    }

    /// The variable itself, to copy, fill or pass to kernels. A scalar is a buffer of one element.
    ///
    /// The library cannot see which kernels name the variable, and each buffer is ordered only with
    /// its own uses. So keep such work on one stream, or order it with
    /// [`Stream::after`](crate::Stream::after).
    pub fn buffer(&self) -> Buffer<T> {
        let gpu = self.module.gpu();
        let owner = Box::new(self.module.clone());
        // SAFETY: the module has the variable for as long as it is loaded.
        Buffer::new(unsafe { Allocation::adopted(gpu, self.address, Some(owner)) }, self.len)
    }
}

// Derived, this would demand `Debug` of every declared variable's type.
impl<T> fmt::Debug for Global<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Global<{}> of {} at {:#x}", type_name::<T>(), self.len, self.address)
    }
}
