use gpu_sync::Mapped;

gpu_sync::kernels! {
    unsafe mod image { fn read(x: Mapped<u32>); }
}

fn misuse(read: image::read, x: Mapped<u64>) {
    let _ = read.launch(&x);
}

fn main() {}
