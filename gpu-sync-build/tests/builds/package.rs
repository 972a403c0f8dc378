//! A throwaway dependant, with a stand-in for `gpu-sync`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::SystemTime;

/// Checks the image `first`, then prints what [`Program`] holds.
const MAIN: &str = r#"#![deny(unsafe_code, warnings)]
fn main() {
    let (fatbin, archive): (Option<&'static [u8]>, Option<&'static [u8]>) =
        include!(concat!(env!("OUT_DIR"), "/gpu_sync/first.rs"));
    if let Some(fatbin) = fatbin {
        assert_eq!(fatbin.as_ptr().addr() % 8, 0);
        let built = std::fs::read(concat!(env!("OUT_DIR"), "/gpu_sync/first/image.fatbin"));
        assert!(fatbin == built.unwrap());
    }
    println!("{}", std::env::current_exe().unwrap().display());
    println!("{}", env!("OUT_DIR"));
    println!("{}", fatbin.is_some());
    println!("{}", archive.unwrap_or_default().escape_ascii());
}
"#;

/// Starts every build script, so that a mix-up of stand-ins fails at once and not by chance.
const OWN_HEADERS_CHECK: &str = r#"
    if let Some(headers) = std::env::var_os("DEP_GPU_SYNC_INCLUDE") {
        let is_own = std::path::Path::new(&headers).starts_with(env!("CARGO_MANIFEST_DIR"));
        assert!(is_own, "{headers:?} belongs to another package");
    }"#;

const STAND_IN_SCRIPT: &str = r#"fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=include={}/include", env!("CARGO_MANIFEST_DIR"));
}"#;

/// Cargo tells path dependencies apart by name, version and path within the workspace. With one
/// version, all stand-ins would share their artifacts, and a package could get another's headers.
fn stand_in_manifest(dependant: &str) -> String {
    format!(
        r#"[package]
name = "gpu-sync"
version = "0.0.0-{dependant}"
edition = "2024"
links = "gpu_sync"
"#
    )
}

/// Holds every package and their shared target folder, so that all paths are awkward ones.
fn scratch() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("it's a folder, with spaces")
}

/// The source of an empty kernel.
pub(crate) fn kernel(name: &str) -> String {
    format!("extern \"C\" __global__ void {name}() {{}}\n")
}

pub(crate) struct Package {
    pub(crate) root: PathBuf,
    cargo: Command,
}

impl Package {
    /// Makes a package whose build script runs `script`, which must build an image named `first`.
    pub(crate) fn new(name: &str, script: &str) -> Self {
        // A fixed place, since Cargo would keep the artifacts of every random one.
        let root = scratch().join(name);
        if root.exists() {
            fs::remove_dir_all(&root).unwrap();
        }
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["run", "--offline", "--color=never"]).current_dir(&root);
        cargo.env("CARGO_TARGET_DIR", scratch().join("target"));
        cargo.env("GPU_SYNC_ARCHITECTURES", "sm_75").env_remove("DOCS_RS");
        for name in ["NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"] {
            cargo.env_remove(name);
        }

