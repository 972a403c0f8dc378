//! One argument of a launch, and its check against a parameter.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::{NoUninit, Pod};

use super::{Class, Element, Kind, Parameter};
use crate::base::abi::RawSpan;
use crate::base::sync::Arc;
use crate::driver::Address;
use crate::primitives::condition::Condition;
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::primitives::parameter::{self, CLayout, PackedArguments, Pointers};
use crate::primitives::signal::{LaunchSignals, Listener, Notifier};
use crate::runtime::memory::{Allocation, Buffer, Region, Slice, SliceMut};
use crate::runtime::stream::Access;

/// What a launch passes for one [`Parameter`]. Besides the functions here, a reference to a buffer,
/// a signal, a condition or any primitive of this module converts to one, and so does a slice.
#[derive(Clone, Copy)]
pub struct Argument<'a> {
    element: Element,
    content: Content<'a>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Value(&'a [u8]),
    Null,
    Memory(Memory<'a>),
    Primitive(Kind, &'a dyn Erased),
    /// It also serves as a pointer to flags.
    Mapped(&'a dyn Erased, Region<'a>),
}

#[derive(Clone, Copy)]
struct Memory<'a> {
    address: Address,
    len: usize,
    is_writable: bool,
    /// `None` if it is borrowed.
    allocation: Option<&'a Arc<Allocation>>,
}

/// A primitive, whatever its type.
pub(super) trait Erased: Send + Sync {
    fn pack<'a>(&'a self, offset: usize, packed: &mut PackedArguments<'a>);
}

impl<T: Send + Sync> Erased for T
where
    for<'a> &'a T: parameter::Parameter<'a>,
{
    fn pack<'a>(&'a self, offset: usize, packed: &mut PackedArguments<'a>) {
        <&T as parameter::Parameter<'a>>::argument(&self).pack(offset, packed);
    }
}

impl<'a> Argument<'a> {
    /// A null pointer, for a foreign kernel.
    pub const NULL: Self = Self { element: Element::VOID, content: Content::Null };

    /// A number or a struct.
    pub fn value<T: NoUninit>(value: &'a T) -> Self {
        Self { element: Element::of::<T>(), content: Content::Value(bytemuck::bytes_of(value)) }
    }

    /// A number or a struct, as its bytes.
    pub fn bytes(class: Class, bytes: &'a [u8]) -> Self {
        Self { element: Element::new(class, bytes.len()), content: Content::Value(bytes) }
    }

    /// Another library's memory: `len` elements at `address`. The library does not keep it alive,
    /// order its uses, or pass failures on through it, and so this costs nothing. For those, use
    /// [`Buffer::adopt`](super::Buffer::adopt).
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// # let x = stream.upload(&[1.0f32, 2.0])?;
    /// # let address = x.as_raw();
    /// use gpu_sync::untyped::{Argument, Element, Kernel};
    ///
    /// let config = gpu_sync::Blocks::new(1).threads(32);
    /// let scale = Kernel::find(kernels.scale.module(), "scale")?.plan(&stream, config)?;
    /// // SAFETY: `address` holds 2 floats that only this stream uses, and `scale` touches no more.
    /// unsafe {
    ///     let theirs = Argument::borrowed(address, 2, Element::of::<f32>(), true);
    ///     scale.call(&[Argument::value(&2.0f32), theirs])?.launch()?.wait()?;
    /// }
    /// # assert_eq!(stream.download(&x)?, [2.0, 4.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The device can read the elements, and write them if `is_writable`, until all work that takes
    /// this argument has ended. That includes a graph's replays, and a cancelled job's last blocks.
    /// The caller orders that work with the memory's other uses.
    #[inline]
    pub unsafe fn borrowed(address: u64, len: usize, element: Element, is_writable: bool) -> Self {
        let memory = Memory { address, len, is_writable, allocation: None };
        Self { element, content: Content::Memory(memory) }
    }

    pub(super) fn memory(
        region: Region<'a>,
        len: usize,
        element: Element,
        is_writable: bool,
    ) -> Self {
        let allocation = Some(region.allocation);
        let memory = Memory { address: region.address(), len, is_writable, allocation };
        Self { element, content: Content::Memory(memory) }
    }

    pub(super) fn primitive(kind: Kind, element: Element, primitive: &'a dyn Erased) -> Self {
        Self { element, content: Content::Primitive(kind, primitive) }
    }

    pub(super) fn mapped(element: Element, words: &'a dyn Erased, region: Region<'a>) -> Self {
        Self { element, content: Content::Mapped(words, region) }
    }

    /// The kind that a declaration would give it.
    fn kind(&self) -> Kind {
        match self.content {
            Content::Value(_) => Kind::Value,
            Content::Null => Kind::PointerMut,
            Content::Memory(Memory { is_writable: true, .. }) => Kind::SpanMut,
            Content::Memory(_) => Kind::Span,
            Content::Primitive(kind, _) => kind,
            Content::Mapped(..) => Kind::Mapped,
        }
    }

