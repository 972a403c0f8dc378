//! PTX that is loaded at run time: its faults are named, and none reaches the process.

use gpu_sync::{Blocks, Cluster, Error, Module, Result};
use gpu_sync_sim::{Profile, Simulator};

gpu_sync::kernels! {
    // SAFETY: it runs only in the simulator, which checks every access.
    unsafe extern mod written {
        /// # Safety
        ///
        /// It runs in the simulator.
        #[foreign]
        unsafe fn run(words: *mut u32);
    }
}

/// Runs `body`, which starts on line 5, in a cluster of two blocks of 64 threads. It has four words
/// at `%words`, 16 shared bytes at `tile`, 8 local bytes at `own`, and its index in `%thread`.
fn run(body: &str) -> Result<Vec<u32>> {
    run_with("", body)
}

/// As [`run`], with `declarations` ahead of the kernel.
#[allow(unsafe_code)]
fn run_with(declarations: &str, body: &str) -> Result<Vec<u32>> {
    let text = format!(
        ".version 8.4 .target sm_90a .address_size 64 {declarations}
        .entry run(.param .u64 words) {{ .shared .align 16 .b8 tile[16]; .local .align 4 .b8 own[8];
          .reg .b32 %r, %thread, %block; .reg .b64 %words, %address; .reg .pred %p;
          ld.param.u64 %words, [words]; mov.u32 %thread, %tid.x; mov.u32 %block, %ctaid.x;
          {body}
          ret;
        }}"
    );
    let stream = Simulator::new(Profile::hopper()).gpu()?.stream()?;
    let mut words = stream.zeroed(4)?;
    // SAFETY: the text has the declared kernel, and this is the simulator.
    unsafe {
        let module = Module::from_bytes(stream.gpu(), "written", text.as_bytes())?;
        let config = Blocks::new(2).threads(64).cluster(Cluster::new(2));
        written::from_module(&module)?.run.plan(&stream, config)?.launch(&mut words)?;
    }
    stream.download(&words)
}

#[track_caller]
fn assert_fault(body: &str, code: u32, explanation: &str) {
    let Err(Error::ContextLost(error)) = run(body) else { panic!("`{body}` does not fault") };
    assert!(error.code() == code && error.to_string().contains(explanation), "{body}: {error}");
}

#[test]
fn an_instruction_that_is_lacking_fails_only_when_it_is_reached() {
    let guarded = |limit| {
        format!(
            "setp.ge.u32 %p, %thread, {limit};\n@%p wgmma.fence.sync.aligned; red.add.u32 [%words], 1;"
        )
    };
    assert_eq!(run(&guarded(64)), Ok(vec![128, 0, 0, 0]));
    let explanation = "at line 6 of the PTX, thread 63 reached `wgmma.fence.sync.aligned`";
    assert_fault(&guarded(63), 715, explanation);
}

#[test]
fn each_address_space_has_bounds() {
    for (body, explanation) in [
        ("ld.global.u32 %r, [%words+16];", "offset 16 of the 16 bytes at"),
        // The wording depends on what lies just below the buffer.
        ("st.global.u32 [%words+-4], 1;", " used "),
        ("ld.global.u32 %r, [%words+-4];", "offset -4 of the 16 bytes at"),
        ("ld.shared.u32 %r, [tile+16];", "offset 16 of the 16 bytes of shared memory"),
        ("st.local.u32 [own+4096], 1;", "offset 4096 of its local memory"),
        ("ld.param.u32 %r, [words+8];", "offset 8 of the kernel's parameters"),
        (
            "mov.u32 %r, tile; mapa.shared::cluster.u32 %r, %r, 2; st.shared::cluster.u32 [%r], 1;",
            "no block of its cluster",
        ),
    ] {
        assert_fault(body, 700, explanation);
    }
    assert_fault("ld.global.u32 %r, [%words+2];", 716, "is not aligned to 4 bytes");
    assert_fault("mov.u64 %address, 8; call %address, ();", 718, "which is not a function");
}

#[test]
fn a_pointer_to_the_processs_own_memory_faults() {
    let word = Box::new(7_u32);
    let body = format!("mov.u64 %address, {:p}; st.u32 [%address], 1;", word);
    assert_fault(&body, 700, "used the bad address");
    assert_eq!(*std::hint::black_box(word), 7);
}

#[test]
fn a_barrier_that_counts_votes_cannot_pair_with_one_that_does_not() {
    let body = "setp.lt.u32 %p, %thread, 32; @%p bar.sync 0; @!%p barrier.red.popc.u32 %r, 0, %p;";
    assert_fault(body, 715, "Every thread of a block must reach the same `__syncthreads`");
}

#[test]
fn a_block_that_has_exited_has_no_shared_memory() {
    let body = "setp.eq.u32 %p, %block, 0; @%p exit; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 %r, tile; mapa.shared::cluster.u32 %r, %r, 0; ld.shared::cluster.u32 %r, [%r];";
    assert_fault(body, 719, "Call `cluster.sync()` before a block exits");
}

#[test]
fn invalid_text_is_refused_with_its_line() {
    for (body, reason) in [
        ("add.u32 %r, %nothing, 1;", "`%nothing` is not declared"),
        ("add.u32 %r,;", "expected an operand"),
    ] {
        let message = run(body).unwrap_err().to_string();
        assert!(message.contains("line 5") && message.contains(reason), "{message}");
    }
}

#[test]
fn an_element_that_a_wide_load_does_not_use_cannot_race() {
    let body = |offset| {
        format!(
            "setp.eq.u32 %p, %block, 0; @%p st.u32 [%words+{offset}], 1; @!%p ld.v2.u32 {{%r, _}}, [%words];
            not.b32 %r, %r;"
        )
    };
    assert_eq!(run(&body(4)), Ok(vec![0, 1, 0, 0]));
    assert_fault(&body(0), 719, "a data race at offset 0");
}

