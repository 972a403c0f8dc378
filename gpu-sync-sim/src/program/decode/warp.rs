//! The instructions in which the lanes of a warp exchange values.

use gpu_sync_ptx::{Opcode, Type};

use super::operands::invalid;
use super::{Decoded, Decoder, Undecoded};
use crate::base::lanes::{ALL_LANES, Lanes};
use crate::program::arithmetic::{self, Update};
use crate::program::operation::{Collective, CollectiveKind, Kind, MatrixAccess, ShuffleMode};

impl Decoder<'_, '_> {
    pub(super) fn collective(&mut self) -> Decoded {
        self.modifiers.required(&["sync"])?;
        let (members, kind) = match self.opcode() {
            Opcode::Shfl => (4, self.shuffle()?),
            Opcode::Vote => (2, self.vote()?),
            Opcode::Match => {
                let needs_all = self.modifiers.required(&["any", "all"])? == "all";
                let of = self.modifiers.type_if(|of| matches!(of, Type::B32 | Type::B64))?;
                let targets = self.target_and_predicate()?;
                (
                    2,
                    CollectiveKind::Match {
                        targets,
                        source: self.source(1, of)?,
                        bits: of.bits(),
                        needs_all,
                    },
                )
            }
            Opcode::Redux => {
                let update = Update::decode(&mut self.modifiers)?;
                if !update.of.is_integer() {
                    return Err(Undecoded::Form);
                }
                (2, CollectiveKind::Reduce(self.target(0)?, self.source(1, update.of)?, update))
            }
            Opcode::Elect => {
                let (lane, is_leader) = self.target_and_predicate()?;
                (1, CollectiveKind::Elect(lane, is_leader))
            }
            _ => return self.whole_warp(),
        };
        self.among_members(members, kind)
    }

    /// `members` is the index of the operand that holds the mask.
    pub(super) fn among_members(&mut self, members: usize, kind: CollectiveKind) -> Decoded {
        let members = self.source(members, Type::B32)?;
        let mnemonic = self.flat.instruction.mnemonic().into();
        Ok(Kind::Collective(Box::new(Collective { members, mnemonic, kind })))
    }

    fn shuffle(&mut self) -> Decoded<CollectiveKind> {
        self.modifiers.next_type()?;
        let mode = match self.modifiers.required(&["up", "down", "bfly", "idx"])? {
            "up" => ShuffleMode::Up,
            "down" => ShuffleMode::Down,
            "bfly" => ShuffleMode::Butterfly,
            _ => ShuffleMode::Index,
        };
        let sources = self.sources_of([Type::B32; 3])?;
        Ok(CollectiveKind::Shuffle { mode, targets: self.target_and_predicate()?, sources })
    }

    fn vote(&mut self) -> Decoded<CollectiveKind> {
        self.modifiers.next_type()?;
        let decide: fn(Lanes, Lanes) -> bool =
            match self.modifiers.required(&["ballot", "all", "any", "uni"])? {
                "ballot" => return Ok(CollectiveKind::Ballot(self.target(0)?, self.predicate(1)?)),
                "all" => |ayes, voters| ayes == voters,
                "any" => |ayes, _| ayes != 0,
                _ => |ayes, voters| ayes == 0 || ayes == voters,
            };
        Ok(CollectiveKind::Vote(self.target_predicate()?, self.predicate(1)?, decide))
    }

    fn whole_warp(&mut self) -> Decoded {
        self.modifiers.required(&["aligned"])?;
        let kind = match self.opcode() {
            Opcode::Mma => CollectiveKind::Aligned(arithmetic::multiply_matrices(self)?),
            Opcode::Movmatrix => CollectiveKind::Aligned(arithmetic::transpose_matrix(self)?),
            opcode => CollectiveKind::Matrices(self.matrix_access(opcode == Opcode::Stmatrix)?),
        };
        // Lanes meet only at this very instruction.
        let mnemonic = format!("{} of line {}", self.opcode(), self.flat.instruction.line).into();
        let members = self.constant(ALL_LANES.into());
        Ok(Kind::Collective(Box::new(Collective { members, mnemonic, kind })))
    }

    fn matrix_access(&mut self, is_store: bool) -> Decoded<MatrixAccess> {
        self.modifiers.required(&["m8n8"])?;
        self.modifiers.type_if(|of| of == Type::B16)?;
        let count = self.modifiers.required(&["x1", "x2", "x4"])?;
        let is_transposed = self.modifiers.take("trans");
        let space = self.modifiers.space();
        let matrices = if is_store { self.sources(1, Type::B32)? } else { self.targets(0)? };
        if format!("x{}", matrices.len()) != count {
            return Err(invalid("there must be one register for each matrix"));
        }
        let address = self.address(usize::from(!is_store), space)?;
        Ok(MatrixAccess { address, matrices, is_store, is_transposed })
    }
}
