//! What rewriting leaves alone, and its limits. The suite runs the kernels that it makes.

use gpu_sync_ptx::rewrite::{self, Rewritten};

const SPIN: &str = "{ .reg .b64 a; .reg .pred p; again: ld.volatile.global.u64 a, [flag]; setp.eq.u64 p, a, 0; @p bra again; }";

fn rewrite(items: &str) -> Rewritten {
    let text = format!(".version 8.0 .target sm_90a .address_size 64 .global .u64 flag; {items}");
    rewrite::bound_waits(&text.parse().unwrap())
}

#[track_caller]
fn assert_left_alone(items: &str, reason: &str) {
    let rewritten = rewrite(items);
    let obstacle = rewritten.manifests[0].1.obstacle.as_deref().unwrap();
    assert!(obstacle.contains(reason), "{obstacle}");
    assert!(!rewritten.appendix.contains(".entry"));
}

#[test]
fn a_wait_that_cannot_be_seen_is_named() {
    assert_left_alone(
        ".extern .func lock; .entry k() { call lock; }",
        "`lock`, which is in another file",
    );
    let indirect = ".entry k() { .reg .b64 f; any: .callprototype _ (); call f, any; }";
    assert_left_alone(&format!(".func lock() {{ {SPIN} }} {indirect}"), "through a pointer");
    assert_eq!(rewrite(indirect), Rewritten::default());
}

#[test]
fn what_is_not_safe_to_leave_is_named() {
    assert_left_alone(&format!(".entry k() {{ {SPIN} wgmma.fence.sync.aligned; }}"), "`wgmma`");
    assert_left_alone(&format!(".entry k() {{ {SPIN} bar.sync 1; bar.sync 1, 32; }}"), "barrier 1");
    assert_left_alone(
        &format!(".func f() {{ {SPIN} call f; }} .entry k() {{ call f; }}"),
        "recursive",
    );
}

#[test]
fn inlining_is_limited_in_depth_and_in_size() {
    let chain = |length: usize, body: &dyn Fn(String) -> String| {
        let link =
            |number| format!(".func f{}() {{ {} }}", number + 1, body(format!("call f{number};")));
        let links = String::from_iter((0..length).map(link));
        format!(".func f0() {{ {SPIN} }} {links} .entry k() {{ call f{length}; }}")
    };
    let nested = |call: String| "{".repeat(100) + &call + &"}".repeat(100);
    assert_left_alone(&chain(100, &nested), "too many to inline");
    assert_left_alone(&chain(40, &|call| call.repeat(2)), "too many to inline");
}

#[test]
fn only_a_short_loop_of_aligned_barriers_right_behind_a_wait_is_peeled() {
    let copies = |before: &str, barrier: &str, padding: usize| {
        let padding = "add.u32 n, n, 0;".repeat(padding);
        let pass = format!("{barrier} 0; {padding} brev.b32 n, n; setp.ne.u32 p, n, 0;");
        let body = format!(".reg .b32 n; .reg .pred p; {before} turn: {pass} @p bra turn;");
        rewrite(&format!(".entry k() {{ {body} }}")).appendix.matches("brev").count()
    };
    assert_eq!(copies(SPIN, "bar.sync", 0), 2);
    assert_eq!(copies(SPIN, "bar.sync", 300), 1);
    assert_eq!(copies(SPIN, "barrier.sync", 0), 1);
    assert_eq!(copies(&format!("{SPIN} bar.sync 0;"), "bar.sync", 0), 1);
}

#[test]
fn a_loop_is_not_peeled_if_threads_could_meet_in_different_passes() {
    let copies = |code: &str| {
        let body = format!(".reg .b32 n; .reg .pred p, q; {SPIN} {code}");
        let appendix = rewrite(&format!(".entry k() {{ {body} }}")).appendix;
        format!(".version 8.0 .target sm_90 {appendix}").parse::<gpu_sync_ptx::Module>().unwrap();
        appendix.matches("brev").count()
    };
    assert_eq!(copies("%a: bar.sync 0; @q bra b; brev.b32 n, n; b: @p bra %a;"), 2);
    assert_eq!(copies("a: bar.sync 0; brev.b32 n, n; @p bra a; bar.sync 0; @q bra a;"), 2);
    for apart in [
        "again: mov.u32 n, 0; a: bar.sync 0; brev.b32 n, n; @p bra a; @q bra again;",
        "a: @q bra b; bar.sync 0; b: brev.b32 n, n; @p bra a;",
        "t: .branchtargets x, y; a: @q bra y; brx.idx n, t; x: brev.b32 n, n; y: bar.sync 0; @p bra a;",
        "a: @q bar.sync 0; brev.b32 n, n; @p bra a;",
        "@q bra b; a: bar.sync 0; b: brev.b32 n, n; @p bra a;",
    ] {
        assert_eq!(copies(apart), 1, "{apart}");
    }
}
