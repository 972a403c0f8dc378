//! Descriptions of a kernel's parameters.

use std::fmt;

use crate::base::abi::TypeClass;
use crate::driver::Address;
use crate::kernel::module::Declared;
use crate::kernel::pointer::VolatilePointer;
use crate::primitives::atomic::{Atomic, Counter, DeviceWord, HostWord};
use crate::primitives::channel::{Receiver, Sender};
use crate::primitives::condition::Condition;
use crate::primitives::exchange::Exchange;
use crate::primitives::parameter::{self, CLayout, Element, ParameterType};
use crate::primitives::signal::{LaunchSignals, Listener, Notifier};
use crate::primitives::span::Span;
use crate::primitives::work_queue::WorkQueue;
use crate::runtime::kernel_name::intern;
use crate::runtime::memory::Mapped;

/// What sort of type an [`Element`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Class {
    /// An unsigned integer.
    Unsigned,
    /// A signed integer.
    Signed,
    /// An IEEE float: `__half`, `float` or `double`.
    Float,
    /// `__nv_bfloat16`.
    BrainFloat,
    /// Anything else, such as a struct or a vector type. Only its size is compared.
    Other,
}

impl Element {
    /// The element of a parameter that has none, and of a `void*`, which may point at anything.
    pub const VOID: Self = Self::new(Class::Other, 0);

    /// A type of `size` bytes.
    pub const fn new(class: Class, size: usize) -> Self {
        let class = match class {
            Class::Unsigned => TypeClass::Unsigned,
            Class::Signed => TypeClass::Signed,
            Class::Float => TypeClass::Float,
            Class::BrainFloat => TypeClass::BrainFloat,
            Class::Other => TypeClass::Other,
        };
        Self { class, size }
    }

    /// What sort of type it is.
    pub const fn class(self) -> Class {
        match self.class {
            TypeClass::Unsigned => Class::Unsigned,
            TypeClass::Signed => Class::Signed,
            TypeClass::Float => Class::Float,
            TypeClass::BrainFloat => Class::BrainFloat,
            TypeClass::Other => Class::Other,
        }
    }

    /// Its size in bytes.
    pub const fn size(self) -> usize {
        self.size
    }

    /// Whether a value of this type can be passed for `taken`. A struct cannot stand for a number
    /// of its size, since nobody has vouched that it is one.
    #[inline]
    pub fn suits(self, taken: Self) -> bool {
        if taken.class() == Class::Other { self.matches(taken) } else { self == taken }
    }

    /// The most that the device's loads can need. An image does not record a type's alignment.
    pub(super) fn alignment(self) -> u64 {
        if self.size == 0 { 1 } else { 1 << self.size.trailing_zeros().min(4) }
    }
}

/// As C++ spells it, which users of every language know from the kernel.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.class(), self.size) {
            (Class::Unsigned, size) => write!(f, "uint{}_t", size * 8),
            (Class::Signed, size) => write!(f, "int{}_t", size * 8),
            (Class::Float, 2) => f.write_str("__half"),
            (Class::Float, 4) => f.write_str("float"),
            (Class::Float, 8) => f.write_str("double"),
            (Class::BrainFloat, 2) => f.write_str("__nv_bfloat16"),
            (_, 0) => f.write_str("void"),
            (_, size) => write!(f, "{size}-byte type"),
        }
    }
}

/// Defines [`Kind`], where each variant is described by the type that a declaration would give.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident $cpp:literal $declared:ty;)*) => {
        /// What a launch passes for a parameter, apart from its [`Element`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The C++ type of a parameter of this kind.
            pub(super) fn cpp_type(self, element: Element) -> String {
                let pattern = match self {
                    $(Self::$kind => $cpp,)*
                };
                pattern.replace("{}", &element.to_string())
            }

            /// Its description, with some element.
            fn describe(self) -> ParameterType {
                match self {
                    $(Self::$kind => <$declared as parameter::Parameter<'_, _>>::describe(),)*
                }
            }
        }
    };
}

kinds! {
    /// A number or a struct.
    Value "{}" u32;
    /// A `Span<const T>`.
    Span "Span<const {}>" Span<'_, u32, true, false>;
    /// A `Span<T>`.
    SpanMut "Span<{}>" Span<'_, u32, true, true>;
    /// A foreign kernel's `const T*`.
    Pointer "const {}*" Span<'_, u32, false, false>;
    /// A foreign kernel's `T*`.
    PointerMut "{}*" Span<'_, u32, false, true>;
    /// A foreign kernel's pointer to flags, as for [`Volatile`](crate::Volatile).
    Volatile "volatile {}*" VolatilePointer<'_, u32>;
    /// A [`Notifier`].
    Notifier "Notifier" &Notifier;
    /// A [`Listener`].
    Listener "Listener" &Listener;
    /// [`LaunchSignals`].
    LaunchSignals "LaunchSignals" &LaunchSignals;
    /// A channel's sender.
    Sender "Sender<{}>" &Sender<u32>;
    /// A channel's receiver.
    Receiver "Receiver<{}>" &Receiver<u32>;
    /// An exchange.
    Exchange "Exchange<{}>" &Exchange<u32>;
    /// A work queue.
    WorkQueue "WorkQueue<{}>" &WorkQueue<u32>;
    /// Words that are shared with the host.
    Mapped "Mapped<{}>" &Mapped<u32>;
    /// A word that only the host writes.
    HostWord "HostWord<{}>" &HostWord<u32>;
    /// A word that only kernels write.
    DeviceWord "DeviceWord<{}>" &DeviceWord<u32>;
    /// A word that both sides add to.
    Counter "Counter<{}>" &Counter<u32>;
    /// A word on which both sides have every operation.
    Atomic "Atomic<{}>" &Atomic<u32>;
    /// A graph's `Condition<bool>`.
    Condition "Condition<bool>" &Condition<bool>;
    /// A graph's `Condition<u32>`.
    Switch "Condition<uint32_t>" &Condition<u32>;
}

