//! Builds the suite's images.

#[path = "../../scripts/toolkit.rs"]
mod toolkit;

use std::thread;

use gpu_sync_build::Kernels;

/// Keeps a bundle small, with its thirty-odd images.
const COMPRESS: &str = "-Xfatbin=-compress-all";
const DO_NOT_COMPRESS: &str = "-Xfatbin=-compress=false";

/// An image with a user's default options, in which loading can see which kernels call `printf`.
fn uncompressed(name: &str) -> Kernels {
    let mut kernels = Kernels::new(name);
    kernels.file(format!("suite/{name}.cu"));
    kernels
}

fn compressed(name: &str) -> Kernels {
    let mut kernels = uncompressed(name);
    kernels.flag(COMPRESS);
    kernels
}

/// The images that need no options of their own.
fn plain_images() -> Vec<Kernels> {
    let most = [
        "arguments",
        "atomics",
        "orderings",
        "attributes",
        "barrier",
        "capacity",
        "channels",
        "combinations",
        "controls",
        "deadlocks",
        "dependent",
        "exchanges",
        "floats",
        "groups",
        "guards",
        "handles",
        "inheritance",
        "interop",
        "named_barriers",
        "own_spins",
        "preempt",
        "reduce",
        "signals",
        "stalls",
        "teams",
        "work_queues",
    ];
    // Their tests count driver calls. A compressed image would add one to each wait, to flush
    // `printf`.
    let counted = ["graphs", "memory", "service"];
    most.map(compressed).into_iter().chain(counted.map(uncompressed)).collect()
}

/// The images whose tests depend on an nvcc option.
fn images_with_options() -> Vec<Kernels> {
    let mut fast_floats = Kernels::new("fast_floats");
    fast_floats.file("suite/floats.cu").flag(COMPRESS).flag("--use_fast_math");

    let mut payloads = compressed("payloads");
    payloads.flag("--use_fast_math");

    let mut old_dependent = Kernels::new("old_dependent");
    old_dependent.file("suite/dependent.cu").flag(COMPRESS);
    old_dependent.architectures(["compute_75", "compute_80"]);

    let mut nested = compressed("nested");
    nested.device_link(true);

    let mut printing_parent = uncompressed("printing_parent");
    printing_parent.device_link(true);

    let mut hopper = Kernels::new("hopper");
    hopper.file("suite/hopper.cu").architectures(["sm_90"]).flag(COMPRESS);

    let mut clusters = compressed("clusters");
    clusters.architectures(["sm_90"]);

    vec![fast_floats, payloads, old_dependent, nested, printing_parent, hopper, clusters]
}

/// The names of the `__global__` functions in `legacy.cu`.
fn legacy_kernels() -> impl Iterator<Item = String> {
    let scales = ["float, 4", "float, 8", "__half, 2", "__nv_bfloat16, 2"]
        .map(|arguments| format!("ops::scale<{arguments}>"));
    let releases = ["Plain", "Printing", "Asserting", "Allocating", "Deep"]
        .map(|needs| format!("release<Needs::k{needs}>"));
    let others = [
        "spin",
        "shake_hands",
        "run_layer",
        "sum_rows",
        "fill_rows",
        "sum_forty",
        "read_aligned",
        "look_up",
        "hidden",
        "local",
        "nothing",
        "static_cast<void (*)(int*)>(overloaded)",
        "static_cast<void (*)(float*)>(overloaded)",
    ];
    scales.into_iter().chain(releases).chain(others.map(String::from))
}

/// The images with plain `__global__` functions.
fn foreign_images() -> Vec<Kernels> {
    let mut legacy = Kernels::new("legacy");
    legacy.foreign_file("suite/legacy.cu", legacy_kernels()).flag(COMPRESS);

    let mut grids = Kernels::new("legacy_grids");
    grids.foreign_file("suite/legacy_grids.cu", ["rotate<unsigned>"]);

    let mut hopper = Kernels::new("legacy_hopper");
    hopper.file("suite/legacy_hopper.cu").architectures(["sm_90a"]);

    let mut parent = Kernels::new("legacy_parent");
    parent.file("suite/legacy_parent.cu").device_link(true).flag(COMPRESS);

    let mut printing = Kernels::new("printing");
    printing.foreign_file("suite/printing.cu", ["say_as_foreign"]);

    // The tests take its cubins and its PTX out of it.
    let mut unpacked = Kernels::new("unpacked");
    unpacked.foreign_file("suite/unpacked.cu", ["iota<int>"]).flag(DO_NOT_COMPRESS);
    unpacked.architectures(["compute_75", "sm_75", "sm_80", "sm_90"]);

    let mut unchanged_hopper = compressed("unchanged_hopper");
    unchanged_hopper.architectures(["sm_90"]);

    let mut opted_out = Kernels::new("opted_out");
    opted_out.foreign_file("suite/legacy_grids.cu", ["rotate<unsigned>"]).bound_waits(false);

    let mut linked = Kernels::new("linked");
    linked.foreign_file("suite/legacy_grids.cu", ["rotate<unsigned>"]).device_link(true);

    let unchanged = compressed("unchanged");
    vec![
        legacy,
        grids,
        hopper,
        parent,
        printing,
        unpacked,
        unchanged,
        unchanged_hopper,
        opted_out,
        linked,
    ]
}

fn main() {
    toolkit::provide();
    let images = [plain_images(), images_with_options(), foreign_images()].concat();
    thread::scope(|scope| {
        for kernels in &images {
            scope.spawn(|| kernels.compile());
        }
    });
}
