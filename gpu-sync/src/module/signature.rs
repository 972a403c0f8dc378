//! What a kernel takes, as Rust declares it and as the image records it.

use std::any::{TypeId, type_name};
use std::fmt;

use bytemuck::Pod;

use crate::abi::{self, ParameterKind, TypeClass};
use crate::condition::Choice;
use crate::memory::Word;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Type {
    kind: ParameterKind,
    class: TypeClass,
    size: usize,
}

impl Type {
    fn from_record(record: &abi::ParameterRecord) -> Option<Self> {
        Some(Self {
            kind: ParameterKind::from_raw(record.kind)?,
            class: TypeClass::from_raw(record.type_class)?,
            size: record.type_size as usize,
        })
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
    fn wire_size(self) -> Option<usize> {
        match self.kind {
            ParameterKind::Value => Some(self.size),
            ParameterKind::Span | ParameterKind::MutableSpan | ParameterKind::Mapped => {
                Some(size_of::<abi::RawSpan>())
            }
            ParameterKind::Notifier | ParameterKind::Waiter => Some(size_of::<abi::RawSignals>()),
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
}

#[allow(missing_docs)]
impl Parameter {
    pub fn value<T: Pod>(name: &'static str) -> Self {
        Self::new::<T>(name, ParameterKind::Value)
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

    pub(super) fn is_launcher(&self) -> bool {
        self.declared.kind == ParameterKind::Launcher
    }

    pub fn item(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Item)
    }

    pub fn request<In: Pod, Out: Pod>(name: &'static str) -> Self {
        let Self { element, declared, .. } = Self::value::<Out>(name);
        Self { answer: Some((element, declared)), ..Self::new::<In>(name, ParameterKind::Request) }
    }

    pub fn notifier(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Notifier)
    }

    pub fn waiter(name: &'static str) -> Self {
        Self::new::<()>(name, ParameterKind::Waiter)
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

    fn new<T: Pod>(name: &'static str, kind: ParameterKind) -> Self {
        let declared = Type { kind, class: class_of(TypeId::of::<T>()), size: size_of::<T>() };
        Self { name, element: type_name::<T>(), declared, answer: None }
    }
}

fn class_of(id: TypeId) -> TypeClass {
    macro_rules! is_any {
        ($($type:ty),*) => { [$(TypeId::of::<$type>()),*].contains(&id) };
    }
    if is_any!(u8, u16, u32, u64, u128, usize) {
        TypeClass::Unsigned
    } else if is_any!(i8, i16, i32, i64, i128, isize) {
        TypeClass::Signed
    } else if is_any!(f32, f64) {
        TypeClass::Float
    } else {
        TypeClass::Other
    }
}

/// How to call a kernel whose declaration is right.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The size of the entry's one parameter.
    pub(crate) bytes: usize,
    /// Where in it each argument goes. Each fits, after the launch header.
    pub(crate) offsets: Vec<usize>,
    /// Where its `Item` or its `Request` goes, if it `repeats`.
    pub(crate) control_offset: usize,
    /// What each thread keeps at a yield point.
    pub(crate) state_bytes: usize,
    /// It takes an `Item` or a `Request`.
    pub(crate) repeats: bool,
    pub(crate) has_item: bool,
    pub(crate) has_condition: bool,
    pub(crate) has_launcher: bool,
    pub(crate) has_grid: bool,
    pub(crate) has_group: bool,
    pub(crate) has_predecessor: bool,
    /// It takes an end of a primitive, or a `Group`.
    pub(crate) has_end: bool,
    /// It may wait for something outside its own grid.
    pub(crate) waits: bool,
    /// Its blocks may wait for each other, through something other than a `Grid`.
    pub(crate) waits_for_itself: bool,
    /// It tells the host when it starts and ends.
    pub(crate) is_announced: bool,
    /// It waits, or takes an end, an atomic, mapped words, an `Item` or a `Condition`.
    pub(crate) is_party: bool,
}

impl Layout {
    /// Fails with the difference between the two, or with what is wrong with the record.
    pub(super) fn check(
        declared: &[Parameter],
        signature: &abi::Signature,
        bytes: usize,
    ) -> Result<Self, String> {
        let corrupt = || "the image's record of its parameters is corrupt".to_string();
        let records = signature.parameters.get(..signature.parameter_count as usize);
        let records = records.ok_or_else(corrupt)?;
        let types: Option<Vec<_>> = records.iter().map(Type::from_record).collect();
        let types = types.ok_or_else(corrupt)?;
        let class = TypeClass::from_raw(signature.answer_class).ok_or_else(corrupt)?;
        let answer =
            Type { kind: ParameterKind::Value, class, size: signature.answer_size as usize };
        compare(declared, &types, answer)?;

        let mut layout = Self::of_kinds(|kind| types.iter().any(|it| it.kind == kind));
        let mut end = size_of::<abi::Launch>();
        for (record, of_type) in records.iter().zip(types) {
            let (offset, Some(size)) = (record.offset as usize, of_type.wire_size()) else {
                continue;
            };
            if offset < end {
                return Err(corrupt());
            }
            match of_type.kind {
                ParameterKind::Item => {
                    (layout.control_offset, layout.state_bytes) = (offset, of_type.size)
                }
                ParameterKind::Request => layout.control_offset = offset,
                _ => layout.offsets.push(offset),
            }
            end = offset + size;
        }
        if !(end..=abi::MAX_PARAMETER_BYTES).contains(&bytes) {
            return Err(corrupt());
        }
        Ok(Self { bytes, ..layout })
    }

    /// `Layout` in `kernel.cuh` must agree on which kernels are announced.
    fn of_kinds(has: impl Fn(ParameterKind) -> bool) -> Self {
        use ParameterKind::{
            Atomic, Condition, Counter, DeviceWord, Grid, Group, HostWord, Item, Launcher, Mapped,
            Notifier, Predecessor, Receiver, Request, Sender, Waiter, Watch,
        };
        let has_blocking_end = [Waiter, Sender, Receiver, Group].into_iter().any(&has);
        let (waits, has_end) = (has_blocking_end || has(Watch), has_blocking_end || has(Notifier));
        let has_host_words = [Mapped, HostWord, DeviceWord, Counter, Atomic].into_iter().any(&has);
        let repeats = has(Item) || has(Request);
        Self {
            repeats,
            has_item: has(Item),
            has_condition: has(Condition),
            has_launcher: has(Launcher),
            has_grid: has(Grid),
            has_group: has(Group),
            has_predecessor: has(Predecessor),
            has_end,
            waits,
            waits_for_itself: has(Watch) || has(Group) || (waits && has(Notifier)),
            is_announced: waits || has_end || repeats || has(Grid) || has(Atomic),
            is_party: waits || has_end || has_host_words || has(Item) || has(Condition),
            ..Self::default()
        }
    }
}

fn compare(declared: &[Parameter], compiled: &[Type], answer: Type) -> Result<(), String> {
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
    for (&Parameter { name, element, declared, answer: expected }, &compiled) in
        declared.iter().zip(compiled)
    {
        if !declared.matches(compiled) {
            let declared = spell(element, declared);
            return Err(format!("`{name}` is {declared}, but the kernel takes {compiled}"));
        }
        if let Some((element, expected)) = expected.filter(|(_, it)| !it.matches(answer)) {
            let expected = spell(element, expected);
            return Err(format!("`{name}` expects {expected}, but the kernel answers {answer}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    /// Of `void f(Grid&, Span<float>, uint32_t)`.
    fn signature() -> abi::Signature {
        let record = |kind: ParameterKind, class: TypeClass, type_size, offset| {
            abi::ParameterRecord { kind: kind as u32, type_class: class as u32, type_size, offset }
        };
        let mut signature = abi::Signature { parameter_count: 3, ..Zeroable::zeroed() };
        signature.parameters[..3].copy_from_slice(&[
            record(ParameterKind::Grid, TypeClass::Other, 0, 64),
            record(ParameterKind::MutableSpan, TypeClass::Float, 4, 64),
            record(ParameterKind::Value, TypeClass::Unsigned, 4, 80),
        ]);
        signature
    }

    fn declaration() -> [Parameter; 3] {
        [Parameter::grid("grid"), Parameter::mutable_span::<f32>("x"), Parameter::value::<u32>("n")]
    }

    #[test]
    fn only_explicit_arguments_have_offsets() {
        let expected = Layout {
            bytes: 88,
            offsets: vec![64, 80],
            has_grid: true,
            is_announced: true,
            ..Layout::default()
        };
        assert_eq!(Layout::check(&declaration(), &signature(), 88), Ok(expected));
    }

    #[test]
    fn a_mismatch_shows_both_types() {
        for (x, message) in [
            (Parameter::span::<f32>("x"), "`x` is &[f32], but the kernel takes &mut [f32]"),
            (
                Parameter::mutable_span::<u32>("x"),
                "`x` is &mut [u32], but the kernel takes &mut [f32]",
            ),
            (Parameter::watch("x"), "`x` is Watch, but the kernel takes &mut [f32]"),
        ] {
            let [grid, _, n] = declaration();
            assert_eq!(Layout::check(&[grid, x, n], &signature(), 88).unwrap_err(), message);
        }
    }

    proptest! {
        #[test]
        fn an_accepted_record_keeps_arguments_apart_and_in_bounds(
            word in 1..16usize,
            value in prop_oneof![0..100u32, any::<u32>()],
            bytes in 0..5000usize,
        ) {
            let mut signature = signature();
            bytemuck::cast_slice_mut::<_, u32>(std::slice::from_mut(&mut signature))[word] = value;
            if let Ok(Layout { offsets, .. }) = Layout::check(&declaration(), &signature, bytes) {
                prop_assert!(64 <= offsets[0] && offsets[0] + 16 <= offsets[1]);
                prop_assert!(offsets[1] + 4 <= bytes && bytes <= 4096);
            }
        }
    }
}
