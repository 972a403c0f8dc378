//! Builds the kernels of this package's tests.

#[path = "../../scripts/toolkit.rs"]
mod toolkit;

use gpu_sync_build::Kernels;

const FOREIGN_KERNELS: [&str; 11] = [
    "ops::scale<unsigned, 4>",
    "ops::scale<unsigned, 2 + 2>",
    "use_variables",
    "gather",
    "static_cast<void (*)(unsigned*)>(store)",
    "static_cast<void (*)(unsigned*, unsigned)>(store)",
    "spin",
    "reverse",
    "prints",
    "allocates",
    "asserts",
];

fn main() {
    toolkit::provide();
    for image in ["block", "libraries", "memory", "model", "numbers", "warp"] {
        Kernels::new(image).file(format!("kernels/{image}.cu")).compile();
    }
    Kernels::new("hopper").file("kernels/hopper.cu").architectures(["sm_90a"]).compile();
    Kernels::new("mistakes").file("kernels/mistakes.cu").architectures(["none"]).compile();
    Kernels::new("children").file("kernels/children.cu").device_link(true).compile();
    Kernels::new("foreign")
        .foreign_file("kernels/foreign.cu", FOREIGN_KERNELS)
        .file("kernels/native.cu")
        .compile();
}
