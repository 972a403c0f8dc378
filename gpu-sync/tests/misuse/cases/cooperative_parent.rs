use gpu_sync::{Cooperative, Stream};

gpu_sync::kernels! {
    unsafe mod image { fn parent(launcher: Launcher); }
}

fn misuse(kernels: image::Kernels, stream: Stream) {
    let _ = kernels.parent.plan(&stream, Cooperative::largest().threads(32));
}

fn main() {}
