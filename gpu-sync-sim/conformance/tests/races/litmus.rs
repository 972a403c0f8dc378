//! The standard litmus shapes of the PTX memory model.
//!
//! Each thread is a list of instructions on the words `[x]`, `[y]`, `[f]` and `[g]`. `until n:
//! load` repeats a load until it gives `n`.

use gpu_sync::{Blocks, Cluster, Gpu, Module, Result};

use crate::outcomes;

gpu_sync::kernels! {
    // SAFETY: it touches only the first four words, and runs only in the simulator.
    unsafe extern mod generated {
        /// # Safety
        ///
        /// There are four words.
        #[foreign]
        unsafe fn litmus(words: *mut u32);
    }
}

/// The narrowest scope that holds all the threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Spread {
    Cta,
    Cluster,
    Gpu,
}

const SCOPES: [(&str, Spread); 4] = [
    ("cta", Spread::Cta),
    ("cluster", Spread::Cluster),
    ("gpu", Spread::Gpu),
    ("sys", Spread::Gpu),
];

const WRITE: &str = "st.u32 [x], 1";
const READ: &str = "ld.u32 %r, [x]";

fn ptx(threads: &[String]) -> String {
    let mut body = String::new();
    for (index, thread) in threads.iter().enumerate() {
        body += &format!("setp.ne.u32 %p, %who, {index}; @%p bra after{index};\n");
        for step in thread.split("; ").filter(|step| !step.is_empty()) {
            body += &match step.strip_prefix("until ").and_then(|rest| rest.split_once(": ")) {
                Some((value, load)) => {
                    format!("{{ again: {load}; setp.ne.u32 %p, %r, {value}; @%p bra again; }}\n")
                }
                None => format!("{step};\n"),
            };
        }
        body += &format!("after{index}:\n");
    }
    for (name, offset) in ["[x]", "[y]", "[f]", "[g]"].into_iter().zip([0, 4, 8, 12]) {
        body = body.replace(name, &format!("[%words+{offset}]"));
    }
    format!(
        ".version 8.6 .target sm_90 .address_size 64
        .entry litmus(.param .u64 words) {{
          .reg .b32 %r, %who; .reg .b64 %words; .reg .pred %p;
          ld.param.u64 %words, [words]; mov.u32 %r, %tid.x; mov.u32 %who, %ctaid.x; add.u32 %who, %who, %r;
          {body} ret;
        }}"
    )
}

#[allow(unsafe_code)]
fn run(gpu: Gpu, spread: Spread, threads: &[String]) -> Result<()> {
    let count = threads.len() as u32;
    let config = match spread {
        Spread::Cta => Blocks::new(1).threads(count),
        Spread::Cluster => Blocks::new(count).threads(1).cluster(Cluster::new(count)),
        Spread::Gpu => Blocks::new(count).threads(1),
    };
    let stream = gpu.stream()?;
    // SAFETY: the text is PTX with the declared kernel, and there are four words.
    unsafe {
        let kernels =
            generated::from_module(&Module::from_bytes(gpu, "litmus", ptx(threads).as_bytes())?)?;
        kernels.litmus.plan(&stream, config)?.launch(&mut stream.zeroed(4)?)?.wait()
    }
}

#[track_caller]
fn assert_races(expected: bool, spread: Spread, threads: &[String]) {
    for outcome in outcomes(|gpu| run(gpu, spread, threads)).take(2) {
        let is_race = outcome.as_ref().is_some_and(|message| message.contains("a data race"));
        assert!(
            is_race == expected && is_race == outcome.is_some(),
            "{spread:?} {threads:#?}: {outcome:?}"
        );
    }
}

/// Each way to release and to acquire through `[f]`, at a scope.
fn patterns(scope: &str) -> [[String; 2]; 4] {
    let poll = |semantics: &str| format!("until 1: ld.{semantics}.u32 %r, [f]");
    [
        [format!("st.release.{scope}.u32 [f], 1"), poll(&format!("acquire.{scope}"))],
        [
            format!("fence.acq_rel.{scope}; st.relaxed.sys.u32 [f], 1"),
            poll("relaxed.sys") + &format!("; fence.acq_rel.{scope}"),
        ],
        [
            format!("fence.sc.{scope}; st.volatile.u32 [f], 1"),
            poll("volatile") + &format!("; fence.acquire.{scope}"),
        ],
        [
            format!("red.release.{scope}.add.u32 [f], 1"),
            format!("until 1: atom.acquire.{scope}.or.b32 %r, [f], 0"),
        ],
    ]
}

#[test]
fn message_passing_needs_both_scopes_to_hold_both_threads() {
    for spread in [Spread::Cta, Spread::Cluster, Spread::Gpu] {
        for (scope, reach) in SCOPES {
            for ([release, acquire], [wide_release, wide_acquire]) in
                patterns(scope).into_iter().zip(patterns("sys"))
            {
                assert_races(
                    reach < spread,
                    spread,
                    &[format!("{WRITE}; {release}"), format!("{wide_acquire}; {READ}")],
                );
                assert_races(
                    reach < spread,
                    spread,
                    &[format!("{WRITE}; {wide_release}"), format!("{acquire}; {READ}")],
                );
            }
        }
    }
}

