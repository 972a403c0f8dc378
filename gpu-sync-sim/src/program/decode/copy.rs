//! Asynchronous copies.

use gpu_sync_ptx::{Opcode, Operand, Space, Type};

use super::operands::invalid;
use super::{Decoded, Decoder, Undecoded, compute};
use crate::program::arithmetic::Update;
use crate::program::operation::{
    AsyncCopy, CopyCompletion, CopyGroup, CopySide, Kind, Mbarrier, MbarrierAction,
};

const COMPLETES_ON_MBARRIER: &str = "mbarrier::complete_tx::bytes";

impl Decoder<'_, '_> {
    pub(super) fn async_copy(&mut self) -> Decoded {
        self.modifiers.required(&["async"])?;
        self.modifiers.drop_cache_hints();
        let group = if self.modifiers.take("bulk") { CopyGroup::Bulk } else { CopyGroup::Plain };
        match self.modifiers.one_of(&[
            "commit_group",
            "wait_group",
            "wait_all",
            "prefetch",
            "mbarrier",
        ]) {
            Some("commit_group") => Ok(Kind::Commit(group)),
            Some("wait_group") => {
                self.modifiers.take("read");
                Ok(Kind::WaitForGroups(group, self.immediate(0)? as u32))
            }
            Some("wait_all") => {
                self.emit(Kind::Commit(group));
                Ok(Kind::WaitForGroups(group, 0))
            }
            Some("prefetch") => Ok(self.nothing()),
            Some(_) => {
                self.modifiers.required(&["arrive"])?;
                self.modifiers.next_type()?;
                let action =
                    MbarrierAction::ArriveAfterCopies { counts: self.modifiers.take("noinc") };
                let space = self.modifiers.space();
                Ok(Kind::Mbarrier(Box::new(Mbarrier { address: self.address(0, space)?, action })))
            }
            None if group == CopyGroup::Bulk => self.bulk_copy(),
            None => self.plain_copy(),
        }
    }

    fn plain_copy(&mut self) -> Decoded {
        let spaces = [self.modifiers.space(), self.modifiers.space()];
        let size = self.source(2, Type::U32)?;
        let has_policy = self.flat.instruction.modifiers.contains(&"L2::cache_hint".into());
        let source_size = match (self.operand(3), self.predicate(3)) {
            _ if self.operand_count() <= 3 + usize::from(has_policy) => size,
            (Ok(Operand::Name(_) | Operand::Not(_)), Ok(is_ignored)) => self.scratch(|target| {
                compute(move |registers, lanes| {
                    let ignored = registers.lanes(is_ignored);
                    registers.map(target, [size], lanes, |[size], lane| {
                        size * u64::from(!ignored >> lane & 1)
                    });
                })
            })?,
            _ => self.source(3, Type::U32)?,
        };
        Ok(Kind::Copy(Box::new(AsyncCopy {
            target: CopySide::Memory(self.address(0, spaces[0])?, Some(size)),
            source: CopySide::Memory(self.address(1, spaces[1])?, Some(source_size)),
            completion: CopyCompletion::Group(CopyGroup::Plain),
            update: None,
            multicast: None,
        })))
    }

    fn bulk_copy(&mut self) -> Decoded {
        let is_tensor = self.modifiers.take("tensor");
        if is_tensor {
            self.modifiers.required(&["1d", "2d", "3d", "4d", "5d"])?;
            self.modifiers.take("tile");
        }
        let update = match self.modifiers.take("reduce") {
            // The tensor map has the type.
            true if is_tensor => Some(Update::decode_as(&mut self.modifiers, Type::U32)?),
            true => Some(Update::decode(&mut self.modifiers)?),
            false => None,
        };
        let spaces = [self.modifiers.space(), self.modifiers.space()];
        let has_mbarrier =
            self.modifiers.required(&[COMPLETES_ON_MBARRIER, "bulk_group"])? != "bulk_group";
        let is_multicast = self.modifiers.take("multicast::cluster");
        let size = (!is_tensor).then(|| self.source(2, Type::U32)).transpose()?;
        let mut side = |index: usize| match spaces[index] {
            Some(Space::Global) if is_tensor => self.tile(index),
            space => Ok(CopySide::Memory(self.address(index, space)?, size)),
        };
        let target = side(0)?;
        let source = side(1)?;
        let next = if is_tensor { 2 } else { 3 };
        let completion = match has_mbarrier {
            true => CopyCompletion::Mbarrier(self.address(next, spaces[0])?),
            false => CopyCompletion::Group(CopyGroup::Bulk),
        };
        let multicast = is_multicast.then(|| self.source(next + 1, Type::U16)).transpose()?;
        Ok(Kind::Copy(Box::new(AsyncCopy { target, source, completion, update, multicast })))
    }

    fn tile(&mut self, index: usize) -> Decoded<CopySide> {
        let Operand::Address(parts) = self.operand(index)? else { return Err(Undecoded::Form) };
        let [_, coordinates] = &parts[..] else { return Err(invalid("a tile needs coordinates")) };
        let coordinates =
            self.elements(coordinates, |decoder, element| decoder.source_of(element, Type::S32))?;
        Ok(CopySide::Tile(self.address(index, None)?, coordinates))
    }

    /// `st.async` and `red.async`.
    pub(super) fn async_store(&mut self) -> Decoded {
        self.modifiers.required(&[COMPLETES_ON_MBARRIER])?;
        self.modifiers.semantics();
        self.modifiers.scope();
        self.modifiers.vector();
        let space = self.modifiers.space();
        let update = (self.opcode() == Opcode::Red)
            .then(|| Update::decode(&mut self.modifiers))
            .transpose()?;
        let of = update.map_or_else(
            || self.modifiers.type_if(|of| matches!(of.bits(), 32 | 64)),
            |update| Ok(update.of),
        )?;
        Ok(Kind::Copy(Box::new(AsyncCopy {
            target: CopySide::Memory(self.address(0, space)?, None),
            source: CopySide::Registers(self.sources(1, of)?, of),
            completion: CopyCompletion::Mbarrier(self.address(2, space)?),
            update,
            multicast: None,
        })))
    }
}
