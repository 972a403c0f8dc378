//! Builds one image from each `.cu` file.

use std::thread;

use gpu_sync_build::Kernels;

fn image(name: &str, file: &str) -> Kernels {
    let mut kernels = Kernels::new(name);
    // The suite holds some thirty images, and a bundle must stay small.
    kernels.file(file).flag("-Xfatbin=-compress-all");
    kernels
}

fn main() {
    let of_programs = ["chores", "lookup", "mandelbrot", "overlap", "parking", "solver", "speed"]
        .map(|name| image(name, &format!("src/{name}.cu")));
    let of_tests = [
        "arguments",
        "atomics",
        "attributes",
        "barrier",
        "capacity",
        "channels",
        "controls",
        "dependent",
        "graphs",
        "groups",
        "guards",
        "signals",
        "floats",
        "memory",
        "preempt",
        "reduce",
        "service",
        "stalls",
    ]
    .map(|name| image(name, &format!("tests/suite/{name}.cu")));

    let mut stock = Kernels::new("stock");
    stock.gpu_only_file("src/stock.cu");
    let mut fast_floats = image("fast_floats", "tests/suite/floats.cu");
    fast_floats.flag("--use_fast_math");
    let mut payloads = image("payloads", "tests/suite/payloads.cu");
    payloads.flag("--use_fast_math");
    let mut old_dependent = image("old_dependent", "tests/suite/dependent.cu");
    old_dependent.architectures(["compute_75", "compute_80"]);

    let linked = [("quicksort", "src/quicksort.cu"), ("nested", "tests/suite/nested.cu")].map(
        |(name, file)| {
            let mut kernels = image(name, file);
            kernels.device_link(true);
            kernels
        },
    );

    let all = of_programs.into_iter().chain(of_tests).chain(linked).chain([
        stock,
        fast_floats,
        payloads,
        old_dependent,
    ]);
    thread::scope(|scope| all.for_each(|kernels| drop(scope.spawn(move || kernels.compile()))));
}
