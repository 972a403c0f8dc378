//! Builds one image from each `.cu` file.

#[path = "../scripts/toolkit.rs"]
mod toolkit;

use std::thread;

use gpu_sync_build::Kernels;

fn image(folder: &str, name: &str) -> Kernels {
    let mut kernels = Kernels::new(name);
    kernels.file(format!("{folder}/{name}.cu"));
    kernels
}

/// The benchmark's baselines are plain CUDA with no deadlines, and never run in the simulator.
fn baseline(name: &str) -> Kernels {
    let mut kernels = Kernels::new(name);
    kernels.gpu_only_file(format!("src/bench/{name}.cu")).bound_waits(false);
    kernels
}

fn examples() -> Vec<Kernels> {
    let examples = [
        "solver",
        "bfs",
        "delay",
        "heat",
        "lookup",
        "mandelbrot",
        "normalize",
        "overlap",
        "parking",
        "unchanged",
    ];
    let mut images = Vec::from(examples.map(|name| image("src", name)));

    // The device runtime is linked in, and makes the image large.
    let mut quicksort = image("src", "quicksort");
    quicksort.device_link(true).flag("-Xfatbin=-compress-all");
    images.push(quicksort);
    images
}

fn main() {
    toolkit::provide();
    let mut images = if cfg!(feature = "examples") { examples() } else { Vec::new() };
    if cfg!(feature = "assorted") {
        images.push(image("src", "assorted"));
    }
    if cfg!(feature = "bench") {
        images.extend(
            ["bounded", "exchanges", "register_use", "speed"].map(|name| image("src/bench", name)),
        );
        images.extend(["stock", "stock_solver", "stock_exchanges"].map(baseline));
    }

    thread::scope(|scope| {
        for kernels in &images {
            scope.spawn(|| kernels.compile());
        }
    });
}
