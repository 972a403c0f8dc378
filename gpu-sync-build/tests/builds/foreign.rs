//! Unchanged files, whose kernels the build script names.

use crate::package::{Package, assert_contains};

const SCRIPT: &str = r#"Kernels::new("first")
    .foreign_file("my vendor/ops.cuh", ["ops::scale<float, 4>", "hidden<3>", "unnamed<5>"])
    .foreign_file("my vendor/ops.cuh", ["plain", "static_cast<void (*)(int*, int)>(fill)"])
    .compile();"#;

const SOURCE: &str = r#"
    #pragma once
    #include "beside.cuh"
    template <int N> static __global__ void hidden(int* x) { *x = N; }
    namespace { template <int N> __global__ void unnamed(int* x) { *x = N; } }
    extern "C" __global__ void plain() {}
    template <class T> __global__ void fill(T* x) { *x = 0; }
    template <class T> __global__ void fill(T* x, T value) { *x = value; }
    void launch_from_the_host() { plain<<<1, 1>>>(); }"#;

const BESIDE: &str =
    "namespace ops { template <class T, int N> __global__ void scale(T* x) { *x *= N; } }";

const SCALE_BY_4: &str = "_ZN3ops5scaleIfLi4EEEvPT_";

fn vendored(name: &str) -> Package {
    let package = Package::new(name, SCRIPT);
    package.write("my vendor/ops.cuh", SOURCE);
    package.write("my vendor/beside.cuh", BESIDE);
    package
}

#[test]
#[ignore = "needs nvcc"]
fn each_named_kernel_is_compiled_though_nothing_launches_it() {
    let mut package = vendored("foreign");
    for option in ["", r#".architectures(["sm_90a"])"#, ".device_link(true)"] {
        package.replace("build.rs", ".compile", &format!("{option}.compile"));
        let program = package.run();
        let functions = program.cuobjdump("--dump-resource-usage");
        // nvcc puts a hash in the symbols of kernels that other files cannot see.
        for part in [SCALE_BY_4, "6hiddenILi3EE", "7unnamedILi5EE", "plain", "_Z4fillIiEvPT_S0_"] {
            assert_contains(&functions, part);
        }
        assert!(!program.log.contains("warning"), "{}", program.log);
    }
}

#[test]
#[ignore = "needs nvcc"]
fn only_a_changed_source_or_name_rebuilds() {
    let mut package = vendored("foreign-rebuilds");
    let built_at = package.run().built_at("first");
    let log = package.run().log;
    assert!(!log.contains("Compiling"), "{log}");

    package.replace("build.rs", ".compile", " .compile");
    assert_eq!(package.run().built_at("first"), built_at);

    package.replace("build.rs", "float, 4", "float, 8");
    package.run().assert_has_kernel(&SCALE_BY_4.replace('4', "8"));

    package.replace("my vendor/beside.cuh", "T* x", "T* x, int");
    package.run().assert_has_kernel(&(SCALE_BY_4.replace('4', "8") + "i"));
}

#[test]
#[ignore = "needs nvcc"]
fn a_wrong_name_or_path_is_reported() {
    let mut package = vendored("foreign-mistakes");
    package.replace("build.rs", "\"plain\"", "\"misspelt\"");
    assert_contains(&package.fail(), r#"identifier "misspelt" is undefined"#);

    package.replace("build.rs", "ops.cuh", "absent.cuh");
    let missing = package.root.join("my vendor/absent.cuh");
    assert_contains(&package.fail(), &format!("cannot read `{}`", missing.display()));
}
