use gpu_sync::{Cooperative, Stream};

gpu_sync::kernels! {
    unsafe mod image { fn follow(ahead: Predecessor); }
}

fn misuse(kernels: image::Kernels, stream: Stream) {
    let _ = kernels.follow.plan(&stream, Cooperative::largest().threads(32));
}

fn main() {}
