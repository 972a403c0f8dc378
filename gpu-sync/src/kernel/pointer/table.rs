//! Arrays of pointers in device memory.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::{Target, access_to};
use crate::error::Result;
use crate::primitives::parameter::{CLayout, PackedArguments, Pointers};
use crate::runtime::memory::{self, Buffer, SharedUse, Slice};
use crate::runtime::stream::{Access, Stream};

/// Pointers in device memory, which keep their targets alive. `P` is `*const T` or `*mut T`.
///
/// A kernel takes it as `&PointerTable<P>`, and receives a `P const*`. The targets stay the
/// caller's: each launch is ordered with their other uses as if it took them all.
/// [Bind](crate::kernels#binding) a table of `*const T` to save that work.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// gpu_sync::kernels! {
///     // SAFETY: it touches only its arguments, given what its documentation asks.
///     unsafe extern mod rows {
///         /// # Safety
///         ///
///         /// Each thread has a row that is not empty, and an element of `firsts`.
///         #[foreign]
///         unsafe fn gather_firsts(rows: &PointerTable<*const f32>, firsts: *mut f32);
///     }
/// }
/// # // SAFETY: the module has that kernel.
/// # let kernels = unsafe { rows::from_module(kernels.scale.module()) }?;
/// let upper = stream.upload(&[1.0f32, 2.0])?;
/// let lower = stream.upload(&[3.0f32, 4.0])?;
/// let table = stream.pointer_table([&upper, &lower])?;
/// let mut firsts = stream.zeroed(2)?;
/// let gather = kernels.gather_firsts.plan(&stream, gpu_sync::Blocks::new(1).threads(2))?;
/// // SAFETY: there are two threads, two rows and two results.
/// unsafe { gather.launch(&table, &mut firsts) }?;
/// assert_eq!(stream.download(&firsts)?, [1.0, 3.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub struct PointerTable<P> {
    pointers: Buffer<u64>,
    targets: Vec<SharedUse>,
    points_to: PhantomData<fn() -> P>,
}

impl Stream {
    /// Uploads a pointer to the start of each target. Several may lie in one buffer.
    ///
    /// # Errors
    ///
    /// [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's buffer.
    pub fn pointer_table<'a, T: Target<'a>>(
        &self,
        targets: impl IntoIterator<Item = T>,
    ) -> Result<PointerTable<T::Pointer>> {
        let regions: Vec<_> =
            targets.into_iter().map(|target| target.elements().region()).collect();
        regions.iter().try_for_each(|region| region.allocation.check_retainable(self.gpu()))?;
        let uses =
            memory::merge_uses(regions.iter().map(|region| (region.allocation, access_to::<T>())));
        let addresses: Vec<_> = regions.iter().map(|region| region.address()).collect();
        Ok(PointerTable {
            pointers: self.upload(&addresses)?,
            targets: uses.iter().map(|(memory, access)| SharedUse::new(memory, *access)).collect(),
            points_to: PhantomData,
        })
    }
}

impl<P> PointerTable<P> {
    /// The number of pointers.
    pub fn len(&self) -> usize {
        self.pointers.len()
    }

    /// Whether it has no pointers.
    pub fn is_empty(&self) -> bool {
        self.pointers.is_empty()
    }
}

// SAFETY: `pack` writes one pointer, and records the use of the table and of all its targets.
unsafe impl<'a, P> Pointers<'a> for &'a PointerTable<P> {
    fn layout() -> CLayout {
        CLayout::POINTER
    }

    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        packed.point_to(offset, Slice::from(&self.pointers).region(), Access::Read);
        packed.uses.extend(self.targets.iter().map(|target| (&target.memory, target.access)));
    }
}

impl<P> fmt::Debug for PointerTable<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(std::any::type_name::<Self>()).field("len", &self.len()).finish()
    }
}
