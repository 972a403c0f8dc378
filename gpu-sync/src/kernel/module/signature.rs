//! Comparing what Rust declares of a kernel's parameters with what the image records.

use std::any::type_name;
use std::fmt;

use bytemuck::Pod;

use crate::base::abi::{self, TypeClass};
use crate::primitives::parameter::{Element, Parameter, ParameterType};

/// Where each of a kernel's arguments starts in its one parameter. `signature` has the offset and
/// the value of each byte of its `abi::Signature` that is not 0.
pub fn argument_offsets(signature: impl Iterator<Item = (u64, u8)>) -> impl Iterator<Item = u32> {
    let mut whole: abi::Signature = bytemuck::Zeroable::zeroed();
    for (offset, value) in signature {
        if let Some(byte) = bytemuck::bytes_of_mut(&mut whole).get_mut(offset as usize) {
            *byte = value;
        }
    }
    whole.parameters.into_iter().take(whole.parameter_count as usize).map(|record| record.offset)
}

impl Element {
    pub(super) fn recorded(class: u32, size: u32) -> Option<Self> {
        Some(Self { class: TypeClass::from_raw(class)?, size: size as usize })
    }

    /// The number that a demangled C++ type names, such as `["unsigned", "long"]`.
    fn from_words(words: &[&str]) -> Option<Self> {
        let (class, size) = match words {
            ["double"] => (TypeClass::Float, 8),
            ["float"] => (TypeClass::Float, 4),
            ["__half"] => (TypeClass::Float, 2),
            ["__nv_bfloat16"] => (TypeClass::BrainFloat, 2),
            // These are never compared with other integers, so their signs and sizes do not matter.
            ["int" | "long" | "short" | "unsigned", ..]
                if words.iter().all(|word| !["*", "char"].contains(word)) =>
            {
                (TypeClass::Signed, 0)
            }
            _ => return None,
        };
        Some(Self { class, size })
    }

    /// A struct, an enum or a vector type on either side is compared by size alone.
    pub(crate) fn matches(self, other: Self) -> bool {
        let classes = [self.class, other.class];
        self.size == other.size
            && (self.class == other.class || classes.contains(&TypeClass::Other))
    }

    /// Advice to add to a mismatch with a 16-bit float, for which Rust has no built-in type.
    fn remedy(self) -> &'static str {
        match self.class.is_float() && self.size == 2 {
            true => ". Turn on gpu-sync's `half` feature, and declare `half::f16` or `half::bf16`",
            false => "",
        }
    }

    /// Names the type in a message. `name` is Rust's name for it.
    fn describe(self, name: &str) -> String {
        match self.class {
            TypeClass::Other => format!("{name} of {} bytes", self.size),
            _ => name.into(),
        }
    }

    /// As a declaration would spell it.
    fn rust_name(self) -> String {
        let bits = self.size * 8;
        match self.class {
            TypeClass::Unsigned => format!("u{bits}"),
            TypeClass::Signed => format!("i{bits}"),
            TypeClass::Float => format!("f{bits}"),
            TypeClass::BrainFloat => format!("bf{bits}"),
            TypeClass::Other => format!("a type of {} bytes", self.size),
        }
    }
}

/// Fills in a kind such as `&[{}]` with its element type.
fn spell(kind: &str, element: impl fmt::Display) -> String {
    kind.replace("{}", &element.to_string())
}

/// One parameter, as the image records it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Compiled<'a> {
    pub(super) kind: &'a str,
    pub(super) element: Element,
    pub(super) offset: usize,
}

impl<'a> Compiled<'a> {
    pub(super) fn from_record(record: &'a abi::ParameterRecord) -> Option<Self> {
        Some(Self {
            kind: str::from_utf8(&record.kind).ok()?.trim_end_matches('\0'),
            element: Element::recorded(record.type_class, record.type_size)?,
            offset: record.offset as usize,
        })
    }
}

impl fmt::Display for Compiled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&spell(self.kind, self.element.rust_name()))
    }
}

/// Where a parameter's bytes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// An argument of each launch.
    Launch,
    /// An argument of the plan's `bind`.
    Binding,
    /// The job or the service that launches the kernel.
    Control,
    /// The host sends no bytes: the kernel's entry makes the value on the device.
    Entry,
}

/// One parameter, as [`kernels!`](crate::kernels) declares it.
#[derive(Clone, Copy, Debug)]
pub struct Declared {
    pub(super) name: &'static str,
    pub(super) of_type: ParameterType,
    pub(super) source: Source,
    /// The type of a `Request`'s answer, with its name.
    answer: Option<(Element, &'static str)>,
}

#[allow(missing_docs)]
impl Declared {
    const ITEM: &str = "Item";

