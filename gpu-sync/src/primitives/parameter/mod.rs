//! How a Rust type becomes a kernel's parameter. The device's side is `detail/parameter.cuh`.

#![allow(unsafe_code)]

mod argument;
mod c_layout;

use std::any::type_name;

use bytemuck::NoUninit;

pub(crate) use self::argument::ConditionId;
pub use self::argument::{Argument, PackedArguments};
pub use self::c_layout::CLayout;
use crate::base::abi::TypeClass;

/// A type that a kernel can take. Other crates cannot name this trait, which seals it.
///
/// `Kind` is inferred. It only keeps the implementations below from overlapping.
///
/// # Safety
///
/// `argument` sends bytes of the layout that `describe` gives, and lists all the memory that they
/// name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "use a `Pod` type, or one that the documentation of `gpu_sync::c_struct!` lists"
)]
pub unsafe trait Parameter<'a, Kind = IsPrimitive> {
    /// What loading compares with the kernel's signature.
    fn describe() -> ParameterType;

    /// What a launch sends.
    fn argument(&self) -> Argument<'a, '_>;
}

/// The `Kind` of a type that has a `Parameter<T>` of its own in C++.
#[derive(Debug)]
pub enum IsPrimitive {}

/// The `Kind` of plain bytes.
#[derive(Debug)]
pub enum IsPlain {}

/// The `Kind` of a type that implements [`Pointers`].
#[derive(Debug)]
pub enum HasPointers {}

/// The kinds that a struct's field can have. A kernel's signature would hide a primitive there.
#[diagnostic::on_unimplemented(
    message = "a struct cannot hold this. Make it a parameter of its own"
)]
pub trait FieldKind {}

impl FieldKind for IsPlain {}
impl FieldKind for HasPointers {}

/// A type whose values hold device pointers.
///
/// # Safety
///
/// `pack` writes a value of that layout, and lists all the memory that it names.
pub unsafe trait Pointers<'a> {
    #[doc(hidden)]
    fn layout() -> CLayout
    where
        Self: Sized;

    /// The bytes from `offset` on are still zero.
    #[doc(hidden)]
    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>);
}

/// The type of a value, or of a span's or a primitive's elements, as an image records it: a class
/// and a size.
///
/// ```
/// use gpu_sync::untyped::{Class, Element};
///
/// assert_eq!(Element::of::<f32>(), Element::new(Class::Float, 4));
/// assert_eq!(Element::of::<[f32; 3]>(), Element::new(Class::Other, 12));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    pub(crate) class: TypeClass,
    pub(crate) size: usize,
}

impl Element {
    /// That of the Rust type `T`.
    #[inline]
    pub fn of<T: 'static>() -> Self {
        Self { class: TypeClass::of::<T>(), size: size_of::<T>() }
    }
}

/// What loading knows of a declared type.
#[derive(Clone, Copy, Debug)]
pub struct ParameterType {
    /// How it is declared, with `{}` for the element. C++'s `Parameter<T>::kKind` is the same.
    pub(crate) kind: &'static str,
    pub(crate) element: Element,
    pub(crate) element_name: &'static str,
    /// The layout of the bytes that the host sends.
    pub(crate) wire: CLayout,
    /// What it points at, if it is a bare pointer.
    pub(crate) pointee: Option<Element>,
}

impl ParameterType {
    /// The kind of all that C++ takes by value.
    pub(crate) const VALUE: &str = "{}";

    /// Describes a type that is sent as a `Wire`, and has elements of type `T`.
    #[inline]
    pub(crate) fn new<Wire, T: 'static>(kind: &'static str) -> Self {
        Self {
            kind,
            element: Element::of::<T>(),
            element_name: type_name::<T>(),
            wire: CLayout::new(size_of::<Wire>(), align_of::<Wire>()),
            pointee: None,
        }
    }

    /// Describes a value that is not a number, such as a struct or a pointer.
    #[inline]
    pub(crate) fn opaque<T: ?Sized>(wire: CLayout) -> Self {
        let element = Element { class: TypeClass::Other, size: wire.size };
        Self { kind: Self::VALUE, element, element_name: type_name::<T>(), wire, pointee: None }
    }
}

// SAFETY: it sends its own bytes, which name no memory that the library must keep.
unsafe impl<'a, T: NoUninit> Parameter<'a, IsPlain> for T {
    #[inline]
    fn describe() -> ParameterType {
        ParameterType::new::<T, T>(ParameterType::VALUE)
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        Argument::bytes(bytemuck::bytes_of(self))
    }
}

// SAFETY: `Pointers` requires that `pack` writes a value of `layout`, and lists its memory.
unsafe impl<'a, T: Pointers<'a>> Parameter<'a, HasPointers> for T {
    #[inline]
    fn describe() -> ParameterType {
        ParameterType::opaque::<T>(T::layout())
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        Argument::aggregate(self)
    }
}
