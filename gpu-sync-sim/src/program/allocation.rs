//! Packs a function's virtual registers into rows, by linear scan.
//!
//! PTX has a new register for nearly every instruction. With a row for each, a warp would take
//! hundreds of kilobytes, and fit in no cache.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gpu_sync_ptx::{Opcode, Operand};

use super::names::{FlatFunction, FlatInstruction, Meaning};

/// The instructions over which a register may hold a value that is still needed.
#[derive(Clone, Copy)]
struct Interval {
    first: usize,
    last: usize,
    /// It is written and then read within one basic block, so no loop carries its value.
    is_temporary: bool,
}

/// Returns each virtual register's row, and the number of rows.
pub(super) fn allocate(function: &FlatFunction<'_>) -> (Vec<u32>, u32) {
    let loops = loops(function);
    let enclosing = |position: usize| {
        let found = loops.get(loops.partition_point(|&(_, last)| last < position));
        found.copied().filter(|&(first, _)| first <= position).unwrap_or((position, position))
    };
    let mut spans = Vec::new();
    for (register, interval) in intervals(function).into_iter().enumerate() {
        spans.extend(interval.map(|Interval { first, last, is_temporary }| match is_temporary {
            true => (first, last, register),
            false => (enclosing(first).0, enclosing(last).1, register),
        }));
    }
    spans.sort_unstable();

    let mut rows = vec![0; function.registers];
    let mut count = 0;
    let mut free = Vec::new();
    let mut taken = BinaryHeap::new();
    for (first, last, register) in spans {
        while let Some(&Reverse((end, row))) = taken.peek()
            && end < first
        {
            taken.pop();
            free.push(row);
        }
        rows[register] = free.pop().unwrap_or_else(|| {
            count += 1;
            count - 1
        });
        taken.push(Reverse((last, rows[register])));
    }
    (rows, count)
}

/// How often each virtual register is named, by an instruction or as a parameter or a result.
pub(super) fn count_mentions(function: &FlatFunction<'_>) -> Vec<u32> {
    let mut counts = vec![0; function.registers];
    let named =
        function.instructions.iter().flat_map(|flat| &flat.names).map(|(_, meaning)| meaning);
    let all = named.chain(&function.parameters).chain(&function.results);
    all.flat_map(registers_of).for_each(|register| counts[register] += 1);
    counts
}

fn intervals(function: &FlatFunction<'_>) -> Vec<Option<Interval>> {
    let mut intervals = vec![None::<Interval>; function.registers];
    let mut starts_block = vec![false; function.instructions.len() + 1];
    function.labels.iter().for_each(|&position| starts_block[position] = true);
    let mut block_start = 0;
    for (position, flat) in function.instructions.iter().enumerate() {
        if starts_block[position] {
            block_start = position;
        }
        let targets = count_targets(flat);
        // In reverse, so that sources come before targets.
        for (index, (_, meaning)) in flat.names.iter().enumerate().rev() {
            for register in registers_of(meaning) {
                let is_temporary = index < targets;
                let new = Interval { first: position, last: position, is_temporary };
                let interval = intervals[register].get_or_insert(new);
                interval.last = position;
                interval.is_temporary &= interval.first >= block_start;
            }
        }
    }
    let whole = Interval { first: 0, last: function.instructions.len(), is_temporary: false };
    for register in function.parameters.iter().chain(&function.results).flat_map(registers_of) {
        intervals[register] = Some(whole);
    }
    intervals
}

fn registers_of(meaning: &Meaning<'_>) -> std::ops::Range<usize> {
    match *meaning {
        Meaning::Register { index, is_wide } => index..index + 1 + usize::from(is_wide),
        _ => 0..0,
    }
}

/// How many of the instruction's names, from the first, it is sure to overwrite. If it only reads
/// one of those, and nothing has written that before, the value is undefined anyway.
fn count_targets(flat: &FlatInstruction<'_>) -> usize {
    let mut count = 0;
    match flat.instruction.operands.first() {
        None | Some(Operand::Address(_)) => {}
        Some(_) if flat.instruction.guard.is_some() => {}
        Some(first) => first.for_each_name(&mut |name| {
            count += usize::from(flat.names.get(count).is_some_and(|(found, _)| *found == name));
        }),
    }
    count
}

/// The first and last instruction of each stretch that backward branches cover, in order.
fn loops(function: &FlatFunction<'_>) -> Vec<(usize, usize)> {
    let earliest = |table: &Vec<usize>| table.iter().map(|&label| function.labels[label]).min();
    let earliest_in_tables = Vec::from_iter(function.branch_tables.iter().map(earliest));
    let mut loops: Vec<(usize, usize)> = Vec::new();
    for (position, flat) in function.instructions.iter().enumerate() {
        let is_branch = matches!(flat.instruction.opcode, Opcode::Bra | Opcode::Brx);
        let target =
            flat.names.iter().filter(|_| is_branch).find_map(|(_, meaning)| match *meaning {
                Meaning::Label(label) => Some(function.labels[label]),
                Meaning::BranchTable(table) => earliest_in_tables[table],
                _ => None,
            });
        if let Some(mut first) = target.filter(|&target| target <= position) {
            while let Some((earlier, _)) = loops.pop_if(|(_, last)| *last >= first) {
                first = first.min(earlier);
            }
            loops.push((first, position));
        }
    }
    loops
}