    /// Whether it is a value or memory that surely passes its [check](Self::check). Most are, and a
    /// launch then runs little code: the driver has just pushed that out of the cache.
    #[inline]
    pub(super) fn is_plain_for(&self, parameter: &Parameter) -> bool {
        let Parameter { kind, element, multiple_of, is_bool, .. } = *parameter;
        let is_of_kind = match self.content {
            Content::Value([2..=u8::MAX]) if is_bool => false,
            Content::Value(_) => kind == Kind::Value && multiple_of <= 1,
            Content::Memory(memory) => {
                matches!(kind, Kind::Span | Kind::SpanMut | Kind::Pointer | Kind::PointerMut)
                    && memory.flaw(parameter, kind, element).is_none()
            }
            _ => false,
        };
        is_of_kind && self.element.suits(element)
    }

    /// Writes the bytes of an argument that [is plain](Self::is_plain_for) for the parameter.
    #[inline]
    pub(super) fn write_plain(&self, parameter: &Parameter, target: &mut [u8]) {
        match self.content {
            Content::Value(bytes) => target[..bytes.len()].copy_from_slice(bytes),
            Content::Memory(memory) => memory.write(parameter.kind, target),
            _ => {}
        }
    }

    /// The library's own memory that a plain argument names, and what a parameter of that kind does.
    #[inline]
    pub(super) fn use_as(&self, kind: Kind) -> Option<(&'a Arc<Allocation>, Access)> {
        let Content::Memory(memory) = self.content else { return None };
        memory.use_as(kind)
    }

    /// Checks it against a kernel's parameter.
    #[inline]
    pub(super) fn check(self, parameter: &Parameter) -> Result<Checked<'a>, String> {
        let may_be_pointer = parameter.may_be_pointer();
        let (kind, element) = match self.content {
            Content::Null | Content::Memory(_) if may_be_pointer => {
                (Kind::PointerMut, Element::VOID)
            }
            Content::Mapped(..) if may_be_pointer => (Kind::Volatile, Element::VOID),
            _ => (parameter.kind, parameter.element),
        };
        let is_of_kind = match self.content {
            Content::Null => kind.is_pointer(),
            Content::Memory(_) => kind.is_pointer() || matches!(kind, Kind::Span | Kind::SpanMut),
            Content::Mapped(..) => kind.is_pointer() || kind == Kind::Mapped,
            _ => kind == self.kind(),
        };
        let is_of_element = match self.content {
            Content::Null => true,
            _ if kind.is_pointer() && element == Element::VOID => true,
            _ => self.element.suits(element),
        };
        if !(is_of_kind && is_of_element) {
            return Err(self.mismatch(parameter));
        }
        match self.content {
            Content::Memory(memory) => memory.check(parameter, kind, element)?,
            Content::Value([byte @ 2..=u8::MAX]) if parameter.is_bool => {
                return Err(format!("`{}` is {byte}, but the kernel takes a bool", parameter.name));
            }
            Content::Value(bytes) if parameter.multiple_of > 1 => {
                self.check_factor(bytes, parameter)?
            }
            _ => {}
        }
        Ok(Checked { kind, content: self.content })
    }

    #[cold]
    fn mismatch(&self, parameter: &Parameter) -> String {
        let given = match self.content {
            Content::Null => "a null pointer".into(),
            Content::Memory(_) => format!("an array of {}", self.element),
            _ => self.kind().cpp_type(self.element),
        };
        format!("`{}` is {given}, but the kernel takes {parameter}", parameter.name)
    }

    fn check_factor(&self, bytes: &[u8], parameter: &Parameter) -> Result<(), String> {
        let Parameter { name, multiple_of: factor, .. } = *parameter;
        match self.element.integer(bytes) {
            Some(value) if value % i128::from(factor) != 0 => Err(format!(
                "`{name}` is {value}, but the kernel was compiled for a multiple of {factor}"
            )),
            _ => Ok(()),
        }
    }
}

impl Element {
    /// The value of `bytes`, if this is an integer of up to 64 bits.
    fn integer(self, bytes: &[u8]) -> Option<i128> {
        let is_negative = match self.class() {
            Class::Signed => bytes.last()?.cast_signed() < 0,
            Class::Unsigned => false,
            _ => return None,
        };
        let mut wide = [if is_negative { 0xff } else { 0 }; 16];
        wide[..8].get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(i128::from_le_bytes(wide))
    }
}

/// Why memory does not suit a parameter.
enum Flaw {
    ReadOnly,
    Null,
    /// With the alignment that it needs.
    Misaligned(u64),
}

