//! Reads what each kernel takes of a real GPU from its cubin, since only ptxas decides that.

use std::collections::HashMap;

use gpu_sync::__private::Cubin;

const REGISTER_COUNT: u8 = 0x2f;
const MIN_STACK_SIZE: u8 = 0x12;
/// The format of an attribute whose header ends in the length of its value.
const SIZED: u8 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) registers: Option<u32>,
    pub(crate) stack_bytes: u32,
}

/// By symbol. The section `.nv.info` is a list of attributes, each with a header of four bytes. The
/// value of those that matter here is a symbol's index and a number.
pub(super) fn usages(cubin: &[u8]) -> Option<HashMap<&[u8], Usage>> {
    let cubin = Cubin::parse(cubin)?;
    let symbols = cubin.symbol_names()?;
    let mut usages = HashMap::<_, Usage>::new();
    let mut rest = cubin.section_named(b".nv.info")?;
    while let Some((&[format, attribute, low, high], tail)) = rest.split_first_chunk() {
        let value;
        (value, rest) = tail.split_at_checked(if format == SIZED {
            u16::from_le_bytes([low, high]).into()
        } else {
            0
        })?;
        if let (REGISTER_COUNT | MIN_STACK_SIZE, &[symbol, number]) =
            (attribute, value.as_chunks().0)
        {
            let usage =
                usages.entry(*symbols.get(u32::from_le_bytes(symbol) as usize)?).or_default();
            match (attribute, u32::from_le_bytes(number)) {
                (REGISTER_COUNT, registers) => usage.registers = Some(registers.clamp(1, 255)),
                // The size is unknown, as with recursion.
                (_, u32::MAX) => {}
                (_, bytes) => usage.stack_bytes = bytes,
            }
        }
    }
    Some(usages)
}
