//! Runs `gpu-sync` as a user does, in a folder outside the checkout.

#![allow(unsafe_code)]

use std::fs;
use std::process::{Command, Output};

use gpu_sync::untyped::Kernel;
use gpu_sync::{Gpu, Module};
use gpu_sync_sim::{Profile, Simulator};
use tempfile::TempDir;

const SOURCE: &str = r#"#include <gpu_sync.cuh>
#include "my header.cuh"

template <class T>
__global__ void spin(volatile T* flag) {
  while (*flag != WANTED) continue;
}

__device__ void ours(gpu_sync::Grid& grid, gpu_sync::Span<int> lock) {
  if (!grid.sync()) return;
  while (atomicCAS(&lock[0], 0, 1) != 0) continue;
}
GPU_SYNC_KERNEL(ours);

__global__ void plain(int* x) { int unused; *x = kOne; }
"#;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        fs::create_dir(folder.0.path().join("include")).unwrap();
        folder.write("include/my header.cuh", "constexpr int kOne = 1;");
        folder.write("a.cu", SOURCE);
        folder.write("small.cu", "__global__ void nothing() {}");
        folder
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gpu-sync"));
        command.args(line.split(' ')).current_dir(&self.0).env("GPU_SYNC_DEVICE", "sim");
        command
    }

    /// Returns what a command that succeeds has printed, and then its warnings.
    #[track_caller]
    fn run(&self, line: &str) -> [String; 2] {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let printed = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{printed:?}");
        printed
    }

    #[track_caller]
    fn assert_refuses(&self, line: &str, cause: &str) {
        let output = self.command(line).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.starts_with("error: ") && message.contains(cause), "{message}");
        assert_eq!(output.status.code(), Some(1));
    }

    fn load(&self, name: &str) -> gpu_sync::Result<Module> {
        let gpu: Gpu = Simulator::new(Profile::hopper()).gpu()?;
        // SAFETY: a compiler has made the bytes.
        unsafe { Module::from_bytes(gpu, name, &self.read(name)) }
    }
}

#[test]
fn an_image_has_deadlines_and_a_rule_that_lists_only_lasting_inputs() {
    let folder = Folder::new();
    let options = "-I include -D WANTED=7 --instantiate spin<int> --arch sm_90 --simulator";
    let [printed, warnings] =
        folder.run(&format!("compile a.cu -o a.image --depfile a.d {options} -- -O2"));
    assert!(printed.is_empty() && warnings.contains("\"unused\""), "{printed}{warnings}");

    let module = folder.load("a.image").unwrap();
    let loops = |name| Kernel::find(&module, name).unwrap().spin_loops().to_string();
    assert_eq!(loops("spin<int>"), "spin loops with deadlines at a.cu:6");
    assert_eq!(loops("ours"), "spin loops with deadlines at a.cu:11");
    assert_eq!(loops("plain"), "no spin loops");

    let rule = String::from_utf8(folder.read("a.d")).unwrap();
    assert!(rule.starts_with("a.image:") && rule.contains("/include/my\\ header.cuh"), "{rule}");
    assert!(
        rule.contains("/a.cu") && !rule.contains("foreign0") && !rule.contains("gpu_sync.cuh"),
        "{rule}"
    );
}

#[test]
fn an_image_for_gpus_says_how_to_simulate_it() {
    let folder = Folder::new();
    let mut command = folder.command("compile small.cu -o small.image --arch 80-real");
    let output = command.env("CXX", "g++").output().unwrap();
    assert!(output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(folder.load("small.image").unwrap_err().to_string().contains("--simulator"));
}

#[test]
fn mistakes_are_named_and_overwrite_nothing() {
    let folder = Folder::new();
    folder.write("old.image", "old");
    folder.assert_refuses("compile absent.cu -o old.image", "absent.cu");
    folder.assert_refuses("compile a.cu -o old.image --arch sm_90", "my header.cuh");
    folder.assert_refuses("compile small.cu -o old.image --arch sm90", "`sm90` in");
    folder.assert_refuses("compile small.cu -o old.image --arch none", "empty image");
    folder.assert_refuses("compile small.cu -o ./small.cu --arch sm_90", "is an input");
    folder.assert_refuses("waits absent.ptx", "absent.ptx");
    folder.write("cut.ptx", ".version 8.0\n.entry k(");
    folder.assert_refuses("waits cut.ptx", "cannot be parsed");
    assert_eq!(folder.read("old.image"), b"old");
}

#[test]
fn waits_are_listed_by_line() {
    let folder = Folder::new();
    let [printed, _] = folder.run("waits a.cu -I include -D WANTED --instantiate spin<long>");
    let expected = "a.cu:6: `spin<long>` waits on global memory, and gets a deadline\n\
                    a.cu:11: `ours` waits on global memory, and gets a deadline\n";
    assert_eq!(printed, expected);
    assert_eq!(folder.run("waits small.cu")[0], "small.cu has no spin loops\n");
}

#[test]
fn ptx_with_no_source_lines_is_listed_by_its_own() {
    let folder = Folder::new();
    let ptx = ".version 8.0 .target sm_90 .address_size 64
        .entry lock(.param .u64 address) {
            .reg .b64 %lock; .reg .b32 %old; .reg .pred %is_taken;
            ld.param.u64 %lock, [address];
        again:
            atom.global.cas.b32 %old, [%lock], 0, 1;
            setp.ne.u32 %is_taken, %old, 0;
            @%is_taken bra again;
        }";
    folder.write("lock.ptx", ptx);
    let [printed, _] = folder.run("waits lock.ptx");
    assert_eq!(printed, "lock.ptx:6: `lock` waits on global memory, and gets a deadline\n");
}

#[test]
fn the_doctor_runs_outside_the_checkout() {
    let [printed, _] = Folder::new().run("doctor --json --timeout 200");
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(report["devices"][0]["self_test"]["stall_report"], "passed", "{report:#}");
}
