//! Matches the C++ names that people write against mangled symbols.

use std::collections::BTreeMap;

use cpp_demangle::{DemangleOptions, Symbol};

/// The most kernels that a message lists.
const MOST_LISTED: usize = 16;

/// Names that source code uses, and the words that a demangled symbol has in their place.
const ALIASES: [(&str, &[&str]); 13] = [
    ("true", &["1"]),
    ("false", &["0"]),
    ("half", &["__half"]),
    ("nv_bfloat16", &["__nv_bfloat16"]),
    ("int8_t", &["signed", "char"]),
    ("uint8_t", &["unsigned", "char"]),
    ("int16_t", &["short"]),
    ("uint16_t", &["unsigned", "short"]),
    ("int32_t", &["int"]),
    ("uint32_t", &["unsigned"]),
    ("int64_t", &["long"]),
    ("uint64_t", &["unsigned", "long"]),
    ("size_t", &["unsigned", "long"]),
];

/// Starts a PTX comment that gives an `extern "C"` kernel's type. The kernel's name follows, and then
/// a mangled name that spells the type: for `f(float*)`, that of `gpu_sync_type_of<void(float*)>`.
pub(crate) const TYPE_NOTE: &str = "// gpu-sync: the type of ";

/// The parameter list that each [`TYPE_NOTE`] gives, by the kernel's symbol.
pub(super) fn noted_parameters(ptx: &str) -> BTreeMap<String, String> {
    let read = |line: &str| {
        let (kernel, instance) = line.strip_prefix(TYPE_NOTE)?.split_once(' ')?;
        let instance = Name::of(instance.into()).plain;
        let list = &instance[instance.find('(')?..];
        Some((kernel.into(), list[..=list.rfind(')')?].into()))
    };
    ptx.lines().filter_map(read).collect()
}

/// The names of a foreign kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Name {
    pub(super) symbol: String,
    /// With its namespaces and template arguments: `ops::scale<float, 4>`.
    pub(crate) plain: String,
    /// `plain`, and then its parameters if those are known.
    pub(super) signature: String,
}

impl Name {
    pub(super) fn of(symbol: String) -> Self {
        // When linking, nvcc puts a file's name and a hash before a kernel that is local to that
        // file.
        let is_prefixed = symbol.starts_with("__nv_static_");
        let starts = symbol.match_indices("_Z").map(|(start, _)| start);
        let parsed = starts
            .take_while(|&start| start == 0 || is_prefixed)
            .find_map(|start| Symbol::new(&symbol[start..]).ok());
        let demangle = |options| {
            let text =
                parsed.as_ref().and_then(|parsed| parsed.demangle_with_options(&options).ok());
            text.map_or_else(|| symbol.clone(), |text| text.replace("(anonymous namespace)::", ""))
        };
        let options = DemangleOptions::new().no_return_type().hide_expression_literal_types();
        Self { plain: demangle(options.no_params()), signature: demangle(options), symbol }
    }

    /// Whether `wanted` is its symbol, name or signature. A `_` stands for any one template
    /// argument.
    pub(super) fn matches(&self, wanted: &str) -> bool {
        let pattern = words(wanted);
        self.symbol == wanted
            || [&self.plain, &self.signature]
                .iter()
                .any(|spelling| matches_pattern(&pattern, &words(spelling)))
    }

    /// The C++ type of each parameter, in words, if the symbol gives them.
    pub(super) fn parameters(&self) -> Vec<Vec<&str>> {
        let list = self.signature.strip_prefix(&self.plain).map(words).unwrap_or_default();
        let mut rest = list.get(1..).unwrap_or_default();
        let mut parameters = Vec::new();
        while let (parameter @ [_, ..], [_, more @ ..]) = rest.split_at(argument_length(rest)) {
            parameters.push(parameter.to_vec());
            rest = more;
        }
        parameters
    }
}

