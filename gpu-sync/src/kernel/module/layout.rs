//! How to call a kernel whose declaration is right.

use std::ops::Range;

use super::signature::{Type, compare};
use super::{Foreign, Parameter};
use crate::base::abi::{self, ParameterKind, TypeClass};
use crate::error::Bytes;
use crate::runtime::stream::Reporting;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    /// The size of the block of parameters. An entry's starts with the launch header.
    pub(crate) bytes: usize,
    /// Where in it each argument of a launch goes. Each fits.
    pub(crate) offsets: Vec<usize>,
    /// The same for those that are bound to a plan.
    pub(crate) bound_offsets: Vec<usize>,
    pub(crate) is_foreign: bool,
    /// Where its `Item` or its `Request` goes, if it `repeats`.
    pub(crate) control_offset: usize,
    /// What each thread keeps at a yield point.
    pub(crate) state_bytes: usize,
    /// It takes an `Item` or a `Request`.
    pub(crate) repeats: bool,
    pub(crate) has_item: bool,
    pub(crate) has_condition: bool,
    pub(crate) has_launcher: bool,
    pub(crate) has_grid: bool,
    pub(crate) has_group: bool,
    pub(crate) has_predecessor: bool,
    /// It takes an end of a primitive, a `Group` or a `Volatile`, or is a foreign waiter.
    pub(crate) has_partners: bool,
    /// It may wait for something outside its own grid.
    pub(crate) waits: bool,
    /// Its blocks may wait for each other, through something other than a `Grid`.
    pub(crate) waits_for_itself: bool,
    /// It tells the host when it starts and ends.
    pub(crate) is_announced: bool,
    /// It is foreign, and waits or is cooperative, so its stream must do that for it.
    pub(crate) is_silent: bool,
    /// It waits, or takes an end, an atomic, mapped words, a `Volatile`, an `Item` or a
    /// `Condition`.
    pub(crate) is_party: bool,
}

impl Layout {
    /// Fails with the difference between the two, or with what is wrong with the record.
    pub(super) fn of_entry(
        declared: &[Parameter],
        signature: &abi::Signature,
        bytes: usize,
    ) -> Result<Self, String> {
        let corrupt = || "the image's record of its parameters is corrupt".to_string();
        let records = signature.parameters.get(..signature.parameter_count as usize);
        let records = records.ok_or_else(corrupt)?;
        let types: Option<Vec<_>> = records.iter().map(Type::from_record).collect();
        let types = types.ok_or_else(corrupt)?;
        let class = TypeClass::from_raw(signature.answer_class).ok_or_else(corrupt)?;
        let answer =
            Type { kind: ParameterKind::Value, class, size: signature.answer_size as usize };
        compare(declared, &types, answer)?;

        let mut layout = Self::of_kinds(|kind| types.iter().any(|it| it.kind == kind));
        let mut end = size_of::<abi::Launch>();
        for ((record, of_type), parameter) in records.iter().zip(types).zip(declared) {
            let (offset, Some(size)) = (record.offset as usize, of_type.wire_size()) else {
                continue;
            };
            if offset < end {
                return Err(corrupt());
            }
            match of_type.kind {
                ParameterKind::Item => {
                    (layout.control_offset, layout.state_bytes) = (offset, of_type.size)
                }
                ParameterKind::Request => layout.control_offset = offset,
                _ => layout.place(parameter, offset),
            }
            end = offset + size;
        }
        if !(end..=abi::MAX_PARAMETER_BYTES).contains(&bytes) {
            return Err(corrupt());
        }
        Ok(Self { bytes, ..layout })
    }

    /// `compiled` is where the driver puts each parameter, and `spelt` their types, if those are
    /// known.
    pub(super) fn of_foreign(
        declared: &[Parameter],
        foreign: &Foreign,
        compiled: &[Range<usize>],
        spelt: &[Vec<&str>],
    ) -> Result<Self, String> {
        let Foreign { waits, is_cooperative, is_dependent, launches_children, .. } = *foreign;
        if [is_cooperative, is_dependent, launches_children].iter().filter(|&&it| it).count() > 1 {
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
            bytes: compiled.iter().map(|it| it.end).max().unwrap_or(0),
            is_foreign: true,
            has_launcher: launches_children,
            has_predecessor: is_dependent,
            has_partners: waits,
            waits,
            waits_for_itself: waits,
            is_silent: waits || is_cooperative,
            is_party: waits,
            ..Self::default()
        };
        // The gate's limit on the depth of a queue was measured with no more.
        if layout.bytes > abi::MAX_PARAMETER_BYTES {
            let [bytes, most] = [layout.bytes, abi::MAX_PARAMETER_BYTES].map(|it| Bytes(it as u64));
            return Err(format!("its parameters take {bytes}, but the library allows {most}"));
        }
        // A parameter pack may be spelt as one.
        let spelt = if spelt.len() == declared.len() { spelt } else { &[] };
        for (index, (parameter, place)) in declared.iter().zip(compiled).enumerate() {
            parameter.compare_foreign(place.len(), spelt.get(index).map_or(&[], Vec::as_slice))?;
            layout.place(parameter, place.start);
        }
        Ok(layout)
    }

