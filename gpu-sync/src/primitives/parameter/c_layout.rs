//! The size and alignment that C++ gives a type.

use super::{FieldKind, Parameter};

/// What loading and packing need to know of a parameter or a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CLayout {
    pub(crate) size: usize,
    alignment: usize,
    /// It holds a [`Volatile`](crate::Volatile).
    pub(crate) is_volatile: bool,
}

#[allow(missing_docs)]
impl CLayout {
    pub(crate) const POINTER: Self = Self::new(8, 8);

    pub(crate) const fn new(size: usize, alignment: usize) -> Self {
        Self { size, alignment, is_volatile: false }
    }

    /// The layout of a struct's field.
    #[inline]
    pub fn of_field<'a, T: Parameter<'a, Kind>, Kind: FieldKind>() -> Self {
        T::describe().wire
    }

    /// The layout of a struct that has no field yet.
    #[inline]
    pub const fn start(alignment: usize) -> Self {
        Self::new(0, alignment)
    }

    /// Adds a field, and returns its offset.
    #[inline]
    pub fn place(&mut self, field: Self) -> usize {
        let offset = self.size.next_multiple_of(field.alignment);
        self.size = offset + field.size;
        self.alignment = self.alignment.max(field.alignment);
        self.is_volatile |= field.is_volatile;
        offset
    }

    /// The layout of the struct, once it has all its fields.
    #[inline]
    #[must_use]
    pub const fn padded(self) -> Self {
        Self { size: self.size.next_multiple_of(self.alignment), ..self }
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::Layout;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn fields_lie_where_c_puts_them(fields in prop::collection::vec((0..5usize, 0..8u32), 0..9)) {
            let mut ours = CLayout::start(1);
            let mut layout = Layout::new::<()>();
            for (count, power) in fields {
                let size = count << power;
                let alignment = 1 << power;
                let (longer, offset) = layout.extend(Layout::from_size_align(size, alignment)?)?;
                prop_assert_eq!(ours.place(CLayout::new(size, alignment)), offset);
                layout = longer;
            }
            prop_assert_eq!(ours.padded().size, layout.pad_to_align().size());
        }
    }
}
