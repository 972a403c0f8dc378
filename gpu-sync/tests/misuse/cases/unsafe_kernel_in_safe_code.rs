use gpu_sync::Result;

gpu_sync::kernels! {
    unsafe mod image { unsafe fn gather(index: u32); }
}

fn misuse(gather: image::gather) -> Result<()> {
    gather.launch(7)?.wait()
}

fn main() {}
