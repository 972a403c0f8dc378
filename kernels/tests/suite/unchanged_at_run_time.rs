//! PTX that is loaded at run time, whose spin loops get deadlines as it is loaded.

use gpu_sync::{Blocks, Error, Module};
use proptest::prelude::*;

use crate::rig::{LONG, Rig, SHORT, Test, check};

gpu_sync::kernels! {
    // SAFETY: the kernel touches only its arguments.
    unsafe extern mod generated {
        /// # Safety
        ///
        /// There is one block of 96 threads, and `out` has a word for each.
        #[foreign]
        unsafe fn generated(flag: *const u32, out: *mut u32);
    }
}

/// A part of a kernel that keeps a number for each thread.
#[derive(Clone, Debug)]
enum Step {
    /// The thread with that number waits for the flag.
    Wait(u32),
    /// Each thread adds another's number, through shared memory.
    Rotate,
    /// The same with `__syncthreads`' aligned barrier, in a loop that is peeled if it follows a wait.
    AlignedRotate(u32),
    Shuffle,
    Vote,
    /// Two of the warps meet at a named barrier.
    PairBarrier,
    /// The threads reach one barrier at different instructions, even within a warp. One waits first.
    DivergentBarrier(u32),
    Repeat(u32, Vec<Step>),
    /// The whole block skips the steps, or runs them.
    If(bool, Vec<Step>),
    Call(Vec<Step>),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let leaf = prop_oneof![
        (0..96u32).prop_map(Step::Wait),
        Just(Step::Rotate),
        (1..4u32).prop_map(Step::AlignedRotate),
        Just(Step::Shuffle),
        Just(Step::Vote),
        Just(Step::PairBarrier),
        (0..32u32).prop_map(Step::DivergentBarrier),
    ];
    let step = leaf.prop_recursive(3, 16, 4, |step| {
        let body = || prop::collection::vec(step.clone(), 1..4);
        prop_oneof![
            (1..4u32, body()).prop_map(|(times, body)| Step::Repeat(times, body)),
            (any::<bool>(), body()).prop_map(|(runs, body)| Step::If(runs, body)),
            body().prop_map(Step::Call),
        ]
    });
    prop::collection::vec(step, 1..6)
}

const REGISTERS: &str = ".reg .b32 %x, %t, %a; .reg .b64 %flag; .reg .pred %p; mov.u32 %t, %tid.x;";

/// The PTX of the steps. Any functions that they call are added to `functions`.
fn code_of(steps: &[Step], functions: &mut String) -> String {
    let wait = |thread: &u32| {
        format!(
            "{{ setp.ne.u32 %p, %t, {thread}; @%p bra done; again: ld.volatile.global.u32 %a, [%flag]; setp.eq.u32 %p, %a, 0; @%p bra again; done: }}"
        )
    };
    let code = |step: &Step| {
        match step {
        Step::Wait(thread) => wait(thread),
        Step::Rotate => "{ .reg .b32 row_at; mov.u32 row_at, row; mad.lo.u32 %a, %t, 4, row_at; st.shared.u32 [%a], %x; barrier.sync 0;
            add.u32 %a, %t, 37; rem.u32 %a, %a, 96; mad.lo.u32 %a, %a, 4, row_at; ld.shared.u32 %a, [%a]; add.u32 %x, %x, %a; barrier.sync 0; }".into(),
        Step::AlignedRotate(times) => code_of(&[Step::Repeat(*times, vec![Step::Rotate])], functions).replace("barrier.sync", "bar.sync"),
        Step::Shuffle => "shfl.sync.bfly.b32 %a, %x, 5, 31, -1; mad.lo.u32 %x, %x, 3, %a;".into(),
        Step::Vote => "and.b32 %a, %x, 2; setp.eq.u32 %p, %a, 0; barrier.red.popc.u32 %a, 0, %p; add.u32 %x, %x, %a;".into(),
        Step::PairBarrier => "setp.ge.u32 %p, %t, 32; @%p barrier.sync 3, 64;".into(),
        Step::DivergentBarrier(thread) => {
            format!("{{ setp.ge.u32 %p, %t, 45; @%p bra others; {} barrier.sync 0; bra met; others: barrier.sync 0; met: }}", wait(thread))
        }
        Step::Repeat(times, body) => format!(
            "{{ .reg .b32 left; mov.u32 left, {times}; turn: {} sub.u32 left, left, 1; setp.ne.u32 %p, left, 0; @%p bra turn; }}",
            code_of(body, functions)
        ),
        Step::If(runs, body) => {
            format!("{{ mov.u32 %a, %ctaid.x; setp.eq.u32 %p, %a, {}; @%p bra past; {} past: }}", u8::from(*runs), code_of(body, functions))
        }
        Step::Call(body) => {
            let body = code_of(body, functions);
            let name = format!("f{}", functions.len());
            *functions += &format!(
                ".func (.param .b32 result) {name}(.param .b64 flag, .param .b32 x) {{ {REGISTERS}
                 ld.param.u64 %flag, [flag]; ld.param.u32 %x, [x]; {body} st.param.b32 [result], %x; ret; }}\n"
            );
            format!(
                "{{ .param .b64 first; .param .b32 second; .param .b32 answer; st.param.b64 [first], %flag; st.param.b32 [second], %x;
                 call (answer), {name}, (first, second); ld.param.b32 %x, [answer]; }}"
            )
        }
    }
    };
    Vec::from_iter(steps.iter().map(code)).join("\n")
}

