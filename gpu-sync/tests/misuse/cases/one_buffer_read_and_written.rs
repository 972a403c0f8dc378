use gpu_sync::Buffer;

gpu_sync::kernels! {
    unsafe mod image { fn copy(from: &[f32], into: &mut [f32]); }
}

fn misuse(copy: image::copy, mut x: Buffer<f32>) {
    let _ = copy.launch(&x, &mut x);
}

fn main() {}
