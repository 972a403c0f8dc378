//! Reads a host object's ELF symbols, and follows its relocations to find what each kernel uses.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{
    NativeEndian, Object, ObjectSection, ObjectSymbol, Relocation, RelocationTarget, SectionKind,
    SymbolKind,
};

type Header = FileHeader64<NativeEndian>;
type File<'a> = ElfFile64<'a, NativeEndian>;

pub(super) const MAGIC: [u8; 4] = object::elf::ELFMAG;
pub(super) const HEADER_BYTES: usize = size_of::<Header>();
/// How the mangled name of each instance of `gpu_sync::sim::child_entry` starts.
const CHILD_ENTRY: &str = "_ZN8gpu_sync3sim11child_entryI";
/// The symbols behind the device-side system calls `printf`, `malloc` and `assert`.
const SYSCALLS: [&str; 3] = ["printf", "malloc", "__assert_fail"];

/// The length of the ELF file that starts with `header`. `cuModuleLoadData` is given no length, but
/// linkers put the section table last.
pub(super) fn file_length(header: &[u8]) -> object::Result<usize> {
    let header = Header::parse(header)?;
    let count = header.e_shnum(NativeEndian);
    let size = header.e_shentsize(NativeEndian);
    let table_bytes = usize::from(count) * usize::from(size);
    Ok((header.e_shoff(NativeEndian) as usize).saturating_add(table_bytes))
}

/// A function or variable. Its offset is from the start of the loaded object or, for a `__shared__`
/// variable, from the start of the thread-local segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Symbol {
    pub(super) offset: usize,
    pub(super) size: usize,
    pub(super) kind: SymbolType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SymbolType {
    Function,
    Variable,
    Shared,
}

/// What a kernel uses, including through every function that it can call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KernelUsage {
    pub(crate) shared_bytes: u32,
    /// The kernel calls `printf`, `malloc` or `assert`, which the driver sets up at the first such
    /// launch.
    pub(crate) makes_syscalls: bool,
    pub(crate) launches_children: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reference {
    To(Symbol),
    Syscall,
}

/// What the simulator keeps of a host object's ELF file.
#[derive(Debug, Default)]
pub(super) struct ElfSummary {
    pub(super) symbols: HashMap<String, Symbol>,
    /// By offset, with their names.
    pub(super) functions: BTreeMap<usize, (String, Symbol)>,
    /// The length of the segment that holds every `__shared__` variable.
    pub(super) shared_bytes: usize,
    references: BTreeMap<Symbol, BTreeSet<Reference>>,
    /// The offsets that stay writable once the object is loaded.
    writable: Vec<Range<u64>>,
}

impl ElfSummary {
    pub(super) fn read(bytes: &[u8]) -> object::Result<Self> {
        let file = File::parse(bytes)?;
        let mut summary = Self::default();
        let mut addresses = AddressMap::default();
        for raw in file.symbols() {
            let Some((name, symbol)) = raw.name().ok().zip(defined(&raw)) else { continue };
            summary.symbols.insert(name.to_owned(), symbol);
            if symbol.kind == SymbolType::Shared {
                summary.shared_bytes = summary.shared_bytes.max(symbol.offset + symbol.size);
            } else {
                addresses.0.insert(symbol.offset, symbol);
            }
            // A name with a dot, such as `f.cold`, is a fragment that the compiler split off.
            if symbol.kind == SymbolType::Function && !name.contains('.') {
                summary.functions.insert(symbol.offset, (name.to_owned(), symbol));
            }
        }
        for section in file.sections() {
            if matches!(section.name(), Ok(".data" | ".bss")) {
                summary.writable.push(section.address()..section.address() + section.size());
            }
            if !is_loaded(section.kind()) {
                continue;
            }
            for (offset, relocation) in section.relocations() {
                let from = addresses.symbol_at(offset as usize);
                if let Some((from, to)) = from.zip(addresses.target(&file, &relocation)) {
                    summary.references.entry(from).or_default().insert(to);
                }
            }
        }
        Ok(summary)
    }

