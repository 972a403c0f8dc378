//! Arguments that are given to a plan once, so that each launch need do nothing about them.

#![allow(unsafe_code)]

use super::Plan;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::primitives::parameter::{Argument, PackedArguments};
use crate::runtime::memory::{self, Allocation};
use crate::runtime::stream::Access;

pub(super) struct Binding {
    /// The kernel's parameter bytes, with only the bound ones filled in.
    bytes: Vec<u8>,
    /// One allocation that stands for all the memory that the bound arguments name.
    bundle: Arc<Allocation>,
}

impl Binding {
    #[inline]
    pub(super) fn write(&self, parameter: &mut [u8]) {
        parameter[..self.bytes.len()].copy_from_slice(&self.bytes);
    }

    #[inline]
    pub(super) fn memory(&self) -> (&Arc<Allocation>, Access) {
        (&self.bundle, Access::Read)
    }
}

impl Plan {
    /// # Safety
    ///
    /// `arguments` are the declared ones that are `#[bound]`, in order.
    #[doc(hidden)]
    pub unsafe fn bind_unchecked(mut self, arguments: &[Argument<'_, '_>]) -> Result<Self> {
        let mut packed = self.blank();
        for (argument, &offset) in arguments.iter().zip(&self.spec().layout().bound_offsets) {
            argument.pack(offset, &mut packed);
        }
        if !packed.endpoints.is_empty()
            || packed.uses.iter().any(|&(_, access)| access != Access::Read)
            || !packed.conditions.is_empty()
        {
            let reason = "only values, and memory that it only reads, can be `#[bound]`";
            return self.spec().refuse(reason);
        }
        let stream = self.stream();
        packed.uses.iter().try_for_each(|(memory, _)| memory.check_retainable(stream.gpu()))?;
        let uses = memory::merge_uses(packed.uses.into_iter());
        let allocations = uses.into_iter().map(|(memory, _)| memory).collect();
        let bundle = Allocation::bundle(stream, self.spec().name(), allocations)?;
        self.binding = Some(Binding { bytes: packed.bytes.into_vec(), bundle });
        Ok(self)
    }

    /// The bound arguments, to which a call's own are added.
    pub(super) fn start_packing(&self) -> PackedArguments<'_> {
        let Some(binding) = &self.binding else { return self.blank() };
        let mut packed = PackedArguments::default();
        packed.bytes.extend_from_slice(&binding.bytes);
        packed.uses.push(binding.memory());
        packed
    }

    fn blank<'a>(&self) -> PackedArguments<'a> {
        let mut packed = PackedArguments::default();
        packed.bytes.resize(self.spec().layout().bytes, 0);
        packed
    }
}
