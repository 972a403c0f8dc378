//! Modules, and the declarations in them.

use crate::{Instruction, Linkage, Literal, Space, Type};

/// One PTX file. Get one with [`str::parse`], and print it with [`Display`](std::fmt::Display).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    /// The major and minor version of the PTX ISA.
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_90a` and `debug`.
    pub target: Vec<String>,
    /// The bits of an address, if the module states them.
    pub address_size: Option<u32>,
    /// All else, in order.
    pub items: Vec<Item>,
}

impl Module {
    /// The compute capability that it targets, such as 90 for `sm_90a`.
    #[must_use]
    pub fn architecture(&self) -> Option<u32> {
        let name = self.target.iter().find_map(|word| word.strip_prefix("sm_"))?;
        name.trim_end_matches(char::is_alphabetic).parse().ok()
    }

    /// Its kernels and functions, including those that it only declares.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.items.iter().filter_map(|item| match item {
            Item::Function(function) => Some(function),
            _ => None,
        })
    }

    /// The variables that it declares outside functions.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.items.iter().filter_map(|item| match item {
            Item::Variable(variable) => Some(variable),
            _ => None,
        })
    }
}

/// What stands in a module, outside any function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item {
    /// A variable.
    Variable(Variable),
    /// A kernel or a function.
    Function(Function),
    /// `.alias name, function;`
    Alias(String, String),
    /// `.file index "path"`, which a [`Position`] refers to. The path keeps its escapes.
    File(u32, String),
    /// `.section .name { text }`, which holds debugging data.
    Section(String, String),
    /// `.pragma "text", …;`
    Pragma(Vec<String>),
}

/// A kernel or a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// `None` if only its own module sees it.
    pub linkage: Option<Linkage>,
    /// It is an `.entry`, and not a `.func`.
    pub is_kernel: bool,
    /// Its symbol.
    pub name: String,
    /// What it returns.
    pub results: Vec<Variable>,
    /// What it takes.
    pub parameters: Vec<Variable>,
    /// What follows its parameters, such as its launch bounds.
    pub directives: Vec<Directive>,
    /// `None` if it is only declared.
    pub body: Option<Vec<Statement>>,
}

impl Function {
    /// The numbers of the directive with that name, such as `maxntid`.
    #[must_use]
    pub fn directive(&self, name: &str) -> Option<&[u32]> {
        self.directives.iter().find_map(|directive| match directive {
            Directive::Numbers(found, numbers) if found == name => Some(&numbers[..]),
            _ => None,
        })
    }

    /// Its statements in order. Those of a nested block follow the block.
    pub fn statements(&self) -> impl Iterator<Item = &Statement> {
        let mut open = Vec::from_iter(self.body.as_deref().map(<[Statement]>::iter));
        std::iter::from_fn(move || {
            loop {
                let Some(statement) = open.last_mut()?.next() else {
                    open.pop();
                    continue;
                };
                if let Statement::Block(inner) = statement {
                    open.push(inner.iter());
                }
                return Some(statement);
            }
        })
    }

    /// Its instructions in order, including those of nested blocks.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.statements().filter_map(|statement| match statement {
            Statement::Instruction(instruction) => Some(instruction),
            _ => None,
        })
    }
}

/// What stands between a function's parameters and its body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    /// Such as `.maxntid 128, 1, 1` or `.noreturn`. The name has no dot.
    Numbers(String, Vec<u32>),
    /// `.pragma "text", …;`
    Pragma(Vec<String>),
}

/// What stands in a function's body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Statement {
    /// An instruction.
    Instruction(Instruction),
    /// `name:`
    Label(String),
    /// A register or another variable.
    Variable(Box<Variable>),
    /// `{ … }`, whose names hide those outside.
    Block(Vec<Statement>),
    /// `.loc`, which gives the source line of the instructions that follow.
    Location(Location),
    /// `name: .branchtargets labels;`
    BranchTargets(String, Vec<String>),
    /// `name: .calltargets functions;`
    CallTargets(String, Vec<String>),
    /// `name: .callprototype …;`, as a function of that name with no body.
    CallPrototype(Box<Function>),
    /// `.pragma "text", …;`
    Pragma(Vec<String>),
}

/// A place in the source from which the PTX was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The index of an [`Item::File`].
    pub file: u32,
    /// From 1, or 0 for code that belongs to no line.
    pub line: u32,
    /// From 1, or 0.
    pub column: u32,
}

/// A `.loc` directive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// Where the code was written.
    pub position: Position,
    /// If it was inlined: the label of its function's name, with any offset, and the call's place.
    pub inlined_at: Option<(String, Position)>,
}

/// A variable, a register or a parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// `None` if only its own module sees it.
    pub linkage: Option<Linkage>,
    /// Where it lives.
    pub space: Space,
    /// The text in `.attribute(…)`, such as `.managed`.
    pub attribute: Option<String>,
    /// In bytes, if it is stated.
    pub alignment: Option<u32>,
    /// The `n` of `.vn`, if each element is a vector.
    pub vector: Option<u32>,
    /// The type of each element.
    pub element: Type,
    /// For a `.ptr` parameter, the space and the alignment of what it points to.
    pub pointee: Option<(Option<Space>, Option<u32>)>,
    /// Its name. If there is a `count`, the stem of their names.
    pub name: String,
    /// The `n` of `%r<n>`, which declares `%r0` and so on.
    pub count: Option<u32>,
    /// An array's lengths, outermost first. `[]` is `None`.
    pub dimensions: Vec<Option<u64>>,
    /// Its first value.
    pub initializer: Option<Initializer>,
    /// Its line in the PTX.
    pub line: u32,
}

impl Variable {
    /// The bytes that it takes, or `None` if that overflows. An array of no stated length is as
    /// long as its initializer, or empty.
    #[must_use]
    pub fn bytes(&self) -> Option<u64> {
        let implied = match &self.initializer {
            Some(Initializer::List(elements)) => elements.len() as u64,
            _ => 0,
        };
        let mut lengths = self.dimensions.iter().map(|length| length.unwrap_or(implied));
        lengths.try_fold(self.element_bytes(), u64::checked_mul)
    }

    /// Its stated alignment, or else that of its elements.
    #[must_use]
    pub fn effective_alignment(&self) -> u64 {
        self.alignment.map_or(self.element_bytes(), u64::from).max(1)
    }

    fn element_bytes(&self) -> u64 {
        u64::from(self.element.bytes()) * u64::from(self.vector.unwrap_or(1))
    }
}

/// The first value of a variable, or of a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Initializer {
    /// A number.
    Literal(Literal),
    /// The address of a variable or a function.
    Address {
        /// Its symbol.
        name: String,
        /// The bytes that are added.
        offset: i64,
        /// The address is generic, and not one within the variable's state space.
        is_generic: bool,
        /// If only one byte of the address is meant, the bits of that byte.
        mask: Option<u64>,
    },
    /// `{a, b}`. Elements that it leaves out are 0.
    List(Vec<Initializer>),
}
