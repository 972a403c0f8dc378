//! The code by which a wait keeps time, learns of a stop, and writes the stream's report.
//!
//! It speaks the status page's protocol, as `watch.cuh` and `report.cuh` do for kernels that include
//! them. It is PTX because PTX is also rewritten at run time, where there is no compiler. Its memory
//! operations are the older forms, which every target has. `launch` always names the parameter that
//! starts with an `abi::Launch`.

use std::collections::{BTreeMap, BTreeSet};

use super::abi::*;
use super::edits::Edits;
use super::inline::Flat;
use super::registers::Widths;
use super::{PollSite, Polled, named_barrier, origin};
use crate::flow::Flow;
use crate::waits::Spin;
use crate::{Function, Operand, Type};

/// The label at which a thread leaves without a report.
pub(super) const GIVE_UP: &str = "gpu_sync_give_up";
/// Comes before the name of a `GPU_SYNC_KERNEL`, in that of the function by which a thread leaves it.
pub(super) const EXIT_PREFIX: &str = "gpu_sync_exit_";

/// Set in the index of a poll that the thread has not made in this wait.
const NOT_POLLED: u32 = 1 << 31;

pub(super) fn is_exit_function(function: &Function) -> bool {
    function.name.starts_with(EXIT_PREFIX)
}

/// Sets a predicate to whether the stream has stopped.
pub(super) fn test_stop(launch: &str, predicate: &str) -> String {
    format!(
        "{{
        .reg .b64 state; .reg .b32 stopped;
        ld.param.u64 state, [{launch}+{LAUNCH_STATE}];
        ld.volatile.global.u32 stopped, [state+{STATUS_STATE_STOPPED}];
        setp.ne.u32 {predicate}, stopped, 0;
        }}\n"
    )
}

/// Sets a register to the threads in a block.
pub(super) fn count_threads(register: &str) -> String {
    format!(
        "{{
        .reg .b32 extent;
        mov.u32 {register}, %ntid.x;
        mov.u32 extent, %ntid.y; mul.lo.u32 {register}, {register}, extent;
        mov.u32 extent, %ntid.z; mul.lo.u32 {register}, {register}, extent;
        }}\n"
    )
}

/// Sets a register to the thread's number in its block, with x varying fastest.
pub(super) fn rank_thread(register: &str) -> String {
    format!(
        "{{
        .reg .b32 extent, inner;
        mov.u32 {register}, %tid.z;
        mov.u32 extent, %ntid.y; mov.u32 inner, %tid.y; mad.lo.u32 {register}, {register}, extent, inner;
        mov.u32 extent, %ntid.x; mov.u32 inner, %tid.x; mad.lo.u32 {register}, {register}, extent, inner;
        }}\n"
    )
}

/// The waits of one kernel.
pub(super) struct Deadlines<'a> {
    pub(super) flat: &'a Flat,
    pub(super) flow: &'a Flow<'a>,
    pub(super) launch: &'a str,
    /// The target has programmatic dependent launch.
    pub(super) can_overlap: bool,
}