    pub(super) fn usage(&self, entry: Symbol) -> KernelUsage {
        let is_child = |symbol: &Symbol| self.child_at(symbol.offset) == Some(*symbol);
        // A child kernel has its own shared memory, but its system calls are set up when the root
        // kernel is launched.
        let makes_syscalls = self.reachable_from(entry, |_| true).contains(&Reference::Syscall);
        let mut usage = KernelUsage { makes_syscalls, ..KernelUsage::default() };
        for reference in self.reachable_from(entry, |symbol| !is_child(symbol)) {
            match reference {
                Reference::To(Symbol { kind: SymbolType::Shared, size, .. }) => {
                    usage.shared_bytes += size as u32;
                }
                Reference::To(symbol) => usage.launches_children |= is_child(&symbol),
                Reference::Syscall => {}
            }
        }
        usage
    }

    pub(super) fn child_usage(&self, offset: usize) -> KernelUsage {
        self.child_at(offset).map(|entry| self.usage(entry)).unwrap_or_default()
    }

    pub(super) fn is_writable(&self, variable: Symbol) -> bool {
        self.writable.iter().any(|offsets| offsets.contains(&(variable.offset as u64)))
    }

    /// The entry of a child kernel, if one starts at `offset`.
    fn child_at(&self, offset: usize) -> Option<Symbol> {
        let (name, symbol) = self.functions.get(&offset)?;
        name.starts_with(CHILD_ENTRY).then_some(*symbol)
    }

    /// All that `entry` refers to, directly or through the symbols that `is_followed` accepts.
    fn reachable_from(
        &self,
        entry: Symbol,
        is_followed: impl Fn(&Symbol) -> bool,
    ) -> BTreeSet<Reference> {
        let mut seen = BTreeSet::new();
        let mut unvisited = vec![entry];
        while let Some(from) = unvisited.pop() {
            for &reference in self.references.get(&from).into_iter().flatten() {
                if seen.insert(reference)
                    && let Reference::To(symbol) = reference
                    && is_followed(&symbol)
                {
                    unvisited.push(symbol);
                }
            }
        }
        seen
    }
}

/// The functions and global variables, by offset.
#[derive(Default)]
struct AddressMap(BTreeMap<usize, Symbol>);

impl AddressMap {
    fn symbol_at(&self, offset: usize) -> Option<Symbol> {
        let (_, symbol) = self.0.range(..=offset).next_back()?;
        (offset < symbol.offset + symbol.size).then_some(*symbol)
    }

    fn target(&self, file: &File, relocation: &Relocation) -> Option<Reference> {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = file.symbol_by_index(index).ok()?;
        let unversioned = symbol.name().ok()?.split('@').next()?;
        if SYSCALLS.contains(&unversioned) {
            return Some(Reference::Syscall);
        }
        if symbol.kind() != SymbolKind::Section {
            return defined(&symbol).map(Reference::To);
        }
        // A relocation refers to a static function by its section and an addend. On x86 the addend
        // is 4 too low, being relative to the end of the operand.
        let offset = symbol.address().wrapping_add_signed(relocation.addend() + 4);
        self.symbol_at(offset as usize).map(Reference::To)
    }
}

fn defined<'a>(symbol: &impl ObjectSymbol<'a>) -> Option<Symbol> {
    let kind = match symbol.kind() {
        SymbolKind::Text => SymbolType::Function,
        SymbolKind::Data => SymbolType::Variable,
        SymbolKind::Tls => SymbolType::Shared,
        _ => return None,
    };
    let offset = symbol.address() as usize;
    let size = symbol.size() as usize;
    (!symbol.is_undefined() && size > 0).then_some(Symbol { offset, size, kind })
}

fn is_loaded(kind: SectionKind) -> bool {
    matches!(kind, SectionKind::Text | SectionKind::Data | SectionKind::ReadOnlyData)
}
