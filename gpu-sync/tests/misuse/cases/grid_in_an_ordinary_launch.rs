use gpu_sync::{Blocks, Stream};

gpu_sync::kernels! {
    unsafe mod image { fn meet(grid: Grid); }
}

fn misuse(kernels: image::Kernels, stream: Stream) {
    let _ = kernels.meet.plan(&stream, Blocks::new(1000).threads(32));
}

fn main() {}
