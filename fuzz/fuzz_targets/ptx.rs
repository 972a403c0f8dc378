//! Fuzzes [`gpu_sync_fuzz::ptx()`].

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| gpu_sync_fuzz::ptx(bytes));
