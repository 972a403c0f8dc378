//! Turns a kernel and the functions that matter to it into one list of statements, with no blocks.
//!
//! Every name that a body declares gets a prefix, so that added code can use it from anywhere.

use std::collections::{HashMap, HashSet};

use super::Obstacle;
use super::calls::CallGraph;
use super::registers::{move_parameters, move_to_local};
use crate::{
    Function, Guard, Instruction, Location, MAX_DEPTH, Module, Opcode, Operand, SourceLine,
    SourceLines, Space, Statement, Variable,
};

/// The most statements that inlining may add to a module.
pub(super) const MAX_INLINED: usize = 1 << 20;

/// A kernel whose body has no blocks.
pub(super) struct Flat {
    pub(super) function: Function,
    /// Where each of its instructions was written.
    pub(super) sources: Vec<Option<SourceLine>>,
    /// How many instructions have been replaced.
    lowered: usize,
}

impl Flat {
    /// Replaces each instruction for which `code_for` gives PTX. That is given the instruction's number
    /// and its source, and starts the names that it declares with `#`.
    pub(super) fn lower(
        &mut self,
        code_for: impl Fn(usize, &Instruction, Option<&SourceLine>) -> Option<String>,
    ) -> Result<(), Obstacle> {
        let mut sources = std::mem::take(&mut self.sources).into_iter().enumerate();
        let mut body = Vec::new();
        for statement in self.function.body.take().into_iter().flatten() {
            let Statement::Instruction(instruction) = &statement else {
                body.push(statement);
                continue;
            };
            let (ordinal, source) = sources.next().unwrap_or_default();
            let lowered = match code_for(ordinal, instruction, source.as_ref()) {
                Some(code) => {
                    self.lowered += 1;
                    parse_in_place_of(instruction, &code, self.lowered)?
                }
                None => vec![statement],
            };
            let instructions =
                lowered.iter().filter(|statement| matches!(statement, Statement::Instruction(_)));
            self.sources.extend(instructions.map(|_| source.clone()));
            body.extend(lowered);
        }
        self.function.body = Some(body);
        Ok(())
    }
}

/// `id` makes the code's names differ from all others.
fn parse_in_place_of(
    original: &Instruction,
    code: &str,
    id: usize,
) -> Result<Vec<Statement>, Obstacle> {
    let skip = original.guard.clone().map(|guard| {
        branch(Some(Guard { is_negated: !guard.is_negated, ..guard }), "#past", 0).to_string()
    });
    let text = format!(
        ".version 6.2 .target sm_70 .entry k() {{ {} {code} #past: }}",
        skip.unwrap_or_default()
    );
    let module: Module = text
        .replace('#', &format!("l{id}_"))
        .parse()
        .map_err(|_| format!("`{original}` is malformed"))?;
    let mut statements = Vec::from_iter(module.functions().flat_map(Function::statements).cloned());
    for statement in &mut statements {
        if let Statement::Instruction(instruction) = statement {
            instruction.line = original.line;
        }
    }
    Ok(statements)
}

/// `exit` is a function to inline although it need not be.
pub(super) fn flatten(
    kernel: &Function,
    exit: Option<&str>,
    calls: &CallGraph<'_>,
    source_lines: SourceLines,
    budget: &mut usize,
) -> Result<Flat, Obstacle> {
    *budget += kernel.statements().count();
    let mut inliner = Inliner {
        calls,
        exit,
        source_lines,
        budget,
        depth: 0,
        scopes: 0,
        stack: Vec::new(),
        statics: HashSet::new(),
        moved: HashSet::new(),
        declarations: Vec::new(),
        statements: Vec::new(),
        sources: Vec::new(),
    };
    inliner.add_block(&mut Frame::default(), kernel.body.as_deref().unwrap_or_default())?;
    let Inliner { declarations, statements, sources, moved, .. } = inliner;
    let mut body = [declarations, statements].concat();
    move_parameters(&mut body, &moved);
    Ok(Flat { function: Function { body: Some(body), ..kernel.clone() }, sources, lowered: 0 })
}

struct Inliner<'a> {
    calls: &'a CallGraph<'a>,
    exit: Option<&'a str>,
    source_lines: SourceLines,
    budget: &'a mut usize,
    /// The blocks that are open, in all frames.
    depth: usize,
    scopes: usize,
    /// The functions that are being inlined.
    stack: Vec<usize>,
    /// The variables that all calls of a function share, and that have been declared.
    statics: HashSet<String>,
    /// The parameters of the calls that have been inlined.
    moved: HashSet<String>,
    declarations: Vec<Statement>,
    statements: Vec<Statement>,
    sources: Vec<Option<SourceLine>>,
}

