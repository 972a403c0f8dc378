//! Makes [`Operation`]s of a function's instructions.
//!
//! Each decoder takes the modifiers that it understands. If any is left, the instruction is one
//! that the simulator lacks, and fails only when a thread reaches it.

mod control;
mod copy;
mod memory;
mod modifiers;
mod operands;
mod swapped;
mod sync;
mod warp;

use std::collections::HashMap;
use std::ops::Range;

use gpu_sync_ptx::Opcode;

pub(super) use self::modifiers::Modifiers;
use self::swapped::SwappedAddresses;
use super::compile::SharedLayout;
use super::names::{FlatFunction, FlatInstruction, Meaning};
use super::operation::{Kind, Operation};
use super::{Function, Invalid, Line, Predicate, Register, Registers, allocation, arithmetic};
use crate::base::lanes::Lanes;

/// Why an instruction has no operation.
#[derive(Debug)]
pub(super) enum Undecoded {
    /// The simulator lacks this form of the instruction.
    Form,
    /// The simulator lacks this function, variable or register.
    Name(String),
    /// The PTX is wrong.
    Invalid(String),
}

pub(super) type Decoded<T = Kind> = Result<T, Undecoded>;

/// A program, as far as it has been decoded.
pub(super) struct Output<'a> {
    parameters: &'a [Range<u32>],
    shared: &'a SharedLayout,
    pub(super) operations: Vec<Operation>,
    pub(super) lines: Vec<Line>,
    pub(super) constants: Vec<u64>,
    constant_indices: HashMap<u64, u32>,
    pub(super) rows: u32,
    pub(super) predicates: u32,
    pub(super) polls: u32,
    pub(super) barriers: u32,
    pub(super) makes_syscalls: bool,
    pub(super) launches_children: bool,
}

impl<'a> Output<'a> {
    pub(super) fn new(parameters: &'a [Range<u32>], shared: &'a SharedLayout) -> Self {
        Self {
            parameters,
            shared,
            operations: Vec::new(),
            lines: Vec::new(),
            constants: Vec::new(),
            constant_indices: HashMap::new(),
            rows: Register::FIRST_FREE,
            predicates: Predicate::FIRST_FREE,
            polls: 0,
            barriers: 0,
            makes_syscalls: false,
            launches_children: false,
        }
    }

    fn push(&mut self, guard: Predicate, kind: Kind, line: Line) {
        self.operations.push(Operation { guard, kind });
        self.lines.push(line);
    }
}

/// What the instructions of one function share.
struct Layout<'a> {
    flat: &'a FlatFunction<'a>,
    is_kernel: bool,
    /// The row of each virtual register.
    rows: Vec<Register>,
    /// How often each virtual register is named.
    mentions: Vec<u32>,
    swapped: SwappedAddresses<'a>,
    first_predicate: u32,
}

/// Decodes one instruction.
pub(super) struct Decoder<'a, 'b> {
    output: &'a mut Output<'b>,
    function: &'a Layout<'a>,
    flat: &'a FlatInstruction<'a>,
    pub(super) modifiers: Modifiers<'a>,
    guard: Predicate,
    next_scratch: u32,
}

pub(super) fn function(
    output: &mut Output<'_>,
    flat: &FlatFunction<'_>,
    is_kernel: bool,
) -> Result<Function, Invalid> {
    let (rows, row_count) = allocation::allocate(flat);
    let first_row = output.rows;
    let rows = rows.into_iter().map(|row| Register(first_row + row)).collect();
    let mentions = allocation::count_mentions(flat);
    let swapped = SwappedAddresses::of(flat);
    let layout =
        Layout { flat, is_kernel, rows, mentions, swapped, first_predicate: output.predicates };
    output.rows += row_count;
    output.predicates += flat.predicates;

    let start = output.operations.len();
    let mut starts = Vec::new();
    for instruction in &flat.instructions {
        starts.push(output.operations.len() as u32);
        decode(output, &layout, instruction)?;
    }
    starts.push(output.operations.len() as u32);
    let last_line = output.lines.last().cloned().unwrap_or(Line::Ptx(1));
    output.push(Predicate::TRUE, Kind::Return, last_line);

    // Until now, a branch has held the index of its label.
    let resolve = |label: &mut u32| *label = starts[flat.labels[*label as usize]];
    for operation in &mut output.operations[start..] {
        match &mut operation.kind {
            Kind::Branch(label) => resolve(label),
            Kind::BranchTable(_, labels) => labels.iter_mut().for_each(resolve),
            _ => {}
        }
    }
    let slots = |meanings: &[Meaning<'_>]| {
        meanings.iter().filter_map(|meaning| layout.slot(meaning)).collect()
    };
    Ok(Function {
        start: start as u32,
        frame_bytes: flat.frame_bytes,
        frame_alignment: flat.frame_alignment,
        parameters: slots(&flat.parameters),
        results: slots(&flat.results),
        rows: first_row..output.rows,
        predicates: layout.first_predicate..output.predicates,
    })
}