#[test]
fn an_asynchronous_store_releases_what_its_thread_did_before() {
    let send = "st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%data], 1, [%barrier];";
    let body = |before: &str, after: &str| {
        format!(
            ".shared .b64 full; .reg .b32 %data, %barrier; .reg .pred %is_full;
            setp.eq.u32 %p, %thread, 0; @!%p exit;
            mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 4;
            barrier.cluster.arrive; barrier.cluster.wait;
            xor.b32 %r, %block, 1;
            mapa.shared::cluster.u32 %data, tile, %r; mapa.shared::cluster.u32 %barrier, full, %r;
            setp.eq.u32 %p, %block, 0; {before} @%p {send} {after}
            again: mbarrier.try_wait.parity.shared.b64 %is_full, [full], 0; @!%is_full bra again;
            @!%p {send}
            barrier.cluster.arrive; barrier.cluster.wait;"
        )
    };
    let read = "@%p ld.shared.u32 %r, [tile];";
    assert_eq!(run(&body(read, "")), Ok(vec![0; 4]));
    assert_fault(&body("", read), 719, "a data race");
}

#[test]
fn a_bulk_copy_may_overwrite_plain_stores_after_a_barrier_alone() {
    let body = |barrier: &str| {
        format!(
            ".shared .b64 full;
            setp.eq.u32 %p, %thread, 32; @%p st.shared.u32 [tile], 1; {barrier}
            setp.ne.u32 %p, %thread, 0; @%p exit;
            mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], 16;
            cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%words], 16, [full];
            again: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra again;"
        )
    };
    assert_eq!(run(&body("bar.sync 0;")), Ok(vec![0; 4]));
    assert_fault(&body(""), 719, "a data race");
}

#[test]
fn printf_ignores_an_enormous_width() {
    // The format is `%*s`, and the string is empty.
    let declarations = ".global .b8 format[4] = {37, 42, 115, 0};
        .extern .func (.param .b32 count) vprintf(.param .b64 text, .param .b64 values);";
    let body = ".local .align 8 .b8 values[16]; .reg .b64 %text;
        st.local.u32 [values], 2000000000; mov.u64 %text, format+3; st.local.u64 [values+8], %text;
        cvta.local.u64 %address, values; mov.u64 %text, format;
        call (%r), vprintf, (%text, %address); st.u32 [%words], %r;";
    assert_eq!(run_with(declarations, body), Ok(vec![2, 0, 0, 0]));
}

#[test]
fn a_variable_cannot_take_gigabytes_by_its_alignment() {
    let aligned = |bytes: u32| run_with(&format!(".global .align {bytes} .b8 byte;"), "");
    assert_eq!(aligned(1 << 16), Ok(vec![0; 4]));
    let message = aligned(1 << 31).unwrap_err().to_string();
    assert!(message.contains("`byte` is aligned to more than 64 KiB"), "{message}");
}

#[test]
fn endless_recursion_faults_before_it_exhausts_the_hosts_memory() {
    // Each call saves all the registers that are live across it.
    let registers = |step: fn(u32) -> String| String::from_iter((0..200).map(step));
    let declarations = format!(
        ".func descend() {{ .reg .b32 %v<200>; {} call descend; {} ret; }}",
        registers(|index| format!("mov.u32 %v{index}, 0;")),
        registers(|index| format!("not.b32 %v{index}, %v{index};")),
    );
    let message = run_with(&declarations, "call descend;").unwrap_err().to_string();
    assert!(message.contains("recursed too deeply"), "{message}");
}

#[test]
fn a_value_that_a_whole_block_stores_must_be_released_by_one_of_its_threads() {
    let body = |sender: u32, semantics: &str| {
        format!(
            "setp.eq.u32 %p, %block, 1; @%p bra again;
            st.u32 [%words], 1;
            setp.eq.u32 %p, %thread, {sender}; @%p st.{semantics}.gpu.u32 [%words+4], 1; exit;
            again: ld.acquire.gpu.u32 %r, [%words+4]; setp.eq.u32 %p, %r, 0; @%p bra again;
            ld.u32 %r, [%words];"
        )
    };
    for sender in [5, 37] {
        assert_eq!(run(&body(sender, "release")), Ok(vec![1, 1, 0, 0]));
        assert_fault(&body(sender, "relaxed"), 719, "a data race at offset 0");
    }
}

#[test]
fn a_barrier_may_stand_between_a_fence_and_another_threads_flag() {
    let body = |writers_fence, readers_fence| {
        format!(
            "setp.eq.u32 %p, %block, 1; @%p bra reader;
            setp.eq.u32 %p, %thread, 63; @%p st.u32 [%words+4], 7; {writers_fence} bar.sync 0;
            setp.eq.u32 %p, %thread, 0; @%p red.add.u32 [%words], 1; ret;
            reader: setp.ne.u32 %p, %thread, 0; @%p bra seen;
            again: ld.relaxed.gpu.u32 %r, [%words]; setp.eq.u32 %p, %r, 0; @%p bra again;
            seen: bar.sync 0; {readers_fence}
            setp.eq.u32 %p, %thread, 63; @%p ld.u32 %r, [%words+4]; @%p st.u32 [%words+8], %r;"
        )
    };
    assert_eq!(run(&body("membar.gl;", "membar.gl;")), Ok(vec![1, 7, 7, 0]));
    assert_fault(&body("", "membar.gl;"), 719, "a data race at offset 4");
    assert_fault(&body("membar.gl;", ""), 719, "a data race at offset 4");
}
