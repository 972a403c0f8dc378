//! With the simulator in the build, an image gains a host object.

use crate::package::{Package, assert_contains};

/// A package whose `gpu-sync` has the feature on, and which builds with or without nvcc.
pub(crate) fn simulated(name: &str, script: &str) -> Package {
    let mut package = Package::new(name, script);
    let feature = r#"fn main() { println!("cargo::metadata=simulator=1");"#;
    package.replace("gpu-sync/build.rs", "fn main() {", feature);
    package.write("gpu-sync/include/gpu_sync_sim/prelude.hpp", "#define __global__\n");
    let runtime = r#"extern "C" void __sanitizer_cov_trace_pc() {}"#;
    package.write("gpu-sync/include/gpu_sync_sim/runtime.cpp", runtime);
    package.env("NVCC", "").env("CUDA_PATH", "").env("CUDA_HOME", "");
    package
}

#[test]
fn the_host_object_follows_the_source_and_needs_no_nvcc() {
    let script = r#"Kernels::new("first")
        .file("a.cu").gpu_only_file("b.cu").include("my headers").define("NAME", "defined")
        .compile();"#;
    let mut package = simulated("host-object", script);
    package.write("a.cu", "#include <inner.cuh>\n__global__ void NAME() {}");
    package.write("b.cu", "__global__ void left_out() { __syncthreads(); }");
    package.write("my headers/inner.cuh", "__global__ void original() {}");

    let program = package.run();
    assert_contains(&program.host_object, "_Z7definedv");
    assert!(!program.host_object.contains("left_out"));
    // A toolkit in one of the usual folders cannot be hidden.
    assert_eq!(program.log.contains("no nvcc was found"), !program.has_fatbin, "{}", program.log);

    package.replace("my headers/inner.cuh", "original", "changed");
    assert_contains(&package.run().host_object, "_Z7changedv");
}

#[test]
fn what_the_simulator_lacks_fails_the_build_until_the_file_opts_out() {
    let mut package =
        simulated("not-simulated", r#"Kernels::new("first").file("a.cu").compile();"#);
    package.write("a.cu", "__global__ void kernel() { __brkpt(); }");
    let log = package.fail();
    for part in ["__brkpt", "GPU_SYNC_PORTABLE", "gpu_only_file"] {
        assert_contains(&log, part);
    }

    package.replace("build.rs", ".file(", ".gpu_only_file(");
    assert_eq!(package.run().host_object, "");
}

#[test]
fn a_foreign_file_reaches_the_host_object_unless_it_opts_out() {
    let script = r#"Kernels::new("first")
        .foreign_file("a.cuh", ["kept<int, 1>"]).gpu_only_foreign_file("b.cu", ["left_out"])
        .compile();"#;
    let mut package = simulated("foreign-host-object", script);
    let record = "#define GPU_SYNC_FOREIGN_KERNEL(id, ...) auto* record_##id = __VA_ARGS__\n";
    package.write("gpu-sync/include/gpu_sync_sim/foreign.hpp", record);
    package.write("a.cuh", "template <class T, int N> __global__ void kept() {}");
    package.write("b.cu", "__global__ void left_out() {} void host() { left_out<<<1, 1>>>(); }");

    let host_object = package.run().host_object;
    assert_contains(&host_object, "_Z4keptIiLi1EEvv");
    assert!(!host_object.contains("left_out"));
}

#[test]
fn the_architecture_none_builds_for_the_simulator_alone_without_a_warning() {
    let script = r#"Kernels::new("first").file("a.cu").device_link(true).compile();"#;
    let mut package = simulated("no-architecture", script);
    package.write("a.cu", "__global__ void kernel() {}");
    let program = package.env("GPU_SYNC_ARCHITECTURES", "none").env("NVCC", "missing/nvcc").run();
    assert_contains(&program.host_object, "_Z6kernelv");
    assert!(!program.has_fatbin && !program.log.contains("warning"), "{}", program.log);
}

#[test]
fn a_wrong_toolkit_is_still_an_error() {
    let mut package =
        simulated("wrong-toolkit", r#"Kernels::new("first").file("a.cu").compile();"#);
    assert_contains(&package.env("NVCC", "missing/nvcc").fail(), "`NVCC` is set");
}

#[test]
fn a_toolkit_in_cxxflags_does_not_hide_the_stand_ins() {
    let mut package = simulated("conda-flags", r#"Kernels::new("first").file("a.cu").compile();"#);
    package.write("a.cu", "#include <cuda_runtime.h>\n__global__ void kernel() {}");
    package.write("gpu-sync/include/gpu_sync_sim/cuda/cuda_runtime.h", "#define kernel stand_in");
    package.write("toolkit/cuda_runtime.h", "#error the toolkit's header");
    assert_contains(&package.env("CXXFLAGS", "-Itoolkit").run().host_object, "_Z8stand_inv");
}

#[test]
fn a_distributions_cxxflags_do_not_change_the_host_object() {
    let mut package = simulated("tuned-flags", r#"Kernels::new("first").file("a.cu").compile();"#);
    let source = r#"#include <assert.h>
        #include <stdio.h>
        __global__ void kernel(float* x) { assert(x); printf("%f", *x / 3); }"#;
    package.write("a.cu", source);
    let plain = package.env("CXXFLAGS", "").run().host_object;
    assert_contains(&plain, "_Z6kernelPf");
    for flags in [
        "-flto=auto",
        "-Ofast -ffast-math",
        "-Wp,-D_FORTIFY_SOURCE=2 -DNDEBUG",
        "-s -Wl,-s -Wl,--strip-all",
    ] {
        assert!(package.env("CXXFLAGS", flags).run().host_object == plain, "{flags}");
    }
}
