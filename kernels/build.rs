//! Builds one image from each `.cu` file.

use gpu_sync_build::Kernels;

fn main() {
    for image in ["solver", "speed"] {
        Kernels::new(image).file(format!("src/{image}.cu")).compile();
    }
    Kernels::new("stock").gpu_only_file("src/stock.cu").compile();
}
