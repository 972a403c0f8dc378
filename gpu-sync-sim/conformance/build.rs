//! Builds the kernels of this package's tests.

use gpu_sync_build::Kernels;

fn main() {
    for image in ["block", "memory", "model", "numbers", "warp"] {
        Kernels::new(image).file(format!("kernels/{image}.cu")).compile();
    }
    Kernels::new("family").file("kernels/family.cu").device_link(true).compile();
}
