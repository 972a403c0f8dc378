//! Checks a declaration against the compiled kernel, and works out where each argument goes.

use std::ops::Range;

use super::signature::{Compiled, Source, compare};
use super::{Declared, Foreign};
use crate::base::abi::{self, Flag, Flags};
use crate::error::Bytes;
use crate::primitives::parameter::Element;
use crate::runtime::stream::Reporting;

/// Where a kernel's arguments go, and what its launches need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The size of the block of parameters. An entry's starts with the launch header.
    pub(crate) bytes: usize,
    /// The offset of each argument that `launch` takes. Each lies within the block.
    pub(crate) offsets: Vec<usize>,
    /// The offset of each argument that is bound to a plan.
    pub(crate) bound_offsets: Vec<usize>,
    /// Where its `Item` or its `Request` goes, if it takes one.
    pub(crate) control_offset: usize,
    /// What each thread of a job keeps at a yield point.
    pub(crate) state_bytes: usize,
    /// Where the launch header goes, unless it is a foreign kernel as it was compiled.
    pub(crate) header_offset: Option<usize>,
    pub(crate) is_foreign: bool,
    /// It is the copy of a kernel in which rewriting has given the spin loops deadlines.
    pub(crate) is_bounded: bool,
    /// The offset and the name of each argument, in order.
    names: Vec<(usize, &'static str)>,
    pub(crate) reporting: Reporting,
    /// From the image's signature, or from a foreign kernel's declaration.
    flags: Flags,
}

impl Layout {
    /// Lays out a `GPU_SYNC_KERNEL` whose parameter has `bytes` bytes. It fails if the declaration
    /// differs from the signature, or if the signature is corrupt.
    pub(super) fn of_entry(
        declared: &[Declared],
        signature: &abi::Signature,
        bytes: usize,
    ) -> Result<Self, String> {
        let corrupt = || "the image's record of its parameters is corrupt".to_string();
        let records = signature.parameters.get(..signature.parameter_count as usize);
        let compiled = records.ok_or_else(corrupt)?.iter().map(Compiled::from_record);
        let compiled = compiled.collect::<Option<Vec<_>>>().ok_or_else(corrupt)?;
        let answer = Element::recorded(signature.answer_class, signature.answer_size);
        compare(declared, &compiled, answer.ok_or_else(corrupt)?)?;

        let flags = signature.flags();
        let reporting =
            if flags.has(Flag::ReportsProgress) { Reporting::Kernel } else { Reporting::None };
        let mut layout =
            Self { bytes, header_offset: Some(0), reporting, flags, ..Self::default() };
        let mut end = size_of::<abi::Launch>();
        for (parameter, Compiled { offset, element, .. }) in declared.iter().zip(compiled) {
            if parameter.source == Source::Entry {
                continue;
            }
            if offset < end {
                return Err(corrupt());
            }
            if parameter.source == Source::Control && flags.has(Flag::Item) {
                layout.state_bytes = element.size;
            }
            layout.place(parameter, offset);
            end = offset + parameter.of_type.wire.size;
        }
        if (end..=abi::MAX_PARAMETER_BYTES).contains(&bytes) { Ok(layout) } else { Err(corrupt()) }
    }

