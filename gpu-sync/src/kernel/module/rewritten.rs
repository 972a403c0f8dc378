//! What gpu-sync has added to an image: a manifest of each kernel's spin loops, a copy of the kernel
//! in which they have deadlines, and the types of `extern "C"` kernels.

use std::collections::BTreeMap;

use gpu_sync_ptx::rewrite::{self, MANIFEST_PREFIX, Manifest};

use super::{Layout, Loaded, Name, name};
use crate::driver::{Current, RawFunction};
use crate::error::{Result, SpinLoops};

/// The maps are by the symbol of the kernel as it was compiled.
#[derive(Debug, Default)]
pub(super) struct Rewritten {
    pub(super) copies: BTreeMap<String, RawFunction>,
    manifests: BTreeMap<String, Manifest>,
    parameter_lists: BTreeMap<String, String>,
    /// Why a kernel with no manifest may have spin loops all the same.
    why_not_searched: Option<String>,
}

impl Rewritten {
    pub(super) fn not_searched(reason: String) -> Self {
        Self { why_not_searched: Some(reason), ..Self::default() }
    }

    pub(super) fn of_machine_code() -> Self {
        Self::not_searched("it was loaded as machine code, and only PTX can be rewritten".into())
    }

    /// Also gives the text to append. If the PTX cannot be parsed, the driver still has the last word.
    pub(super) fn of_ptx(ptx: &str) -> (String, Self) {
        let parameter_lists = name::noted_parameters(ptx);
        match ptx.parse() {
            Ok(module) => (
                rewrite::bound_waits(&module).appendix,
                Self { parameter_lists, ..Self::default() },
            ),
            Err(error) => {
                (String::new(), Self::not_searched(format!("its PTX cannot be parsed: {error}")))
            }
        }
    }

    pub(super) fn name_of(&self, symbol: String) -> Name {
        let mut name = Name::of(symbol);
        name.signature.extend(self.parameter_lists.get(&name.symbol).map(String::as_str));
        name
    }

    pub(super) fn spin_loops(&self, symbol: &str, raw: &RawFunction, layout: &Layout) -> SpinLoops {
        let Some(manifest) = self.manifests.get(symbol) else {
            let none = SpinLoops::default();
            return self
                .why_not_searched
                .iter()
                .fold(none, |loops, reason| loops.unbounded_because(reason));
        };
        let loops = SpinLoops::new(manifest, |index, offset| {
            layout.argument_at(raw.parameters().get(index)?.start.checked_add(offset)?)
        });
        match self.copies.contains_key(symbol) {
            true => loops,
            false => loops.unbounded_because("it was borrowed without its module"),
        }
    }
}

impl Loaded {
    pub(super) fn read_manifest(&mut self, current: &Current<'_>, symbol: &str) -> Result<()> {
        let bytes = self.read_global(current, &[MANIFEST_PREFIX, symbol].concat())?;
        let manifest = bytes.and_then(|bytes| Manifest::parse(&String::from_utf8_lossy(&bytes)));
        self.rewritten.manifests.extend(manifest.map(|manifest| (symbol.to_owned(), manifest)));
        Ok(())
    }
}