    pub fn passed<'a, T: Parameter<'a, Kind>, Kind>(name: &'static str) -> Self {
        Self::new(name, T::describe(), Source::Launch)
    }

    pub fn made_by_entry(name: &'static str, kind: &'static str) -> Self {
        Self::new(name, ParameterType::new::<(), ()>(kind), Source::Entry)
    }

    pub fn item(name: &'static str) -> Self {
        Self::new(name, ParameterType::new::<abi::RawJob, ()>(Self::ITEM), Source::Control)
    }

    pub fn request<In: Pod, Out: Pod>(name: &'static str) -> Self {
        let of_type = ParameterType::new::<abi::RawService, In>("Request<{}, _>");
        let answer = Some((Element::of::<Out>(), type_name::<Out>()));
        Self { answer, ..Self::new(name, of_type, Source::Control) }
    }

    #[must_use]
    pub fn bound(self) -> Self {
        Self { source: Source::Binding, ..self }
    }

    /// A parameter that a launch passes, of a type that is known only at run time.
    pub(crate) fn untyped(name: &'static str, of_type: ParameterType) -> Self {
        Self::new(name, of_type, Source::Launch)
    }

    /// A `Request` whose types are known only at run time.
    pub(crate) fn untyped_request(name: &'static str, message: Element, answer: Element) -> Self {
        let typed = Self::request::<(), ()>(name);
        let of_type = ParameterType { element: message, ..typed.of_type };
        Self { of_type, answer: Some((answer, "")), ..typed }
    }

    fn new(name: &'static str, of_type: ParameterType, source: Source) -> Self {
        Self { name, of_type, source, answer: None }
    }

    pub(crate) fn is_launcher(&self) -> bool {
        self.of_type.kind == "Launcher"
    }

    /// `answer` is the type that the kernel answers with, if it is a service.
    fn compare(&self, compiled: Compiled<'_>, answer: Element) -> Result<(), String> {
        let name = self.name;
        let ParameterType { kind, element, element_name, .. } = self.of_type;
        // The host never reads an item's state, so it need not declare that.
        if kind != compiled.kind || !(kind == Self::ITEM || element.matches(compiled.element)) {
            let declared = spell(kind, element.describe(element_name));
            let remedy = compiled.element.remedy();
            return Err(format!("`{name}` is {declared}, but the kernel takes {compiled}{remedy}"));
        }
        match self.answer {
            Some((expected, type_name)) if !expected.matches(answer) => {
                let expected = expected.describe(type_name);
                let remedy = answer.remedy();
                let answer = answer.rust_name();
                Err(format!("`{name}` expects {expected}, but the kernel answers {answer}{remedy}"))
            }
            _ => Ok(()),
        }
    }

    /// Compares it with a foreign kernel's parameter of `size` bytes. `words` is that parameter's
    /// C++ type, or is empty if the symbol does not give it.
    ///
    /// A declared float must be the kernel's float, and an integer value must not be one. A pointer
    /// to integers may point at anything, so that one declaration can cover variants for several
    /// types.
    pub(super) fn compare_foreign(&self, size: usize, words: &[&str]) -> Result<(), String> {
        let name = self.name;
        let ParameterType { kind, element: declared, element_name: element, pointee, .. } =
            self.of_type;
        if kind != ParameterType::VALUE {
            let declared = spell(kind, element);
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
        let target = words.strip_suffix(&["*"]);
        // The kernel's number, or the number that its pointer points at.
        let number = Element::from_words(target.unwrap_or(words));
        let is_wrong = match (pointee, target, number) {
            (None, Some(_), _) => declared.class.is_float(),
            (_, _, None) => false,
            (Some(pointee), Some(_), Some(number)) => pointee.class.is_float() && pointee != number,
            (Some(_), None, Some(number)) => number.class.is_float(),
            (None, None, Some(number)) => {
                declared.class != TypeClass::Other
                    && (declared.class.is_float() || number.class.is_float())
                    && declared != number
            }
        };
        if is_wrong {
            let compiled = words.join(" ");
            let remedy = number.map_or("", Element::remedy);
            return Err(format!("`{name}` is {element}, but the kernel takes {compiled}{remedy}"));
        }
        Ok(())
    }
}

pub(super) fn compare(
    declared: &[Declared],
    compiled: &[Compiled<'_>],
    answer: Element,
) -> Result<(), String> {
    if declared.len() != compiled.len() {
        let list = compiled.iter().map(Compiled::to_string).collect::<Vec<_>>().join(", ");
        return Err(format!(
            "it has {} parameters, but the kernel takes {}: ({list})",
            declared.len(),
            compiled.len()
        ));
    }
    declared.iter().zip(compiled).try_for_each(|(ours, &theirs)| ours.compare(theirs, answer))
}
