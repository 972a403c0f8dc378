//! What a kernel takes, as Rust declares it and as the image records it.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;

use crate::base::abi::{self, ParameterKind, TypeClass};
use crate::kernel::pointer::Field;
use crate::primitives::condition::Choice;
use crate::runtime::memory::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Type {
    pub(super) kind: ParameterKind,
    pub(super) class: TypeClass,
    pub(super) size: usize,
}

impl Type {
    pub(super) fn from_record(record: &abi::ParameterRecord) -> Option<Self> {
        Some(Self {
            kind: ParameterKind::from_raw(record.kind)?,
            class: TypeClass::from_raw(record.type_class)?,
            size: record.type_size as usize,
        })
    }

    fn value(class: TypeClass, size: usize) -> Self {
        Self { kind: ParameterKind::Value, class, size }
    }

    /// Of a C++ type that is a number, in the words of a symbol.
    fn from_words(words: &[&str]) -> Option<Self> {
        let (class, size) = match words {
            ["double"] => (TypeClass::Float, 8),
            ["float"] => (TypeClass::Float, 4),
            ["__half"] => (TypeClass::Float, 2),
            ["__nv_bfloat16"] => (TypeClass::BrainFloat, 2),
            // These are never compared with other integers, so their signs and sizes do not matter.
            ["int" | "long" | "short" | "unsigned", ..]
                if words.iter().all(|it| !["*", "char"].contains(it)) =>
            {
                (TypeClass::Signed, 0)
            }
            _ => return None,
        };
        Some(Self::value(class, size))
    }

    /// A struct, an enum or a vector type on either side is compared by size alone.
    fn matches(self, other: Self) -> bool {
        let classes = [self.class, other.class];
        // The host never reads an item's state, so it need not declare that.
        self.kind == other.kind
            && (self.size == other.size || self.kind == ParameterKind::Item)
            && (self.class == other.class || classes.contains(&TypeClass::Other))
    }

    /// The bytes that the host sends, if it sends any.
    pub(super) fn wire_size(self) -> Option<usize> {
        match self.kind {
            ParameterKind::Value => Some(self.size),
            ParameterKind::Span | ParameterKind::MutableSpan | ParameterKind::Mapped => {
                Some(size_of::<abi::RawSpan>())
            }
            ParameterKind::Notifier | ParameterKind::Listener => Some(size_of::<abi::RawSignals>()),
            ParameterKind::Sender | ParameterKind::Receiver => Some(size_of::<abi::RawChannel>()),
            ParameterKind::HostWord
            | ParameterKind::DeviceWord
            | ParameterKind::Counter
            | ParameterKind::Atomic => Some(size_of::<abi::RawAtomic>()),
            ParameterKind::Condition => Some(size_of::<u64>()),
            ParameterKind::Item => Some(size_of::<abi::RawJob>()),
            ParameterKind::Request => Some(size_of::<abi::RawService>()),
            ParameterKind::Grid
            | ParameterKind::Group
            | ParameterKind::Watch
            | ParameterKind::Launcher
            | ParameterKind::Predecessor => None,
        }
    }

    /// What to add to a mismatch, if Rust has no type of its own for this one.
    fn remedy(self) -> &'static str {
        match self.class.is_float() && self.size == 2 {
            true => ". Turn on gpu-sync's `half` feature, and declare `half::f16` or `half::bf16`",
            false => "",
        }
    }

    fn spell(self, element: &str) -> String {
        match self.kind {
            ParameterKind::Value => element.into(),
            ParameterKind::Span => format!("&[{element}]"),
            ParameterKind::MutableSpan => format!("&mut [{element}]"),
            kind @ (ParameterKind::Mapped
            | ParameterKind::Sender
            | ParameterKind::Receiver
            | ParameterKind::HostWord
            | ParameterKind::DeviceWord
            | ParameterKind::Counter
            | ParameterKind::Atomic) => {
                format!("{kind:?}<{element}>")
            }
            ParameterKind::Condition if self.size == 1 => "Condition<bool>".into(),
            ParameterKind::Condition => format!("Condition<{element}>"),
            ParameterKind::Request => format!("Request<{element}, _>"),
            plain => format!("{plain:?}"),
        }
    }
}

/// As Rust would declare it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = self.size * 8;
        f.write_str(&self.spell(&match self.class {
            TypeClass::Unsigned => format!("u{bits}"),
            TypeClass::Signed => format!("i{bits}"),
            TypeClass::Float => format!("f{bits}"),
            TypeClass::BrainFloat => format!("bf{bits}"),
            TypeClass::Other => format!("a {}-byte type", self.size),
        }))
    }
}

/// One parameter of a declaration.
#[derive(Clone, Copy, Debug)]
pub struct Parameter {
    name: &'static str,
    element: &'static str,
    declared: Type,
    /// Of a `Request`.
    answer: Option<(&'static str, Type)>,
    /// Of a bare pointer.
    pointee: Option<Type>,
    /// It is, or holds, a `Volatile`.
    pub(super) is_volatile: bool,
    pub(super) is_bound: bool,
}

#[allow(missing_docs)]
impl Parameter {
    pub fn value<'a, T: Field<'a, Kind>, Kind>(name: &'static str) -> Self {
        let (declared, is_volatile) =
            (Type::value(T::class().0, T::form().size), T::form().is_volatile);
        Self {
            element: type_name::<T>(),
            declared,
            is_volatile,
            ..Self::new::<()>(name, ParameterKind::Value)
        }
    }