    #[inline]
    pub(crate) fn reporting(&self) -> Reporting {
        match (self.is_announced, self.is_silent) {
            (true, _) => Reporting::Kernel,
            (_, true) => Reporting::Deferred,
            _ => Reporting::None,
        }
    }

    /// Whether it is one of our entries, and takes only values, spans and a `Predecessor`.
    pub(crate) fn is_plain(&self) -> bool {
        !(self.is_foreign || self.is_announced || self.is_party || self.has_launcher)
    }

    fn place(&mut self, parameter: &Parameter, offset: usize) {
        if parameter.is_bound { &mut self.bound_offsets } else { &mut self.offsets }.push(offset);
        self.has_partners |= parameter.is_volatile;
        self.is_party |= parameter.is_volatile;
    }

    /// `Layout` in `kernel.cuh` must agree on which kernels are announced.
    fn of_kinds(has: impl Fn(ParameterKind) -> bool) -> Self {
        use ParameterKind::{
            Atomic, Condition, Counter, DeviceWord, Grid, Group, HostWord, Item, Launcher,
            Listener, Mapped, Notifier, Predecessor, Receiver, Request, Sender, Watch,
        };
        let has_blocking_end = [Listener, Sender, Receiver, Group].into_iter().any(&has);
        let (waits, has_end) = (has_blocking_end || has(Watch), has_blocking_end || has(Notifier));
        let has_host_words = [Mapped, HostWord, DeviceWord, Counter, Atomic].into_iter().any(&has);
        let repeats = has(Item) || has(Request);
        Self {
            repeats,
            has_item: has(Item),
            has_condition: has(Condition),
            has_launcher: has(Launcher),
            has_grid: has(Grid),
            has_group: has(Group),
            has_predecessor: has(Predecessor),
            has_partners: has_end,
            waits,
            waits_for_itself: has(Watch) || has(Group) || (waits && has(Notifier)),
            is_announced: waits || has_end || repeats || has(Grid) || has(Atomic),
            is_party: waits || has_end || has_host_words || has(Item) || has(Condition),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;

    /// Of `void f(Grid&, Span<float>, uint32_t)`.
    fn signature() -> abi::Signature {
        let record = |kind: ParameterKind, class: TypeClass, type_size, offset| {
            abi::ParameterRecord { kind: kind as u32, type_class: class as u32, type_size, offset }
        };
        let mut signature = abi::Signature { parameter_count: 3, ..Zeroable::zeroed() };
        signature.parameters[..3].copy_from_slice(&[
            record(ParameterKind::Grid, TypeClass::Other, 0, 64),
            record(ParameterKind::MutableSpan, TypeClass::Float, 4, 64),
            record(ParameterKind::Value, TypeClass::Unsigned, 4, 80),
        ]);
        signature
    }

    fn declaration() -> [Parameter; 3] {
        [
            Parameter::grid("grid"),
            Parameter::mutable_span::<f32>("x"),
            Parameter::value::<u32, _>("n"),
        ]
    }

    #[test]
    fn only_explicit_arguments_have_offsets() {
        let expected = Layout {
            bytes: 88,
            offsets: vec![64, 80],
            has_grid: true,
            is_announced: true,
            ..Layout::default()
        };
        assert_eq!(Layout::of_entry(&declaration(), &signature(), 88), Ok(expected));
    }

    #[test]
    fn a_mismatch_shows_both_types() {
        for (x, message) in [
            (Parameter::span::<f32>("x"), "`x` is &[f32], but the kernel takes &mut [f32]"),
            (
                Parameter::mutable_span::<u32>("x"),
                "`x` is &mut [u32], but the kernel takes &mut [f32]",
            ),
            (Parameter::watch("x"), "`x` is Watch, but the kernel takes &mut [f32]"),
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
        let ours =
            Layout::of_entry(&[grid, Parameter::mutable_span::<u16>("x"), n], &signature, 88);
        let declared = [Parameter::value::<u16, _>("x")];
        let places = [Range { start: 0, end: 2 }];
        let foreign =
            Layout::of_foreign(&declared, &Foreign::default(), &places, &[vec!["__half"]]);
        for refusal in [ours.unwrap_err(), foreign.unwrap_err()] {
            assert!(refusal.contains("`half` feature"), "{refusal}");
        }
    }

    #[test]
    fn foreign_parameters_take_at_most_4_kib() {
        let (declared, places) = ([Parameter::value::<u32, _>("n"); 2], [0..4, 4096..4100]);
        let refusal = Layout::of_foreign(&declared, &Foreign::default(), &places, &[]).unwrap_err();
        assert!(refusal.ends_with("the library allows 4 KiB"), "{refusal}");
    }

    proptest! {
        #[test]
        fn an_accepted_record_keeps_arguments_apart_and_in_bounds(
            word in 1..16usize,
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