/// The index of the one name that matches `wanted`, or else a message that lists the candidates.
pub(crate) fn choose<'a>(
    names: impl Iterator<Item = &'a Name> + Clone,
    wanted: &str,
) -> Result<usize, String> {
    let find = |test: &dyn Fn(&Name) -> bool| {
        Vec::from_iter(names.clone().enumerate().filter(|(_, name)| test(name)))
    };
    // An `extern "C"` kernel has no other name, even if it is overloaded.
    if let [(index, _)] = find(&|name| name.symbol == wanted)[..] {
        return Ok(index);
    }
    // This comes next, since matching takes each name apart.
    if let [(index, _)] = find(&|name| name.plain == wanted || name.signature == wanted)[..] {
        return Ok(index);
    }
    let matching = find(&|name| name.matches(wanted));
    match matching[..] {
        [] => Err(describe_miss(names, wanted)),
        [(index, _)] => Ok(index),
        _ => Err(format!(
            "`{wanted}` could be any of {}. Give its parameters too, or its symbol",
            list(matching.iter().map(|&(_, name)| name))
        )),
    }
}

/// Lists the instances of the same template or, if there are none, everything.
pub(super) fn describe_miss<'a>(
    names: impl Iterator<Item = &'a Name> + Clone,
    wanted: &str,
) -> String {
    fn unqualified(name: &str) -> &str {
        name.split(['<', '('])
            .next()
            .and_then(|path| path.rsplit("::").next())
            .unwrap_or(name)
            .trim()
    }
    let wanted_name = Name::of(wanted.into());
    let is_similar = |name: &&Name| unqualified(&name.plain) == unqualified(&wanted_name.plain);
    let has_similar = names.clone().any(|name| is_similar(&name));
    let candidates = list(names.filter(|name| !has_similar || is_similar(name)));
    format!("no `__global__` function is named `{wanted}`. The candidates are {candidates}")
}

/// The shortest come first, since the device runtime brings many long ones of its own.
fn list<'a>(names: impl Iterator<Item = &'a Name>) -> String {
    let mut all: Vec<_> = names.map(|name| format!("`{}`", name.signature)).collect();
    all.sort_by_cached_key(|signature| (signature.len(), signature.clone()));
    match all.len() {
        0 => "none".into(),
        1..=MOST_LISTED => all.join(", "),
        count => format!("{} and {} more", all[..MOST_LISTED].join(", "), count - MOST_LISTED),
    }
}

/// The symbol of a variable at namespace scope.
pub(super) fn mangle_variable(name: &str) -> String {
    let name = name.trim_start_matches("::");
    if !name.contains("::") {
        return name.into();
    }
    let parts: String = name.split("::").map(|part| format!("{}{part}", part.len())).collect();
    format!("_ZN{parts}E")
}

