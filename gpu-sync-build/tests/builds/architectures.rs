//! The lists of architectures that come from nvcc, and the threads that compile them.

use std::process::Command;

use crate::package::{Package, assert_contains, kernel};
use crate::simulating::simulated;

const SCRIPT: &str = r#"Kernels::new("first").file("a.cu").compile();"#;

/// An nvcc that knows only `gpus`, so that the answer is the same with every toolkit.
fn knowing(gpus: &str) -> String {
    format!(r#"[ "$1" = --list-gpu-code ] && exec printf 'sm_%s\n' {gpus}; exec "$real" "$@""#)
}

fn one_kernel(name: &str, architectures: &str) -> Package {
    let mut package = Package::new(name, SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    package.env("GPU_SYNC_ARCHITECTURES", architectures);
    package
}

#[test]
#[ignore = "needs nvcc"]
fn the_default_has_code_for_each_generation_even_when_linked() {
    let mut package = one_kernel("default-architectures", "");
    let known = Command::new(gpu_sync_build::find_nvcc().unwrap()).arg("-code-ls").output();
    let known = String::from_utf8(known.unwrap().stdout).unwrap();
    let mut expected = vec!["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"];
    expected.retain(|name| known.contains(name));
    let assert_covers =
        |list: String| expected.iter().for_each(|name| assert_contains(&list, name));

    let program = package.run();
    assert_covers(program.architectures("--list-elf"));
    let ptx = program.architectures("--list-ptx");
    assert!(!ptx.is_empty() && program.architectures("--list-elf").ends_with(&ptx), "{ptx}");

    package.write("b.cu", &kernel("beta"));
    package.replace("build.rs", ".compile", r#".file("b.cu").compile"#);
    let program = package.run();
    assert_covers(program.architectures("--list-elf"));
    assert!(!program.log.contains("warning"), "{}", program.log);
}

#[test]
#[ignore = "needs nvcc"]
fn only_an_arm_program_gets_code_for_jetson_by_default() {
    let mut package = one_kernel("jetson", "");
    package.wrap_nvcc(&knowing("86 87 89"));
    let pretend = r#"std::env::set_var("CARGO_CFG_TARGET_ARCH", "aarch64"); Kernels::new"#;
    package.replace("build.rs", "Kernels::new", pretend);
    assert_eq!(package.run().architectures("--list-elf"), "sm_86 sm_87 sm_89");

    package.replace("build.rs", "aarch64", "x86_64");
    assert_eq!(package.run().architectures("--list-elf"), "sm_86");
}

#[test]
#[ignore = "needs nvcc"]
fn all_is_each_gpu_from_turing_on_that_nvcc_knows() {
    let mut package = one_kernel("all-architectures", "all");
    package.wrap_nvcc(&knowing("70 75 86 87 89"));
    let program = package.run();
    assert_eq!(program.architectures("--list-elf"), "sm_75 sm_86 sm_87 sm_89");
    assert_eq!(program.architectures("--list-ptx"), "sm_89");
}

#[test]
#[ignore = "needs nvcc"]
fn a_jetson_that_lacks_a_device_runtime_is_left_out_unless_named() {
    let mut package = one_kernel("jetson-runtime", "all");
    package.wrap_nvcc(&knowing("86 87 89"));
    package.replace("build.rs", ".compile", ".device_link(true).compile");
    assert_eq!(package.run().architectures("--list-elf"), "sm_86 sm_87 sm_89");

    let parent = "__global__ void parent() { child<<<1, 1>>>(); }";
    package.write("a.cu", &(kernel("child") + parent));
    let program = package.run();
    assert_eq!(program.architectures("--list-elf"), "sm_86 sm_89");
    assert_contains(&program.log, "no device runtime for the Tegra chip sm_87");

    let log = package.env("GPU_SYNC_ARCHITECTURES", "all,sm_87").fail();
    assert_contains(&log, "(target: sm_87)");
}

#[test]
#[ignore = "needs nvcc"]
fn native_is_each_gpu_that_nvcc_sees() {
    let mut package = one_kernel("native", "sm_90");
    package.replace("build.rs", ".compile", r#".architectures(["native", "sm_75"]).compile"#);
    package.wrap_nvcc(
        r#"for word; do
            shift
            [ "$word" = -arch=native ] || { set -- "$@" "$word"; continue; }
            set -- "$@" -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_89,code=sm_89
        done
        exec "$real" "$@""#,
    );
    assert_eq!(package.run().architectures("--list-elf"), "sm_75 sm_80 sm_89");
}

#[test]
#[ignore = "needs nvcc"]
fn native_without_a_gpu_fails_unless_the_simulator_can_run_the_image() {
    let mut package = one_kernel("native-without-gpu", "native");
    let log = package.env("CUDA_VISIBLE_DEVICES", "-1").fail();
    assert_contains(&log, "GPU_SYNC_ARCHITECTURES asks for `native`, but nvcc finds no GPU");

    let mut package = simulated("native-simulated", SCRIPT);
    package.write("a.cu", &kernel("alpha"));
    package.wrap_nvcc(r#"exec "$real" "$@""#);
    package.env("GPU_SYNC_ARCHITECTURES", "native").env("CUDA_VISIBLE_DEVICES", "-1");
    let program = package.run();
    assert_contains(&program.log, "no GPU was found for the architecture `native`");
    assert_contains(&program.archive, "alpha");
    assert!(!program.has_fatbin);
}

#[test]
#[ignore = "needs nvcc"]
fn threads_keep_within_cargos_limit_and_cause_no_rebuild() {
    let mut package = one_kernel("threads", "sm_75,sm_80,sm_90");
    package.wrap_nvcc(r#"exec "$real" "$@""#);
    let built_at = package.env("CARGO_BUILD_JOBS", "1").run().built_at("first");
    assert_contains(&package.calls("nvcc"), "--threads=1 ");

    package.replace("build.rs", ".compile", " .compile");
    assert_eq!(package.env("CARGO_BUILD_JOBS", "8").run().built_at("first"), built_at);

    for (jobs, threads) in [("2", "--threads=2 "), ("8", "--threads=3 ")] {
        package.write("a.cu", &kernel(&format!("with_{jobs}")));
        package.env("CARGO_BUILD_JOBS", jobs).run();
        assert_contains(&package.calls("nvcc"), threads);
    }

    package.env("NVCC_APPEND_FLAGS", "-t2").run();
    assert!(!package.calls("nvcc").contains("--threads"));
}

#[test]
#[ignore = "needs nvcc"]
fn images_built_on_many_threads_share_cargos_limit() {
    let script = r#"std::thread::scope(|scope| {
        for name in ["first", "second", "third", "fourth"] {
            scope.spawn(move || Kernels::new(name).file("a.cu").compile());
        }
    });"#;
    let mut package = Package::new("many-images", script);
    package.env("GPU_SYNC_ARCHITECTURES", "sm_75,sm_80");
    // Each compilation logs its thread count when it starts, and the negative when it ends.
    package.wrap_nvcc(
        r#"for word; do case $word in --threads=*) threads=${word#*=} ;; esac; done
        [ "$threads" ] || exec "$real" "$@"
        echo "$threads" >>"$0.threads.calls"
        "$real" "$@" || exit
        echo "-$threads" >>"$0.threads.calls""#,
    );
    for jobs in [1, 3] {
        package.write("a.cu", &kernel(&format!("with_{jobs}")));
        package.env("CARGO_BUILD_JOBS", &jobs.to_string()).run();
        let mut running = 0;
        let mut peak = 0;
        for change in package.calls("nvcc.threads").lines() {
            running += change.parse::<i32>().unwrap();
            peak = peak.max(running);
        }
        assert_eq!(peak, jobs);
    }
}
