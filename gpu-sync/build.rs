//! Tells dependants' build scripts where the device headers are, so that the
//! two halves of the library always come from the same version.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let root = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::metadata=include={root}/include");
}