impl Deadlines<'_> {
    /// Bounds the waits. Returns their polls, and the nodes at which a thread may give
    /// up.
    pub(super) fn add(
        &self,
        spins: &[Spin],
        edits: &mut Edits,
    ) -> (Vec<PollSite>, BTreeSet<usize>) {
        let mut largest_first = Vec::from_iter(spins);
        largest_first.sort_by_key(|spin| std::cmp::Reverse(spin.members.len()));
        // A poll belongs to the innermost wait that has it.
        let by_poll = BTreeMap::from_iter(
            largest_first
                .iter()
                .flat_map(|&spin| self.own_polls(spin).map(move |poll| (poll, spin))),
        );
        let polls = Vec::from_iter(by_poll.keys().copied());
        let sites = Vec::from_iter(by_poll.iter().map(|(&poll, spin)| self.site_of(poll, spin)));
        let widths = Widths::of(self.flat.function.statements());
        for (index, &poll) in polls.iter().enumerate() {
            self.record(poll, index, &widths, edits);
        }
        edits.prologue += ".reg .b32 %gpu_sync_poll, %gpu_sync_checked_at;\n";
        edits.prologue += ".reg .b64 %gpu_sync_waited, %gpu_sync_address, %gpu_sync_seen;\n";

        // Waits nest, and the inner ones share the outermost's time.
        let mut covered = BTreeSet::<usize>::new();
        let mut giving_up = BTreeSet::new();
        for spin @ Spin { members, .. } in largest_first {
            if covered.contains(&members[0]) {
                continue;
            }
            covered.extend(members);
            let is_member = |node: usize| members.binary_search(&node).is_ok();
            let first = self.own_polls(spin).next();
            let keep_time = self.keep_time(first.is_some());
            let start = start_of_wait(polls.partition_point(|&poll| Some(poll) < first));
            if members[0] == 0 {
                edits.prologue += &start;
            }
            for &member in members {
                for &from in &self.flow.predecessors[member] {
                    if !is_member(from) {
                        edits.on_edge(from, member, &start);
                    } else if member <= from {
                        // Every cycle has an edge that goes back in the text.
                        edits.on_edge(from, member, &keep_time);
                        giving_up.insert(from);
                    }
                }
            }
        }
        edits.epilogue += &format!("{}bra {GIVE_UP};\n", self.report(&sites));
        (sites, giving_up)
    }

    /// Those that are not of a named barrier.
    fn own_polls(&self, spin: &Spin) -> impl Iterator<Item = usize> {
        let is_own =
            |&poll: &usize| !named_barrier::is_polled_by(self.flow.nodes[poll].instruction);
        spin.polls.iter().copied().filter(is_own)
    }

    /// All polls of a wait have the line of its first.
    fn site_of(&self, poll: usize, spin: &Spin) -> PollSite {
        let first = self.own_polls(spin).next().unwrap_or(poll);
        let source = spin.source_of(first, self.flow, &self.flat.sources);
        let polled = Polled::by(self.flow.nodes[poll].instruction);
        let parameter = origin::parameter_behind(&self.flat.function, self.flow, poll);
        PollSite {
            polled,
            parameter: parameter.filter(|_| polled == Polled::Word),
            ..PollSite::new(self.flow.nodes[first].instruction, source)
        }
    }

    /// Keeps the poll's address and result for the report. ptxas drops most of these copies.
    fn record(&self, poll: usize, index: usize, widths: &Widths, edits: &mut Edits) {
        let instruction = self.flow.nodes[poll].instruction;
        edits.before(poll, &format!("mov.u32 %gpu_sync_poll, {index};\n"));
        if let Some((base, offset)) = instruction.address()
            && Polled::by(instruction) == Polled::Word
            && widths.bits_of(base).is_none_or(|bits| bits == 64)
        {
            edits.before(poll, &format!("mov.b64 %gpu_sync_address, {base}; add.s64 %gpu_sync_address, %gpu_sync_address, {offset};\n"));
        }
        let mut results = Vec::new();
        instruction
            .operands
            .first()
            .inspect(|first| first.for_each_name(&mut |name| results.push(name)));
        let Some((result, bits)) =
            results.first().and_then(|&name| Some((name, widths.bits_of(name)?)))
        else {
            return;
        };
        // A narrow load may have filled the rest of its register with the sign.
        let loaded = instruction.first_type().map_or(bits, Type::bits).min(64);
        let mask = u64::MAX >> (64 - loaded);
        let widen = match bits {
            16 | 32 => format!(
                ".reg .b{bits} word; mov.b{bits} word, {result}; cvt.u64.u{bits} %gpu_sync_seen, word;"
            ),
            64 => format!("mov.b64 %gpu_sync_seen, {result};"),
            128 => format!(".reg .b64 high; mov.b128 {{%gpu_sync_seen, high}}, {result};"),
            _ => return,
        };
        edits.after(
            poll,
            &format!("{{ {widen} and.b64 %gpu_sync_seen, %gpu_sync_seen, {mask:#x}; }}\n"),
        );
    }

    /// Runs on each turn of a wait. `%gpu_sync_checked_at` counts the first polls, and then holds a
    /// time. Should that be as small, the count just starts again.
    fn keep_time(&self, has_deadline: bool) -> String {
        let expire = if has_deadline { "@holds bra gpu_sync_report;" } else { "" };
        let launch = self.launch;
        let read_host = self.read_host();
        let shift = MIN_CHECKS.ilog2();
        format!(
            "{{
            .reg .pred holds; .reg .b32 now, gap, word, last; .reg .b64 state, wide, limit;
            setp.lt.u32 holds, %gpu_sync_checked_at, {FAST_POLLS};
            @holds add.u32 %gpu_sync_checked_at, %gpu_sync_checked_at, 1;
            @holds bra go_on;
            mov.u32 now, %globaltimer_lo;
            setp.eq.u32 holds, %gpu_sync_checked_at, {FAST_POLLS};
            @holds mov.u32 %gpu_sync_checked_at, now;
            sub.u32 gap, now, %gpu_sync_checked_at;
            setp.lt.u32 holds, gap, {CHECK_INTERVAL_NS};
            @holds bra go_on;
            mov.u32 %gpu_sync_checked_at, now;
            ld.param.u64 state, [{launch}+{LAUNCH_STATE}];
            ld.volatile.global.u32 word, [state+{STATUS_STATE_STOPPED}];
            setp.ne.u32 holds, word, 0;
            @holds bra gpu_sync_report;

            ld.param.u64 limit, [{launch}+{LAUNCH_DEADLINE_NS}];
            shr.u64 limit, limit, {shift};
            min.u64 limit, limit, {MAX_GAP_NS};
            cvt.u32.u64 word, limit;
            add.u32 word, word, 1;
            min.u32 gap, gap, word;
            ld.volatile.global.u32 word, [state+{STATUS_STATE_IS_HOST_PAUSED}];
            setp.ne.u32 holds, word, 0;
            selp.u32 gap, 0, gap, holds;
            cvt.u64.u32 wide, gap;
            add.u64 %gpu_sync_waited, %gpu_sync_waited, wide;
            // A thread that only waits for its block's poller leaves the report to that one.
            shr.u32 word, %gpu_sync_poll, 31;
            shr.u64 wide, %gpu_sync_waited, word;
            ld.param.u64 limit, [{launch}+{LAUNCH_DEADLINE_NS}];
            setp.gt.u64 holds, wide, limit;
            {expire}
            {read_host}
            go_on:
            }}\n"
        )
    }

    /// In each interval, one thread reads the heartbeat and the cancel word for all the others.
    fn read_host(&self) -> String {
        let launch = self.launch;
        let load_sequence = self.load_sequence("limit");
        let await_predecessor = self.await_predecessor();
        format!(
            "ld.volatile.global.u32 last, [state+{STATUS_STATE_HOST_POLLED_AT}];
            sub.u32 word, now, last;
            setp.lt.u32 holds, word, {CHECK_INTERVAL_NS};
            @holds bra go_on;
            atom.global.cas.b32 word, [state+{STATUS_STATE_HOST_POLLED_AT}], last, now;
            setp.ne.u32 holds, word, last;
            @holds bra go_on;

            ld.param.u64 wide, [{launch}+{LAUNCH_RECORD}];
            ld.volatile.global.u64 limit, [wide+{STATUS_RECORD_HEARTBEAT}];
            cvt.u32.u64 word, limit;
            ld.volatile.global.u32 last, [state+{STATUS_STATE_HEARTBEAT}];
            setp.ne.u32 holds, word, 0;
            setp.eq.and.u32 holds, word, last, holds;
            @holds bra no_beat;
            st.volatile.global.u32 [state+{STATUS_STATE_HEARTBEAT}], word;
            st.volatile.global.u32 [state+{STATUS_STATE_HEARTBEAT_CHANGED_AT}], now;
            st.volatile.global.u32 [state+{STATUS_STATE_IS_HOST_PAUSED}], 0;
            ld.volatile.global.u64 limit, [wide+{STATUS_RECORD_DEADLOCKED}];
            st.volatile.global.u64 [state+{STATUS_STATE_DEADLOCKED}], limit;
            no_beat:
            ld.volatile.global.u32 last, [state+{STATUS_STATE_HEARTBEAT_CHANGED_AT}];
            sub.u32 word, now, last;
            setp.gt.s32 holds, word, {HOST_PAUSED_NS};
            @holds st.volatile.global.u32 [state+{STATUS_STATE_IS_HOST_PAUSED}], 1;

            ld.volatile.global.u64 wide, [wide+{STATUS_RECORD_CANCEL_FROM}];
            setp.eq.u64 holds, wide, 0;
            @holds bra go_on;
            {load_sequence}
            setp.gt.u64 holds, wide, limit;
            @holds bra go_on;
            {await_predecessor}
            st.volatile.global.u32 [state+{STATUS_STATE_STOPPED}], 1;
            bra gpu_sync_report;"
        )
    }

    /// Stops the stream, and writes the report unless it had stopped already. The stores are volatile
    /// so that ptxas does not gather their values, which would take a register each.
    fn report(&self, sites: &[PollSite]) -> String {
        let launch = self.launch;
        let load_sequence = self.load_sequence("wide");
        let await_predecessor = self.await_predecessor();
        let rank_thread = rank_thread("word");
        let test_grid_sync = match uses_grid_sync(&self.flat.function) {
            true => {
                format!("{LOCATE_GRID_SYNC} setp.eq.u64 is_grid_sync, wide, %gpu_sync_address;")
            }
            false => "setp.ne.u32 is_grid_sync, 0, 0;".into(),
        };
        let load_base = sites.iter().enumerate().filter_map(|(index, site)| {
            let (parameter, offset) = site.parameter?;
            let name = &self.flat.function.parameters[parameter].name;
            Some(format!(
                "setp.eq.u32 %gpu_sync_is_site, %gpu_sync_poll, {index};
                @%gpu_sync_is_site ld.param.u64 %gpu_sync_base, [{name}+{offset}];\n"
            ))
        });
        let load_base = String::from_iter(load_base);
        let field = |offset: u32| format!("[record+{}]", STATUS_RECORD_REPORT + offset);
        let [sequence, kernel, fault, deadline, has_polled, poll, thread, block, blocks] = [
            REPORT_SEQUENCE,
            REPORT_KERNEL,
            REPORT_FAULT,
            REPORT_VALUE,
            REPORT_BOUND,
            REPORT_LINE,
            REPORT_THREAD,
            REPORT_BLOCK,
            REPORT_GRID_BLOCKS,
        ]
        .map(field);
        let [address, base, seen] =
            [WAIT_PROGRESS_INDEX, WAIT_PROGRESS_EXPECTED, WAIT_PROGRESS_SEEN]
                .map(|offset| field(REPORT_PROGRESS + offset));
        format!(
            "gpu_sync_report:
            .reg .pred %gpu_sync_is_site; .reg .b64 %gpu_sync_base;
            mov.u64 %gpu_sync_base, 0;
            {load_base}
            {{
            .reg .pred holds, is_grid_sync; .reg .b32 word, extent, inner; .reg .b64 record, wide;
            {await_predecessor}
            ld.param.u64 wide, [{launch}+{LAUNCH_STATE}];
            atom.global.exch.b32 word, [wide+{STATUS_STATE_STOPPED}], 1;
            membar.gl;
            {test_grid_sync}
            setp.ne.u32 holds, word, 0;
            @holds bra {GIVE_UP};

            ld.param.u64 record, [{launch}+{LAUNCH_RECORD}];
            isspacep.shared holds, %gpu_sync_address;
            selp.u64 wide, 0, %gpu_sync_address, holds;
            st.volatile.global.u64 {address}, wide;
            st.volatile.global.u64 {seen}, %gpu_sync_seen;
            st.volatile.global.u64 {base}, %gpu_sync_base;
            setp.lt.u32 holds, %gpu_sync_poll, {NOT_POLLED};
            selp.u64 wide, 1, 0, holds;
            st.volatile.global.u64 {has_polled}, wide;
            and.b32 word, %gpu_sync_poll, {index_mask};
            st.volatile.global.u32 {poll}, word;
            selp.u32 word, {FAULT_GRID_SYNC}, {FAULT_SPIN}, is_grid_sync;
            st.volatile.global.u32 {fault}, word;
            {load_sequence}
            st.volatile.global.u64 {sequence}, wide;
            ld.param.u32 word, [{launch}+{LAUNCH_KERNEL}];
            st.volatile.global.u32 {kernel}, word;
            ld.param.u64 wide, [{launch}+{LAUNCH_DEADLINE_NS}];
            st.volatile.global.u64 {deadline}, wide;

            {rank_thread}
            st.volatile.global.u32 {thread}, word;
            mov.u32 word, %ctaid.z;
            mov.u32 extent, %nctaid.y; mov.u32 inner, %ctaid.y; mad.lo.u32 word, word, extent, inner;
            mov.u32 inner, %ctaid.x; cvt.u64.u32 wide, inner;
            mov.u32 inner, %nctaid.x; mad.wide.u32 wide, word, inner, wide;
            st.volatile.global.u64 {block}, wide;
            mov.u32 word, %nctaid.z; mul.lo.u32 word, word, extent; mul.wide.u32 wide, word, inner;
            st.volatile.global.u64 {blocks}, wide;
            membar.sys;
            st.volatile.global.u64 [record+{STATUS_RECORD_REPORT_STAGE}], {REPORT_COMPLETE};
            }}\n",
            index_mask = !NOT_POLLED,
        )
    }

    /// A kernel in a graph reads its sequence number from the status page.
    fn load_sequence(&self, register: &str) -> String {
        let launch = self.launch;
        format!(
            "{{
            .reg .pred is_replayed; .reg .b64 page;
            ld.param.u64 {register}, [{launch}+{LAUNCH_SEQUENCE}];
            ld.param.u64 page, [{launch}+{LAUNCH_RECORD}];
            setp.eq.u64 is_replayed, {register}, {REPLAYED};
            @is_replayed ld.volatile.global.u64 {register}, [page+{STATUS_RECORD_REPLAY}];
            }}"
        )
    }

    /// Launches that overlap share the stop flag, and must fail in stream order.
    fn await_predecessor(&self) -> &'static str {
        if self.can_overlap { "griddepcontrol.wait;" } else { "" }
    }
}

