//! GPU architectures: their names, and which code an image holds for them.

use std::collections::BTreeSet;

use crate::ccbin::Ccbin;
use crate::nvcc::Nvcc;
use crate::{Error, cargo, gpus, query};

const VARIABLE: &str = "GPU_SYNC_ARCHITECTURES";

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

    fn machine_code(number: u16) -> Self {
        Self { number, suffix: "", code: Code::Machine }
    }

    fn gencode(&self) -> String {
        let Self { number, suffix, code } = self;
        format!("-gencode=arch=compute_{number}{suffix},code={}{number}{suffix}", code.prefix())
    }
}

/// A name for a set of architectures that only nvcc can list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Alias {
    Default,
    All,
    Native,
}

/// The architectures as the user names them.
#[derive(Debug)]
pub(crate) struct Selection {
    named: BTreeSet<Architecture>,
    aliases: BTreeSet<Alias>,
    origin: &'static str,
}

impl Selection {
    /// Takes the build script's list if it gave one, else the environment's, else the default.
    pub(crate) fn choose(explicit: Option<&[String]>) -> Result<Self, Error> {
        if let Some(names) = explicit {
            return Self::parse(names.iter().map(String::as_str), "the call of `architectures`");
        }
        let Some(list) = cargo::watch_variable(VARIABLE) else {
            let origin = "nvcc's `--list-gpu-code`";
            return Ok(Self { named: [].into(), aliases: [Alias::Default].into(), origin });
        };
        let list = list.to_string_lossy();
        Self::parse(list.split(',').map(str::trim).filter(|name| !name.is_empty()), VARIABLE)
    }

    fn parse<'a>(
        names: impl IntoIterator<Item = &'a str>,
        origin: &'static str,
    ) -> Result<Self, Error> {
        let mut named = BTreeSet::new();
        let mut aliases = BTreeSet::new();
        let mut names = names.into_iter().peekable();
        if names.peek().is_none() {
            return Err(Error::NoArchitectures { origin });
        }
        for name in names.filter(|&name| name != "none") {
            let invalid = || Error::InvalidArchitecture { name: name.to_owned(), origin };
            match name {
                "all" => aliases.insert(Alias::All),
                "native" => aliases.insert(Alias::Native),
                _ => named.insert(Architecture::parse(name).ok_or_else(invalid)?),
            };
        }
        Ok(Self { named, aliases, origin })
    }

    /// Whether the list is just `none`.
    pub(crate) fn is_none(&self) -> bool {
        self.named.is_empty() && self.aliases.is_empty()
    }

    /// Fails if nothing would survive device linking, which yields only machine code.
    pub(crate) fn check_linkable(&self) -> Result<(), Error> {
        let is_ptx = |architecture: &Architecture| architecture.code == Code::Ptx;
        if self.aliases.is_empty() && self.named.iter().all(is_ptx) {
            return Err(Error::LinkedWithoutMachineCode);
        }
        Ok(())
    }

    /// The virtual architecture to compile for the simulator. One build serves every profile, so it
    /// is the newest profile's, unless the build script has named only older ones.
    pub(crate) fn simulated_target(&self, is_explicit: bool) -> String {
        const NEWEST_PROFILE: u16 = 90;
        let newest = self.named.last().filter(|_| is_explicit && self.aliases.is_empty());
        let number = newest.map_or(NEWEST_PROFILE, |newest| newest.number.min(NEWEST_PROFILE));
        let has_chip_features =
            |named: &Architecture| named.number == number && named.suffix == "a";
        format!(
            "compute_{number}{}",
            if self.named.iter().any(has_chip_features) { "a" } else { "" }
        )
    }

    /// Asks nvcc for the members of each alias.
    pub(crate) fn resolve(self, nvcc: &Nvcc, ccbin: &Ccbin) -> Result<Architectures, Error> {
        let Self { mut named, aliases, origin } = self;
        let is_named = |&gpu: &u16| named.contains(&Architecture::machine_code(gpu));
        let may_be_dropped = |gpu: &u16| !is_named(gpu) && !aliases.contains(&Alias::Native);
        let optional = gpus::TEGRA.into_iter().filter(may_be_dropped).collect();
        for alias in aliases {
            let members = match alias {
                Alias::Default => gpus::covering(query::known_gpus(nvcc)?, cargo::target_is_arm()),
                Alias::All => gpus::supported(query::known_gpus(nvcc)?),
                Alias::Native => query::native_gpus(nvcc, ccbin)?,
            };
            if members.is_empty() {
                return Err(match alias {
                    Alias::Native => Error::NoNativeGpu { origin },
                    Alias::Default | Alias::All => Error::NoArchitectures { origin },
                });
            }
            named.extend(members.into_iter().map(Architecture::machine_code));
        }
        Ok(Architectures { optional, ..Architectures::with_ptx(named) })
    }
}

/// The code that one image holds.
#[derive(Clone, Debug)]
pub(crate) struct Architectures {
    all: BTreeSet<Architecture>,
    /// The Tegra chips that the user has not asked for.
    optional: BTreeSet<u16>,
}

impl Architectures {
    fn with_ptx(mut all: BTreeSet<Architecture>) -> Self {
        // PTX lets later GPUs run the image. A suffixed target gets none: its source may use
        // instructions that generic PTX lacks.
        let newest_portable =
            all.iter().rfind(|target| target.code == Code::Machine && target.suffix.is_empty());
        if let Some(&newest) = newest_portable {
            all.insert(Architecture { code: Code::Ptx, ..newest });
        }
        Self { all, optional: BTreeSet::new() }
    }

    /// Keeps what survives device linking.
    pub(crate) fn for_linking(mut self) -> Self {
        self.all.retain(|architecture| architecture.code == Code::Machine);
        self
    }

    /// Drops the code for `gpu` if the user has not asked for it, and tells whether it did.
    pub(crate) fn drop_optional(&mut self, gpu: u16) -> bool {
        self.optional.contains(&gpu) && self.all.remove(&Architecture::machine_code(gpu))
    }

    /// How many times nvcc compiles a source. Machine code and PTX of one name share a pass.
    pub(crate) fn compilations(&self) -> usize {
        let names = self.all.iter().map(|architecture| (architecture.number, architecture.suffix));
        names.collect::<BTreeSet<_>>().len()
    }

    /// The arguments that ask nvcc for this code.
    pub(crate) fn gencodes(&self) -> impl Iterator<Item = String> {
        self.all.iter().map(Architecture::gencode)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(names: &[&str]) -> Result<Selection, Error> {
        Selection::parse(names.iter().copied(), "the test")
    }

    fn parse(names: &[&str]) -> Result<Architectures, Error> {
        selection(names).map(|selection| Architectures::with_ptx(selection.named))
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
        let Architectures { all, .. } = parse(&["sm_90a", "sm_100f"]).unwrap();
        assert!(all.iter().all(|architecture| architecture.code == Code::Machine));
    }

    #[test]
    fn linking_keeps_machine_code_and_needs_some() {
        let linked = parse(&["sm_90", "compute_80"]).unwrap().for_linking();
        assert_eq!(linked.gencodes().collect::<Vec<_>>(), ["-gencode=arch=compute_90,code=sm_90"]);
        let only_ptx = selection(&["compute_80"]).unwrap().check_linkable();
        assert!(matches!(only_ptx, Err(Error::LinkedWithoutMachineCode)));
        selection(&["compute_80", "all"]).unwrap().check_linkable().unwrap();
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
