//! Works out a foreign kernel's parameters from their C++ types.

use super::{Class, Element, Kind, Parameter};
use crate::error::{Error, Result};

/// `sizes` are the driver's, and `types` is the demangled parameter list, if there is one. A
/// parameter whose type is unknown is a value of its size.
pub(super) fn parameters(sizes: &[usize], types: Option<&str>) -> Vec<Parameter> {
    // A symbol may show a parameter pack as one parameter, and its types are then of no use.
    let types = types.map(split).filter(|types| types.len() == sizes.len()).unwrap_or_default();
    let parameter = |(index, &size)| {
        let spelling: &str = types.get(index).copied().unwrap_or_default();
        let (kind, mut element) = describe(spelling);
        if (kind, element) == (Kind::Value, Element::VOID) {
            element = Element::new(Class::Other, size);
        }
        let parameter = Parameter::numbered(index, kind, element).multiple_of(alignment(spelling));
        Parameter { is_opaque: spelling.is_empty(), is_bool: is_bool(spelling), ..parameter }
    };
    sizes.iter().enumerate().map(parameter).collect()
}

impl Parameter {
    /// Describes a [foreign kernel's](super::Kernel::foreign) parameters, given its C++ parameter
    /// list. Each needs a name. A type that is not a number, or a pointer to one, is taken from the
    /// kernel's symbol, if that has it. A `void*` takes any memory.
    ///
    /// ```
    /// use gpu_sync::untyped::{Element, Kind, Parameter};
    ///
    /// let expected = [
    ///     Parameter::new("x", Kind::Pointer, Element::of::<f32>()),
    ///     Parameter::new("n", Kind::Value, Element::of::<u32>()),
    /// ];
    /// assert_eq!(Parameter::parse_list("const float* __restrict__ x, uint32_t n")?, expected);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if a parameter is not a type and then a name.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let parse = |declaration: &str| {
            let declaration = declaration.trim();
            let (declarator, bounds) = declaration.split_once('[').unzip();
            let declarator = declarator.unwrap_or(declaration).trim_end();
            let spelling = declarator
                .trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
            let name = &declarator[spelling.len()..];
            if name.is_empty() || spelling.is_empty() || number(name).is_some() {
                let reason = format!("`{declaration}` is not a type and then a name");
                return Err(Error::Invalid { what: "parameter list", reason });
            }
            let spelling = [spelling, bounds.map_or("", |_| "*")].concat();
            let (kind, element) = describe(&spelling);
            let is_void = spelling.split([' ', '*']).any(|word| word == "void");
            let parameter = Self::new(name, kind, element).multiple_of(alignment(&spelling));
            let is_opaque = element == Element::VOID && !is_void;
            Ok(Self { is_opaque, is_bool: is_bool(&spelling), ..parameter })
        };
        if list.trim().is_empty() {
            Ok(Vec::new())
        } else {
            split(list).into_iter().map(parse).collect()
        }
    }

    /// Adds what the kernel's symbol says of the same parameter.
    pub(super) fn completed_by(self, inferred: Self) -> Self {
        let multiple_of = self.multiple_of.max(inferred.multiple_of);
        match (self.is_opaque, self.kind) {
            (true, Kind::Value) => Self { name: self.name, multiple_of, ..inferred },
            (true, _) if inferred.kind.is_pointer() => {
                Self { element: inferred.element, multiple_of, ..self }
            }
            _ if self.kind.is_pointer() => Self { multiple_of, ..self },
            _ => Self { is_bool: self.is_bool || inferred.is_bool, ..self },
        }
    }
}

/// Splits at the commas that are outside all brackets.
fn split(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter: char| {
        depth += i32::from(matches!(letter, '<' | '(')) - i32::from(matches!(letter, '>' | ')'));
        depth == 0 && letter == ','
    };
    list.split(is_separator).collect()
}

/// The element is `VOID` if it is not a number.
fn describe(spelling: &str) -> (Kind, Element) {
    let Some((target, _)) = spelling.rsplit_once('*').filter(|(_, after)| !after.contains('>'))
    else {
        let character = (spelling.trim() == "char").then(Element::of::<std::ffi::c_char>);
        return (Kind::Value, number(spelling).or(character).unwrap_or(Element::VOID));
    };
    // Earlier qualifiers are of an inner pointer's target, and those in brackets of another type.
    let outermost = target.rsplit('*').next().unwrap_or(target);
    let before = outermost.split('<').next().unwrap_or(outermost);
    let after = outermost.rsplit('>').next().unwrap_or(outermost);
    let words = [before, after].into_iter().flat_map(str::split_whitespace);
    let has = |qualifier| words.clone().any(|word| word == qualifier);
    let kind = match () {
        _ if has("volatile") => Kind::Volatile,
        _ if has("const") => Kind::Pointer,
        _ => Kind::PointerMut,
    };
    (kind, number(target).unwrap_or(Element::VOID))
}

/// What a pointer to pointers, or to one of CUDA's vector types, must be a multiple of. Such a pointer
/// takes arrays of any type, since kernels often use one only for its wide loads.
fn alignment(spelling: &str) -> u32 {
    let Some((target, _)) = spelling.rsplit_once('*') else { return 1 };
    let words = Vec::from_iter(target.split_whitespace().filter(|word| !is_qualifier(word)));
    let [name] = words[..] else { return 1 };
    if name.ends_with('*') {
        return 8;
    }
    let Some((scalar, lanes)) = name.split_at_checked(name.len() - 1) else { return 1 };
    let size = match scalar.strip_prefix('u').unwrap_or(scalar) {
        "char" => 1,
        "short" | "half" | "__half" | "__nv_bfloat16" => 2,
        "int" | "float" => 4,
        "longlong" | "double" => 8,
        "long" => size_of::<std::ffi::c_long>() as u32,
        _ => return 1,
    };
    match lanes {
        "1" | "3" => size,
        "2" => 2 * size,
        "4" => (4 * size).min(16),
        _ => 1,
    }
}