/// One call of a function, or the kernel.
#[derive(Default)]
struct Frame<'a> {
    /// The new names of what each open block declares.
    open: Vec<HashMap<&'a str, Renamed>>,
    blocks: usize,
    /// The label that follows the call.
    end: Option<String>,
    call_source: Option<SourceLine>,
    location: Option<(&'a Location, Option<SourceLine>)>,
}

struct Renamed {
    name: String,
    /// It stands for numbered names, as in `%r<8>`.
    is_stem: bool,
    is_parameter: bool,
}

impl Frame<'_> {
    /// What declares a name, and the rest of the name: a number, or a vector's component.
    fn declaration<'b>(&self, name: &'b str) -> Option<(&Renamed, &'b str)> {
        let whole = name.split('.').next()?;
        let stem = whole.trim_end_matches(|letter: char| letter.is_ascii_digit());
        self.open.iter().rev().find_map(|block| {
            let numbered = || Some((block.get(stem).filter(|renamed| renamed.is_stem)?, stem));
            let (renamed, declared) =
                block.get(whole).map(|renamed| (renamed, whole)).or_else(numbered)?;
            Some((renamed, &name[declared.len()..]))
        })
    }

    fn rename(&self, name: &str) -> String {
        self.declaration(name)
            .map_or_else(|| name.into(), |(renamed, rest)| [&renamed.name, rest].concat())
    }

    fn rename_all(&self, operands: &[Operand]) -> Vec<Operand> {
        let rename = |operand: &Operand| match operand {
            Operand::Name(name) => Operand::Name(self.rename(name)),
            Operand::Offset(name, offset) => Operand::Offset(self.rename(name), *offset),
            Operand::Not(name) => Operand::Not(self.rename(name)),
            Operand::Pair(first, second) => Operand::Pair(self.rename(first), self.rename(second)),
            Operand::Literal(literal) => Operand::Literal(*literal),
            Operand::Address(parts) => Operand::Address(self.rename_all(parts)),
            Operand::Vector(parts) => Operand::Vector(self.rename_all(parts)),
            Operand::List(parts) => Operand::List(self.rename_all(parts)),
        };
        operands.iter().map(rename).collect()
    }

    fn source(&self) -> Option<SourceLine> {
        let own = self.location.as_ref().and_then(|(_, source)| source.as_ref());
        match (own, &self.call_source) {
            (Some(own), Some(call)) => Some(own.inlined_at(call)),
            (own, call) => own.or(call.as_ref()).cloned(),
        }
    }
}

impl<'a> Inliner<'a> {
    fn add_block(
        &mut self,
        frame: &mut Frame<'a>,
        statements: &'a [Statement],
    ) -> Result<(), Obstacle> {
        let too_many = "its calls are too many to inline";
        *self.budget = self.budget.checked_sub(statements.len()).ok_or(too_many)?;
        self.depth =
            Some(self.depth + 1).filter(|&depth| depth <= 2 * MAX_DEPTH).ok_or(too_many)?;
        self.open(frame, statements);
        for statement in statements {
            let rename_each =
                |names: &[String]| names.iter().map(|name| frame.rename(name)).collect();
            let renamed = match statement {
                Statement::Block(inner) => {
                    self.add_block(frame, inner)?;
                    continue;
                }
                Statement::Instruction(instruction) => {
                    self.add_instruction(frame, instruction)?;
                    continue;
                }
                Statement::Variable(variable) => {
                    self.declare(Variable {
                        name: frame.rename(&variable.name),
                        ..(**variable).clone()
                    });
                    continue;
                }
                Statement::Location(location) => {
                    frame.location = Some((location, self.source_lines.resolve(location)));
                    statement.clone()
                }
                Statement::Label(name) => Statement::Label(frame.rename(name)),
                Statement::BranchTargets(name, labels) => {
                    Statement::BranchTargets(frame.rename(name), rename_each(labels))
                }
                Statement::CallTargets(name, functions) => {
                    Statement::CallTargets(frame.rename(name), functions.clone())
                }
                Statement::CallPrototype(prototype) => {
                    let name = frame.rename(&prototype.name);
                    Statement::CallPrototype(Box::new(Function { name, ..(**prototype).clone() }))
                }
                Statement::Pragma(_) => statement.clone(),
            };
            self.statements.push(renamed);
        }
        frame.open.pop();
        self.depth -= 1;
        Ok(())
    }

