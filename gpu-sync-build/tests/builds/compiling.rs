//! Each option reaches nvcc, and the result reaches the program.

use crate::package::{Package, assert_contains, kernel};

#[test]
#[ignore = "needs nvcc"]
fn includes_defines_and_flags_reach_the_source() {
    let script = r##"
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        Kernels::new("first")
            .file(root.join("src/my kernels.cu"))
            .include(root.join("my headers"))
            .include("later")
            .define("BARE", None)
            .define("TEXT", r#""a, \"b\" $HOME `c` \\""#)
            .flag("-std=c++20")
            .compile();"##;
    let source = r#"
        #include <gpu_sync.cuh>
        #include <name.cuh>
        #include <string_view>
        static_assert(FROM_GPU_SYNC && BARE == 1 && __cplusplus == 202002L);
        static_assert(std::string_view(TEXT) == "a, \"b\" $HOME `c` \\");"#;
    let mut package = Package::new("options", script);
    package.write("src/my kernels.cu", &(source.to_owned() + &kernel("NAME")));
    package.write("my headers/name.cuh", "#define NAME from_header\n");
    package.write("later/name.cuh", "#error searched out of order\n");
    let program = package.run();
    program.assert_has_kernel("from_header");
    assert_eq!(program.archive, "");
    assert!(!program.log.contains("warning"), "{}", program.log);
}

#[test]
#[ignore = "needs nvcc"]
fn architectures_come_from_the_call_before_the_environment() {
    let script = r#"Kernels::new("first").file("a.cu").compile();"#;
    let mut package = Package::new("architectures", script);
    package.write("a.cu", &kernel("alpha"));

    let program = package.env("GPU_SYNC_ARCHITECTURES", " sm_80, ").run();
    assert_contains(&program.cuobjdump("--list-elf"), "sm_80.cubin");
    assert_contains(&program.cuobjdump("--list-ptx"), "sm_80.ptx");

    package.replace("build.rs", ".compile", r#".architectures(["sm_90a"]).compile"#);
    let program = package.run();
    let machine_code = program.cuobjdump("--list-elf");
    assert_contains(&machine_code, "sm_90a.cubin");
    assert_eq!(machine_code.lines().count(), 1);
    assert!(!program.cuobjdump("--list-ptx").contains(".ptx"));
}

#[test]
#[ignore = "needs nvcc"]
fn instructions_of_one_chip_build_for_that_chip_alone() {
    let script = r#"Kernels::new("first").file("a.cu").architectures(["sm_90a"]).compile();"#;
    let mut package = Package::new("one-chip", script);
    let fence = r#"{ asm volatile("wgmma.fence.sync.aligned;"); }"#;
    package.write("a.cu", &kernel("fence").replace("{}", fence));
    package.run().assert_has_kernel("fence");

    package.replace("build.rs", ".compile", ".device_link(true).compile");
    package.run().assert_has_kernel("fence");

    package.replace("build.rs", "sm_90a", "sm_90");
    assert_contains(&package.fail(), "wgmma.fence");
}

#[test]
#[ignore = "needs nvcc"]
fn several_files_are_linked_into_one_image() {
    let script = r#"Kernels::new("first").files(["a/same.cu", "b/same.cu"]).compile();"#;
    let mut package = Package::new("several-files", script);
    package.write("a/same.cu", "__device__ int answer() { return 42; }");
    package.write(
        "b/same.cu",
        r#"__device__ int answer(); extern "C" __global__ void ask(int* x) { *x = answer(); }"#,
    );
    package.run().assert_has_kernel("ask");
}

#[test]
#[ignore = "needs nvcc"]
fn device_linking_lets_a_kernel_launch_another() {
    let script = r#"Kernels::new("first").file("a.cu").device_link(true).compile();"#;
    let mut package = Package::new("device-link", script);
    let parent = r#"extern "C" __global__ void parent() { child<<<1, 1>>>(); }"#;
    package.write("a.cu", &(kernel("child") + parent));
    package.run().assert_has_kernel("parent");
}

#[test]
#[ignore = "needs nvcc"]
fn a_library_and_a_binary_can_each_embed_an_image() {
    let script = r#"
        Kernels::new("first").file("a.cu").compile();
        Kernels::new("second").file("b.cu").compile();"#;
    let library = r#"pub fn second() -> Option<&'static [u8]> {
        include!(concat!(env!("OUT_DIR"), "/gpu_sync/second.rs")).0
    }"#;
    let mut package = Package::new("both", script);
    package.replace("Cargo.toml", "2021", "2024");
    package.write("a.cu", &kernel("alpha"));
    package.write("b.cu", &kernel("beta"));
    package.write("src/lib.rs", library);
    package.run().assert_has_kernel("alpha");

    package.replace("src/main.rs", "fn main() {", "fn main() { both::second().unwrap();");
    let program = package.run();
    program.assert_has_kernel("alpha");
    program.assert_has_kernel("beta");
}

#[test]
#[ignore = "needs nvcc"]
fn linking_keeps_the_kernels_that_no_host_code_launches() {
    let script = r#"Kernels::new("first").files(["a.cu", "b.cu"]).compile();"#;
    let mut package = Package::new("host-references", script);
    package.write("a.cu", &kernel("alpha"));
    package.write("b.cu", &(kernel("beta") + "auto* taken = beta;"));
    let program = package.run();
    program.assert_has_kernel("alpha");
    program.assert_has_kernel("beta");
}
