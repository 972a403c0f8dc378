//! A warp's registers.

use std::array;
use std::sync::Arc;

use super::Program;
use crate::base::lanes::{self, ALL_LANES, Lanes};

/// One register of every lane. An instruction ignores the bits beyond its operand's type, and may
/// leave anything in those of its target.
pub(crate) type Row = [u64; 32];

/// A row of the warp's, or one of the program's constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register(pub(crate) u32);

impl Register {
    pub(super) const CONSTANT_BIT: u32 = 1 << 31;
    /// It takes results that nothing reads.
    pub(crate) const SINK: Self = Self(0);
    /// The local address of the running function's frame.
    pub(crate) const FRAME: Self = Self(1);
    pub(super) const CARRY: Self = Self(2);
    /// The rows from here to [`Self::FIRST_FREE`] hold values for the length of one instruction.
    pub(super) const FIRST_SCRATCH: u32 = 3;
    pub(super) const FIRST_FREE: u32 = 9;
}

/// A predicate register, or its negation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Predicate {
    pub(crate) index: u32,
    pub(crate) inverted: Lanes,
}

impl Predicate {
    pub(crate) const TRUE: Self = Self { index: 0, inverted: ALL_LANES };
    pub(super) const SINK: Self = Self::at(1);
    pub(super) const FIRST_FREE: u32 = 2;

    pub(crate) const fn at(index: u32) -> Self {
        Self { index, inverted: 0 }
    }

    pub(super) fn negated_if(self, is_negated: bool) -> Self {
        Self { inverted: if is_negated { !self.inverted } else { self.inverted }, ..self }
    }
}

pub(crate) struct Registers {
    rows: Box<[Row]>,
    predicates: Box<[Lanes]>,
    constants: Arc<[Row]>,
}

impl Registers {
    pub(crate) fn new(program: &Program) -> Self {
        Self {
            rows: vec![[0; 32]; program.rows as usize].into(),
            predicates: vec![0; program.predicates as usize].into(),
            constants: Arc::clone(&program.constants),
        }
    }

    #[inline]
    pub(crate) fn row(&self, Register(index): Register) -> &Row {
        let rows = if index & Register::CONSTANT_BIT == 0 { &*self.rows } else { &*self.constants };
        &rows[(index & !Register::CONSTANT_BIT) as usize]
    }

    #[inline]
    pub(crate) fn row_mut(&mut self, Register(index): Register) -> &mut Row {
        &mut self.rows[index as usize]
    }

    /// The low 32 bits of one lane's register.
    #[inline]
    pub(crate) fn word(&self, register: Register, lane: usize) -> u32 {
        self.row(register)[lane] as u32
    }

    /// The lanes in which the predicate holds.
    #[inline]
    pub(crate) fn lanes(&self, predicate: Predicate) -> Lanes {
        self.predicates[predicate.index as usize] ^ predicate.inverted
    }

    #[inline]
    pub(crate) fn set_predicate(&mut self, target: Predicate, lanes: Lanes, holds: Lanes) {
        let bits = &mut self.predicates[target.index as usize];
        *bits = *bits & !lanes | holds & lanes;
    }

    /// Gives each of `lanes` its `value`.
    #[inline]
    pub(crate) fn set(
        &mut self,
        target: Register,
        lanes: Lanes,
        mut value: impl FnMut(usize) -> u64,
    ) {
        let row = self.row_mut(target);
        if lanes == ALL_LANES {
            row.iter_mut().enumerate().for_each(|(lane, slot)| *slot = value(lane));
        } else {
            lanes::each(lanes).for_each(|lane| row[lane] = value(lane));
        }
    }

    /// Computes `target` from `sources` in each of `lanes`. `compute` is also given the lane.
    #[inline(always)]
    pub(super) fn map<const N: usize>(
        &mut self,
        target: Register,
        sources: [Register; N],
        lanes: Lanes,
        compute: impl Fn([u64; N], usize) -> u64,
    ) {
        if lanes == ALL_LANES {
            let rows: [&Row; N] = array::from_fn(|index| self.row(sources[index]));
            let mut results = [0; 32];
            for (lane, result) in results.iter_mut().enumerate() {
                *result = compute(array::from_fn(|index| rows[index][lane]), lane);
            }
            *self.row_mut(target) = results;
        } else {
            for lane in lanes::each(lanes) {
                let values = array::from_fn(|index| self.row(sources[index])[lane]);
                self.row_mut(target)[lane] = compute(values, lane);
            }
        }
    }
}