impl Kind {
    /// The kind that an image records under that name.
    pub(super) fn recorded_as(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| !kind.is_pointer() && kind.describe().kind == name)
    }

    /// Whether it is a bare pointer, which only a foreign kernel takes.
    pub fn is_pointer(self) -> bool {
        matches!(self, Self::Pointer | Self::PointerMut | Self::Volatile)
    }
}

/// A parameter for which a launch passes an [`Argument`](super::Argument).
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::untyped::{Element, Kernel, Kind};
///
/// // Its `Grid` is made on the device, so it is not listed.
/// let normalize = Kernel::find(kernels.scale.module(), "normalize")?;
/// let [x] = normalize.parameters() else { panic!() };
/// assert_eq!((x.kind(), x.element()), (Kind::SpanMut, Element::of::<f32>()));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub(super) name: &'static str,
    pub(super) kind: Kind,
    pub(super) element: Element,
    pub(super) multiple_of: u64,
    /// Its type, or the type that it points at, is only a name, which may be a typedef's.
    pub(super) is_opaque: bool,
    /// It is a C++ `bool`, whose byte must be 0 or 1.
    pub(super) is_bool: bool,
}

impl Parameter {
    /// Describes a parameter of a [foreign kernel](super::Kernel::foreign). `name` is for messages.
    /// A value whose element is [`VOID`](Element::VOID) has whatever size the kernel takes.
    pub fn new(name: &str, kind: Kind, element: Element) -> Self {
        let is_opaque = (kind, element) == (Kind::Value, Element::VOID);
        Self { name: intern(name), kind, element, multiple_of: 1, is_opaque, is_bool: false }
    }

    /// One whose name the image does not record. `index` counts arguments from 0.
    pub(super) fn numbered(index: usize, kind: Kind, element: Element) -> Self {
        Self::new(&format!("argument {}", index + 1), kind, element)
    }

    /// Says that the kernel was compiled for only those addresses or integers that are multiples of
    /// `factor`, as Triton's are. Launches then refuse any other.
    #[must_use]
    pub fn multiple_of(self, factor: u32) -> Self {
        Self { multiple_of: factor.max(1).into(), ..self }
    }

    /// What messages call it. Unless it was given a name, that is its position: `argument 2`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it takes.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The type of the value, or of the elements.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Whether it is a value of a pointer's size and of an unknown type. It then takes memory too.
    pub fn may_be_pointer(&self) -> bool {
        self.is_opaque && self.kind == Kind::Value && self.element.size == size_of::<Address>()
    }

    /// What a declaration of it would give to the loader.
    pub(super) fn declared(&self) -> Declared {
        let Self { name, kind, element, .. } = *self;
        let typed = kind.describe();
        let of_type = match kind {
            Kind::Value => {
                let wire = CLayout::new(element.size, 1);
                ParameterType { element, element_name: intern(&element.to_string()), wire, ..typed }
            }
            _ if kind.is_pointer() => {
                let element_name = intern(&self.to_string());
                ParameterType { element_name, pointee: Some(element), ..typed }
            }
            _ => ParameterType { element, element_name: intern(&element.to_string()), ..typed },
        };
        Declared::untyped(name, of_type)
    }
}

/// Its C++ type.
impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.cpp_type(self.element))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_recorded_under_a_name_of_its_own() {
        for &kind in Kind::ALL.iter().filter(|kind| !kind.is_pointer()) {
            assert_eq!(Kind::recorded_as(kind.describe().kind), Some(kind));
        }
    }

    #[test]
    fn a_parameter_is_printed_as_cpp_declares_it() {
        for spelling in ["const float*", "volatile uint32_t*", "void*", "__half", "int64_t"] {
            let parameters = Parameter::parse_list(&format!("{spelling} x")).unwrap();
            assert_eq!(parameters[0].to_string(), spelling);
        }
    }

    #[test]
    fn an_element_is_aligned_as_strictly_as_its_size_allows() {
        let alignment = |size| Element::new(Class::Other, size).alignment();
        assert_eq!([0, 1, 4, 12, 16, 64].map(alignment), [1, 1, 4, 4, 16, 16]);
    }
}