    pub fn pointer<T: Pod>(name: &'static str) -> Self {
        let pointee = Some(Type::value(TypeClass::of::<T>(), size_of::<T>()));
        let declared = Type::value(TypeClass::Other, size_of::<u64>());
        Self { declared, pointee, ..Self::new::<*const T>(name, ParameterKind::Value) }
    }

    pub fn mutable_pointer<T: Pod>(name: &'static str) -> Self {
        Self { element: type_name::<*mut T>(), ..Self::pointer::<T>(name) }
    }

    pub fn volatile<T: Pod>(name: &'static str) -> Self {
        Self { is_volatile: true, ..Self::mutable_pointer::<T>(name) }
    }

    #[must_use]
    pub fn bound(self) -> Self {
        Self { is_bound: true, ..self }
    }

    pub fn span<T: Pod>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Span)
    }

    pub fn mutable_span<T: Pod>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::MutableSpan)
    }

    pub fn mapped<T: Word>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Mapped)
    }

    pub fn sender<T: Pod>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Sender)
    }

    pub fn receiver<T: Pod>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Receiver)
    }

    pub fn host_word<T: Word>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::HostWord)
    }

    pub fn device_word<T: Word>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::DeviceWord)
    }

    pub fn counter<T: Word>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Counter)
    }

    pub fn atomic<T: Word>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Atomic)
    }

    pub fn condition<T: Choice>(name: &'static str) -> Self {
        Self::new::<T::Recorded>(name, ParameterKind::Condition)
    }

    pub fn launcher(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Launcher)
    }

    pub(crate) fn is_launcher(&self) -> bool {
        self.declared.kind == ParameterKind::Launcher
    }

    pub fn item(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Item)
    }

    pub fn request<In: Pod, Out: Pod>(name: &'static str) -> Self {
        let Self { element, declared, .. } = Self::new::<Out>(name, ParameterKind::Value);
        Self { answer: Some((element, declared)), ..Self::new::<In>(name, ParameterKind::Request) }
    }

    pub fn notifier(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Notifier)
    }

    pub fn listener(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Listener)
    }

    pub fn group(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Group)
    }

    pub fn grid(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Grid)
    }

    pub fn watch(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Watch)
    }

    pub fn predecessor(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Predecessor)
    }

    fn new<T: 'static>(name: &'static str, kind: ParameterKind) -> Self {
        let declared = Type { kind, class: TypeClass::of::<T>(), size: size_of::<T>() };
        Self {
            name,
            element: type_name::<T>(),
            declared,
            answer: None,
            pointee: None,
            is_volatile: false,
            is_bound: false,
        }
    }

    /// Compares it with a foreign kernel's, whose C++ type is in `words` if the symbol gives that.
    ///
    /// A declared float must be the kernel's float, and an integer value must not be one. A pointer
    /// to integers may point at anything, so that one declaration can cover variants for several
    /// types.
    pub(super) fn compare_foreign(&self, size: usize, words: &[&str]) -> Result<(), String> {
        let Self { name, element, declared, pointee, .. } = *self;
        if declared.kind != ParameterKind::Value {
            let declared = declared.spell(element);
            return Err(format!(
                "`{name}` is {declared}, but a foreign kernel takes only values and bare pointers"
            ));
        }
        if declared.size != size {
            return Err(format!(
                "`{name}` is {element} of {} bytes, but the kernel takes {size}",
                declared.size
            ));
        }
        let is_wrong = match (pointee, words) {
            (Some(ours), [target @ .., "*"]) => {
                Type::from_words(target).is_some_and(|its| ours.class.is_float() && ours != its)
            }
            (Some(_), _) => Type::from_words(words).is_some_and(|its| its.class.is_float()),
            (None, [.., "*"]) => declared.class.is_float(),
            (None, _) => Type::from_words(words).is_some_and(|its| {
                declared.class != TypeClass::Other
                    && (declared.class.is_float() || its.class.is_float())
                    && declared != its
            }),
        };
        match is_wrong {
            true => {
                let target = words.strip_suffix(&["*"]).unwrap_or(words);
                let remedy = Type::from_words(target).map_or("", Type::remedy);
                Err(format!(
                    "`{name}` is {element}, but the kernel takes {}{remedy}",
                    words.join(" ")
                ))
            }
            false => Ok(()),
        }
    }
}

pub(super) fn compare(
    declared: &[Parameter],
    compiled: &[Type],
    answer: Type,
) -> Result<(), String> {
    if declared.len() != compiled.len() {
        let list = compiled.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        let (declared, compiled) = (declared.len(), compiled.len());
        return Err(format!(
            "it has {declared} parameters, but the kernel takes {compiled}: ({list})"
        ));
    }
    let spell = |element: &str, declared: Type| match declared.class {
        TypeClass::Other => declared.spell(&format!("{element} of {} bytes", declared.size)),
        _ => declared.spell(element),
    };
    for (&Parameter { name, element, declared, answer: expected, .. }, &compiled) in
        declared.iter().zip(compiled)
    {
        if !declared.matches(compiled) {
            let declared = spell(element, declared);
            return Err(format!(
                "`{name}` is {declared}, but the kernel takes {compiled}{}",
                compiled.remedy()
            ));
        }
        if let Some((element, expected)) = expected.filter(|(_, it)| !it.matches(answer)) {
            let expected = spell(element, expected);
            return Err(format!(
                "`{name}` expects {expected}, but the kernel answers {answer}{}",
                answer.remedy()
            ));
        }
    }
    Ok(())
}