/// Checks each shape in blocks of its own. `|` stands between its threads.
#[track_caller]
fn assert_shapes(expected: bool, shapes: &[&str]) {
    for shape in shapes {
        let expand = |thread: &str| thread.replace("W", WRITE).replace("R", READ);
        assert_races(expected, Spread::Gpu, &Vec::from_iter(shape.split(" | ").map(expand)));
    }
}

#[test]
fn message_passing_races_without_a_release_or_an_acquire_in_the_right_place() {
    assert_shapes(
        true,
        &[
            "W; st.relaxed.gpu.u32 [f], 1 | until 1: ld.acquire.gpu.u32 %r, [f]; R",
            "W; st.release.gpu.u32 [f], 1 | until 1: ld.relaxed.gpu.u32 %r, [f]; R",
            "fence.sc.gpu; W; st.relaxed.gpu.u32 [f], 1 | until 1: ld.acquire.gpu.u32 %r, [f]; R",
            "W; st.release.gpu.u32 [f], 1 | fence.sc.gpu; until 1: ld.relaxed.gpu.u32 %r, [f]; R",
            "W; fence.acquire.gpu; st.relaxed.gpu.u32 [f], 1 | until 1: ld.acquire.gpu.u32 %r, [f]; R",
            "W; st.release.gpu.u32 [f], 1 | until 1: ld.relaxed.gpu.u32 %r, [f]; fence.release.gpu; R",
            // A release is of one word only.
            "W; st.release.gpu.u32 [g], 1; st.relaxed.gpu.u32 [f], 1 | until 1: ld.acquire.gpu.u32 %r, [f]; R",
            // The flag itself must be atomic.
            "W; fence.sc.gpu; st.u32 [f], 1 | until 1: ld.acquire.gpu.u32 %r, [f]; R",
        ],
    );
}

#[test]
fn causality_is_transitive_as_in_wrc_and_isa2() {
    let first = "W; st.release.gpu.u32 [f], 1";
    let last = "until 1: ld.acquire.gpu.u32 %r, [g]; R";
    let chain = |middle: &str| format!("{first} | {middle} | {last}");
    assert_shapes(
        false,
        &[
            &chain("until 1: ld.acquire.gpu.u32 %r, [f]; st.release.gpu.u32 [g], 1"),
            &chain(
                "until 1: ld.relaxed.gpu.u32 %r, [f]; fence.acq_rel.gpu; st.relaxed.gpu.u32 [g], 1",
            ),
        ],
    );
    assert_shapes(
        true,
        &[
            &chain("until 1: ld.relaxed.gpu.u32 %r, [f]; st.release.gpu.u32 [g], 1"),
            &chain("until 1: ld.acquire.gpu.u32 %r, [f]; st.relaxed.gpu.u32 [g], 1"),
        ],
    );
}

#[test]
fn an_update_continues_a_release_sequence_and_another_threads_store_ends_it() {
    let with = |change: &str| {
        format!(
            "W; st.release.gpu.u32 [f], 1 | until 1: ld.relaxed.gpu.u32 %r, [f]; {change} | until 2: ld.relaxed.gpu.u32 %r, [f]; ld.acquire.gpu.u32 %r, [f]; R"
        )
    };
    let own_store = "W; st.release.gpu.u32 [f], 1; st.relaxed.gpu.u32 [f], 2 | until 2: ld.relaxed.gpu.u32 %r, [f]; ld.acquire.gpu.u32 %r, [f]; R";
    assert_shapes(false, &[&with("red.relaxed.gpu.add.u32 [f], 1"), own_store]);
    assert_shapes(true, &[&with("st.relaxed.gpu.u32 [f], 2")]);
}

#[test]
fn sb_lb_corr_and_iriw_race_only_where_an_access_is_not_atomic_at_a_common_scope() {
    let shapes = [
        "st.?.u32 [x], 1; ld.?.u32 %r, [y] | st.?.u32 [y], 1; ld.?.u32 %r, [x]",
        "ld.?.u32 %r, [y]; st.?.u32 [x], 1 | ld.?.u32 %r, [x]; st.?.u32 [y], 1",
        "st.?.u32 [x], 1 | ld.?.u32 %r, [x]; ld.?.u32 %r, [x]",
        "st.?.u32 [x], 1; st.?.u32 [y], 2 | st.?.u32 [y], 1; st.?.u32 [x], 2",
        "st.?.u32 [x], 1 | st.?.u32 [y], 1 | ld.?.u32 %r, [x]; ld.?.u32 %r, [y] | ld.?.u32 %r, [y]; ld.?.u32 %r, [x]",
    ];
    for (strength, races) in
        [("relaxed.gpu", false), ("volatile", false), ("relaxed.cta", true), ("weak", true)]
    {
        shapes.iter().for_each(|shape| assert_shapes(races, &[&shape.replace('?', strength)]));
    }
}

#[test]
fn a_write_must_follow_earlier_reads_too_but_not_those_of_other_bytes() {
    let flag = "until 1: ld.acquire.gpu.u32 %r, [f]";
    assert_shapes(
        false,
        &[
            &format!("R; st.release.gpu.u32 [f], 1 | {flag}; W"),
            "st.u8 [%words], 1 | st.u8 [%words+1], 1",
            "R | R",
        ],
    );
    assert_shapes(
        true,
        &[&format!("R; st.relaxed.gpu.u32 [f], 1 | {flag}; W"), "st.u8 [%words+1], 1 | R"],
    );
}
