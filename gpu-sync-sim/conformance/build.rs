//! Builds the kernels of this package's tests.

use gpu_sync_build::Kernels;

fn main() {
    Kernels::new("model").file("kernels/model.cu").compile();
}