/// Splits C++ into words and punctuation, less what differs between two spellings of one thing.
fn words(text: &str) -> Vec<&str> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut rest = text.trim_start().trim_start_matches("::");
    let mut words = Vec::new();
    while let Some(first) = rest.chars().next() {
        let length = if is_word(first) {
            rest.find(|letter| !is_word(letter)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        let (word, after) = rest.split_at(length);
        rest = after.trim_start();
        match (word, words.last()) {
            ("const" | "volatile" | "restrict" | "__restrict" | "__restrict__", _) => {}
            ("int", Some(&("unsigned" | "long" | "short"))) => {}
            _ if first.is_ascii_digit() => {
                // Drop a cast, as in `(Mode)1`, and a suffix, as in `4u`: the template's parameter
                // already gives the type.
                if words.ends_with(&[")"])
                    && let Some(open) = words.iter().rposition(|&word| word == "(")
                {
                    words.truncate(open);
                }
                words.push(word.trim_end_matches(['u', 'U', 'l', 'L']));
            }
            _ => match ALIASES.iter().find(|(alias, _)| *alias == word) {
                Some((_, spelling)) => words.extend(*spelling),
                None => words.push(word),
            },
        }
    }
    words
}

/// Counts the words before the comma or the bracket that ends the first argument.
fn argument_length(words: &[&str]) -> usize {
    let mut depth = 0;
    let is_end = |word: &&str| {
        depth += i32::from(matches!(*word, "<" | "(")) - i32::from(matches!(*word, ">" | ")"));
        depth < 0 || (depth == 0 && *word == ",")
    };
    words.iter().position(is_end).unwrap_or(words.len())
}

fn matches_pattern(pattern: &[&str], mut words: &[&str]) -> bool {
    for wanted in pattern {
        words = match words {
            _ if *wanted == "_" => &words[argument_length(words)..],
            [word, rest @ ..] if word == wanted => rest,
            _ => return false,
        };
    }
    words.is_empty()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SCALE: &str = "_ZN3ops5scaleIfLj4ELb1EEEvPKT_PS1_i";

    fn names() -> Vec<Name> {
        let others = ["_ZN3ops5scaleI6__halfLj8ELb0EEEvPKT_PS2_i", "_Z3addPf", "_Z3addPi", "f"];
        [SCALE].into_iter().chain(others).map(|symbol| Name::of(symbol.into())).collect()
    }

    #[test]
    fn a_kernel_is_found_however_it_is_spelt() {
        for (wanted, index) in [
            (SCALE, 0),
            ("ops::scale<float, 4, true>", 0),
            (" ::ops::scale< float,4u,1 >", 0),
            ("ops::scale<float, (unsigned int)4, _>", 0),
            ("ops::scale<half, 8, false>(const half* __restrict__, half*, int32_t)", 1),
            ("add(int*)", 3),
            ("f", 4),
        ] {
            assert_eq!(choose(names().iter(), wanted), Ok(index), "{wanted}");
        }
    }

    #[test]
    fn anonymous_and_static_kernels_have_their_source_names() {
        for symbol in [
            "_ZN35_GLOBAL__N__5e6a3c7c_4_k_cu__Z3nowv4tinyIjEEvPT_",
            "__nv_static_24__5e6a3c7c_4_k_cu__Z3nowv__ZN35_GLOBAL__N__5e6a3c7c_4_k_cu__Z3nowv4tinyIjEEvPT_",
            "__nv_static_24__5e6a3c7c_4_k_cu__Z3nowv__Z4tinyIjEvPT_",
        ] {
            assert!(Name::of(symbol.into()).matches("tiny<uint32_t>"), "{symbol}");
        }
    }

    #[test]
    fn a_miss_lists_the_nearest_candidates() {
        let message = |wanted| choose(names().iter(), wanted).unwrap_err();
        assert_eq!(
            message("scale<double>"),
            "no `__global__` function is named `scale<double>`. The candidates are \
             `ops::scale<float, 4, true>(float const*, float*, int)`, \
             `ops::scale<__half, 8, false>(__half const*, __half*, int)`"
        );
        assert!(message("sub").contains("are `f`, `add(int*)`, `add(float*)`, `ops::"));
        assert!(message("add").starts_with("`add` could be any of `add(int*)`, `add(float*)`."));
    }

    #[test]
    fn a_wildcard_is_one_whole_argument() {
        let name = Name::of("_Z1kI4PairIifELi2EEvv".into());
        assert!(name.matches("k<_, 2>") && name.matches("k<Pair<_, float>, _>"));
        assert!(!name.matches("k<_>") && !name.matches("k<_, _, _>") && !name.matches("k<_, 3>"));
    }

    #[test]
    fn parameters_are_split_at_the_top_level() {
        assert_eq!(names()[0].parameters(), [vec!["float", "*"], vec!["float", "*"], vec!["int"]]);
        assert_eq!(Name::of("_Z1k4PairIifEj".into()).parameters().len(), 2);
        assert!(names()[4].parameters().is_empty());
    }

    #[test]
    fn a_note_gives_a_parameter_list_unless_it_is_malformed() {
        let notes = ["f _Z1tIFvPKfmEEvv", "g _Z1tIFvvEEvv", "h", "i )(", "j _Z"];
        let ptx = String::from_iter(notes.map(|note| format!("{TYPE_NOTE}{note}\n")));
        let expected = [("f", "(float const*, unsigned long)"), ("g", "()")];
        let expected = expected.map(|(kernel, list)| (kernel.into(), list.into()));
        assert_eq!(noted_parameters(&ptx), expected.into());
    }

    #[test]
    fn only_a_variable_in_a_namespace_is_mangled() {
        assert_eq!(["hits", "::a::table"].map(mangle_variable), ["hits", "_ZN1a5tableE"]);
    }

    proptest! {
        #[test]
        fn any_symbol_finds_itself(symbol in "(_Z|__nv_static_)?[_0-9a-zA-Zé<>(), ]{0,24}") {
            let name = Name::of(symbol.clone());
            prop_assert!(name.parameters().len() <= name.signature.len());
            prop_assert_eq!(choose([name].iter(), &symbol), Ok(0));
        }
    }
}
