//! An image is rebuilt when it must be, and only then.

use crate::package::{Package, assert_contains, kernel};

#[test]
#[ignore = "needs nvcc"]
fn a_changed_header_rebuilds_only_the_image_that_includes_it() {
    let script = r#"
        Kernels::new("first").file("a.cu").compile();
        Kernels::new("second").file("b.cu").compile();"#;
    let mut package = Package::new("header", script);
    package.write("a.cu", "#include \"outer.cuh\"\n");
    package.write("outer.cuh", "#include \"my headers/inner #1.cuh\"\n");
    package.write("my headers/inner #1.cuh", &kernel("before"));
    package.write("b.cu", "__global__ void careless() { int forgotten; }");
    let original = package.run();
    original.assert_has_kernel("before");
    let second_built_at = original.built_at("second");

    let log = package.run().log;
    assert!(!log.contains("Compiling"), "{log}");

    package.write("my headers/inner #1.cuh", &kernel("after"));
    let changed = package.run();
    changed.assert_has_kernel("after");
    assert_eq!(changed.built_at("second"), second_built_at);
    // The image that was skipped still shows its warnings.
    assert_contains(&changed.log, "warning: header@0.0.0: b.cu(1): warning");
}

#[test]
#[ignore = "needs nvcc"]
fn changed_options_and_variables_rebuild() {
    let script = r#"Kernels::new("first").file("a.cu").define("NAME", "one").compile();"#;
    let mut package = Package::new("settings", script);
    package.write("a.cu", &kernel("NAME"));
    package.run().assert_has_kernel("one");

    package.replace("build.rs", "one", "two");
    package.run().assert_has_kernel("two");

    package.env("NVCC_APPEND_FLAGS", "-Dtwo=three").run().assert_has_kernel("three");
}

#[test]
#[ignore = "needs nvcc"]
fn an_image_that_is_no_longer_built_cannot_be_declared() {
    let mut package = Package::new("renamed", r#"Kernels::new("first").file("a.cu").compile();"#);
    package.write("a.cu", &kernel("idle"));
    package.run();
    package.replace("build.rs", "first", "second");
    let log = package.fail();
    assert_contains(&log, "couldn't read");
    assert_contains(&log, "gpu_sync/first.rs");
}

#[test]
#[ignore = "needs nvcc"]
fn a_generated_file_rebuilds_only_when_its_content_changes() {
    let script = r##"
        let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
        let source = r#"#include <name.cuh>
            extern "C" __global__ void NAME() {}"#;
        std::fs::write(out.join("a.cu"), source).unwrap();
        std::fs::write(out.join("name.cuh"), "#define NAME one").unwrap();
        Kernels::new("first").file(out.join("a.cu")).include(out.join("../out")).compile();"##;
    let mut package = Package::new("generated", script);
    let built_at = package.run().built_at("first");
    let log = package.run().log;
    assert!(!log.contains("Compiling"), "{log}");

    package.replace("build.rs", ".compile", " .compile");
    assert_eq!(package.run().built_at("first"), built_at);

    package.replace("build.rs", "NAME one", "NAME two");
    package.run().assert_has_kernel("two");
}

#[cfg(unix)]
#[test]
#[ignore = "needs nvcc"]
fn a_generated_link_rebuilds_only_when_its_target_changes() {
    let script = r#"
        let link = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("link.cu");
        _ = std::fs::remove_file(&link);
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/a.cu"), &link).unwrap();
        Kernels::new("first").file(link).compile();"#;
    let mut package = Package::new("generated-link", script);
    package.write("a.cu", &kernel("before"));
    package.run();
    let log = package.run().log;
    assert!(!log.contains("Compiling"), "{log}");

    package.write("a.cu", &kernel("after"));
    package.run().assert_has_kernel("after");
}