        let package = Self { root, cargo };
        let helper = env!("CARGO_MANIFEST_DIR");
        let manifest = format!(
            r#"[workspace]
[package]
name = "{name}"
edition = "2021"
[dependencies]
gpu-sync.path = "gpu-sync"
[build-dependencies]
gpu-sync-build.path = {helper:?}
"#
        );
        package.write("Cargo.toml", &manifest);
        let main = format!("fn main() {{{OWN_HEADERS_CHECK}{script}}}");
        package.write("build.rs", &format!("use gpu_sync_build::Kernels; {main}"));
        package.write("src/main.rs", MAIN);
        package.write("gpu-sync/Cargo.toml", &stand_in_manifest(name));
        package.write("gpu-sync/build.rs", STAND_IN_SCRIPT);
        package.write("gpu-sync/src/lib.rs", "");
        package.write("gpu-sync/include/gpu_sync.cuh", "#define FROM_GPU_SYNC 1\n");
        package
    }

    pub(crate) fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Writes a shell script that first adds its arguments to [`calls`](Self::calls), and returns
    /// its path.
    #[cfg(target_os = "linux")]
    pub(crate) fn script(&self, name: &str, body: &str) -> String {
        use std::os::unix::fs::PermissionsExt;

        self.write(name, &format!("#!/bin/sh\necho \"$*\" >>\"$0.calls\"\n{body}\n"));
        let path = self.root.join(name);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The arguments that a script has had since the last look, a line for each run.
    #[cfg(target_os = "linux")]
    pub(crate) fn calls(&self, script: &str) -> String {
        let log = format!("{script}.calls");
        let calls = fs::read_to_string(self.root.join(&log)).unwrap_or_default();
        self.write(&log, "");
        calls
    }

    /// Has later builds use a script named `nvcc`, in which `$real` is the true one.
    #[cfg(target_os = "linux")]
    pub(crate) fn wrap_nvcc(&mut self, body: &str) {
        let real = gpu_sync_build::find_nvcc().unwrap();
        // The script hides where a toolkit from Python wheels keeps its device runtime.
        let libraries = r#"export NVCC_APPEND_FLAGS="$NVCC_APPEND_FLAGS -L${real%/*}/../lib""#;
        let script = self.script("nvcc", &format!("real={real:?}\n{libraries}\n{body}"));
        self.env("NVCC", &script);
    }

    pub(crate) fn replace(&self, path: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.root.join(path)).unwrap();
        assert_contains(&text, old);
        self.write(path, &text.replace(old, new));
    }

    /// Sets a variable for all later builds.
    pub(crate) fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.cargo.env(name, value);
        self
    }

    /// Builds and runs the package, which must succeed.
    #[track_caller]
    pub(crate) fn run(&mut self) -> Program {
        let Output { status, stdout, stderr } = self.cargo.output().unwrap();
        let [stdout, log] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(status.success(), "{log}");
        let [path, out_dir, has_fatbin, archive] =
            stdout.lines().collect::<Vec<_>>().try_into().unwrap();
        Program {
            path: path.into(),
            out_dir: out_dir.into(),
            has_fatbin: has_fatbin == "true",
            archive: archive.into(),
            log,
        }
    }

    /// Builds the package, which must fail without a panic, and returns Cargo's messages.
    #[track_caller]
    pub(crate) fn fail(&mut self) -> String {
        let output = self.cargo.output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && !log.contains("panicked"), "{log}");
        log
    }
}

pub(crate) struct Program {
    path: PathBuf,
    out_dir: PathBuf,
    pub(crate) has_fatbin: bool,
    /// The bytes of the simulator's PTX, escaped. Empty if the image has none.
    pub(crate) archive: String,
    /// Cargo's messages.
    pub(crate) log: String,
}

impl Program {
    pub(crate) fn built_at(&self, image: &str) -> SystemTime {
        let fatbin = self.out_dir.join("gpu_sync").join(image).join("image.fatbin");
        fs::metadata(fatbin).unwrap().modified().unwrap()
    }

    pub(crate) fn cuobjdump(&self, option: &str) -> String {
        let output = Command::new("cuobjdump").arg(option).arg(&self.path).output();
        let output = output.expect("cuobjdump must be on PATH");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The architectures that `--list-elf` or `--list-ptx` shows, as in `sm_75 sm_80`.
    #[cfg(target_os = "linux")]
    pub(crate) fn architectures(&self, option: &str) -> String {
        let list = self.cuobjdump(option);
        list.split('.').filter(|part| part.starts_with("sm_")).collect::<Vec<_>>().join(" ")
    }

    /// Checks that cuobjdump finds the kernel in the finished program.
    #[track_caller]
    pub(crate) fn assert_has_kernel(&self, name: &str) {
        assert_contains(&self.cuobjdump("--dump-resource-usage"), &format!("Function {name}:"));
    }
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
