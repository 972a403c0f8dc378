//! Tells dependants' build scripts where the device headers are, so that the two halves of the
//! library always come from the same version, and whether the simulator is in the build.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let root = env::var("CARGO_MANIFEST_DIR").expect("Cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=include={root}/include");
    if env::var_os("CARGO_FEATURE_SIMULATOR").is_some() {
        println!("cargo::metadata=simulator=1");
    }
}
