//! A mistake fails the build with a message that says what to do.

use crate::package::{Package, assert_contains, kernel};

const SCRIPT: &str = r#"Kernels::new("first").file("a.cu").compile();"#;

#[test]
#[ignore = "needs nvcc"]
fn bad_source_fails_with_its_cause_until_it_is_mended() {
    let mut package = Package::new("bad-source", SCRIPT);
    let missing = package.root.join("a.cu");
    assert_contains(&package.fail(), &format!("cannot read `{}`", missing.display()));

    package.write("a.cu", "__global__ void broken() { misspelt(); }");
    assert_contains(&package.fail(), r#"a.cu(1): error: identifier "misspelt" is undefined"#);

    package.write("a.cu", &kernel("mended"));
    package.run().assert_has_kernel("mended");
}

#[test]
fn a_wrong_toolkit_fails_except_on_docs_rs() {
    let mut package = Package::new("no-toolkit", SCRIPT);
    let log = package.env("NVCC", "missing/nvcc").fail();
    assert_contains(&log, "`NVCC` is set, but there is no nvcc at `missing/nvcc`");
    assert!(!package.env("DOCS_RS", "1").run().has_fatbin);
}

#[test]
fn gpu_sync_must_be_a_direct_dependency() {
    let mut package = Package::new("no-dependency", SCRIPT);
    package.replace("Cargo.toml", r#"gpu-sync.path = "gpu-sync""#, "");
    assert_contains(&package.fail(), "add `gpu-sync` to this package's own [dependencies]");
}

#[test]
fn a_bad_architecture_names_its_origin() {
    let mut package = Package::new("bad-architecture", SCRIPT);
    let log = package.env("GPU_SYNC_ARCHITECTURES", "sm_75,9.0").fail();
    assert_contains(&log, "`9.0` in GPU_SYNC_ARCHITECTURES is not a GPU architecture");
}

#[test]
fn a_name_is_taken_only_by_a_successful_build() {
    let attempt = r#"Kernels::new("first").file("a.cu").architectures(["?"]).try_compile()"#;
    let script = format!("{attempt}.unwrap_err(); {SCRIPT}");
    let mut package = Package::new("same-name", &script);
    package.env("NVCC", "missing/nvcc").env("DOCS_RS", "1").run();

    package.replace("build.rs", SCRIPT, &SCRIPT.repeat(2));
    assert_contains(&package.fail(), "two images are named `first`");
}

#[cfg(target_os = "linux")]
#[test]
fn an_old_nvcc_is_refused_in_one_line() {
    let mut package = Package::new("old-nvcc", SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    let nvcc = package.script("nvcc", "echo 'Cuda compilation tools, release 11.8, V11.8.89'");
    let log = package.env("NVCC", &nvcc).fail();
    assert_contains(&log, &format!("gpu-sync needs nvcc 12.0 or later, but `{nvcc}` is 11.8;"));
}