    /// Lays out a foreign kernel. `compiled` is where the driver puts each parameter, and
    /// `type_names` has the words of each one's C++ type, if the symbol gives them.
    pub(super) fn of_foreign(
        declared: &[Declared],
        foreign: &Foreign,
        compiled: &[Range<usize>],
        type_names: &[Vec<&str>],
    ) -> Result<Self, String> {
        let Foreign { waits, is_cooperative, is_dependent, launches_children, .. } = *foreign;
        if u8::from(is_cooperative) + u8::from(is_dependent) + u8::from(launches_children) > 1 {
            return Err(
                "it can be only one of `cooperative`, `dependent` and `launches_children`".into()
            );
        }
        if declared.len() != compiled.len() {
            return Err(format!(
                "it has {} parameters, but the kernel takes {}",
                declared.len(),
                compiled.len()
            ));
        }
        let mut layout = Self {
            bytes: compiled.iter().map(|range| range.end).max().unwrap_or(0),
            is_foreign: true,
            reporting: if waits || is_cooperative { Reporting::Deferred } else { Reporting::None },
            ..Self::default()
        };
        // There is no telling what a foreign kernel waits for.
        layout.flags.add_if(
            waits,
            &[Flag::Waits, Flag::WaitsForItself, Flag::HasPartners, Flag::NeedsAdmission],
        );
        layout.flags.add_if(is_dependent, &[Flag::Predecessor]);
        layout.flags.add_if(launches_children, &[Flag::Launcher]);
        // Admission's limit on the depth of a queue was measured with parameters of at most this
        // size.
        if layout.bytes > abi::MAX_PARAMETER_BYTES {
            let bytes = Bytes(layout.bytes as u64);
            let most = Bytes(abi::MAX_PARAMETER_BYTES as u64);
            return Err(format!("its parameters take {bytes}, but the library allows {most}"));
        }
        // A symbol may show a parameter pack as one parameter, and its types are then of no use.
        let type_names = if type_names.len() == declared.len() { type_names } else { &[] };
        for (index, (parameter, range)) in declared.iter().zip(compiled).enumerate() {
            parameter
                .compare_foreign(range.len(), type_names.get(index).map_or(&[], Vec::as_slice))?;
            layout.place(parameter, range.start);
        }
        Ok(layout)
    }

    /// The layout of its bounded copy, whose last parameter lies at `last`. That of a foreign kernel
    /// has gained the launch header there.
    pub(super) fn bounded(&self, last: &Range<usize>) -> Option<Self> {
        let is_as_expected = match self.is_foreign {
            true => last.start >= self.bytes && last.len() == size_of::<abi::Launch>(),
            false => *last == (0..self.bytes),
        };
        (is_as_expected && last.end <= abi::MAX_PARAMETER_BYTES).then(|| Self {
            bytes: last.end,
            header_offset: Some(last.start),
            is_bounded: true,
            ..self.clone()
        })
    }

