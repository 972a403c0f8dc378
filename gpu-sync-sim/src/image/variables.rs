//! An image's variables in global and constant memory, and their first values.

use gpu_sync_ptx::{Initializer, Variable};

use crate::address_space::{MemoryKind, OwnedRegion};
use crate::program::arithmetic::literal_bits;
use crate::program::{Definition, Invalid, Symbols, window};

/// A variable's allocation is padded to its alignment, and no limit on memory counts that padding.
const MAX_ALIGNMENT: u64 = 64 << 10;

#[derive(Debug)]
pub(super) struct VariableImage {
    pub(super) symbol: String,
    bytes: u64,
    alignment: u64,
    element_bytes: usize,
    /// The elements that are not 0, each with its offset.
    elements: Vec<(u64, Element)>,
}

#[derive(Clone, Copy, Debug)]
enum Element {
    Number(u64),
    /// The bits `mask` of the address of the variable with that index, plus `offset`.
    Address {
        variable: usize,
        offset: i64,
        mask: u64,
    },
}

impl VariableImage {
    pub(super) fn zeroed(symbol: &str, bytes: u64, alignment: u64) -> Self {
        Self { symbol: symbol.into(), bytes, alignment, element_bytes: 1, elements: Vec::new() }
    }

    pub(super) fn new(
        symbols: &Symbols<'_>,
        module: usize,
        variable: &Variable,
    ) -> Result<Self, Invalid> {
        let invalid = |what: &str| Invalid {
            line: variable.line,
            message: format!("`{}` {what}", variable.name),
        };
        let bytes = variable.bytes().ok_or_else(|| invalid("is too large"))?;
        if variable.effective_alignment() > MAX_ALIGNMENT {
            return Err(invalid(&format!("is aligned to more than {} KiB", MAX_ALIGNMENT >> 10)));
        }
        let element_bytes = variable.element.bytes().min(8) as usize;
        let mut image = Self {
            element_bytes,
            ..Self::zeroed(&variable.name, bytes, variable.effective_alignment())
        };
        let lengths = Vec::from_iter(
            variable
                .dimensions
                .iter()
                .copied()
                .chain(variable.vector.map(|length| Some(length.into()))),
        );

        // Each part has its offset, its size, and the number of lists that it is in.
        let mut parts =
            Vec::from_iter(variable.initializer.iter().map(|whole| (whole, 0, bytes, 0)));
        while let Some((initializer, offset, size, depth)) = parts.pop() {
            let element = match initializer {
                Initializer::List(list) => {
                    let length =
                        lengths.get(depth).map_or(1, |length| length.unwrap_or(list.len() as u64));
                    if list.len() as u64 > length {
                        return Err(invalid("has too many initializers"));
                    }
                    let each = size / length.max(1);
                    parts.extend(
                        list.iter()
                            .zip(0..)
                            .map(|(part, index)| (part, offset + index * each, each, depth + 1)),
                    );
                    continue;
                }
                _ if size < element_bytes as u64 => {
                    return Err(invalid("has too many initializers"));
                }
                Initializer::Literal(literal) => {
                    Element::Number(literal_bits(*literal, variable.element))
                }
                Initializer::Address { name, offset, mask, .. } => {
                    let mask = mask.unwrap_or(u64::MAX);
                    match symbols.find(module, name) {
                        Some(Definition::Variable(variable)) => {
                            Element::Address { variable, offset: *offset, mask }
                        }
                        Some(Definition::Function(index)) => {
                            Element::Number(masked(window::FUNCTIONS + index as u64, mask))
                        }
                        // A use of the null pointer faults.
                        Some(_) => Element::Number(0),
                        None => {
                            return Err(invalid(&format!(
                                "refers to `{name}`, which is not declared"
                            )));
                        }
                    }
                }
            };
            if !matches!(element, Element::Number(0)) {
                image.elements.push((offset, element));
            }
        }
        Ok(image)
    }

    /// The offset and the value of each byte of the numbers that it starts with. Others are 0.
    pub(super) fn numbers(&self) -> impl Iterator<Item = (u64, u8)> {
        self.bytes_with(|_| 0)
    }

    fn bytes_with(&self, address_of: impl Fn(usize) -> u64) -> impl Iterator<Item = (u64, u8)> {
        self.elements.iter().flat_map(move |&(start, element)| {
            let value = match element {
                Element::Number(value) => value,
                Element::Address { variable, offset, mask } => {
                    masked(address_of(variable).wrapping_add_signed(offset), mask)
                }
            };
            (start..).zip(value.to_le_bytes()).take(self.element_bytes)
        })
    }
}

fn masked(address: u64, mask: u64) -> u64 {
    (address & mask).unbounded_shr(mask.trailing_zeros())
}

/// Allocates and initialises the variables, unless they take more than `limit` bytes.
pub(super) fn allocate(
    variables: &[VariableImage],
    device: u32,
    limit: usize,
) -> Option<Vec<OwnedRegion>> {
    variables.iter().try_fold(limit as u64, |left, variable| left.checked_sub(variable.bytes))?;
    let allocate = |variable: &VariableImage| {
        let is_sink = variable.symbol.contains("8gpu_sync6detail18out_of_bounds_sink");
        OwnedRegion::zeroed(
            variable.bytes as usize,
            variable.alignment as usize,
            if is_sink { MemoryKind::OutOfBoundsSink } else { MemoryKind::Variable },
            device,
        )
    };
    let regions: Vec<_> = variables.iter().map(allocate).collect::<Option<_>>()?;
    for (variable, region) in variables.iter().zip(&regions) {
        for (offset, byte) in variable.bytes_with(|index| regions[index].start as u64) {
            // SAFETY: `VariableImage::new` keeps each element within the variable, and nothing else
            // knows the region's address yet.
            unsafe { region.pointer().add(offset as usize).write(byte) };
        }
    }
    Some(regions)
}
