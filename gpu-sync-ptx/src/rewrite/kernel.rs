//! Makes the bounded copy of one kernel.

use std::collections::HashSet;

use super::abi::{LAUNCH_BYTES, MAX_PARAMETER_BYTES};
use super::calls::CallGraph;
use super::deadline::{self, Deadlines, EXIT_PREFIX, GIVE_UP};
use super::edits::Edits;
use super::reducing_barrier::{self, ReducingBarriers};
use super::{
    BOUNDED_PREFIX, MARKS_MACRO, Obstacle, PollSite, block_barrier, cluster, copy, early_return,
    inline, named_barrier, peel, warp,
};
use crate::flow::Flow;
use crate::marker::{Marker, body_of};
use crate::waits::Search;
use crate::{Function, Module, Opcode, Operand, SourceLines, Space, Statement, Variable};

/// The copy's own shared memory. Most copies need none.
pub(super) const SHARED_STATE: &str = "gpu_sync_shared_state";

/// Comes before the name of a `GPU_SYNC_KERNEL`, in the symbol of its entry.
pub const ENTRY_PREFIX: &str = "gpu_sync_kernel_";
const MAX_STATIC_SHARED_BYTES: u64 = 48 << 10;

/// Instructions that need every warp of a warpgroup, or hold something that an exit does not free.
const UNSAFE_TO_LEAVE: [&str; 4] = ["wgmma", "setmaxnreg", "tcgen05", "clusterlaunchcontrol"];

/// Returns the copy's PTX, and the polls of its waits. `budget` is how many statements
/// inlining may still add to the module.
pub(super) fn bounded_copy(
    module: &Module,
    search: &Search<'_>,
    calls: &CallGraph<'_>,
    kernel: &Function,
    budget: &mut usize,
) -> Result<(String, Vec<PollSite>), Obstacle> {
    check_module(module)?;
    calls.check_callees(kernel)?;
    let mut opcodes = calls
        .functions_of(kernel)
        .flat_map(Function::instructions)
        .map(|instruction| instruction.opcode.to_string());
    if let Some(opcode) = opcodes.find(|opcode| UNSAFE_TO_LEAVE.contains(&&**opcode)) {
        return Err(format!(
            "it uses `{opcode}`, which is not safe once some of its threads have exited"
        ));
    }
    let exit = exit_function_of(kernel);
    let (extended, launch) = with_launch_and_exit(kernel, exit.as_deref(), calls)?;
    let mut flat =
        inline::flatten(&extended, exit.as_deref(), calls, SourceLines::new(module), budget)?;
    reducing_barrier::remove_headers_waits(&mut flat)?;
    let is_persistent = early_return::is_persistent(module, kernel);
    if is_persistent {
        early_return::lower_barriers(&mut flat)?;
    }
    let has_partial_barrier = flat.function.instructions().any(named_barrier::is_partial);
    if has_partial_barrier {
        named_barrier::lower(&mut flat)?;
    }
    peel::peel_loops(&mut flat, search)?;

    let flow = &Flow::of(&flat.function);
    let body = body_of(flow);
    let mut edits = Edits::default();
    // The exit function already makes the library's own use of a cluster safe.
    let is_unguarded = |node: &usize| {
        let source = flat.sources[flow.nodes[*node].ordinal].as_ref();
        let is_library = source.is_some_and(|line| line.library_header().is_some());
        body.contains(node) && !(is_library && exit.is_some())
    };
    let in_cluster = flow.find(cluster::involves_cluster).iter().any(is_unguarded);
    let mut warp_operations = early_return::warp_operations(&flat, flow, &body);
    warp_operations.retain(|_| is_persistent);
    let (tell_warp, state_bytes) = match warp_operations[..] {
        [] => {
            (String::new(), if has_partial_barrier || in_cluster { cluster::STATE_END } else { 0 })
        }
        _ => (
            early_return::mask_returned_lanes(flow, &warp_operations, &mut edits),
            early_return::STATE_END,
        ),
    };
    if state_bytes > 0 {
        edits.prologue += &shared_state(module, calls, kernel, state_bytes)?;
        edits.prologue += if in_cluster { cluster::BARRIER } else { "bar.sync 0;\n" };
    }
    let ends = match exit {
        Some(_) => Marker::LeavesBody.nodes_in(flow),
        None => flow.find(|instruction| matches!(instruction.opcode, Opcode::Ret | Opcode::Exit)),
    };
    let drain = copy::drain(flow, &ends, &launch, &mut edits);
    let (tell_cluster, cluster_waits) = match in_cluster {
        true => cluster::check(flow, &body, &mut edits),
        false => Default::default(),
    };

    let spins =
        search.spins_in(&flat.function, flow, &flat.sources).map_err(|error| error.message)?;
    let can_overlap = module.architecture() >= Some(90);
    let deadlines = Deadlines { flat: &flat, flow, launch: &launch, can_overlap };
    let (polls, mut giving_up) = deadlines.add(&spins, &mut edits);
    giving_up.extend(cluster_waits);
    giving_up.extend(warp::check(flow, &body, &giving_up, &launch, &mut edits));
    let mut reducing = ReducingBarriers::new(&kernel.name);
    block_barrier::check(flow, &giving_up, &launch, &mut reducing, &mut edits);

    edits.prologue +=
        ".reg .pred %gpu_sync_is_reporter; setp.ne.u32 %gpu_sync_is_reporter, 0, 0;\n";
    for node in Marker::OwnsReport.nodes_in(flow) {
        edits.replace(node, "setp.eq.u32 %gpu_sync_is_reporter, 0, 0;\n".into());
    }
    // The fence puts the stop flag before the exit, for the peers that find this thread missing.
    let reset = deadline::reset_grid_sync(&flat.function);
    edits.epilogue +=
        &format!("{GIVE_UP}:\nmembar.gl;\n{reset}{tell_warp}{tell_cluster}{drain}bra {LEAVE};\n");
    Ok((reducing.definitions() + &edits.apply(&flat.function, flow), polls))
}

