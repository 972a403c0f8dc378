//! What rewriting tells the host about a kernel. It travels in the image, as text.

use std::fmt;

use strum::{Display, EnumString};

use crate::{Instruction, Opcode, SourceLine, Space};

/// A kernel's waits, and whether they are bounded. It prints in the form that
/// [`parse`](Self::parse) reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Manifest {
    /// The polls of its waits. A report names one by its index.
    pub polls: Vec<PollSite>,
    /// Why the kernel has no bounded copy, if it has none.
    pub obstacle: Option<String>,
}

/// Where a wait polls, and what.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PollSite {
    /// The name of the source file, if the PTX has line information.
    pub file: Option<String>,
    /// The wait's line in that file, or else in the PTX.
    pub line: u32,
    /// What it reads.
    pub polled: Polled,
    /// If the address derives from a pointer among the kernel's parameters: the index of that
    /// parameter, and the pointer's offset in it.
    pub parameter: Option<(usize, usize)>,
}

/// What a wait reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[non_exhaustive]
pub enum Polled {
    /// A word in global memory, or at a generic address.
    Word,
    /// A word in shared memory.
    SharedWord,
    /// The phase of an mbarrier.
    Mbarrier,
}

impl Polled {
    pub(super) fn by(poll: &Instruction) -> Self {
        match poll.space() {
            _ if poll.opcode == Opcode::Mbarrier => Self::Mbarrier,
            None | Some(Space::Global) => Self::Word,
            Some(_) => Self::SharedWord,
        }
    }
}

impl PollSite {
    pub(super) fn new(poll: &Instruction, source: Option<SourceLine>) -> Self {
        let (file, line) = source.as_ref().map(SourceLine::place).unzip();
        // The text of a manifest has tabs and newlines between its fields.
        let file = file.map(|file| file.replace(char::is_control, " "));
        Self { file, line: line.unwrap_or(poll.line), polled: Polled::by(poll), parameter: None }
    }

    fn parse(text: &str) -> Option<Self> {
        let [file, line, polled, parameter] = Vec::from_iter(text.split('\t'))[..] else {
            return None;
        };
        let parameter = match parameter.split_once('+') {
            Some((index, offset)) => Some((index.parse().ok()?, offset.parse().ok()?)),
            None => None,
        };
        let file = (!file.is_empty()).then(|| file.to_owned());
        Some(Self { file, line: line.parse().ok()?, polled: polled.parse().ok()?, parameter })
    }
}

impl Manifest {
    /// Reads the text that a manifest prints as, or gives `None` for any other.
    #[must_use]
    pub fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let obstacle = Some(lines.next()?).filter(|line| !line.is_empty()).map(String::from);
        Some(Self { obstacle, polls: lines.map(PollSite::parse).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.obstacle.as_deref().unwrap_or_default())?;
        for PollSite { file, line, polled, parameter } in &self.polls {
            let parameter = parameter.map(|(index, offset)| format!("{index}+{offset}"));
            let [file, parameter] =
                [file, &parameter].map(|field| field.as_deref().unwrap_or_default());
            writeln!(f, "{file}\t{line}\t{polled}\t{parameter}")?;
        }
        Ok(())
    }
}
