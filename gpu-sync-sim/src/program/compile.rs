//! Compiles one kernel, with the functions that it can reach.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gpu_sync_ptx::{Function, Linkage, Opcode, Operand, SourceLines, Variable};

use super::decode::{self, Output};
use super::names::{self, FlatFunction, FlatInstruction, Meaning};
use super::{Definition, Invalid, LaunchBounds, PARAMETER_BASE, Program, Symbols};
use crate::hardware::profile::DEFAULT_SHARED_BYTES;

const MAX_PARAMETER_BYTES: u64 = 32_764;
/// The special register with the address of cooperative groups' scratch space in shared memory.
pub(super) const RESERVED_SHARED: &str = "%reserved_smem_offset_1";
const RESERVED_SHARED_BYTES: u32 = 1024;

/// `kernel` is an index into the symbols' functions. `lines` has an element for each module.
pub(crate) fn compile(
    symbols: &Symbols<'_>,
    kernel: usize,
    lines: &mut [SourceLines],
) -> Result<Program, Invalid> {
    let (module, entry) = symbols.functions[kernel];
    let flats = flatten_reachable(symbols, kernel, lines)?;
    let parameters = lay_out_parameters(entry)?;
    let shared = SharedLayout::of(&flats)?;
    let mut output = Output::new(&parameters, &shared);
    let mut functions = BTreeMap::new();
    for (index, flat) in &flats {
        functions.insert(*index, decode::function(&mut output, flat, *index == kernel)?);
    }
    let frame_bytes = functions.remove(&kernel).map_or(0, |own| own.frame_bytes);
    Ok(Program {
        symbol: entry.name.clone(),
        functions,
        constants: output.constants.iter().map(|&value| [value; 32]).collect(),
        rows: output.rows,
        predicates: output.predicates,
        polls: output.polls,
        frame_bytes,
        barriers: output.barriers,
        makes_syscalls: output.makes_syscalls,
        launches_children: output.launches_children,
        operations: output.operations,
        lines: output.lines,
        parameters,
        parameter_alignments: entry.parameters.iter().map(Variable::effective_alignment).collect(),
        shared_variables: shared.variables,
        shared_bytes: shared.bytes,
        reserved_shared_bytes: shared.reserved_bytes,
        bounds: launch_bounds(entry),
        architecture: symbols.modules[module].architecture().unwrap_or(0),
    })
}

/// The kernel comes first.
fn flatten_reachable<'a>(
    symbols: &Symbols<'a>,
    kernel: usize,
    lines: &mut [SourceLines],
) -> Result<Vec<(usize, FlatFunction<'a>)>, Invalid> {
    let mut seen = BTreeSet::from([kernel]);
    let mut pending = vec![kernel];
    let mut flats = Vec::new();
    while let Some(index) = pending.pop() {
        let function = symbols.functions[index];
        let flat = names::flatten(symbols, function, &mut lines[function.0])?;
        let calls = flat.instructions.iter().filter(|flat| flat.instruction.opcode == Opcode::Call);
        let callees = BTreeSet::from_iter(calls.map(direct_callee));
        let indirect = symbols.indirect_callees.iter().filter(|_| callees.contains(&None));
        let direct = callees.iter().flatten().filter_map(Option::as_ref);
        let functions =
            direct.chain(indirect).filter(|&&callee| !symbols.functions[callee].1.is_kernel);
        pending.extend(functions.filter(|&&callee| seen.insert(callee)));
        flats.push((index, flat));
    }
    Ok(flats)
}

/// `None` for an indirect call, and `Some(None)` for a call of a function that the image lacks.
fn direct_callee(call: &FlatInstruction<'_>) -> Option<Option<usize>> {
    call.names.iter().find_map(|(_, meaning)| match meaning {
        Meaning::Symbol(Definition::Function(index)) => Some(Some(*index)),
        Meaning::Symbol(_) => Some(None),
        _ => None,
    })
}

