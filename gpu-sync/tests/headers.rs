//! The device headers' layers, and the misuse that they refuse.

#![cfg(target_os = "linux")]

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include");

/// A header may include only those of its own layer, and of the layers listed before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    /// PTX, the layouts shared with the host, and a thread's position.
    Base,
    /// The stop flag, the report and the spin loop.
    Waits,
    /// The protocols behind the primitives.
    Protocols,
    /// What every kernel's entry sets up, and how a type becomes a parameter.
    Context,
    /// One public header for each primitive.
    Primitives,
    /// What makes a kernel's entry from its parameters.
    Entry,
}

/// `header` is relative to `include/gpu_sync`.
fn layer_of(header: &str) -> Layer {
    match header.trim_end_matches(".cuh") {
        "detail/abi"
        | "detail/common"
        | "detail/platform"
        | "detail/platform_cluster"
        | "operations"
        | "shape"
        | "site" => Layer::Base,
        "detail/rewriting" | "detail/cluster" | "detail/report" | "detail/census"
        | "detail/diagnosis" | "watch" => Layer::Waits,
        "grid" | "team" | "group" | "detail/context" | "detail/parameter" => Layer::Context,
        "kernel" | "nested" | "handle" => Layer::Entry,
        internal if internal.starts_with("detail/") => Layer::Protocols,
        _ => Layer::Primitives,
    }
}

/// The headers that `file` includes in quotes, each relative to `root`.
fn includes_of(file: &Path, root: &Path) -> Vec<String> {
    let source = fs::read_to_string(file).unwrap();
    let quoted =
        source.lines().filter_map(|line| line.strip_prefix("#include \"")?.split_once('"'));
    quoted.map(|(name, _)| relative(&file.with_file_name(name), root)).collect()
}

fn relative(file: &Path, root: &Path) -> String {
    let file = file.canonicalize().unwrap();
    file.strip_prefix(root.canonicalize().unwrap()).unwrap().display().to_string()
}

/// Each header under `include/gpu_sync`, with those that it includes.
fn include_graph() -> BTreeMap<String, Vec<String>> {
    let root = Path::new(INCLUDE).join("gpu_sync");
    let entries = fs::read_dir(&root).unwrap().chain(fs::read_dir(root.join("detail")).unwrap());
    let files = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    files.map(|file| (relative(&file, &root), includes_of(&file, &root))).collect()
}

#[test]
fn no_header_includes_one_from_a_later_layer() {
    for (header, includes) in include_graph() {
        for included in includes {
            let [own, other] = [&header, &included].map(|name| layer_of(name));
            assert!(other <= own, "{header} ({own:?}) includes {included} ({other:?})");
        }
    }
}

#[test]
fn includes_form_no_cycle() {
    let mut graph = include_graph();
    while let Some(leaf) =
        graph.keys().find(|&header| graph[header].iter().all(|other| !graph.contains_key(other)))
    {
        graph.remove(&leaf.clone());
    }
    assert!(graph.is_empty(), "these are in a cycle, or include one: {:?}", graph.keys());
}

#[test]
fn the_main_header_includes_exactly_the_public_ones() {
    let include = Path::new(INCLUDE);
    let included = includes_of(&include.join("gpu_sync.cuh"), &include.join("gpu_sync"));
    let public = include_graph().into_keys().filter(|header| !header.starts_with("detail/"));
    assert_eq!(included, public.collect::<Vec<_>>());
}

/// The compiler's messages, if it refuses `source`.
fn refusal_of(source: &str) -> Option<String> {
    let mut compiler = Command::new(gpu_sync_build::find_nvcc().unwrap())
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .args(["-std=c++17", "-arch=compute_90", "-I", INCLUDE, "-ptx", "-o", "refusal.ptx"])
        .args(["-x", "cu", "-"])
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
#[ignore = "needs nvcc"]
fn each_mistake_is_refused_by_name() {
    let helper = "template <class T> struct Holding { T field; }; \
                  struct alignas(512) Wide { char bytes[512]; }; \
                  __device__ void help(Sender<int>& out) { out.close(); }";
    let sound = format!("{helper} __device__ void k(Grid&, Sender<int> out) {{ help(out); }}");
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
        ("Grid&", "Exchange<int>, Predecessor", "belongs to one launch at a time"),
        ("Grid&", "LaunchSignals, Request<int, int>", "belongs to one launch at a time"),
        ("Grid&", "Wide", "at most 256 bytes"),
        ("Grid&", "Holding<Counter<int>>", "cannot hold a Span or any other"),
    ] {
        let refusal = refusal_of(&sound.replace(right, wrong)).expect(wrong);
        assert!(refusal.contains(message), "{refusal}");
    }
}
