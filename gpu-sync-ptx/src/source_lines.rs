//! The source line of each instruction, followed through inlined calls to the user's own code.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::{Item, Location, Module, Position};

/// Parts of the paths of the toolkit's headers.
const TOOLKIT_FOLDERS: [&str; 5] =
    ["/bin/../", "/targets/", "/cccl/", "/usr/include/", "/triton/language/"];

/// Of deeper inlining, only the outer calls and the innermost line are kept.
const MAX_CALLERS: usize = 16;

/// A file's name and a line of it.
type Line = (Arc<str>, u32);

/// Where an instruction was written. It prints as `scan.cu:12`, or as `scan.cu:12 (in atomic.h:40)`
/// if that line of the user's calls a header's function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    /// The lines outside the toolkit's and gpu-sync's headers, from the outermost call inwards.
    callers: Arc<[Line]>,
    /// The innermost line, if it is in such a header.
    header: Option<Line>,
    library_header: Option<Arc<str>>,
}

impl SourceLine {
    /// The name of the file and the line: the user's own, or else the header's.
    #[must_use]
    pub fn place(&self) -> (&str, u32) {
        self.callers.last().or(self.header.as_ref()).map_or(("", 0), |(file, line)| (file, *line))
    }

    /// How many of the user's functions it is in.
    #[must_use]
    pub fn depth(&self) -> usize {
        self.callers.len()
    }

    /// The line of the call that leads to it, in the user's function at that [depth](Self::depth).
    #[must_use]
    pub fn at_depth(&self, depth: usize) -> Self {
        let callers = self.callers.iter().take(depth.max(1)).cloned().collect();
        Self { callers, ..self.clone() }
    }

    /// The same line, once its function has been inlined at `call`.
    #[must_use]
    pub fn inlined_at(&self, call: &Self) -> Self {
        if self.callers.is_empty() {
            let library_header =
                self.library_header.as_ref().or(call.library_header.as_ref()).cloned();
            return Self {
                callers: Arc::clone(&call.callers),
                header: self.header.clone(),
                library_header,
            };
        }
        let all = Vec::from_iter(call.callers.iter().chain(&*self.callers));
        let outer = all[..all.len() - 1].iter().take(MAX_CALLERS - 1);
        Self {
            callers: outer.chain(all.last()).map(|&line| line.clone()).collect(),
            ..self.clone()
        }
    }

    /// The name of gpu-sync's header, if it is in one, or in a function of the toolkit's that one calls.
    #[must_use]
    pub fn library_header(&self) -> Option<&str> {
        self.library_header.as_deref()
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = self.callers.last().into_iter().chain(&self.header);
        lines.next().map_or(Ok(()), |(file, line)| write!(f, "{file}:{line}"))?;
        lines.next().map_or(Ok(()), |(file, line)| write!(f, " (in {file}:{line})"))
    }
}

/// Whose file it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Owner {
    User,
    Toolkit,
    Library,
}

impl Owner {
    fn of(path: &str) -> Self {
        // A user's project may have a folder of the library's name further up.
        let mut folders =
            path.rsplit('/').skip(1).skip_while(|folder| matches!(*folder, "detail" | ".."));
        match folders.next() {
            _ if path.ends_with(".cu") => Self::User,
            Some("gpu_sync") if path.ends_with(".cuh") => Self::Library,
            _ if TOOLKIT_FOLDERS.iter().any(|folder| path.contains(folder)) => Self::Toolkit,
            _ => Self::User,
        }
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
    files: HashMap<u32, (Arc<str>, Owner)>,
    /// What each position stands for, as of the last directive that named it.
    resolved: HashMap<Position, Option<SourceLine>>,
}

impl SourceLines {
    /// Reads the module's `.file` directives.
    #[must_use]
    pub fn new(module: &Module) -> Self {
        let file = |item: &Item| {
            let Item::File(index, path) = item else { return None };
            let path = with_octal_decoded(&path.replace("\\\\", "/"));
            let name = path.rsplit('/').next()?;
            Some((*index, (name.into(), Owner::of(&path))))
        };
        Self { files: module.items.iter().filter_map(file).collect(), resolved: HashMap::new() }
    }

    /// The line that a directive stands for, unless it names none. Give each of a function's
    /// directives in order, since one refers to earlier ones for the calls that it was inlined in.
    pub fn resolve(&mut self, location: &Location) -> Option<SourceLine> {
        let own = self.line_at(location.position);
        let call = location.inlined_at.as_ref().and_then(|(_, call)| {
            self.resolved.get(call).cloned().unwrap_or_else(|| self.line_at(*call))
        });
        let line = match (own, call) {
            (Some(own), Some(call)) => Some(own.inlined_at(&call)),
            (own, call) => own.or(call),
        };
        self.resolved.insert(location.position, line.clone());
        line
    }

    fn line_at(&self, position: Position) -> Option<SourceLine> {
        let (name, owner) = self.files.get(&position.file).filter(|_| position.line != 0)?;
        let line = (Arc::clone(name), position.line);
        let library_header = (*owner == Owner::Library).then(|| Arc::clone(name));
        Some(match owner {
            Owner::User => SourceLine { callers: [line].into(), header: None, library_header },
            _ => SourceLine { callers: Arc::default(), header: Some(line), library_header },
        })
    }
}

/// PTX is ASCII, so it spells any other byte of a path as a backslash and three octal digits.
fn with_octal_decoded(path: &str) -> String {
    let mut parts = path.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let byte = part.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(byte.unwrap_or(b'\\'));
        bytes.extend(&part.as_bytes()[if byte.is_some() { 3 } else { 0 }..]);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::{Owner, with_octal_decoded};

    #[test]
    fn a_path_may_have_any_letters() {
        assert_eq!(with_octal_decoded(r"/a/\303\2511.cu"), "/a/é1.cu");
        assert_eq!(with_octal_decoded(r"a\9\"), r"a\9\");
    }

    #[test]
    fn only_the_librarys_own_folder_has_its_headers() {
        assert_eq!(Owner::of("/a/include/gpu_sync/detail/../watch.cuh"), Owner::Library);
        assert_eq!(Owner::of("/home/gpu_sync/kernels/lock.cuh"), Owner::User);
        assert_eq!(Owner::of("/cuda/bin/../include/cuda/atomic"), Owner::Toolkit);
    }
}
