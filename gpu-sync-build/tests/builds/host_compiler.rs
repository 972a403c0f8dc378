//! The variables that choose a C++ compiler reach nvcc, in the simulator's build too.

use std::process::Command;

use crate::package::{Package, assert_contains, kernel};
use crate::simulating::simulated;

const SCRIPT: &str = r#"Kernels::new("first").file("a.cu").compile();"#;
const GCC: &str = r#"exec g++ "$@""#;
const FUTURE_GCC: &str = r#"exec g++ -U__GNUC__ -D__GNUC__=99 "$@""#;

fn target() -> String {
    let output = Command::new("rustc").arg("--print=host-tuple").output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Whether nvcc has run the script since the last look.
fn nvcc_ran(package: &Package, script: &str) -> bool {
    package.calls(script).contains("-D__NVCC__")
}

#[test]
#[ignore = "needs nvcc"]
fn each_setting_of_nvccs_compiler_wins_over_the_earlier_ones() {
    let mut package = Package::new("ccbin", SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    let per_target = format!("CXX_{}", target().replace('-', "_"));
    for variable in ["CXX", "HOST_CXX", &per_target, "NVCC_CCBIN"] {
        let name = format!("{variable}/g++");
        let script = package.script(&name, GCC);
        package.env(variable, &script).run();
        assert!(nvcc_ran(&package, &name), "{variable}");
    }

    // As an activated conda toolkit has it.
    package.script("conda/g++", GCC);
    let log = package.env("NVCC_PREPEND_FLAGS", " -ccbin=conda/g++").run().log;
    assert!(nvcc_ran(&package, "conda/g++"));
    assert!(!log.contains("warning"), "{log}");
}

#[test]
#[ignore = "needs nvcc"]
fn a_compiler_that_is_too_new_fails_with_a_remedy_that_works() {
    let mut package = Package::new("new-gcc", SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    let default = package.script("bin/gcc", FUTURE_GCC);
    package.wrap_nvcc(r#"PATH=$PWD/bin:$PATH exec "$real" "$@""#);
    let log = package.env("CXX", "").fail();
    assert_contains(&log, "nvcc refuses the C++ compiler: unsupported GNU version!");
    assert_contains(&log, "set `CXX` to that");

    package.env("CXX", "g++").run().assert_has_kernel("alpha");
    assert_contains(&package.env("NVCC_CCBIN", &default).fail(), "set `NVCC_CCBIN` to that");
}

#[test]
#[ignore = "needs nvcc"]
fn a_wrapper_and_arguments_in_the_variable_are_honoured() {
    let mut package = simulated("wrapped-compiler", SCRIPT);
    package.write("a.cu", &format!("static_assert((PAIR) == 2); {}", kernel("NAME")));
    package.wrap_nvcc(r#"exec "$real" "$@""#);
    package.script("ccache", r#"exec "$@""#);
    package.script("bin/g++", GCC);
    let program = package.env("CXX", "./ccache bin/g++ -DNAME=from_cxx -DPAIR=1,2").run();
    program.assert_has_kernel("from_cxx");
    assert_contains(&program.archive, "from_cxx");
    assert!(nvcc_ran(&package, "bin/g++"));

    // The compiler behind the wrapper is an input of both builds.
    package.script("bin/g++", &format!("{GCC} -DUPGRADED"));
    package.run();
    let calls = package.calls("bin/g++");
    assert_contains(&calls, "-D__NVCC__");
    assert_contains(&calls, "GPU_SYNC_SIMULATOR");
}

#[test]
#[ignore = "needs nvcc"]
fn a_missing_compiler_is_named_with_its_variable() {
    let mut package = Package::new("missing-compiler", SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    let log = package.env("HOST_CXX", "g++-0").fail();
    assert_contains(&log, "there is no `g++-0` (`HOST_CXX` is set)");
}
