//! Misuse of the device headers that does not compile. It takes a C++ compiler, but no toolkit.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::process::{Command, Stdio};

/// The compiler's messages, if it refuses `source`.
fn refusal_of(source: &str) -> Option<String> {
    let mut compiler = Command::new("c++")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/include"))
        .args(["-std=c++17", "-fsyntax-only", "-DGPU_SYNC_SIMULATOR", "-D__CUDA_ARCH__=900", "-I."])
        .args(["-include", "gpu_sync_sim/prelude.hpp", "-xc++", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = compiler.stdin.take().unwrap();
    write!(input, "#include <gpu_sync.cuh>\nusing namespace gpu_sync;\n{source}").unwrap();
    drop(input);
    let output = compiler.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn each_mistake_is_refused_by_name() {
    let helper = "template <class T> struct Holding { T field; }; \
                  struct alignas(512) Wide { char bytes[512]; }; \
                  __device__ void help(Sender<int>& end) { end.close(); }";
    let sound = format!("{helper} __device__ void k(Grid&, Sender<int> end) {{ help(end); }}");
    let sound = format!("{sound} GPU_SYNC_KERNEL(k, 256, 4);");
    assert_eq!(refusal_of(&sound), None);
    for (right, wrong, message) in [
        ("256, 4", "256, 4, 2", "at most two launch bounds"),
        ("Grid&", "Grid", "by reference"),
        ("Grid&", "float*", "not a pointer"),
        ("Grid&", "Grid&, Predecessor", "cannot be a dependent launch"),
        ("Sender<int>&", "Sender<int>", "deleted"),
        ("Grid&", "Holding<Span<float>>", "Make each Span a parameter of its own"),
        ("Grid&", "Span<Holding<Mapped<int>>>", "cannot hold a Span or any other"),
        ("Grid&", "Wide", "at most 256 bytes"),
        ("Grid&", "Holding<Counter<int>>", "cannot hold a Span or any other"),
    ] {
        let refusal = refusal_of(&sound.replace(right, wrong)).expect(wrong);
        assert!(refusal.contains(message), "{refusal}");
    }
}
