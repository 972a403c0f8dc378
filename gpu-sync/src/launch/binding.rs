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

impl Plan {
    /// # Safety
    ///
    /// `arguments` are the declared ones that are `#[bound]`, in order.
    #[doc(hidden)]
    pub unsafe fn bind_unchecked(mut self, arguments: &[Argument<'_, '_>]) -> Result<Self> {
        let mut packed = self.blank();
        let offsets = &self.spec().layout().bound_offsets;
        for (position, (argument, &offset)) in (1..).zip(arguments.iter().zip(offsets)) {
            argument.pack(offset, &mut packed);
            if !packed.endpoints.is_empty()
                || packed.uses.iter().any(|&(_, access)| access != Access::Read)
                || !packed.conditions.is_empty()
            {
                return self.spec().refuse(&format!(
                    "argument {position} of `bind` is neither a value nor memory that the kernel \
                     only reads, so it cannot be `#[bound]`"
                ));
            }
        }
        let gpu = self.stream().gpu();
        packed.uses.iter().try_for_each(|(memory, _)| memory.check_retainable(gpu))?;
        let uses = memory::merge_uses(packed.uses.into_iter());
        let allocations = uses.into_iter().map(|(memory, _)| memory).collect();
        let bundle = Allocation::bundle(gpu, self.spec().name(), allocations)?;
        self.binding = Some(Binding { bytes: packed.bytes.into_vec(), bundle });
        Ok(self)
    }

    /// All the bound arguments as one, which starts each launch's list and is packed at offset 0.
    #[doc(hidden)]
    #[inline]
    pub fn bound_argument(&self) -> Argument<'_, '_> {
        match &self.binding {
            Some(Binding { bytes, bundle }) => Argument::bytes(bytes).using(bundle, Access::Read),
            None => Argument::bytes(&[]),
        }
    }

    pub(super) fn blank<'a>(&self) -> PackedArguments<'a> {
        let mut packed = PackedArguments::default();
        packed.bytes.resize(self.spec().layout().bytes, 0);
        packed
    }
}
