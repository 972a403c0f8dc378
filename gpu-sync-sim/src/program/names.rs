//! Flattens a function's blocks, and looks up each name that its instructions use.

use std::collections::HashMap;

use gpu_sync_ptx::{Function, Instruction, SourceLines, Space, Statement, Type, Variable};

use super::{Definition, Invalid, Line, Symbols};

/// The local memory that a thread can have, as on a GPU.
pub(crate) const MAX_STACK_BYTES: u32 = 512 << 10;

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning<'a> {
    /// A virtual register, by its index in the function. One of 128 bits has the next index too.
    Register {
        index: usize,
        is_wide: bool,
    },
    /// By its index in the function.
    Predicate(u32),
    /// A local variable, or a parameter of a function or a call.
    Frame {
        offset: u32,
        bytes: u32,
    },
    /// One of the kernel's own parameters, by its index.
    Parameter(usize),
    /// An index into [`FlatFunction::labels`].
    Label(usize),
    /// An index into [`FlatFunction::branch_tables`].
    BranchTable(usize),
    Symbol(Definition<'a>),
    /// Something that no instruction needs, or that the simulator lacks, such as a vector register.
    Opaque,
}

pub(super) struct FlatInstruction<'a> {
    pub(super) instruction: &'a Instruction,
    pub(super) line: Line,
    /// Each name that is declared, in the order of the operands.
    pub(super) names: Vec<(&'a str, Meaning<'a>)>,
}

#[derive(Default)]
pub(super) struct FlatFunction<'a> {
    pub(super) instructions: Vec<FlatInstruction<'a>>,
    /// The index of the instruction at each label.
    pub(super) labels: Vec<usize>,
    /// Each is a list of labels.
    pub(super) branch_tables: Vec<Vec<usize>>,
    pub(super) parameters: Vec<Meaning<'a>>,
    pub(super) results: Vec<Meaning<'a>>,
    pub(super) registers: usize,
    pub(super) predicates: u32,
    pub(super) frame_bytes: u32,
    pub(super) frame_alignment: u32,
}

/// The names that one block declares.
#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Meaning<'a>>,
    /// Declarations such as `%r<100>`, by their stem. Each register is made when it is first used.
    families: HashMap<&'a str, &'a Variable>,
}

struct Flattener<'a, 'b> {
    symbols: &'b Symbols<'a>,
    module: usize,
    lines: &'b mut SourceLines,
    line: Option<Line>,
    scopes: Vec<Scope<'a>>,
    /// The bytes of the frame that the open blocks use.
    frame_top: u32,
    flat: FlatFunction<'a>,
}

pub(super) fn flatten<'a>(
    symbols: &Symbols<'a>,
    (module, function): (usize, &'a Function),
    lines: &mut SourceLines,
) -> Result<FlatFunction<'a>, Invalid> {
    let flat = FlatFunction { frame_alignment: 16, ..FlatFunction::default() };
    let scopes = vec![Scope::default()];
    let mut flattener =
        Flattener { symbols, module, lines, line: None, scopes, frame_top: 0, flat };
    for (index, parameter) in function.parameters.iter().enumerate() {
        let meaning = match function.is_kernel {
            true => Meaning::Parameter(index),
            false => flattener.allocate(parameter)?,
        };
        flattener.declare(&parameter.name, meaning);
        flattener.flat.parameters.push(meaning);
    }
    for result in &function.results {
        let meaning = flattener.allocate(result)?;
        flattener.declare(&result.name, meaning);
        flattener.flat.results.push(meaning);
    }
    flattener.block(function.body.as_deref().unwrap_or_default())?;
    Ok(flattener.flat)
}

