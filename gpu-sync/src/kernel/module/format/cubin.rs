//! Cubins, which are 64-bit, little-endian ELF files.

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

use super::subslice;

type Section = SectionHeader64<Le>;

/// `SHT_NOBITS`, and NVIDIA's section types for global, local and shared variables. Their sizes
/// are in device memory, and may exceed the file's.
const TAKE_NO_FILE_SPACE: [u32; 4] = [elf::SHT_NOBITS.0, 0x7000_0007, 0x7000_0009, 0x7000_000a];

/// A cubin whose offsets, sizes, names and links all lie within it.
#[derive(Debug)]
pub struct Cubin<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, FileHeader64<Le>>,
}

impl<'a> Cubin<'a> {
    /// `object` checks only what it is asked to read, so this visits all that the driver may.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header = FileHeader64::parse(bytes).ok().filter(|header| header.is_little_endian())?;
        let segments = header.program_headers(Le, bytes).ok()?;
        let sections = header.sections(Le, bytes).ok()?;
        // `object` skips a table at offset 0, and follows ELF's extended counts. The driver might
        // do neither, and so read tables that were never checked.
        require(segments.len() == header.e_phnum(Le).into())?;
        require(sections.len() == header.e_shnum(Le).into())?;
        subslice(bytes, header.e_phoff(Le), 0)?;
        for segment in segments {
            subslice(bytes, segment.p_offset(Le), segment.p_filesz(Le))?;
        }
        let cubin = Self { bytes, sections };
        let names = cubin.section(header.e_shstrndx(Le).0.into())?;
        // Tables that overlapped could make the checks below take quadratic time.
        let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM, elf::SHT_REL, elf::SHT_RELA];
        let mut unclaimed = bytes.len() as u64;
        for section in sections.iter() {
            if tables.contains(&section.sh_type(Le)) {
                unclaimed = unclaimed.checked_sub(section.sh_size(Le))?;
            }
            cubin.check_name(names, section.sh_name(Le))?;
            cubin.check_section(section)?;
        }
        Some(cubin)
    }

    /// The contents of the section with that name.
    pub fn section_named(&self, name: &[u8]) -> Option<&'a [u8]> {
        self.contents(self.sections.section_by_name(Le, name)?.1)
    }

    /// The name of each symbol, by its index. It is `None` if there is no symbol table, or if so
    /// many symbols share a long name that reading them all would take quadratic time.
    pub fn symbol_names(&self) -> Option<Vec<&'a [u8]>> {
        let symbols = self.sections.symbols(Le, self.bytes, elf::SHT_SYMTAB).ok()?;
        require(!symbols.is_empty())?;
        let mut budget = self.bytes.len();
        let name_of = |symbol| {
            let name = symbols.symbol_name(Le, symbol).ok()?;
            budget = budget.checked_sub(name.len())?;
            Some(name)
        };
        symbols.iter().map(name_of).collect()
    }

    /// Index 0 is allowed: a section that links to no other has that link.
    fn section(&self, index: u32) -> Option<&'a Section> {
        self.sections.iter().nth(index as usize)
    }

    fn contents(&self, section: &Section) -> Option<&'a [u8]> {
        match TAKE_NO_FILE_SPACE.contains(&section.sh_type(Le).0) {
            true => Some(&[]),
            false => subslice(self.bytes, section.sh_offset(Le), section.sh_size(Le)),
        }
    }

    /// Checks a section's extent and link, and that each symbol has a name and each relocation a
    /// symbol.
    fn check_section(&self, section: &Section) -> Option<()> {
        self.contents(section)?;
        let linked = self.section(section.sh_link(Le))?;
        let check_symbol = |index: u32| require((index as usize) < self.symbols(linked)?.len());
        match section.sh_type(Le) {
            elf::SHT_SYMTAB | elf::SHT_DYNSYM => (self.symbols(section)?.iter())
                .try_for_each(|symbol| self.check_name(linked, symbol.st_name(Le))),
            elf::SHT_REL => (self.entries::<elf::Rel64<Le>>(section)?.iter())
                .try_for_each(|relocation| check_symbol(relocation.r_sym(Le))),
            elf::SHT_RELA => (self.entries::<elf::Rela64<Le>>(section)?.iter())
                .try_for_each(|relocation| check_symbol(relocation.r_sym(Le, false))),
            _ => Some(()),
        }
    }

    /// The table's last NUL ends every name in it, so this takes constant time for any name.
    fn check_name(&self, table: &Section, start: u32) -> Option<()> {
        let names = self.contents(table)?;
        require(
            table.sh_type(Le) == elf::SHT_STRTAB && names.get(start as usize..)?.ends_with(&[0]),
        )
    }

    fn symbols(&self, table: &Section) -> Option<&'a [Sym64<Le>]> {
        require(matches!(table.sh_type(Le), elf::SHT_SYMTAB | elf::SHT_DYNSYM))?;
        self.entries(table)
    }

    fn entries<T: object::Pod>(&self, table: &Section) -> Option<&'a [T]> {
        table.data_as_array(Le, self.bytes).ok()
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
