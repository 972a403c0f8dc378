use std::sync::atomic::Ordering;

fn misuse(word: gpu_sync::DeviceWord<u32>) {
    word.fetch_add(1, Ordering::SeqCst);
}

fn main() {}