    /// Chooses new names for all that a block declares.
    fn open(&mut self, frame: &mut Frame<'a>, statements: &'a [Statement]) {
        self.scopes += 1;
        frame.blocks += 1;
        let of_call = format!("s{}", self.scopes);
        let of_function =
            format!("f{}b{}", self.stack.last().map_or(0, |number| number + 1), frame.blocks);
        let declared = statements.iter().filter_map(|statement| {
            let (name, variable) = match statement {
                Statement::Variable(variable) => (&variable.name, Some(&**variable)),
                Statement::CallPrototype(prototype) => (&prototype.name, None),
                Statement::Label(name)
                | Statement::BranchTargets(name, _)
                | Statement::CallTargets(name, _) => (name, None),
                _ => return None,
            };
            let prefix = if variable.is_some_and(is_static) { &of_function } else { &of_call };
            let renamed = Renamed {
                name: name
                    .strip_prefix('%')
                    .map_or_else(|| format!("{prefix}_{name}"), |rest| format!("%{prefix}r{rest}")),
                is_stem: variable.is_some_and(|variable| variable.count.is_some()),
                is_parameter: variable.is_some_and(|variable| variable.space == Space::Param),
            };
            Some((&**name, renamed))
        });
        frame.open.push(declared.collect());
    }

    fn declare(&mut self, variable: Variable) {
        if !is_static(&variable) || self.statics.insert(variable.name.clone()) {
            self.declarations.push(Statement::Variable(Box::new(variable)));
        }
    }

    fn add_instruction(
        &mut self,
        frame: &Frame<'a>,
        original: &Instruction,
    ) -> Result<(), Obstacle> {
        let guard = original
            .guard
            .as_ref()
            .map(|guard| Guard { predicate: frame.rename(&guard.predicate), ..*guard });
        let mut instruction = Instruction {
            guard,
            operands: frame.rename_all(&original.operands),
            ..original.clone()
        };
        let callee = original.callee().and_then(|name| self.calls.function(name));
        if let Some((number, callee)) = callee
            && (self.calls.must_inline(number) || self.exit == Some(&callee.name))
        {
            return self.inline(frame, &instruction, number, callee);
        }
        if let Some(end) = &frame.end {
            let is_parameter = |(name, _)| {
                frame.declaration(name).is_some_and(|(renamed, _)| renamed.is_parameter)
            };
            if instruction.opcode == Opcode::Ret {
                instruction = branch(instruction.guard, end, instruction.line);
            } else if original.address().is_some_and(|address| !is_parameter(address)) {
                // A function that reads a parameter through a pointer reads one of its own.
                move_to_local(&mut instruction);
            }
        }
        self.push(frame, instruction);
        Ok(())
    }

    fn inline(
        &mut self,
        caller: &Frame<'a>,
        call: &Instruction,
        number: usize,
        callee: &'a Function,
    ) -> Result<(), Obstacle> {
        if self.stack.contains(&number) {
            return Err(format!("`{}` synchronises, and is recursive", callee.name));
        }
        let formal = Vec::from_iter(callee.results.iter().chain(&callee.parameters));
        let mut actual = Vec::new();
        for list in call.operands.iter().filter(|operand| matches!(operand, Operand::List(_))) {
            list.for_each_name(&mut |name| actual.push(name.to_owned()));
        }
        if actual.len() != formal.len()
            || formal.iter().any(|parameter| parameter.space != Space::Param)
        {
            return Err(format!(
                "`{}` synchronises, and takes its arguments in registers",
                callee.name
            ));
        }
        self.moved.extend(actual.iter().cloned());
        let renamed =
            actual.into_iter().map(|name| Renamed { name, is_stem: false, is_parameter: true });
        let parameters = formal.iter().map(|parameter| &*parameter.name).zip(renamed).collect();

        self.scopes += 1;
        let end = format!("s{}_end", self.scopes);
        if let Some(guard) = call.guard.clone() {
            self.push(
                caller,
                branch(Some(Guard { is_negated: !guard.is_negated, ..guard }), &end, call.line),
            );
        }
        let mut frame = Frame {
            open: vec![parameters],
            end: Some(end.clone()),
            call_source: caller.source(),
            ..Frame::default()
        };
        self.stack.push(number);
        self.add_block(&mut frame, callee.body.as_deref().unwrap_or_default())?;
        self.stack.pop();
        self.statements.push(Statement::Label(end));
        self.statements.extend(
            caller.location.as_ref().map(|&(location, _)| Statement::Location(location.clone())),
        );
        Ok(())
    }

    fn push(&mut self, frame: &Frame<'_>, instruction: Instruction) {
        self.statements.push(Statement::Instruction(instruction));
        self.sources.push(frame.source());
    }
}

fn is_static(variable: &Variable) -> bool {
    !matches!(variable.space, Space::Reg | Space::Local | Space::Param)
}

pub(super) fn branch(guard: Option<Guard>, label: &str, line: u32) -> Instruction {
    Instruction {
        guard,
        opcode: Opcode::Bra,
        modifiers: Vec::new(),
        operands: vec![Operand::Name(label.into())],
        line,
    }
}
