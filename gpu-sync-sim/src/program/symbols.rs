//! Links an image's modules: finds the definition that each of their symbols refers to.

use std::collections::{BTreeSet, HashMap};

use gpu_sync_ptx::{Function, Item, Linkage, Module, Opcode, Operand, Space, Variable};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Definition<'a> {
    /// An index into [`Symbols::functions`].
    Function(usize),
    /// An index into [`Symbols::variables`].
    Variable(usize),
    Shared(&'a Variable),
    /// It is declared, but no module defines it.
    External,
}

pub(crate) struct Symbols<'a> {
    pub(crate) modules: &'a [Module],
    /// Those with a body, each with the index of its module.
    pub(crate) functions: Vec<(usize, &'a Function)>,
    /// Those in global or constant memory, each with the index of its module.
    pub(crate) variables: Vec<(usize, &'a Variable)>,
    /// The functions whose address is taken, and which an indirect call may therefore reach.
    pub(super) indirect_callees: BTreeSet<usize>,
    /// For each module, the symbols that only it sees.
    private: Vec<HashMap<&'a str, Definition<'a>>>,
    public: HashMap<&'a str, Definition<'a>>,
}

impl<'a> Symbols<'a> {
    pub(crate) fn link(modules: &'a [Module]) -> Self {
        let mut symbols = Self {
            modules,
            functions: Vec::new(),
            variables: Vec::new(),
            indirect_callees: BTreeSet::new(),
            private: vec![HashMap::new(); modules.len()],
            public: HashMap::new(),
        };
        let items = || {
            (0..)
                .zip(modules)
                .flat_map(|(index, module)| module.items.iter().map(move |item| (index, item)))
        };
        // A weak definition counts only if there is no other.
        for is_weak in [false, true] {
            for (module, item) in items() {
                symbols.add(module, item, is_weak);
            }
        }
        for (module, item) in items() {
            if let Item::Alias(alias, function) = item
                && let Some(definition) = symbols.find(module, function)
            {
                symbols.public.insert(alias, definition);
            }
        }
        symbols.indirect_callees = symbols.find_indirect_callees();
        symbols
    }

    pub(crate) fn find(&self, module: usize, name: &str) -> Option<Definition<'a>> {
        self.private[module].get(name).or_else(|| self.public.get(name)).copied()
    }

    fn add(&mut self, module: usize, item: &'a Item, is_weak: bool) {
        let (name, linkage) = match item {
            Item::Function(function) => (&function.name, function.linkage),
            Item::Variable(variable) => (&variable.name, variable.linkage),
            _ => return,
        };
        if is_weak != matches!(linkage, Some(Linkage::Weak | Linkage::Common)) {
            return;
        }
        let is_shared = matches!(item, Item::Variable(variable) if variable.space == Space::Shared);
        let is_dynamic = is_shared && linkage == Some(Linkage::Extern);
        let table = if linkage.is_none() || is_dynamic {
            &mut self.private[module]
        } else {
            &mut self.public
        };
        let entry = table.entry(name).or_insert(Definition::External);
        *entry = match (item, *entry) {
            (Item::Function(function), Definition::External) if function.body.is_some() => {
                self.functions.push((module, function));
                Definition::Function(self.functions.len() - 1)
            }
            (Item::Variable(variable), Definition::External) if is_shared => {
                Definition::Shared(variable)
            }
            (Item::Variable(variable), Definition::External)
                if linkage != Some(Linkage::Extern) =>
            {
                self.variables.push((module, variable));
                Definition::Variable(self.variables.len() - 1)
            }
            (_, earlier) => earlier,
        };
    }

    fn find_indirect_callees(&self) -> BTreeSet<usize> {
        let mut found = BTreeSet::new();
        let mut note = |module, name: &str| {
            if let Some(Definition::Function(index)) = self.find(module, name)
                && !self.functions[index].1.is_kernel
            {
                found.insert(index);
            }
        };
        for &(module, function) in &self.functions {
            let moves =
                function.instructions().filter(|instruction| instruction.opcode == Opcode::Mov);
            for operand in moves.filter_map(|instruction| instruction.operands.get(1)) {
                if let Operand::Name(name) = operand {
                    note(module, name);
                }
            }
        }
        for &(module, variable) in &self.variables {
            let mut open = Vec::from_iter(&variable.initializer);
            while let Some(initializer) = open.pop() {
                match initializer {
                    gpu_sync_ptx::Initializer::Address { name, .. } => note(module, name),
                    gpu_sync_ptx::Initializer::List(elements) => open.extend(elements),
                    gpu_sync_ptx::Initializer::Literal(_) => {}
                }
            }
        }
        found
    }
}
