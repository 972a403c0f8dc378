//! Prints a syntax tree as PTX.

use std::fmt::{Display, Formatter, Result};

use crate::{
    Directive, Function, Guard, Initializer, Instruction, Item, Literal, Location, Modifier,
    Module, Operand, Position, Statement, Variable,
};

/// Prints its elements with commas between them.
struct Commas<'a, T>(&'a [T]);

impl<T: Display> Display for Commas<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (index, element) in self.0.iter().enumerate() {
            write!(f, "{}{element}", if index == 0 { "" } else { ", " })?;
        }
        Ok(())
    }
}

/// Prints a value, if there is one, between two texts.
fn optional(
    f: &mut Formatter<'_>,
    before: &str,
    value: Option<impl Display>,
    after: &str,
) -> Result {
    value.map_or(Ok(()), |value| write!(f, "{before}{value}{after}"))
}

fn pragma(f: &mut Formatter<'_>, texts: &[String]) -> Result {
    let quoted = Vec::from_iter(texts.iter().map(|text| format!("\"{text}\"")));
    write!(f, ".pragma {};", Commas(&quoted))
}

fn signature(f: &mut Formatter<'_>, function: &Function, name: &str) -> Result {
    if !function.results.is_empty() {
        write!(f, "({}) ", Commas(&function.results))?;
    }
    write!(f, "{name}({})", Commas(&function.parameters))?;
    function.directives.iter().try_for_each(|directive| write!(f, "\n{directive}"))
}

fn block(f: &mut Formatter<'_>, statements: &[Statement]) -> Result {
    writeln!(f, "{{")?;
    for statement in statements {
        let indent = if matches!(statement, Statement::Label(_)) { "" } else { "\t" };
        writeln!(f, "{indent}{statement}")?;
    }
    write!(f, "}}")
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (major, minor) = self.version;
        writeln!(f, ".version {major}.{minor}\n.target {}", Commas(&self.target))?;
        optional(f, ".address_size ", self.address_size, "\n")?;
        self.items.iter().try_for_each(|item| writeln!(f, "{item}"))
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::Function(function) => function.fmt(f),
            Self::Alias(name, function) => write!(f, ".alias {name}, {function};"),
            Self::File(index, path) => write!(f, ".file {index} \"{path}\""),
            Self::Section(name, text) => write!(f, ".section .{name} {{{text}}}"),
            Self::Pragma(texts) => pragma(f, texts),
        }
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        optional(f, ".", self.linkage, " ")?;
        f.write_str(if self.is_kernel { ".entry " } else { ".func " })?;
        signature(f, self, &self.name)?;
        match &self.body {
            Some(body) => writeln!(f).and_then(|()| block(f, body)),
            None => write!(f, ";"),
        }
    }
}

impl Display for Directive {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Numbers(name, numbers) => write!(f, ".{name} {}", Commas(numbers)),
            Self::Pragma(texts) => pragma(f, texts),
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Instruction(instruction) => instruction.fmt(f),
            Self::Label(name) => write!(f, "{name}:"),
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::Block(statements) => block(f, statements),
            Self::Location(location) => location.fmt(f),
            Self::BranchTargets(name, to) => write!(f, "{name}: .branchtargets {};", Commas(to)),
            Self::CallTargets(name, to) => write!(f, "{name}: .calltargets {};", Commas(to)),
            Self::CallPrototype(prototype) => {
                write!(f, "{}: .callprototype ", prototype.name)?;
                signature(f, prototype, "_")?;
                write!(f, ";")
            }
            Self::Pragma(texts) => pragma(f, texts),
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let numbers = |Position { file, line, column }| format!("{file} {line} {column}");
        write!(f, ".loc {}", numbers(self.position))?;
        self.inlined_at.as_ref().map_or(Ok(()), |(label, call)| {
            write!(f, ", function_name {label}, inlined_at {}", numbers(*call))
        })
    }
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        optional(f, ".", self.linkage, " ")?;
        write!(f, ".{}", self.space)?;
        optional(f, " .attribute(", self.attribute.as_ref(), ")")?;
        optional(f, " .align ", self.alignment, "")?;
        optional(f, " .v", self.vector, "")?;
        write!(f, " .{}", self.element)?;
        if let Some((space, alignment)) = self.pointee {
            write!(f, " .ptr")?;
            optional(f, " .", space, "")?;
            optional(f, " .align ", alignment, "")?;
        }
        write!(f, " {}", self.name)?;
        optional(f, "<", self.count, ">")?;
        for length in &self.dimensions {
            length.map_or_else(|| "[]".to_owned(), |length| format!("[{length}]")).fmt(f)?;
        }
        optional(f, " = ", self.initializer.as_ref(), "")
    }
}

impl Display for Initializer {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Literal(literal) => literal.fmt(f),
            Self::List(elements) => write!(f, "{{{}}}", Commas(elements)),
            Self::Address { name, offset, is_generic, mask } => {
                let mut text = if *is_generic { format!("generic({name})") } else { name.clone() };
                if *offset != 0 {
                    text += &format!("+{offset}");
                }
                match mask {
                    Some(mask) => write!(f, "{mask:#X}({text})"),
                    None => text.fmt(f),
                }
            }
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(Guard { predicate, is_negated }) = &self.guard {
            write!(f, "@{}{predicate} ", if *is_negated { "!" } else { "" })?;
        }
        write!(f, "{}", self.opcode)?;
        self.modifiers.iter().try_for_each(|modifier| write!(f, ".{modifier}"))?;
        let space = if self.operands.is_empty() { "" } else { " " };
        write!(f, "{space}{};", Commas(&self.operands))
    }
}

impl Display for Modifier {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Type(word) => word.fmt(f),
            Self::Space(word) => word.fmt(f),
            Self::Scope(word) => word.fmt(f),
            Self::Semantics(word) => word.fmt(f),
            Self::Other(word) => word.fmt(f),
        }
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Integer(value) => value.fmt(f),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Offset(name, offset) => write!(f, "{name}+{offset}"),
            Self::Not(name) => write!(f, "!{name}"),
            Self::Pair(first, second) => write!(f, "{first}|{second}"),
            Self::Literal(literal) => literal.fmt(f),
            Self::Address(parts) => write!(f, "[{}]", Commas(parts)),
            Self::Vector(parts) => write!(f, "{{{}}}", Commas(parts)),
            Self::List(parts) => write!(f, "({})", Commas(parts)),
        }
    }
}