fn is_bool(spelling: &str) -> bool {
    spelling.split_whitespace().filter(|word| !is_qualifier(word)).eq(["bool"])
}

fn is_qualifier(word: &&str) -> bool {
    matches!(*word, "const" | "volatile" | "restrict" | "__restrict__")
}

fn number(spelling: &str) -> Option<Element> {
    let words = Vec::from_iter(spelling.split_whitespace().filter(|word| !is_qualifier(word)));
    let (class, words) = match &words[..] {
        ["unsigned", rest @ ..] => (Class::Unsigned, rest),
        all => (Class::Signed, all),
    };
    let (class, size) = match words {
        ["bool"] => (Class::Unsigned, 1),
        ["signed", "char"] => (class, 1),
        // The sign of a plain `char` depends on the host, and a `char*` may point at anything.
        ["char"] if class == Class::Unsigned => (class, 1),
        ["short"] | ["short", "int"] => (class, 2),
        [] if class == Class::Unsigned => (class, 4),
        ["int"] => (class, 4),
        ["long"] | ["long", "int"] => (class, size_of::<std::ffi::c_long>()),
        ["long", "long"] | ["long", "long", "int"] => (class, 8),
        ["int8_t"] => (Class::Signed, 1),
        ["int16_t"] => (Class::Signed, 2),
        ["int32_t"] => (Class::Signed, 4),
        ["int64_t"] => (Class::Signed, 8),
        ["uint8_t"] => (Class::Unsigned, 1),
        ["uint16_t"] => (Class::Unsigned, 2),
        ["uint32_t"] => (Class::Unsigned, 4),
        ["uint64_t" | "size_t"] => (Class::Unsigned, 8),
        ["__half" | "half"] => (Class::Float, 2),
        ["float"] => (Class::Float, 4),
        ["double"] => (Class::Float, 8),
        ["__nv_bfloat16" | "nv_bfloat16"] => (Class::BrainFloat, 2),
        _ => return None,
    };
    Some(Element::new(class, size))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inferred(sizes: &[usize], types: Option<&str>) -> Vec<(Kind, Element)> {
        let all = parameters(sizes, types);
        all.iter().map(|parameter| (parameter.kind(), parameter.element())).collect()
    }

    #[test]
    fn qualifiers_say_how_memory_is_used() {
        let types = "float const*, unsigned long long*, int volatile*, float const* const*, void*";
        let expected = [
            (Kind::Pointer, Element::of::<f32>()),
            (Kind::PointerMut, Element::of::<u64>()),
            (Kind::Volatile, Element::of::<i32>()),
            (Kind::Pointer, Element::VOID),
            (Kind::PointerMut, Element::VOID),
        ];
        assert_eq!(inferred(&[8; 5], Some(types)), expected);
    }

    #[test]
    fn pointers_to_vectors_and_to_pointers_must_be_aligned() {
        let types = "float4 const*, uchar2*, int3*, double4*, __half2*, void**, float4, Point4*";
        let all = parameters(&[8; 8], Some(types));
        let multiples = Vec::from_iter(all.iter().map(|parameter| parameter.multiple_of));
        assert_eq!(multiples, [16, 2, 4, 16, 4, 8, 1, 1]);
    }

    #[test]
    fn the_symbol_resolves_the_names_in_a_list() {
        let list = "volatile real* a, Pointer b, Pair c, void* d, const int e[], char f";
        let inferred =
            parameters(&[8, 8, 8, 8, 8, 1], Some("float*, int*, Pair, float4*, int*, char"));
        let given = Parameter::parse_list(list).unwrap().into_iter().zip(inferred);
        let all = Vec::from_iter(given.map(|(given, inferred)| given.completed_by(inferred)));
        let expected = ["volatile float*", "int32_t*", "8-byte type", "void*", "const int32_t*"];
        assert_eq!(Vec::from_iter(all[..5].iter().map(Parameter::to_string)), expected);
        assert_eq!((all[3].multiple_of, all[5].element), (16, Element::of::<std::ffi::c_char>()));
        assert!(!all[2].may_be_pointer() && parameters(&[8], None)[0].may_be_pointer());
    }

    #[test]
    fn a_parameter_needs_a_type_and_a_name() {
        for list in ["float*", "n", "unsigned int", "int n,"] {
            assert!(Parameter::parse_list(list).is_err(), "{list}");
        }
        assert_eq!(Parameter::parse_list(" "), Ok(Vec::new()));
    }

    #[test]
    fn a_struct_or_an_unknown_type_is_a_value_of_its_size() {
        let opaque = |size| (Kind::Value, Element::new(Class::Other, size));
        let expected = [opaque(16), (Kind::Value, Element::of::<f64>())];
        assert_eq!(inferred(&[16, 8], Some("Pair<int, float*>, double")), expected);
        assert_eq!(inferred(&[8, 4], None), [opaque(8), opaque(4)]);
        assert_eq!(inferred(&[4, 4], Some("int")), [opaque(4), opaque(4)]);
    }
}
