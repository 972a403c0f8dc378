use gpu_sync::Buffer;

gpu_sync::kernels! {
    unsafe mod image { fn read(x: &[f32]); }
}

fn misuse(read: image::read, x: Buffer<f32>) {
    let call = read.call(&x);
    drop(x);
    let _ = call.launch();
}

fn main() {}
