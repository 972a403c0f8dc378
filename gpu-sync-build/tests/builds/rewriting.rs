//! Kernels that spin get a bounded copy, and no file that nvcc accepts fails to build for it.

use crate::package::{Package, assert_contains, kernel};

const SPIN: &str = r#"extern "C" __global__ void spin(volatile int* flag) { while (!*flag) {} }"#;

#[test]
#[ignore = "needs nvcc"]
fn only_a_kernel_that_spins_gets_a_copy_and_a_build_can_opt_out() {
    let script =
        r#"Kernels::new("first").file("a.cu").architectures(["sm_75", "sm_90"]).compile();"#;
    let mut package = Package::new("rewritten", script);
    package.write("a.cu", &(kernel("plain") + SPIN));
    let copies = |package: &mut Package| {
        let program = package.run();
        assert!(!program.log.contains("warning"), "{}", program.log);
        let usage = program.cuobjdump("--dump-resource-usage");
        ["Function gpu_sync_bounded_", "Function gpu_sync_bounded_spin:"]
            .map(|text| usage.matches(text).count())
    };
    assert_eq!(copies(&mut package), [2, 2]);

    package.replace("build.rs", ".compile", ".bound_waits(false).compile");
    assert_eq!(copies(&mut package), [0, 0]);
}

#[test]
#[ignore = "needs nvcc"]
fn linked_files_may_instantiate_one_template_that_spins() {
    let script = r#"Kernels::new("first").files(["a.cu", "b.cu"]).compile();"#;
    let mut package = Package::new("rewritten-twice", script);
    let template = "__device__ void help();
        template <int> __global__ void spin(volatile int* flag) { while (!*flag) {} help(); }
        template __global__ void spin<1>(volatile int*);";
    package.write("a.cu", &format!("{template} __device__ __noinline__ void help() {{}}"));
    package.write("b.cu", template);
    package.run().assert_has_kernel("gpu_sync_bounded__Z4spinILi1EEvPVi");
}

#[test]
#[ignore = "needs nvcc"]
fn ptx_that_cannot_be_parsed_is_built_as_it_is_with_a_warning() {
    let script = r#"Kernels::new("first").file("a.cu").compile();"#;
    let mut package = Package::new("not-rewritten", script);
    let comparison = r#"{ asm volatile("{ .reg .pred p; setp.ne.u32 p, 1 == 1, 0; }"); }"#;
    package.write("a.cu", &(kernel("odd").replace("{}", comparison) + SPIN));
    let program = package.run();
    program.assert_has_kernel("spin");
    assert_contains(&program.log, "get no deadlines, since its PTX cannot be parsed");
}