    /// The name of the argument that has that byte of the parameters.
    pub(super) fn argument_at(&self, offset: usize) -> Option<&'static str> {
        self.names.iter().rfind(|&&(start, _)| start <= offset).map(|&(_, name)| name)
    }

    /// Writes the launch header into the parameters, if the kernel takes it.
    #[inline]
    pub(crate) fn write_header(&self, header: &abi::Launch, parameter: &mut [u8]) {
        if let Some(offset) = self.header_offset {
            header.write(&mut parameter[offset..]);
        }
    }

    #[inline]
    pub(crate) fn has(&self, flag: Flag) -> bool {
        self.flags.has(flag)
    }

    /// Whether it is a job's or a service's kernel, whose body is called many times.
    pub(crate) fn repeats(&self) -> bool {
        self.has(Flag::Item) || self.has(Flag::Request)
    }

    /// Whether its launches need nothing but their memory: no reports, admission or children.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.reporting == Reporting::None
            && !self.has(Flag::NeedsAdmission)
            && !self.has(Flag::Launcher)
    }

    fn place(&mut self, parameter: &Declared, offset: usize) {
        self.names.push((offset, parameter.name));
        match parameter.source {
            Source::Launch => self.offsets.push(offset),
            Source::Binding => self.bound_offsets.push(offset),
            Source::Control => self.control_offset = offset,
            Source::Entry => {}
        }
        // To C++ a `Volatile` is only a pointer, so no signature shows this.
        self.flags
            .add_if(parameter.of_type.wire.is_volatile, &[Flag::HasPartners, Flag::NeedsAdmission]);
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::base::abi::TypeClass;
    use crate::primitives::span::Span;

    /// Of `void f(Grid&, Span<float>, uint32_t)`.
    fn signature() -> abi::Signature {
        let record = |name: &str, class: TypeClass, type_size, offset| {
            let mut kind = [0; 20];
            kind[..name.len()].copy_from_slice(name.as_bytes());
            abi::ParameterRecord { kind, type_class: class as u32, type_size, offset }
        };
        let flags = Flag::Grid as u32 | Flag::ReportsProgress as u32;
        let mut signature = abi::Signature { flags, parameter_count: 3, ..Zeroable::zeroed() };
        signature.parameters[..3].copy_from_slice(&[
            record("Grid", TypeClass::Other, 0, 64),
            record("&mut [{}]", TypeClass::Float, 4, 64),
            record("{}", TypeClass::Unsigned, 4, 80),
        ]);
        signature
    }

    fn span<T: bytemuck::Pod, const WRITES: bool>() -> Declared {
        Declared::passed::<Span<T, true, WRITES>, _>("x")
    }

    fn declaration() -> [Declared; 3] {
        [
            Declared::made_by_entry("grid", "Grid"),
            span::<f32, true>(),
            Declared::passed::<u32, _>("n"),
        ]
    }

    #[test]
    fn only_explicit_arguments_have_offsets() {
        let expected = Layout {
            bytes: 88,
            offsets: vec![64, 80],
            header_offset: Some(0),
            names: vec![(64, "x"), (80, "n")],
            reporting: Reporting::Kernel,
            flags: signature().flags(),
            ..Layout::default()
        };
        assert_eq!(Layout::of_entry(&declaration(), &signature(), 88), Ok(expected));
    }

    #[test]
    fn a_mismatch_shows_both_types() {
        for (x, message) in [
            (span::<f32, false>(), "`x` is &[f32], but the kernel takes &mut [f32]"),
            (span::<u32, true>(), "`x` is &mut [u32], but the kernel takes &mut [f32]"),
            (
                Declared::made_by_entry("x", "Watch"),
                "`x` is Watch, but the kernel takes &mut [f32]",
            ),
        ] {
            let [grid, _, n] = declaration();
            assert_eq!(Layout::of_entry(&[grid, x, n], &signature(), 88).unwrap_err(), message);
        }
    }

    #[test]
    fn a_mismatch_with_a_16_bit_float_names_the_feature() {
        let mut signature = signature();
        signature.parameters[1].type_class = TypeClass::BrainFloat as u32;
        signature.parameters[1].type_size = 2;
        let [grid, _, n] = declaration();
        let ours = Layout::of_entry(&[grid, span::<u16, true>(), n], &signature, 88);
        let declared = [Declared::passed::<u16, _>("x")];
        let ranges = [Range { start: 0, end: 2 }];
        let foreign =
            Layout::of_foreign(&declared, &Foreign::default(), &ranges, &[vec!["__half"]]);
        for refusal in [ours.unwrap_err(), foreign.unwrap_err()] {
            assert!(refusal.contains("`half` feature"), "{refusal}");
        }
    }

    #[test]
    fn foreign_parameters_take_at_most_4_kib() {
        let declared = [Declared::passed::<u32, _>("n"); 2];
        let ranges = [0..4, 4096..4100];
        let refusal = Layout::of_foreign(&declared, &Foreign::default(), &ranges, &[]).unwrap_err();
        assert!(refusal.ends_with("the library allows 4 KiB"), "{refusal}");
    }

    proptest! {
        #[test]
        fn an_accepted_record_keeps_arguments_apart_and_in_bounds(
            word in 1..29usize,
            value in prop_oneof![0..100u32, any::<u32>()],
            bytes in 0..5000usize,
        ) {
            let mut signature = signature();
            bytemuck::cast_slice_mut::<_, u32>(std::slice::from_mut(&mut signature))[word] = value;
            if let Ok(Layout { offsets, .. }) = Layout::of_entry(&declaration(), &signature, bytes) {
                prop_assert!(64 <= offsets[0] && offsets[0] + 16 <= offsets[1]);
                prop_assert!(offsets[1] + 4 <= bytes && bytes <= 4096);
            }
        }
    }
}
