//! The registers of a flat function, and the moving of inlined calls' parameters into some more.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::{Instruction, Modifier, Opcode, Operand, Space, Statement, Type, Variable};

/// The bits in each register that is no vector, by its name or its stem.
pub(super) struct Widths(HashMap<String, u32>);

impl Widths {
    pub(super) fn of<'a>(statements: impl IntoIterator<Item = &'a Statement>) -> Self {
        let widths = statements.into_iter().filter_map(|statement| match statement {
            Statement::Variable(variable)
                if variable.space == Space::Reg && variable.vector.is_none() =>
            {
                Some((variable.name.clone(), variable.element.bits()))
            }
            _ => None,
        });
        Self(widths.collect())
    }

    pub(super) fn bits_of(&self, name: &str) -> Option<u32> {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        self.0.get(name).or_else(|| self.0.get(stem)).copied()
    }
}

/// Once a call is inlined, its `parameters` cannot stay in the parameter space. One that is only
/// ever copied whole becomes a register, so that the search for waits can follow its value. Any
/// other moves to local memory.
pub(super) fn move_parameters(body: &mut [Statement], parameters: &HashSet<String>) {
    let widths = Widths::of(&*body);
    let mut scalars = BTreeMap::new();
    for statement in &*body {
        match statement {
            Statement::Variable(variable)
                if parameters.contains(&variable.name) && is_scalar(variable) =>
            {
                scalars.insert(variable.name.clone(), variable.element);
            }
            Statement::Instruction(instruction) => {
                let copied = whole_copy(instruction, &widths);
                for operand in &instruction.operands {
                    operand.for_each_name(&mut |name| {
                        if scalars
                            .get(name)
                            .is_some_and(|of_type| copied != Some((name, of_type.bits())))
                        {
                            scalars.remove(name);
                        }
                    });
                }
            }
            _ => {}
        }
    }
    for statement in body {
        match statement {
            Statement::Variable(variable) if scalars.contains_key(&variable.name) => {
                (variable.space, variable.alignment) = (Space::Reg, None);
            }
            Statement::Variable(variable) if parameters.contains(&variable.name) => {
                variable.space = Space::Local
            }
            Statement::Instruction(access) => match access.address() {
                Some((name, _)) if scalars.contains_key(name) => {
                    *access = as_move(access, name, scalars[name])
                }
                Some((name, _)) if parameters.contains(name) => move_to_local(access),
                _ => {}
            },
            _ => {}
        }
    }
}

pub(super) fn move_to_local(access: &mut Instruction) {
    for modifier in &mut access.modifiers {
        if matches!(modifier, Modifier::Space(Space::Param | Space::ParamFunc)) {
            *modifier = Space::Local.into();
        }
    }
}

fn is_scalar(variable: &Variable) -> bool {
    matches!(variable.element, Type::B32 | Type::B64)
        && variable.dimensions.is_empty()
        && variable.vector.is_none()
}

/// If it loads or stores a whole register at the start of a variable, that variable and the bits.
fn whole_copy<'a>(access: &'a Instruction, widths: &Widths) -> Option<(&'a str, u32)> {
    let bits = access.first_type()?.bits();
    let is_whole = match (&access.opcode, &access.operands[..]) {
        (Opcode::Ld, [Operand::Name(value), _]) | (Opcode::St, [_, Operand::Name(value)]) => {
            widths.bits_of(value) == Some(bits)
        }
        (Opcode::St, [_, Operand::Literal(_)]) => true,
        _ => false,
    };
    access.address().filter(|&(_, offset)| is_whole && offset == 0).map(|(name, _)| (name, bits))
}

fn as_move(access: &Instruction, register: &str, of_type: Type) -> Instruction {
    let in_place = |operand: &Operand| match operand {
        Operand::Address(_) => Operand::Name(register.into()),
        value => value.clone(),
    };
    let modifiers = vec![Modifier::Type(access.first_type().unwrap_or(of_type))];
    Instruction {
        opcode: Opcode::Mov,
        modifiers,
        operands: access.operands.iter().map(in_place).collect(),
        ..access.clone()
    }
}
