//! The source line of each instruction, followed through inlined calls to the user's own code.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::{Item, Location, Module, Position};

/// Parts of the paths of the toolkit's headers, and of gpu-sync's.
const HEADER_FOLDERS: [&str; 6] =
    ["/bin/../", "/targets/", "/cccl/", "/usr/include/", "/triton/language/", "/gpu_sync/"];

/// A file's name and a line of it.
type Line = (Arc<str>, u32);

/// Where an instruction was written. It prints as `scan.cu:12`, or as `scan.cu:12 (in atomic.h:40)`
/// if that line of the user's calls a header's function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The innermost line outside the toolkit's and gpu-sync's headers.
    caller: Option<Line>,
    /// The innermost line, if it is in such a header.
    header: Option<Line>,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.caller.iter().chain(&self.header);
        lines.next().map_or(Ok(()), |(file, line)| write!(f, "{file}:{line}"))?;
        lines.next().map_or(Ok(()), |(file, line)| write!(f, " (in {file}:{line})"))
    }
}

/// Resolves a module's `.loc` directives, which nvcc emits with `-lineinfo`.
///
/// ```
/// use gpu_sync_ptx::{Module, SourceLines, Statement};
///
/// let module: Module = r#".version 8.0 .target sm_90
///     .entry k() { .loc 1 12 3  ret; }
///     .file 1 "src/scan.cu""#
///     .parse()?;
/// let mut lines = SourceLines::new(&module);
/// let first = module.functions().flat_map(|kernel| kernel.statements()).next();
/// let Some(Statement::Location(location)) = first else { unreachable!() };
/// assert_eq!(lines.resolve(location).unwrap().to_string(), "scan.cu:12");
/// # Ok::<(), gpu_sync_ptx::Error>(())
/// ```
#[derive(Debug)]
pub struct SourceLines {
    /// Each file's name, and whether it is one of those headers.
    files: HashMap<u32, (Arc<str>, bool)>,
    /// The user's line for each position, as of the last directive that named it.
    callers: HashMap<Position, Option<Line>>,
}

impl SourceLines {
    /// Reads the module's `.file` directives.
    #[must_use]
    pub fn new(module: &Module) -> Self {
        let file = |item: &Item| {
            let Item::File(index, path) = item else { return None };
            let path = path.replace("\\\\", "/");
            let name = path.rsplit('/').next()?;
            // gpu-sync-build puts generated `.cu` files in a folder of the library's name.
            let is_header = HEADER_FOLDERS.iter().any(|folder| path.contains(folder));
            Some((*index, (name.into(), is_header && !name.ends_with(".cu"))))
        };
        Self { files: module.items.iter().filter_map(file).collect(), callers: HashMap::new() }
    }

    /// The line that a directive stands for, unless it names none. Give each of a function's
    /// directives in order, since one refers to earlier ones for the calls that it was inlined in.
    pub fn resolve(&mut self, location: &Location) -> Option<SourceLine> {
        let own = self.line_at(location.position);
        let inlined_in = location.inlined_at.as_ref().and_then(|(_, call)| {
            let direct = || self.line_at(*call).and_then(|line| line.caller);
            self.callers.get(call).cloned().unwrap_or_else(direct)
        });
        let (caller, header) = own.map_or((None, None), |line| (line.caller, line.header));
        let caller = caller.or(inlined_in);
        self.callers.insert(location.position, caller.clone());
        (caller.is_some() || header.is_some()).then_some(SourceLine { caller, header })
    }

    fn line_at(&self, position: Position) -> Option<SourceLine> {
        let (name, is_header) = self.files.get(&position.file).filter(|_| position.line != 0)?;
        let line = (Arc::clone(name), position.line);
        Some(match is_header {
            true => SourceLine { caller: None, header: Some(line) },
            false => SourceLine { caller: Some(line), header: None },
        })
    }
}
