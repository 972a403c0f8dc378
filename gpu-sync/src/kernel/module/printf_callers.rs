//! Which of an image's kernels call `printf`. The driver does not say, so the image is read.

use std::collections::{BTreeMap, BTreeSet};

use super::format::{self, Code, Cubin};

const PRINTF: &[u8] = b"vprintf";

/// The kernels that may print. Only a wait for one of these has to flush the `printf` buffer.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum PrintfCallers {
    /// The symbols of those that do.
    Only(BTreeSet<Vec<u8>>),
    /// Some kernel prints and there is no telling which, or the image cannot be read.
    Any,
}

impl PrintfCallers {
    pub(super) const NONE: Self = Self::Only(BTreeSet::new());

    /// Reads a fatbin, a cubin or PTX.
    pub(super) fn of(image: &[u8]) -> Self {
        Self::find(image).map_or(Self::Any, Self::Only)
    }

    /// Whether the kernel, or a kernel that it launches, may print.
    pub(super) fn include(&self, symbol: &str, launches_children: bool) -> bool {
        match self {
            Self::Only(symbols) if launches_children => !symbols.is_empty(),
            Self::Only(symbols) => symbols.contains(symbol.as_bytes()),
            Self::Any => true,
        }
    }

    fn find(image: &[u8]) -> Option<BTreeSet<Vec<u8>>> {
        let all = format::code_in(image)?;
        let mut printf_callers = BTreeSet::new();
        for &(architecture, code) in &all {
            // PTX is usually compressed, but says nothing that its own cubin does not.
            let has_cubin = all
                .iter()
                .any(|&(other, code)| other == architecture && matches!(code, Code::Cubin(_)));
            match code {
                Code::Cubin(cubin) => printf_callers.extend(callers_in(cubin)?),
                _ if has_cubin => {}
                Code::Ptx(text) if !text.windows(PRINTF.len()).any(|word| word == PRINTF) => {}
                Code::Ptx(_) | Code::Compressed { .. } => return None,
            }
        }
        Some(printf_callers)
    }
}

/// The functions from which `printf` can be reached, or `None` if that cannot be told.
///
/// A cubin's call graph is several lists of pairs of symbol indices. Each list starts with the pair
/// of 0 and a negative kind. The first has callers with their callees, and the others are about
/// function pointers.
fn callers_in(cubin: &[u8]) -> Option<Vec<Vec<u8>>> {
    const DIRECT_CALLS: i32 = -1;
    let cubin = Cubin::parse(cubin)?;
    let symbols = cubin.symbol_names()?;
    let Some(printf) = symbols.iter().position(|&name| name == PRINTF) else {
        return Some(Vec::new());
    };

    let mut callers: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    let mut list = 0;
    for pair in cubin.section_named(b".nv.callgraph")?.chunks_exact(8) {
        match bytemuck::pod_read_unaligned::<[i32; 2]>(pair) {
            [0, kind @ ..0] => list = kind,
            [caller, callee] if list == DIRECT_CALLS => {
                callers.entry(callee.try_into().ok()?).or_default().push(caller.try_into().ok()?);
            }
            _ => return None,
        }
    }
    let mut reached = callers.remove(&printf)?;
    let mut names = Vec::new();
    while let Some(function) = reached.pop() {
        names.push(symbols.get(function)?.to_vec());
        reached.extend(callers.remove(&function).unwrap_or_default());
    }
    Some(names)
}
