//! With the simulator in the build, an image gains PTX for it.

use crate::package::{Package, assert_contains, kernel};

const ONE_FILE: &str = r#"Kernels::new("first").file("a.cu").compile();"#;

/// A package whose `gpu-sync` has the feature on.
pub(crate) fn simulated(name: &str, script: &str) -> Package {
    let package = Package::new(name, script);
    let feature = r#"fn main() { println!("cargo::metadata=simulator=1");"#;
    package.replace("gpu-sync/build.rs", "fn main() {", feature);
    package
}

#[test]
#[ignore = "needs nvcc"]
fn the_ptx_follows_the_source_and_has_its_lines() {
    let script = r#"Kernels::new("first")
        .file("a.cu").gpu_only_file("b.cu").include("my headers").define("NAME", "defined")
        .architectures(["none"]).compile();"#;
    let mut package = simulated("simulated-ptx", script);
    package.write("a.cu", "#include <inner.cuh>\n__global__ void NAME() {}");
    package.write("b.cu", &kernel("left_out"));
    package.write("my headers/inner.cuh", &kernel("original"));

    let program = package.run();
    for part in ["_Z7definedv", ".target sm_90", ".loc", "a.cu"] {
        assert_contains(&program.archive, part);
    }
    assert!(!program.archive.contains("left_out"));
    assert!(!program.has_fatbin && !program.log.contains("warning"), "{}", program.log);

    package.replace("my headers/inner.cuh", "original", "changed");
    assert_contains(&package.run().archive, "changed");
}

#[test]
#[ignore = "needs nvcc"]
fn a_file_that_fails_only_for_the_simulator_can_opt_out() {
    let mut package = simulated("not-simulated", ONE_FILE);
    package.write("a.cu", "#ifdef GPU_SYNC_SIMULATOR\n#error not here\n#endif");
    let log = package.fail();
    assert_contains(&log, "not here");
    assert_contains(&log, "gpu_only_file");

    package.replace("build.rs", ".file(", ".gpu_only_file(");
    assert_eq!(package.run().archive, "");
}

#[test]
#[ignore = "needs nvcc"]
fn a_foreign_file_with_host_code_is_simulated_unless_it_opts_out() {
    let script = r#"Kernels::new("first")
        .foreign_file("a.cuh", ["kept<int, 1>"]).gpu_only_foreign_file("b.cu", ["left_out"])
        .architectures(["none"]).compile();"#;
    let mut package = simulated("foreign-simulated", script);
    let host = "void host() { kept<int, 2><<<1, 1>>>(); cudaDeviceSynchronize(); }";
    package
        .write("a.cuh", &format!("template <class T, int N> __global__ void kept() {{}} {host}"));
    package.write("b.cu", &kernel("left_out"));

    let archive = package.run().archive;
    assert_contains(&archive, "_Z4keptIiLi1EEvv");
    assert!(!archive.contains("left_out"));
}

#[test]
fn a_wrong_toolkit_is_an_error() {
    let mut package = simulated("wrong-toolkit", ONE_FILE);
    assert_contains(&package.env("NVCC", "missing/nvcc").fail(), "`NVCC` is set");
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_is_found_in_a_conda_environment_and_in_a_wheel() {
    for (name, variable, folder) in
        [("conda-nvcc", "CONDA_PREFIX", "site"), ("wheel-nvcc", "PYTHONPATH", "site/nvidia/cu13")]
    {
        let script = r#"println!("cargo::warning={:?}", gpu_sync_build::find_nvcc());"#;
        let mut package = simulated(name, &format!("{script}{ONE_FILE}"));
        package.write("a.cu", &kernel("alpha"));
        let real = gpu_sync_build::find_nvcc().unwrap();
        let nvcc = package.script(&format!("{folder}/bin/nvcc"), &format!(r#"exec {real:?} "$@""#));
        let site = package.root.join("site");
        package.env("NVCC", "").env("CUDA_PATH", "").env("CUDA_HOME", "").env("CONDA_PREFIX", "");
        let program = package.env(variable, site.to_str().unwrap()).run();
        assert_contains(&program.archive, "alpha");
        // A toolkit on `PATH` or in one of the usual folders comes first, and cannot be hidden.
        let is_installed = program.log.contains(real.to_str().unwrap());
        assert!(is_installed || program.log.contains(&nvcc), "{}", program.log);
    }
}