fn decode(
    output: &mut Output<'_>,
    function: &Layout<'_>,
    flat: &FlatInstruction<'_>,
) -> Result<(), Invalid> {
    let instruction = flat.instruction;
    let start = output.operations.len();
    let mut decoder = Decoder {
        output,
        function,
        flat,
        modifiers: Modifiers::of(instruction),
        guard: Predicate::TRUE,
        next_scratch: Register::FIRST_SCRATCH,
    };
    let decoded = decoder.guarded_instruction();
    let guard = decoder.guard;
    let kind = decoded.or_else(|undecoded| {
        output.operations.truncate(start);
        output.lines.truncate(start);
        let lacking = match undecoded {
            Undecoded::Form => instruction.mnemonic(),
            Undecoded::Name(name) => name,
            Undecoded::Invalid(reason) => {
                let message = format!("in `{}`, {reason}", instruction.mnemonic());
                return Err(Invalid { line: instruction.line, message });
            }
        };
        Ok(Kind::Unsupported(lacking.into()))
    })?;
    output.push(guard, kind, flat.line.clone());
    Ok(())
}

impl Decoder<'_, '_> {
    fn guarded_instruction(&mut self) -> Decoded {
        if let Some(guard) = &self.flat.instruction.guard {
            self.guard = self.predicate_named(&guard.predicate)?.negated_if(guard.is_negated);
        }
        let kind = match self.instruction() {
            // The operands may be right for a form that the simulator lacks.
            Err(Undecoded::Invalid(_)) if !self.modifiers.is_empty() => Err(Undecoded::Form),
            decoded => decoded,
        }?;
        if self.modifiers.is_empty() { Ok(kind) } else { Err(Undecoded::Form) }
    }

    fn instruction(&mut self) -> Decoded {
        use Opcode::*;
        match self.opcode() {
            Bra | Brx | Call | Ret | Exit | Trap | Brkpt | Nanosleep | Griddepcontrol => {
                self.control()
            }
            Ld | Ldu => self.load(),
            St | Red if self.modifiers.take("async") => self.async_store(),
            St => self.store(),
            Atom | Red => self.atomic(),
            Fence | Membar => self.fence(),
            Cvta | Isspacep | Mapa | Getctarank => self.address_conversion(),
            Bar | Barrier => self.barrier(),
            Mbarrier => self.mbarrier(),
            Shfl | Vote | Match | Redux | Elect | Ldmatrix | Stmatrix | Movmatrix | Mma => {
                self.collective()
            }
            Cp => self.async_copy(),
            // These affect only speed.
            Prefetch | Prefetchu | Applypriority | Setmaxnreg | Pmevent | Createpolicy => {
                Ok(self.nothing())
            }
            _ => arithmetic::decode(self),
        }
    }

    pub(super) fn opcode(&self) -> Opcode {
        self.flat.instruction.opcode.clone()
    }

    /// An operation with no effect, whatever the modifiers.
    fn nothing(&mut self) -> Kind {
        self.modifiers.clear();
        compute(|_, _| {})
    }

    /// Adds an operation ahead of the instruction's last.
    pub(super) fn emit(&mut self, kind: Kind) {
        self.output.push(self.guard, kind, self.flat.line.clone());
    }

    fn new_poll(&mut self) -> u32 {
        self.output.polls += 1;
        self.output.polls - 1
    }
}

pub(super) fn compute(closure: impl Fn(&mut Registers, Lanes) + Send + Sync + 'static) -> Kind {
    Kind::Compute(Box::new(closure))
}