/// Sets `wide` to the counter of cooperative groups' `grid.sync()`, which follows the first word of the
/// driver's workspace.
const LOCATE_GRID_SYNC: &str = "mov.u32 extent, %envreg1; mov.u32 inner, %envreg2; mov.b64 wide, {inner, extent}; add.u64 wide, wide, 4;";

fn uses_grid_sync(function: &Function) -> bool {
    let mut operands = function.instructions().flat_map(|instruction| &instruction.operands);
    operands.any(|operand| matches!(operand, Operand::Name(name) if name == "%envreg1"))
}

/// The low 31 bits of that counter must be zero for the next launch. A thread may have arrived at the
/// barrier before it gives up in some other wait, so each that gives up clears them. A launch that is
/// not cooperative has no workspace.
pub(super) fn reset_grid_sync(function: &Function) -> String {
    if !uses_grid_sync(function) {
        return String::new();
    }
    format!(
        "{{
        .reg .pred has_workspace; .reg .b32 extent, inner; .reg .b64 wide;
        {LOCATE_GRID_SYNC}
        setp.ne.u64 has_workspace, wide, 4;
        @has_workspace red.global.and.b32 [wide], 0x80000000;
        }}\n"
    )
}

/// It sets every register of the wait, so that none is live before it.
fn start_of_wait(first_poll: usize) -> String {
    format!(
        "mov.u32 %gpu_sync_poll, {}; mov.u32 %gpu_sync_checked_at, 0; mov.u64 %gpu_sync_waited, 0;
        mov.u64 %gpu_sync_address, 0; mov.u64 %gpu_sync_seen, 0;\n",
        first_poll | NOT_POLLED as usize
    )
}
