//! The part of [`crate::fuzzing`] that reads images.

use super::name::{self, Name};
use super::signature::Source;
use super::{CheckedImage, Declared, Foreign, Layout, PrintfCallers};
use crate::base::abi;
use crate::kernel::pointer::VolatilePointer;
use crate::primitives::atomic::Atomic;
use crate::primitives::channel::{Receiver, Sender};
use crate::primitives::condition::Condition;
use crate::primitives::signal::Listener;
use crate::primitives::span::Span;
use crate::runtime::memory::Mapped;

/// The bytes that the driver would be given, unless they are refused.
pub fn image(bytes: &[u8]) -> Option<Vec<u8>> {
    PrintfCallers::of(bytes);
    CheckedImage::new(bytes).ok().map(|image| image.bytes().to_vec())
}

fn parameter(choice: u8) -> Declared {
    const CHOICES: &[fn(&'static str) -> Declared] = &[
        |name| Declared::passed::<u32, _>(name),
        |name| Declared::passed::<f64, _>(name),
        |name| Declared::passed::<[u8; 4000], _>(name),
        |name| Declared::passed::<Span<f32, false, false>, _>(name),
        |name| Declared::passed::<VolatilePointer<u32>, _>(name),
        |name| Declared::passed::<Span<f32, true, false>, _>(name),
        |name| Declared::passed::<Span<u8, true, true>, _>(name),
        |name| Declared::passed::<&Mapped<u32>, _>(name),
        |name| Declared::passed::<&Sender<u64>, _>(name),
        |name| Declared::passed::<&Receiver<[u32; 4]>, _>(name),
        |name| Declared::passed::<&Atomic<u32>, _>(name),
        |name| Declared::passed::<&Condition<bool>, _>(name),
        Declared::request::<u32, f32>,
        Declared::item,
        |name| Declared::passed::<&Listener, _>(name),
        |name| Declared::made_by_entry(name, "Grid"),
        |name| Declared::made_by_entry(name, "Launcher"),
    ];
    CHOICES[usize::from(choice) % CHOICES.len()]("p")
}

/// Checks that an accepted signature puts the arguments after the header, apart, and within the
/// parameter.
pub fn signature(declaration: &[u8], record: &[u8], parameter_bytes: usize) {
    let declared: Vec<_> = declaration.iter().copied().map(parameter).collect();
    let signature: abi::Signature = abi::padded(record);
    let Ok(layout) = Layout::of_entry(&declared, &signature, parameter_bytes) else { return };
    let mut end = size_of::<abi::Launch>();
    for (parameter, record) in declared.iter().zip(&signature.parameters) {
        if parameter.source != Source::Entry {
            assert!(record.offset as usize >= end);
            end = record.offset as usize + parameter.of_type.wire.size;
        }
    }
    assert!(end <= layout.bytes && layout.bytes <= abi::MAX_PARAMETER_BYTES);
    assert!(layout.offsets.iter().chain([&layout.control_offset]).all(|&offset| offset < end));
}

/// Checks that any symbol finds itself, and can be compared with any name and any declaration.
pub fn symbol(symbol: &str, wanted: &str, declaration: &[u8]) {
    let name = Name::of(symbol.into());
    assert_eq!(name::choose([&name].into_iter(), symbol), Ok(0));
    assert_eq!(name::choose([&name].into_iter(), wanted).is_ok(), name.matches(wanted));
    let declared: Vec<_> = declaration.iter().copied().map(parameter).collect();
    let ranges: Vec<_> = (0..declared.len()).map(|index| 8 * index..8 * index + 8).collect();
    let layout = Layout::of_foreign(&declared, &Foreign::default(), &ranges, &name.parameters());
    assert!(layout.ok().is_none_or(|layout| layout.offsets.len() == declared.len()));
}