/// Does to each thread's number what the steps' code does.
fn evaluate(steps: &[Step], numbers: &mut [u32; 96]) {
    for step in steps {
        let old = *numbers;
        let mut update = |new: &dyn Fn(usize) -> u32| *numbers = std::array::from_fn(new);
        match step {
            Step::Rotate => update(&|thread| old[thread].wrapping_add(old[(thread + 37) % 96])),
            Step::AlignedRotate(times) => {
                (0..*times).for_each(|_| evaluate(&[Step::Rotate], numbers))
            }
            Step::Shuffle => {
                update(&|thread| old[thread].wrapping_mul(3).wrapping_add(old[thread ^ 5]));
            }
            Step::Vote => {
                let votes = old.iter().filter(|&number| number & 2 == 0).count() as u32;
                update(&|thread| old[thread].wrapping_add(votes));
            }
            Step::Repeat(times, body) => (0..*times).for_each(|_| evaluate(body, numbers)),
            Step::If(true, body) | Step::Call(body) => evaluate(body, numbers),
            Step::Wait(_) | Step::PairBarrier | Step::DivergentBarrier(_) | Step::If(false, _) => {}
        }
    }
}

fn reaches_a_wait(step: &Step) -> bool {
    match step {
        Step::Wait(_) | Step::DivergentBarrier(_) => true,
        Step::Repeat(_, body) | Step::If(true, body) | Step::Call(body) => {
            body.iter().any(reaches_a_wait)
        }
        _ => false,
    }
}

/// Every thread passes a barrier before it writes its result.
fn ptx_of(steps: &[Step]) -> String {
    let mut functions = String::new();
    let body = code_of(steps, &mut functions);
    format!(
        ".version 7.0\n.target sm_75\n.address_size 64\n.shared .align 4 .b8 row[384];\n{functions}
        .visible .entry generated(.param .u64 flag_at, .param .u64 out) {{ {REGISTERS} .reg .b64 %out;
        ld.param.u64 %flag, [flag_at]; add.u32 %x, %t, 1;
        {body}
        barrier.sync 0;
        or.b32 %x, %x, 0x80000000; ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 4, %out; st.global.u32 [%out], %x; }}"
    )
}

fn load(rig: &Rig, steps: &[Step]) -> Test<generated::Kernels> {
    load_ptx(rig, &ptx_of(steps))
}

fn load_ptx(rig: &Rig, ptx: &str) -> Test<generated::Kernels> {
    // SAFETY: it is valid PTX, and its kernel is as declared.
    Ok(unsafe {
        generated::from_module(&Module::from_bytes(rig.gpu, "generated", ptx.as_bytes())?)
    }?)
}

fn run(
    rig: &Rig,
    kernels: &generated::Kernels,
    config: gpu_sync::Config<Blocks>,
    flag: u32,
) -> Test<(gpu_sync::Result<()>, Vec<u32>)> {
    let flag = rig.stream.upload(&[flag])?;
    let mut out = rig.stream.zeroed(96)?;
    // SAFETY: every caller gives one block of 96 threads.
    let outcome = unsafe { kernels.generated.plan(&rig.stream, config)?.launch(&flag, &mut out) }?
        .wait_for(LONG);
    rig.stream.acknowledge()?;
    Ok((outcome, rig.stream.download(&out)?))
}

#[test]
fn rewriting_keeps_the_result_of_a_kernel_that_ends_and_stops_one_that_does_not() -> Test {
    let rig = Rig::new()?;
    let block = Blocks::new(1).threads(96);
    check(100, steps(), |steps| {
        let kernels = load(&rig, &steps)?;
        // The original kernel is no reference, since ptxas miscompiles some that spin in a function.
        let mut numbers = std::array::from_fn(|thread| thread as u32 + 1);
        evaluate(&steps, &mut numbers);
        let (bounded, out) = run(&rig, &kernels, block, 1)?;
        bounded?;
        assert_eq!(out, numbers.map(|number| number | 1 << 31));
        if steps.iter().any(reaches_a_wait) {
            let (hung, out) = run(&rig, &kernels, block.deadline(SHORT / 10), 0)?;
            assert_fails!(hung, Error::Stalled(_));
            assert_eq!(out, [0; 96]);
        }
        Ok(true)
    });
    Ok(())
}

#[test]
fn ptx_with_no_source_lines_is_reported_by_its_own() -> Test {
    let rig = Rig::new()?;
    let kernels = load(&rig, &[Step::Wait(70)])?;
    let (outcome, _) = run(&rig, &kernels, Blocks::new(1).threads(96).deadline(SHORT), 0)?;
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "`generated` stalled for 20 ms at the spin loop in PTX:8 (block 0, thread 70): it last read 0 at byte 0 of `flag`"
    );
    Ok(())
}

#[test]
fn ptx_that_has_been_rewritten_already_loads_with_its_deadlines() -> Test {
    let rig = Rig::new()?;
    let ptx = ptx_of(&[Step::Wait(70)]);
    let appendix = gpu_sync_ptx::rewrite::bound_waits(&ptx.parse()?).appendix;
    let kernels = load_ptx(&rig, &(ptx + &appendix))?;
    let (outcome, _) = run(&rig, &kernels, Blocks::new(1).threads(96).deadline(SHORT), 0)?;
    assert_fails!(outcome, Error::Stalled(_));
    Ok(())
}
