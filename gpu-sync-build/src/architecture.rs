//! GPU architectures: their names, and which code an image holds for them.

use std::collections::BTreeSet;

use crate::{Error, cargo};

const VARIABLE: &str = "GPU_SYNC_ARCHITECTURES";
const DEFAULT: &str = "sm_75,sm_80,sm_90";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Code {
    Machine,
    Ptx,
}

impl Code {
    fn prefix(self) -> &'static str {
        match self {
            Self::Machine => "sm_",
            Self::Ptx => "compute_",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Architecture {
    /// The compute capability, without its dot.
    number: u16,
    /// Empty, or the letter that ties the code to one chip (`a`) or one family (`f`).
    suffix: &'static str,
    code: Code,
}

impl Architecture {
    /// Checks only the form: which numbers exist depends on the toolkit, so nvcc judges that.
    fn parse(name: &str) -> Option<Self> {
        let (code, rest) = [Code::Machine, Code::Ptx]
            .into_iter()
            .find_map(|code| Some((code, name.strip_prefix(code.prefix())?)))?;
        let (suffix, digits) = ["a", "f", ""]
            .into_iter()
            .find_map(|suffix| Some((suffix, rest.strip_suffix(suffix)?)))?;
        let number = digits.parse().ok().filter(|number| (10..1000).contains(number))?;
        digits.starts_with(|first| matches!(first, '1'..='9')).then_some(Self {
            number,
            suffix,
            code,
        })
    }

    fn gencode(&self) -> String {
        let Self { number, suffix, code } = self;
        format!("-gencode=arch=compute_{number}{suffix},code={}{number}{suffix}", code.prefix())
    }
}

/// The code that one image holds. Never empty.
#[derive(Debug)]
pub(crate) struct Architectures(BTreeSet<Architecture>);

impl Architectures {
    /// Takes the build script's list if it gave one, else the environment's, else the default.
    pub(crate) fn choose(explicit: Option<&[String]>) -> Result<Self, Error> {
        if let Some(names) = explicit {
            return Self::parse(names.iter().map(String::as_str), "the call of `architectures`");
        }
        let list = cargo::watch_variable(VARIABLE).unwrap_or_else(|| DEFAULT.into());
        let list = list.to_string_lossy();
        Self::parse(list.split(',').map(str::trim).filter(|name| !name.is_empty()), VARIABLE)
    }

    fn parse<'a>(
        names: impl IntoIterator<Item = &'a str>,
        origin: &'static str,
    ) -> Result<Self, Error> {
        let parse = |name| {
            Architecture::parse(name)
                .ok_or_else(|| Error::InvalidArchitecture { name: name.to_owned(), origin })
        };
        let mut all = names.into_iter().map(parse).collect::<Result<BTreeSet<_>, _>>()?;
        if all.is_empty() {
            return Err(Error::NoArchitectures { origin });
        }
        // PTX lets later GPUs run the image. A suffixed target gets none: its source may use
        // instructions that generic PTX lacks.
        let newest_portable =
            all.iter().rfind(|each| each.code == Code::Machine && each.suffix.is_empty());
        if let Some(&newest) = newest_portable {
            all.insert(Architecture { code: Code::Ptx, ..newest });
        }
        Ok(Self(all))
    }

    /// Keeps what survives device linking, which yields only machine code.
    pub(crate) fn for_linking(mut self) -> Result<Self, Error> {
        self.0.retain(|architecture| architecture.code == Code::Machine);
        if self.0.is_empty() { Err(Error::LinkedWithoutMachineCode) } else { Ok(self) }
    }

    /// The highest compute capability, without its dot.
    pub(crate) fn newest(&self) -> Option<u16> {
        self.0.last().map(|architecture| architecture.number)
    }

    /// The arguments that ask nvcc for this code.
    pub(crate) fn gencodes(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(Architecture::gencode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(names: &[&str]) -> Result<Architectures, Error> {
        Architectures::parse(names.iter().copied(), "the test")
    }

    #[test]
    fn ptx_is_added_for_the_newest_portable_architecture() {
        let all = parse(&["sm_100", "sm_75", "sm_120a", "compute_80", "sm_75"]).unwrap();
        let expected = [
            "-gencode=arch=compute_75,code=sm_75",
            "-gencode=arch=compute_80,code=compute_80",
            "-gencode=arch=compute_100,code=sm_100",
            "-gencode=arch=compute_100,code=compute_100",
            "-gencode=arch=compute_120a,code=sm_120a",
        ];
        assert_eq!(all.gencodes().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn suffixed_targets_get_no_ptx() {
        let all = parse(&["sm_90a", "sm_100f"]).unwrap();
        assert!(all.0.iter().all(|architecture| architecture.code == Code::Machine));
    }

    #[test]
    fn linking_keeps_machine_code_and_needs_some() {
        let linked = parse(&["sm_90", "compute_80"]).unwrap().for_linking().unwrap();
        assert_eq!(linked.gencodes().collect::<Vec<_>>(), ["-gencode=arch=compute_90,code=sm_90"]);
        let only_ptx = parse(&["compute_80"]).unwrap().for_linking();
        assert!(matches!(only_ptx, Err(Error::LinkedWithoutMachineCode)));
    }

    #[test]
    fn malformed_names_are_quoted_in_the_error() {
        for name in ["", "90", "sm90", "sm_", "sm_9", "sm_9.0", "sm_+90", "sm_090", "sm_90x"] {
            let message = parse(&["sm_75", name]).unwrap_err().to_string();
            assert!(message.starts_with(&format!("`{name}` in the test is not")), "{message}");
        }
    }

    #[test]
    fn an_empty_list_is_refused() {
        assert!(matches!(parse(&[]), Err(Error::NoArchitectures { .. })));
    }
}
