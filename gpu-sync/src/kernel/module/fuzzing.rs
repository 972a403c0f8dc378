//! The part of [`crate::fuzzing`] that reads images.

use super::name::{self, Name};
use super::signature::Type;
use super::{CheckedImage, Foreign, Layout, Parameter, Printers};
use crate::base::abi;

/// The bytes that the driver would be given, unless they are refused.
pub fn image(bytes: &[u8]) -> Option<Vec<u8>> {
    Printers::of(bytes);
    CheckedImage::new(bytes).ok().map(|it| it.bytes().to_vec())
}

fn parameter(choice: u8) -> Parameter {
    const CHOICES: &[fn(&'static str) -> Parameter] = &[
        Parameter::value::<u32, _>,
        Parameter::value::<f64, _>,
        Parameter::value::<[u8; 4000], _>,
        Parameter::pointer::<f32>,
        Parameter::volatile::<u32>,
        Parameter::span::<f32>,
        Parameter::mutable_span::<u8>,
        Parameter::mapped::<u32>,
        Parameter::sender::<u64>,
        Parameter::receiver::<[u32; 4]>,
        Parameter::atomic::<u32>,
        Parameter::condition::<bool>,
        Parameter::request::<u32, f32>,
        Parameter::item,
        Parameter::listener,
        Parameter::grid,
        Parameter::launcher,
    ];
    CHOICES[usize::from(choice) % CHOICES.len()]("p")
}

/// A record that is accepted puts the arguments after the header, apart, and within the parameter.
pub fn signature(declaration: &[u8], record: &[u8], parameter_bytes: usize) {
    let declared: Vec<_> = declaration.iter().copied().map(parameter).collect();
    let signature: abi::Signature = abi::padded(record);
    let Ok(layout) = Layout::of_entry(&declared, &signature, parameter_bytes) else { return };
    let mut end = size_of::<abi::Launch>();
    for record in &signature.parameters[..declared.len()] {
        let Some(size) = Type::from_record(record).and_then(Type::wire_size) else { continue };
        assert!(record.offset as usize >= end);
        end = record.offset as usize + size;
    }
    assert!(end <= layout.bytes && layout.bytes <= abi::MAX_PARAMETER_BYTES);
    assert!(layout.offsets.iter().chain([&layout.control_offset]).all(|&offset| offset < end));
}

/// Any symbol finds itself, and can be compared with any name and any declaration.
pub fn symbol(symbol: &str, wanted: &str, declaration: &[u8]) {
    let name = Name::of(symbol.into());
    assert_eq!(name::choose([&name].into_iter(), symbol), Ok(0));
    assert_eq!(name::choose([&name].into_iter(), wanted).is_ok(), name.matches(wanted));
    let declared: Vec<_> = declaration.iter().copied().map(parameter).collect();
    let places: Vec<_> = (0..declared.len()).map(|index| 8 * index..8 * index + 8).collect();
    let layout = Layout::of_foreign(&declared, &Foreign::default(), &places, &name.parameters());
    assert!(layout.ok().is_none_or(|it| it.offsets.len() == declared.len()));
}
