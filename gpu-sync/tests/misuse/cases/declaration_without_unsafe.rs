gpu_sync::kernels! {
    mod image { fn idle(); }
}

fn main() {}