pub(super) fn without_marks() -> Obstacle {
    format!("it was compiled without `-D{MARKS_MACRO}`")
}

/// If it is the entry of a `GPU_SYNC_KERNEL`, the function by which a thread leaves it early.
fn exit_function_of(kernel: &Function) -> Option<String> {
    kernel.name.strip_prefix(ENTRY_PREFIX).map(|name| [EXIT_PREFIX, name].concat())
}

/// The label of the code that [`with_launch_and_exit`] adds, as inlining renames it.
const LEAVE: &str = "s1_gpu_sync_leave";

fn check_module(module: &Module) -> Result<(), Obstacle> {
    match module {
        _ if module.version < (6, 2) => Err("its PTX is older than version 6.2".into()),
        _ if module.address_size != Some(64) => Err("its addresses do not have 64 bits".into()),
        _ if module.target.iter().any(|word| word == "debug") => {
            Err("it was compiled with `-G`".into())
        }
        _ => Ok(()),
    }
}

/// Renames the kernel, and adds the code by which a thread leaves it early. Also returns the name of
/// the parameter that starts with an `abi::Launch`, which a foreign kernel gains.
fn with_launch_and_exit(
    kernel: &Function,
    exit: Option<&str>,
    calls: &CallGraph<'_>,
) -> Result<(Function, String), Obstacle> {
    let mut extended = Function { name: [BOUNDED_PREFIX, &kernel.name].concat(), ..kernel.clone() };
    let leave = match (exit, &kernel.parameters[..]) {
        (Some(exit), [Variable { name, .. }]) if calls.function(exit).is_some() => format!(
            "{{
            .reg .b64 address; .reg .b32 flag; .param .b64 parameters; .param .b32 is_reporter;
            mov.b64 address, {name};
            cvta.param.u64 address, address;
            st.param.b64 [parameters], address;
            selp.u32 flag, 1, 0, %gpu_sync_is_reporter;
            st.param.b32 [is_reporter], flag;
            call {exit}, (parameters, is_reporter);
            }}"
        ),
        (Some(_), _) => return Err(without_marks()),
        (None, _) => String::new(),
    };
    let text = format!(
        ".version 6.2 .target sm_70 .entry k(.param .align 8 .b8 gpu_sync_launch[{LAUNCH_BYTES}]) {{ ret; gpu_sync_leave: {leave} exit; }}"
    );
    let additions: Module = text.parse().map_err(|_| "its name is malformed")?;
    for addition in additions.functions() {
        extended.body.get_or_insert_default().extend(addition.body.iter().flatten().cloned());
        extended.parameters.extend(addition.parameters.iter().filter(|_| exit.is_none()).cloned());
    }
    if packed_bytes(&extended.parameters) > MAX_PARAMETER_BYTES as u64 {
        return Err(format!("its parameters leave no room for {LAUNCH_BYTES} more bytes"));
    }
    let launch = extended.parameters.last().map(|last| last.name.clone()).unwrap_or_default();
    Ok((extended, launch))
}

