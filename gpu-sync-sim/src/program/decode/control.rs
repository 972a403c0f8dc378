//! Branches, calls, and the other instructions that change what runs next.

use gpu_sync_ptx::{Opcode, Operand, Type};

use super::operands::invalid;
use super::{Decoded, Decoder, Undecoded};
use crate::program::Definition;
use crate::program::names::Meaning;
use crate::program::operation::{Builtin, Call, Callee, Kind, Slot};

impl Decoder<'_, '_> {
    pub(super) fn control(&mut self) -> Decoded {
        self.modifiers.take("uni");
        Ok(match self.opcode() {
            Opcode::Bra => match self.named(0)? {
                Meaning::Label(label) => Kind::Branch(label as u32),
                _ => return Err(invalid("the target is not a label")),
            },
            Opcode::Brx => {
                self.modifiers.required(&["idx"])?;
                let Meaning::BranchTable(table) = self.named(1)? else {
                    return Err(invalid("the targets are not a list of labels"));
                };
                let labels =
                    self.function.flat.branch_tables[table].iter().map(|&label| label as u32);
                Kind::BranchTable(self.source(0, Type::U32)?, labels.collect())
            }
            Opcode::Call => Kind::Call(Box::new(self.call()?)),
            Opcode::Ret => Kind::Return,
            Opcode::Exit => Kind::Exit,
            Opcode::Nanosleep => self.modifiers.next_type().map(|_| Kind::Sleep)?,
            Opcode::Griddepcontrol => {
                match self.modifiers.required(&["wait", "launch_dependents"])? {
                    "wait" => Kind::WaitForPredecessor,
                    _ => Kind::ReleaseDependents,
                }
            }
            _ => Kind::Trap,
        })
    }

    fn named(&self, index: usize) -> Decoded<Meaning<'_>> {
        match self.operand(index)? {
            Operand::Name(name) => self.meaning(name),
            _ => Err(invalid("an operand must be a name")),
        }
    }

    fn call(&mut self) -> Decoded<Call> {
        let has_results = matches!(self.operand(0)?, Operand::List(_));
        let position = usize::from(has_results);
        let callee = match (self.named(position)?, self.operand(position)?) {
            (Meaning::Symbol(Definition::External), Operand::Name(name)) => {
                Callee::Builtin(self.builtin(name)?)
            }
            _ => Callee::At(self.source(position, Type::U64)?),
        };
        Ok(Call {
            callee,
            results: if has_results { self.slots(0, false)? } else { Vec::new() },
            arguments: self.slots(position + 1, true)?,
            frame_bytes: self.function.flat.frame_bytes,
        })
    }

    fn slots(&mut self, index: usize, allows_literals: bool) -> Decoded<Vec<Slot>> {
        let Ok(Operand::List(elements)) = self.operand(index) else { return Ok(Vec::new()) };
        let slot = |element: &Operand| match element {
            Operand::Name(name) => self.function.slot(&self.meaning(name)?).ok_or(Undecoded::Form),
            _ if allows_literals => self.source_of(element, Type::B64).map(Slot::Register),
            _ => Err(invalid("a result must be a name")),
        };
        elements.iter().map(slot).collect()
    }

    fn builtin(&mut self, name: &str) -> Decoded<Builtin> {
        use Builtin::*;
        let builtin = match name {
            "vprintf" => Printf,
            "__assertfail" => AssertFail,
            "malloc" => Malloc,
            "free" => Free,
            "cudaGraphSetConditional" => SetCondition,
            "__cudaCDP2GetParameterBufferV2" => GetParameterBuffer,
            "__cudaCDP2LaunchDeviceV2" | "__cudaCDP2LaunchDeviceV2_ptsz" => LaunchChild,
            "__cudaCDP2GetLastError" => GetLastError,
            "__cudaCDP2PeekAtLastError" => PeekAtLastError,
            "__cudaCDP2StreamCreateWithFlags" => CreateStream,
            "__cudaCDP2StreamDestroy" => DestroyStream,
            _ => return Err(Undecoded::Name(name.into())),
        };
        self.output.makes_syscalls |= matches!(builtin, Printf | AssertFail | Malloc | Free);
        self.output.launches_children |= builtin == LaunchChild;
        Ok(builtin)
    }
}