impl<'a> Flattener<'a, '_> {
    fn block(&mut self, statements: &'a [Statement]) -> Result<(), Invalid> {
        let frame_top = self.frame_top;
        self.scopes.push(Scope::default());
        // A branch may come before its label.
        let mut next_label = self.flat.labels.len();
        for statement in statements {
            if let Statement::Label(name) = statement {
                self.declare(name, Meaning::Label(self.flat.labels.len()));
                self.flat.labels.push(0);
            }
        }
        for statement in statements {
            if let Statement::BranchTargets(name, labels) = statement {
                self.branch_table(name, labels);
            }
        }
        for statement in statements {
            match statement {
                Statement::Instruction(instruction) => self.instruction(instruction),
                Statement::Label(_) => {
                    self.flat.labels[next_label] = self.flat.instructions.len();
                    next_label += 1;
                }
                Statement::Variable(variable) if variable.count.is_some() => {
                    self.innermost().families.insert(&variable.name, variable);
                }
                Statement::Variable(variable) => {
                    let meaning = self.allocate(variable)?;
                    self.declare(&variable.name, meaning);
                }
                Statement::Block(inner) => self.block(inner)?,
                Statement::Location(location) => {
                    self.line = self.lines.resolve(location).map(Line::Source).or(self.line.take());
                }
                _ => {}
            }
        }
        self.scopes.pop();
        self.frame_top = frame_top;
        Ok(())
    }

    fn branch_table(&mut self, name: &'a str, labels: &'a [String]) {
        let index = |label: &'a String| match self.find(label) {
            Some(Meaning::Label(index)) => Some(index),
            _ => None,
        };
        if let Some(table) = labels.iter().map(index).collect() {
            self.declare(name, Meaning::BranchTable(self.flat.branch_tables.len()));
            self.flat.branch_tables.push(table);
        }
    }

    fn instruction(&mut self, instruction: &'a Instruction) {
        let mut names = Vec::new();
        let mut add = |name: &'a str| {
            let vector = || {
                name.split_once('.').and_then(|(vector, _)| {
                    self.scopes.iter().rev().find_map(|scope| scope.names.get(vector))
                })
            };
            let meaning = vector().map(|_| Meaning::Opaque).or_else(|| self.find(name));
            names.extend(meaning.map(|meaning| (name, meaning)));
        };
        instruction.operands.iter().for_each(|operand| operand.for_each_name(&mut add));
        instruction.guard.iter().for_each(|guard| add(&guard.predicate));
        let line = self.line.clone().unwrap_or(Line::Ptx(instruction.line));
        self.flat.instructions.push(FlatInstruction { instruction, line, names });
    }

    fn find(&mut self, name: &'a str) -> Option<Meaning<'a>> {
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        let number = name[stem.len()..].parse::<u32>().ok();
        for depth in (0..self.scopes.len()).rev() {
            let scope = &self.scopes[depth];
            if let Some(&meaning) = scope.names.get(name) {
                return Some(meaning);
            }
            if let Some(&family) = scope.families.get(stem)
                && number.is_some_and(|number| Some(number) < family.count)
            {
                let meaning = self.new_register(family);
                self.scopes[depth].names.insert(name, meaning);
                return Some(meaning);
            }
        }
        self.symbols.find(self.module, name).map(Meaning::Symbol)
    }

    fn allocate(&mut self, variable: &'a Variable) -> Result<Meaning<'a>, Invalid> {
        match variable.space {
            Space::Shared => return Ok(Meaning::Symbol(Definition::Shared(variable))),
            Space::Local | Space::Param => {}
            _ => return Ok(self.new_register(variable)),
        }
        let alignment = variable.effective_alignment();
        let offset = u64::from(self.frame_top).next_multiple_of(alignment);
        let end = variable.bytes().and_then(|bytes| bytes.checked_add(offset));
        let Some(end) = end.filter(|&end| end.max(alignment) <= MAX_STACK_BYTES.into()) else {
            let message =
                format!("a thread has at most {} KiB of local memory", MAX_STACK_BYTES >> 10);
            return Err(Invalid { line: variable.line, message });
        };
        self.frame_top = end as u32;
        self.flat.frame_bytes = self.flat.frame_bytes.max(self.frame_top);
        self.flat.frame_alignment = self.flat.frame_alignment.max(alignment as u32);
        Ok(Meaning::Frame { offset: offset as u32, bytes: (end - offset) as u32 })
    }

    fn new_register(&mut self, variable: &Variable) -> Meaning<'a> {
        let flat = &mut self.flat;
        if variable.space != Space::Reg || variable.vector.is_some() {
            Meaning::Opaque
        } else if variable.element == Type::Pred {
            flat.predicates += 1;
            Meaning::Predicate(flat.predicates - 1)
        } else {
            let index = flat.registers;
            let is_wide = variable.element == Type::B128;
            flat.registers += 1 + usize::from(is_wide);
            Meaning::Register { index, is_wide }
        }
    }

    fn declare(&mut self, name: &'a str, meaning: Meaning<'a>) {
        self.innermost().names.insert(name, meaning);
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the function's own scope stays open")
    }
}