impl<'a> Memory<'a> {
    #[inline]
    fn flaw(&self, parameter: &Parameter, kind: Kind, element: Element) -> Option<Flaw> {
        let Self { address, len, is_writable, .. } = *self;
        let alignment = element.alignment().max(parameter.multiple_of);
        if !is_writable && !matches!(kind, Kind::Span | Kind::Pointer) {
            Some(Flaw::ReadOnly)
        } else if address == 0 && len > 0 {
            Some(Flaw::Null)
        } else {
            (len > 0 && !address.is_multiple_of(alignment)).then_some(Flaw::Misaligned(alignment))
        }
    }

    fn check(&self, parameter: &Parameter, kind: Kind, element: Element) -> Result<(), String> {
        let Self { address, len, .. } = *self;
        let name = parameter.name;
        Err(match self.flaw(parameter, kind, element) {
            None => return Ok(()),
            Some(Flaw::ReadOnly) => {
                format!("`{name}` is read-only, but the kernel may write to it")
            }
            Some(Flaw::Null) => format!("`{name}` has {len} elements, but its address is null"),
            Some(Flaw::Misaligned(alignment)) => {
                format!("`{name}` is at {address:#x}, which is not aligned to {alignment} bytes")
            }
        })
    }

    #[inline]
    fn write(self, kind: Kind, target: &mut [u8]) {
        let span = RawSpan { data: self.address, size: self.len as u64 };
        match kind.is_pointer() {
            true => target[..size_of::<Address>()].copy_from_slice(&span.data.to_ne_bytes()),
            false => target[..size_of::<RawSpan>()].copy_from_slice(bytemuck::bytes_of(&span)),
        }
    }

    #[inline]
    fn use_as(self, kind: Kind) -> Option<(&'a Arc<Allocation>, Access)> {
        let writes = matches!(kind, Kind::SpanMut | Kind::PointerMut);
        Some((self.allocation?, if writes { Access::Write } else { Access::Read }))
    }

    #[inline]
    fn pack(self, kind: Kind, offset: usize, packed: &mut PackedArguments<'a>) {
        self.write(kind, &mut packed.bytes[offset..]);
        if kind == Kind::Volatile {
            let borrowed = || EndpointArg::shared_words(self.address);
            packed.endpoints.push(self.allocation.map_or_else(borrowed, Endpoint::arg));
        }
        packed.uses.extend(self.use_as(kind));
    }
}

/// An argument that suits a parameter of that kind.
pub(super) struct Checked<'a> {
    kind: Kind,
    content: Content<'a>,
}

// SAFETY: `Argument::check` has matched the content with a parameter of this kind, so `pack` writes
// that parameter's bytes. It lists all their memory, except what `borrowed`'s caller answers for.
unsafe impl<'a> Pointers<'a> for Checked<'a> {
    /// It is never declared: its parameter is.
    fn layout() -> CLayout {
        CLayout::start(1)
    }

    #[inline]
    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        match self.content {
            Content::Value(bytes) => packed.write(offset, bytes),
            Content::Null => {}
            Content::Memory(memory) => memory.pack(self.kind, offset, packed),
            // Whatever the pointer's type, the host may use these words while the kernel runs.
            Content::Mapped(_, region) if self.kind.is_pointer() => {
                let allocation = Some(region.allocation);
                let words =
                    Memory { address: region.address(), len: 0, is_writable: true, allocation };
                words.pack(Kind::Volatile, offset, packed);
            }
            Content::Primitive(_, primitive) | Content::Mapped(primitive, _) => {
                primitive.pack(offset, packed);
            }
        }
    }
}

impl<'a, T: Pod> From<Slice<'a, T>> for Argument<'a> {
    fn from(slice: Slice<'a, T>) -> Self {
        Self::memory(slice.region(), slice.len(), Element::of::<T>(), false)
    }
}

impl<'a, T: Pod> From<SliceMut<'a, T>> for Argument<'a> {
    fn from(SliceMut(slice): SliceMut<'a, T>) -> Self {
        Self::memory(slice.region(), slice.len(), Element::of::<T>(), true)
    }
}

impl<'a, T: Pod, Location> From<&'a Buffer<T, Location>> for Argument<'a> {
    fn from(buffer: &'a Buffer<T, Location>) -> Self {
        Slice::from(buffer).into()
    }
}

impl<'a, T: Pod, Location> From<&'a mut Buffer<T, Location>> for Argument<'a> {
    fn from(buffer: &'a mut Buffer<T, Location>) -> Self {
        SliceMut::from(buffer).into()
    }
}

macro_rules! without_elements {
    ($([$($location:ident)?] $type:ty => $kind:ident;)*) => {$(
        impl<'a, $($location)?> From<&'a $type> for Argument<'a> {
            fn from(primitive: &'a $type) -> Self {
                Self::primitive(Kind::$kind, Element::VOID, primitive)
            }
        }
    )*};
}

without_elements! {
    [Location] Notifier<Location> => Notifier;
    [Location] Listener<Location> => Listener;
    [] LaunchSignals => LaunchSignals;
    [] Condition<bool> => Condition;
    [] Condition<u32> => Switch;
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Argument").field(&self.kind()).field(&self.element).finish()
    }
}
