//! `Module::waits` finds the loops that wait for other threads, and no others.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;

use gpu_sync_ptx::{Module, Opcode, rewrite};

fn compile(file: &str, architecture: u32) -> Module {
    let output = Command::new(gpu_sync_build::find_nvcc().unwrap())
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"))
        .args(["-std=c++17", "-ptx", "-lineinfo", "-o", "-", file])
        .arg(format!("-arch=compute_{architecture}"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().parse().unwrap()
}

/// Rewrites the module and assembles it. Gives each kernel that was left alone, with the reason.
fn rewrite_and_assemble(module: &Module) -> Vec<(String, String)> {
    let rewritten = rewrite::bound_waits(module);
    assert_ne!(rewritten.manifests, []);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.ptx"), format!("{module}{}", rewritten.appendix)).unwrap();
    let output = Command::new(gpu_sync_build::find_nvcc().unwrap())
        .current_dir(&folder)
        .args(["-cubin", "a.ptx", "-arch=sm_90"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let manifests = rewritten.manifests.into_iter();
    manifests.filter_map(|(kernel, manifest)| Some((kernel, manifest.obstacle?))).collect()
}

fn kernel(body: &str) -> Module {
    format!(".version 8.0 .target sm_90 .entry k() {{ .reg .b64 %r<9>;\n{body}\n}}")
        .parse()
        .unwrap()
}

/// The line of each wait's first poll, within the body.
fn lines_in(body: &str) -> Vec<u32> {
    kernel(body).waits().unwrap().iter().map(|wait| wait.polls[0].instruction.line - 1).collect()
}

#[test]
#[ignore = "needs nvcc"]
fn exactly_the_marked_lines_of_production_styles_are_found() {
    let lines = (1..).zip(include_str!("waits.cu").lines());
    let marked = lines.filter(|(_, text)| text.ends_with("// Waits."));
    let expected = BTreeSet::from_iter(marked.map(|(line, _)| format!("waits.cu:{line}")));
    for architecture in [75, 90] {
        let module = compile("waits.cu", architecture);
        let waits = module.waits().unwrap();
        let sources = waits.iter().flat_map(|wait| &wait.polls).flat_map(|poll| &poll.source);
        let callers = sources.flat_map(|line| line.to_string().split(' ').next().map(String::from));
        assert_eq!(BTreeSet::from_iter(callers), expected, "for compute_{architecture}");

        let has_barrier = |name: &str| {
            waits.iter().find(|wait| wait.function.name.contains(name)).unwrap().has_barrier
        };
        assert!(has_barrier("split_k_semaphore") && !has_barrier("grid_sync"));
        // One kernel has an instruction of Hopper's.
        if architecture == 90 {
            assert_eq!(rewrite_and_assemble(&module), []);
        }
    }
}

#[test]
#[ignore = "needs nvcc"]
fn of_cubs_scan_and_sort_only_the_kernels_that_look_back_wait() {
    let module = compile("library_waits.cu", 90);
    let waits = module.waits().unwrap();
    assert!(module.functions().count() > 5);
    for function in module.functions() {
        let name = &function.name;
        let looks_back = name.contains("DeviceScanKernel") || name.contains("Onesweep");
        assert_eq!(waits.iter().any(|wait| wait.function.name == *name), looks_back, "{name}");
    }
    assert!(
        waits.iter().flat_map(|wait| &wait.polls).all(|poll| poll.instruction.opcode == Opcode::Ld)
    );
    assert_eq!(rewrite_and_assemble(&module), []);
}

#[test]
fn a_spin_that_shares_its_registers_with_the_loop_around_it_is_found() {
    let body =
        "turn: setp.eq.u64 %p, %r0, 0; @%p bra prepare; red.global.add.u64 [%r0], 1; bra ready;
         prepare: selp.u64 %r3, %r1, 4, %p; ready: add.u64 %r2, %r3, %r1;
         again: ld.volatile.global.u64 %r4, [%r0];
         sub.u64 %r1, %r4, %r2; setp.lt.s64 %p, %r1, 0; @%p bra again;
         sub.u64 %r5, %r5, 1; setp.ne.u64 %q, %r5, 0; @%q bra turn;";
    assert_eq!(lines_in(body), [3]);
}

#[test]
fn a_spin_that_shares_its_header_with_a_counted_loop_is_found() {
    let spin_or_not = |target: &str| {
        lines_in(&format!(
            "header: ld.volatile.global.u64 %r1, [%r0];
             setp.eq.u64 %p, %r1, 0; @%p bra {target};
             next: add.u64 %r0, %r0, 8; setp.lt.u64 %q, %r0, %r2; @%q bra header;"
        ))
    };
    assert_eq!(spin_or_not("header"), [1]);
    assert_eq!(spin_or_not("next"), []);
}

#[test]
fn blocks_of_inline_ptx_may_use_the_same_names() {
    let spin = "{ .reg .b32 v; .reg .pred p; again: ld.acquire.gpu.u32 v, [%r0]; \
                setp.eq.u32 p, v, 0; @p bra again; }";
    let count = "{ .reg .b32 v; .reg .pred p; again: add.u32 v, v, 1; \
                 setp.eq.u32 p, v, 0; @p bra again; }";
    assert_eq!(lines_in(&[spin, count, spin].join("\n")), [1, 3]);
}

#[test]
fn a_wait_may_have_two_entries_a_jump_table_or_a_guarded_end() {
    let poll = "ld.volatile.u32 %r1, [%r0]; setp.ne.u32 %p, %r1, 0;";
    assert_eq!(lines_in(&format!("@%q bra b; a: {poll} b: @%p ret; bra a;")), [1]);
    assert_eq!(
        lines_in(&format!("t: .branchtargets a, b; a: {poll} brx.idx %r1, t; b: ret;")),
        [1]
    );
    assert_eq!(lines_in(&format!("a: {poll} @%p st.global.u32 [%r2], 1; @!%p bra a;")), [1]);
    let module = kernel(&format!("a: {poll} @%p bra a;"));
    assert_eq!(module.waits().unwrap()[0].to_string(), "line 2 of the PTX");
}

#[test]
fn a_long_function_is_searched_and_an_entangled_one_is_refused_by_name() {
    let mut in_turn = String::new();
    let mut nested = [String::new(), String::new()];
    for index in 0..1000 {
        let start = format!("a{index}: ld.volatile.u32 v{index}, [%r0];");
        let end = format!("setp.eq.u32 p{index}, v{index}, 0; @p{index} bra a{index};");
        writeln!(in_turn, "{start} {end}").unwrap();
        nested[0] += &start;
        nested[1].insert_str(0, &end);
    }
    assert_eq!(lines_in(&in_turn), Vec::from_iter(1..=1000));
    let refusal = kernel(&nested.concat()).waits().unwrap_err();
    assert_eq!(refusal.to_string(), "line 2: the loops of `k` are too entangled to search");
}
