//! Arguments that are given to a plan once, so that each launch need do nothing about them.

#![allow(unsafe_code)]

use super::Plan;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::primitives::parameter::Argument;
use crate::primitives::parameter::PackedArguments;
use crate::runtime::memory::{self, Allocation};
use crate::runtime::stream::Access;

#[derive(Debug)]
pub(super) struct Binding {
    /// The block of parameters, with only these filled in.
    bytes: Vec<u8>,
    /// It stands for all the memory that they name.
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
        let (kernel, layout) = (self.spec().name(), self.spec().layout());
        let mut packed = self.blank();
        arguments
            .iter()
            .zip(&layout.bound_offsets)
            .for_each(|(argument, &offset)| argument.pack(offset, &mut packed));
        if !packed.endpoints.is_empty()
            || packed.uses.iter().any(|&(_, access)| access != Access::Read)
            || !packed.conditions.is_empty()
        {
            let reason = "only values, and memory that it only reads, can be `#[bound]`";
            return self.spec().refuse(reason);
        }
        packed
            .uses
            .iter()
            .try_for_each(|(memory, _)| memory.check_retainable(self.stream().gpu()))?;
        let allocations =
            memory::merge_uses(packed.uses.into_iter()).into_iter().map(|(memory, _)| memory);
        let bundle = Allocation::bundle(self.stream(), kernel, allocations.collect())?;
        self.binding = Some(Binding { bytes: packed.bytes.into_vec(), bundle });
        Ok(self)
    }

    /// What a launch's own arguments are packed on top of.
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
