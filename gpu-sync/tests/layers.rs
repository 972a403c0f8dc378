//! Checks that each module uses only the layers below it.
//!
//! The order is the one in which the source declares its modules. Each paragraph of `mod` lines may
//! use the paragraphs before it, and the modules of one paragraph may not use each other.

use std::fs;
use std::path::{Path, PathBuf};

/// The files that declare layers, from the workspace's root.
const ROOTS: [&str; 6] = [
    "gpu-sync/src/lib.rs",
    "gpu-sync/src/runtime/mod.rs",
    "gpu-sync/src/primitives/mod.rs",
    "gpu-sync/src/kernel/mod.rs",
    "gpu-sync/src/patterns/mod.rs",
    "gpu-sync-sim/src/lib.rs",
];

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn declared_module(line: &str) -> Option<&str> {
    let (visibility, name) = line.strip_suffix(';')?.split_once("mod ")?;
    ["", "pub ", "pub(crate) "].contains(&visibility).then_some(name)
}

/// Each module that `source` declares, with the number of its paragraph.
fn layers_in(source: &str) -> Vec<(&str, usize)> {
    let paragraphs = source.split("\n\n").enumerate();
    let modules = paragraphs.flat_map(|(layer, paragraph)| {
        paragraph.lines().filter_map(declared_module).map(move |name| (name, layer))
    });
    modules.collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The name after each `prefix` in code. A macro's `$crate::` is expanded in the user's crate.
fn names_after<'a>(prefix: &'a str, source: &'a str) -> impl Iterator<Item = &'a str> {
    let code = source.lines().filter_map(|line| line.split("//").next());
    code.flat_map(move |line| {
        let paths = line.match_indices(prefix).filter(|&(at, _)| !line[..at].ends_with('$'));
        let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
        paths.filter_map(move |(at, _)| line[at + prefix.len()..].split(is_separator).next())
    })
}

/// The names that `source` takes from its own layer or a later one. A name that is no module's is
/// a re-export, which would hide the layer that it comes from.
fn violations<'a>(
    source: &'a str,
    prefix: &'a str,
    (module, layer): (&str, usize),
    layers: &[(&str, usize)],
) -> Vec<&'a str> {
    let is_below = |used| layers.iter().any(|&(name, other)| name == used && other < layer);
    names_after(prefix, source).filter(|&used| used != module && !is_below(used)).collect()
}

#[test]
fn each_module_uses_only_the_layers_below_it() {
    for root in ROOTS.map(|root| workspace().join(root)) {
        let folder = root.parent().unwrap();
        let prefix = match folder.file_name().unwrap().to_str().unwrap() {
            "src" => "crate::".to_owned(),
            parent => format!("crate::{parent}::"),
        };
        let declarations = fs::read_to_string(&root).unwrap();
        let layers = layers_in(&declarations);
        assert!(layers.len() > 1, "{} declares no layers", root.display());
        for &(module, layer) in &layers {
            for file in files_under(&folder.join(module)) {
                let source = fs::read_to_string(&file).unwrap();
                let found = violations(&source, &prefix, (module, layer), &layers);
                assert!(found.is_empty(), "{} uses {prefix}{found:?}", file.display());
            }
        }
    }
}

#[test]
fn only_the_driver_layer_calls_the_sys_crate() {
    let source = workspace().join("gpu-sync/src");
    let calls_it = |file: &PathBuf| {
        names_after("gpu_sync_sys::", &fs::read_to_string(file).unwrap()).next().is_some()
    };
    let callers: Vec<_> = files_under(&source).into_iter().filter(calls_it).collect();
    assert!(!callers.is_empty());
    assert!(callers.iter().all(|file| file.starts_with(source.join("driver"))), "{callers:?}");
}

#[test]
fn a_use_of_a_later_layer_or_a_neighbour_or_a_re_export_is_found() {
    let layers = layers_in("mod low;\n\npub mod left;\npub(crate) mod right;\n\nmod high;\n");
    let source = "use crate::low::A; // crate::high\n\
                  crate::left::b(crate::right::C, crate::high::D, crate::E, $crate::F)";
    assert_eq!(violations(source, "crate::", ("left", 1), &layers), ["right", "high", "E"]);
}
