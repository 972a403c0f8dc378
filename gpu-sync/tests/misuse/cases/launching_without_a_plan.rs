use gpu_sync::Result;

gpu_sync::kernels! {
    unsafe mod image { fn idle(); }
}

fn misuse(kernels: image::Kernels) -> Result<()> {
    kernels.idle.launch()?.wait()
}

fn main() {}