/// Declares and zeroes the shared state. A barrier must follow.
fn shared_state(
    module: &Module,
    calls: &CallGraph<'_>,
    kernel: &Function,
    needed: u32,
) -> Result<String, Obstacle> {
    let instructions = || calls.functions_of(kernel).flat_map(Function::instructions);
    // Dynamic shared memory follows it, and may rely on an alignment that it does not declare.
    let alignment =
        if instructions().any(|instruction| instruction.has("tensor")) { 1024 } else { 128 };
    let bytes = u64::from(needed).next_multiple_of(alignment);
    let mut named = HashSet::new();
    for operand in instructions().flat_map(|instruction| &instruction.operands) {
        Operand::for_each_name(operand, &mut |name| _ = named.insert(name));
    }
    let of_functions =
        calls.functions_of(kernel).flat_map(Function::statements).filter_map(|statement| {
            match statement {
                Statement::Variable(variable) => Some(&**variable),
                _ => None,
            }
        });
    let used =
        module.variables().filter(|variable| named.contains(&*variable.name)).chain(of_functions);
    // The order of the variables is ptxas's choice, so each may need its whole alignment.
    let padded = |variable: &Variable| {
        variable.bytes().unwrap_or(u64::MAX).saturating_add(variable.effective_alignment())
    };
    let own = used
        .filter(|variable| variable.space == Space::Shared)
        .map(padded)
        .fold(0, u64::saturating_add);
    if own > MAX_STATIC_SHARED_BYTES - bytes {
        return Err(format!("its `__shared__` variables leave no room for {bytes} more bytes"));
    }
    let rank_thread = deadline::rank_thread("at");
    let count_threads = deadline::count_threads("step");
    Ok(format!(
        ".shared .align 4 .b8 {SHARED_STATE}[{bytes}];
        {{
        .reg .pred is_past; .reg .b32 at, step, address;
        {rank_thread}
        {count_threads}
        next_word:
        .pragma \"nounroll\";
        setp.ge.u32 is_past, at, {words};
        @is_past bra zeroed;
        mov.u32 address, {SHARED_STATE};
        mad.lo.u32 address, at, 4, address;
        st.shared.u32 [address], 0;
        add.u32 at, at, step;
        bra next_word;
        zeroed:
        }}\n",
        words = needed / 4
    ))
}

fn packed_bytes(variables: &[Variable]) -> u64 {
    variables.iter().fold(0, |end: u64, variable| {
        let start =
            end.checked_next_multiple_of(variable.effective_alignment()).unwrap_or(u64::MAX);
        start.saturating_add(variable.bytes().unwrap_or(u64::MAX))
    })
}
