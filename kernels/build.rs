//! Builds one image from each `.cu` file.

use std::thread;

use gpu_sync_build::Kernels;

/// An image as a user's is by default, in which loading can see which kernels print.
fn readable(name: &str, file: &str) -> Kernels {
    let mut kernels = Kernels::new(name);
    kernels.file(file);
    kernels
}

fn image(name: &str, file: &str) -> Kernels {
    let mut kernels = readable(name, file);
    // The suite holds some thirty images, and a bundle must stay small.
    kernels.flag("-Xfatbin=-compress-all");
    kernels
}

/// Images of files that know nothing of gpu-sync.
fn foreign() -> [Kernels; 5] {
    let mut images =
        ["legacy", "legacy_grids", "legacy_hopper", "legacy_parent", "unpacked"].map(Kernels::new);
    let [plain, grids, hopper, parent, unpacked] = &mut images;
    let scales = ["float, 4", "float, 8", "__half, 2", "__nv_bfloat16, 2"]
        .map(|it| format!("ops::scale<{it}>"));
    let releases = ["Plain", "Printing", "Asserting", "Allocating", "Deep"]
        .map(|it| format!("release<Needs::k{it}>"));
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
    let kernels = scales.iter().chain(&releases).map(String::as_str).chain(others);
    plain.foreign_file("tests/suite/legacy.cu", kernels).flag("-Xfatbin=-compress-all");
    grids.gpu_only_foreign_file("tests/suite/legacy_grids.cu", ["rotate<unsigned>"]);
    hopper.gpu_only_file("tests/suite/legacy_hopper.cu").architectures(["sm_90a"]);
    parent
        .gpu_only_file("tests/suite/legacy_parent.cu")
        .device_link(true)
        .flag("-Xfatbin=-compress-all");
    // The tests take its cubins and its PTX out of it.
    unpacked
        .foreign_file("tests/suite/unpacked.cu", ["iota<int>"])
        .flag("-Xfatbin=-compress=false");
    images
}

fn main() {
    let of_programs =
        ["chores", "lookup", "mandelbrot", "medley", "normalize", "overlap", "parking", "solver"]
            .map(|name| readable(name, &format!("src/{name}.cu")));
    let of_bench =
        ["footprints", "speed"].map(|name| readable(name, &format!("src/bench/{name}.cu")));
    let stock = ["stock", "stock_solver"].map(|name| {
        let mut kernels = Kernels::new(name);
        kernels.gpu_only_file(format!("src/bench/{name}.cu"));
        kernels
    });
    let of_tests = [
        "arguments",
        "atomics",
        "attributes",
        "barrier",
        "capacity",
        "channels",
        "controls",
        "dependent",
        "groups",
        "guards",
        "inheritance",
        "interop",
        "signals",
        "floats",
        "named_barriers",
        "preempt",
        "reduce",
        "stalls",
    ]
    .map(|name| image(name, &format!("tests/suite/{name}.cu")));

    // Their tests count driver calls, and a compressed image has each wait flush `printf`.
    let counted = ["graphs", "memory", "service"]
        .map(|name| readable(name, &format!("tests/suite/{name}.cu")));

    let mut fast_floats = image("fast_floats", "tests/suite/floats.cu");
    fast_floats.flag("--use_fast_math");
    let mut payloads = image("payloads", "tests/suite/payloads.cu");
    payloads.flag("--use_fast_math");
    let mut old_dependent = image("old_dependent", "tests/suite/dependent.cu");
    old_dependent.architectures(["compute_75", "compute_80"]);

    let mut printing = Kernels::new("printing");
    printing.foreign_file("tests/suite/printing.cu", ["say_as_foreign"]);
    let mut printing_parent = readable("printing_parent", "tests/suite/printing_parent.cu");
    printing_parent.device_link(true);
    let mut hopper = Kernels::new("hopper");
    hopper.gpu_only_file("tests/suite/hopper.cu").architectures(["sm_90"]);
    // A test reads its PTX.
    hopper.flag("-Xfatbin=-compress=false");

    let linked = [("quicksort", "src/quicksort.cu"), ("nested", "tests/suite/nested.cu")].map(
        |(name, file)| {
            let mut kernels = image(name, file);
            kernels.device_link(true);
            kernels
        },
    );

    let all = of_programs
        .into_iter()
        .chain(of_bench)
        .chain(stock)
        .chain(of_tests)
        .chain(counted)
        .chain(linked)
        .chain(foreign())
        .chain([fast_floats, payloads, old_dependent, printing, printing_parent, hopper]);
    thread::scope(|scope| all.for_each(|kernels| drop(scope.spawn(move || kernels.compile()))));
}