/// The bytes that `variable` takes if it is put at `start` or just after, unless they pass `limit`.
fn place(variable: &Variable, start: u32, limit: u64, what: &str) -> Result<Range<u32>, Invalid> {
    let start = u64::from(start).next_multiple_of(variable.effective_alignment());
    match variable.bytes().and_then(|bytes| bytes.checked_add(start)) {
        Some(end) if end <= limit => Ok(start as u32..end as u32),
        _ => Err(Invalid { line: variable.line, message: format!("a kernel has too much {what}") }),
    }
}

fn lay_out_parameters(kernel: &Function) -> Result<Vec<Range<u32>>, Invalid> {
    let limit = MAX_PARAMETER_BYTES + u64::from(PARAMETER_BASE);
    let mut end = PARAMETER_BASE;
    let next = |parameter| {
        let bytes = place(parameter, end, limit, "parameter data")?;
        end = bytes.end;
        Ok(bytes.start - PARAMETER_BASE..end - PARAMETER_BASE)
    };
    kernel.parameters.iter().map(next).collect()
}

/// The shared variables that a kernel uses.
#[derive(Default)]
pub(super) struct SharedLayout {
    /// By the address of their declaration.
    offsets: BTreeMap<*const Variable, u32>,
    variables: Vec<(String, Range<u32>)>,
    /// Where dynamic shared memory starts.
    bytes: u32,
    reserved_bytes: u32,
}

impl SharedLayout {
    fn of(flats: &[(usize, FlatFunction<'_>)]) -> Result<Self, Invalid> {
        let names =
            flats.iter().flat_map(|(_, flat)| &flat.instructions).flat_map(|flat| &flat.names);
        let mut used = Vec::from_iter(names.filter_map(|(_, meaning)| match meaning {
            Meaning::Symbol(Definition::Shared(variable)) => Some(*variable),
            _ => None,
        }));
        // This order leaves little padding.
        used.sort_by_key(|variable| (is_dynamic(variable), !variable.effective_alignment()));
        let mut layout = Self::default();
        let instructions = flats.iter().flat_map(|(_, flat)| &flat.instructions);
        let mut operands = instructions.flat_map(|flat| &flat.instruction.operands);
        if operands.any(|operand| matches!(operand, Operand::Name(name) if name == RESERVED_SHARED))
        {
            layout.reserved_bytes = RESERVED_SHARED_BYTES;
            layout.bytes = RESERVED_SHARED_BYTES;
            layout.variables.push((RESERVED_SHARED.into(), 0..RESERVED_SHARED_BYTES));
        }
        let limit = DEFAULT_SHARED_BYTES + layout.reserved_bytes;
        for variable in used {
            if layout.offsets.contains_key(&(variable as _)) {
                continue;
            }
            let bytes = place(variable, layout.bytes, limit.into(), "static shared memory")?;
            layout.offsets.insert(variable, bytes.start);
            layout.bytes = if is_dynamic(variable) { bytes.start } else { bytes.end };
            layout
                .variables
                .extend((!is_dynamic(variable)).then(|| (variable.name.clone(), bytes)));
        }
        Ok(layout)
    }

    pub(super) fn offset_of(&self, variable: &Variable) -> u32 {
        self.offsets[&(variable as _)]
    }
}

fn is_dynamic(variable: &Variable) -> bool {
    variable.linkage == Some(Linkage::Extern)
}

fn launch_bounds(kernel: &Function) -> LaunchBounds {
    let size = |name| {
        let numbers = kernel.directive(name)?;
        Some([0, 1, 2].map(|axis| numbers.get(axis).copied().unwrap_or(1)))
    };
    let product = |size: [u32; 3]| size.into_iter().fold(1, u32::saturating_mul);
    let block = size("reqntid");
    LaunchBounds {
        max_threads: block.or(size("maxntid")).map(product).filter(|&threads| threads > 0),
        min_blocks_per_sm: size("minnctapersm").map(product).filter(|&blocks| blocks > 0),
        block,
        cluster: size("reqnctapercluster").filter(|&size| product(size) > 0),
        needs_cluster: kernel.directive("explicitcluster").is_some(),
    }
}
