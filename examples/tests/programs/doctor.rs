use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{assert_refuses, json_of, output_of, program, program_through, without_a_gpu};

const DOCTOR: &str = env!("CARGO_BIN_EXE_doctor");

fn doctor() -> Command {
    let mut command = program(DOCTOR);
    // A GPU host may name a toolkit that has no compiler.
    command.env_remove("CUDA_HOME").env_remove("CUDA_PATH");
    command
}

fn in_the_simulator() -> Command {
    let mut command = doctor();
    command.env("GPU_SYNC_DEVICE", "sim");
    command
}

/// The report, whose `ok` must agree with the exit status.
#[track_caller]
fn report_of(command: &mut Command) -> Value {
    let output = command.arg("--json").output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["ok"], output.status.success(), "{report:#}");
    report
}

#[track_caller]
fn assert_finds(report: &Value, [severity, cause, remedy]: [&str; 3]) {
    let has = |text: &Value, part| text.as_str().unwrap().contains(part);
    let matches = |finding: &Value| {
        finding["severity"] == severity
            && has(&finding["cause"], cause)
            && has(&finding["remedy"], remedy)
    };
    assert!(report["findings"].as_array().unwrap().iter().any(matches), "{report:#}");
    assert!(severity != "problem" || report["ok"] == false, "{report:#}");
}

#[track_caller]
fn failed_checks(device: &Value) -> Vec<&str> {
    let checks = device["self_test"].as_object().unwrap();
    assert_eq!(checks.len(), 8, "{device:#}");
    checks
        .iter()
        .filter(|(_, outcome)| *outcome != "passed")
        .map(|(name, _)| name.as_str())
        .collect()
}

/// A folder with a driver that has only a version, and a `cuInit` of that body.
fn mock_driver(version: u32, start: &str) -> TempDir {
    driver_of(&format!(
        r#"#include <string.h>
        #include <unistd.h>
        static int start(unsigned flags) {{ {start} }}
        static int version(int* number) {{ *number = {version}; return 0; }}
        int cuGetProcAddress_v2(const char* name, void** found, int at, long flags, int* status) {{
          *found = 0;
          if (!strcmp(name, "cuInit")) *found = start;
          if (!strcmp(name, "cuDriverGetVersion")) *found = version;
          return 0;
        }}"#
    ))
}

fn driver_of(source: &str) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("mock.c"), source).unwrap();
    let arguments = ["-shared", "-fPIC", "mock.c", "-o", "libcuda.so.1"];
    output_of(Command::new("cc").args(arguments).current_dir(&folder));
    folder
}

fn with_driver(folder: &TempDir) -> Command {
    let mut command = doctor();
    command.env("LD_LIBRARY_PATH", folder.path()).env_remove("GPU_SYNC_DEVICE");
    command
}

#[test]
fn it_describes_the_simulator_and_tests_it() {
    let report = report_of(&mut in_the_simulator());
    let device = &report["devices"][0];
    assert_eq!((&report["ok"], &device["simulated"]), (&json!(true), &json!(true)));
    assert_eq!(device["partition_granularity"]["sms"], 2);
    assert_eq!((&device["host_atomics"], failed_checks(device)), (&json!(false), vec![]));

    let text = output_of(&mut in_the_simulator());
    let says = |words: &str| text.lines().any(|line| line.split_whitespace().eq(words.split(' ')));
    let lines =
        ["GPU_SYNC_DEVICE \"sim\"", "host atomics no", "stall report passed", "no problem found"];
    assert!(lines.into_iter().all(says), "{text}");
}

#[test]
#[ignore = "needs a GPU"]
fn it_describes_a_gpu_and_tests_it() {
    let report = json_of(&mut doctor());
    let device = &report["devices"][0];
    let gpu = gpu_sync::Gpu::open(0).unwrap();
    assert_eq!((&device["name"], &device["simulated"]), (&json!(gpu.name()), &json!(false)));
    assert_eq!(device["limits"]["sms"], gpu.limits().sms());
    assert!(failed_checks(device).is_empty() && report["driver"]["cuda_version"].is_string());
}

#[test]
fn with_no_gpu_it_says_why_and_still_tests_the_simulator() {
    assert_refuses(without_a_gpu(&mut doctor()), "no usable GPU");
    let report = report_of(without_a_gpu(&mut doctor()));
    assert_finds(&report, ["problem", "no usable GPU", " "]);
    assert_finds(&report, ["warning", "hides every GPU", "nvidia-smi -L"]);
    assert_eq!(report["devices"][0]["simulated"], true);
    assert!(failed_checks(&report["devices"][0]).is_empty());
}

#[test]
fn each_way_that_a_driver_fails_to_start_has_its_remedy() {
    for (version, code, cause, remedy) in [
        (13000, 100, "error 100", "CUDA_VISIBLE_DEVICES"),
        (13000, 802, "error 802", "fabricmanager"),
        (13000, 803, "error 803", "restart"),
        (13000, 804, "error 804", "compat"),
        (13000, 999, "error 999", "nvidia-uvm"),
        (12020, 0, "offers CUDA 12.2", "12.5 or later"),
    ] {
        let driver = mock_driver(version, &format!("return {code};"));
        assert_finds(&report_of(&mut with_driver(&driver)), ["problem", cause, remedy]);
    }
    let stub = driver_of("int cuGetProcAddress_v2() { return 34; }");
    assert_finds(&report_of(&mut with_driver(&stub)), ["problem", "has no `cuInit`", "stubs"]);
}

#[test]
fn a_driver_that_hangs_is_named_with_all_that_was_found_before() {
    let driver = mock_driver(12080, "return sleep(600);");
    let report = report_of(with_driver(&driver).args(["--timeout", "3"]));
    assert_finds(&report, ["problem", "starting the driver had not ended after 3s", "dmesg"]);
    assert_eq!(report["driver"]["cuda_version"], "12.8");
}

/// A driver that runs these statements as it is loaded, and so under the loader's lock.
fn driver_that_begins_with(statements: &str) -> TempDir {
    driver_of(&format!(
        "#include <signal.h>\n#include <stdio.h>\n#include <unistd.h>
        __attribute__((constructor)) void begin() {{ {statements} }}"
    ))
}

#[test]
fn a_driver_that_hangs_as_it_loads_is_named_however_threads_are_scheduled() {
    let driver = driver_that_begins_with("for (;;) pause();");
    let check = || {
        let report = report_of(with_driver(&driver).args(["--timeout", "5"]));
        assert_finds(&report, ["problem", "loading the driver had not ended", "dmesg"]);
    };
    // A crowd makes for all kinds of schedules.
    thread::scope(|scope| (0..32).for_each(|_| drop(scope.spawn(check))));
}

#[test]
fn a_driver_that_crashes_is_named_and_what_it_printed_is_shown() {
    let driver = driver_that_begins_with(r#"write(1, "last words", 10); raise(SIGKILL);"#);
    let report = report_of(&mut with_driver(&driver));
    assert_finds(&report, ["problem", "loading the driver broke off with signal: 9", "nvidia-smi"]);
    assert!(with_driver(&driver).output().unwrap().stderr.starts_with(b"last words\nerror: "));
}

#[test]
fn a_driver_that_ends_the_process_as_if_all_were_well_is_named() {
    let report = report_of(&mut with_driver(&mock_driver(12080, "_exit(0);")));
    assert_finds(&report, ["problem", "starting the driver broke off with exit status: 0", "smi"]);
}

#[test]
fn a_driver_that_prints_spoils_no_report() {
    let driver = mock_driver(12080, r#"write(1, "\xff{", 2); write(2, "[", 1); return 100;"#);
    assert_finds(&report_of(&mut with_driver(&driver)), ["problem", "error 100", "nvidia-smi"]);
}

#[test]
fn a_step_that_hangs_does_not_outlive_the_program() {
    for last_act in ["", "kill(getppid(), SIGKILL);"] {
        let driver = driver_that_begins_with(&format!(
            r#"dprintf(fileno(fopen("pid", "w")), "%d", getpid()); {last_act} sleep(120);"#
        ));
        with_driver(&driver).args(["--timeout", "5"]).current_dir(&driver).output().unwrap();
        assert!(process_ends(&driver), "after `{last_act}`");
    }
}

#[test]
fn a_compiler_that_hangs_is_named_and_does_not_outlive_the_program() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("hang"), "printf $$ >pid; exec sleep 120").unwrap();
    let mut command = in_the_simulator();
    command.args(["--timeout", "5"]).env("CXX", "sh hang").current_dir(&folder);
    assert_finds(&report_of(&mut command), ["problem", "their versions had not ended", "dmesg"]);
    assert!(process_ends(&folder));
}

/// Whether the process that wrote the folder's `pid` file ends soon.
fn process_ends(folder: &TempDir) -> bool {
    let pid = fs::read_to_string(folder.path().join("pid")).unwrap();
    (0..3000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        // One that has ended has no program, even if nobody has waited for it.
        fs::read_link(format!("/proc/{pid}/exe")).is_err()
    })
}

#[test]
fn a_crash_is_named_though_a_helper_of_the_drivers_lives_on() {
    // The helper keeps the examiner's output open for as long as anyone reads that.
    let driver = driver_that_begins_with(
        r#"if (!fork()) { while (write(1, "\n", 1) == 1) sleep(1); _exit(0); } raise(SIGKILL);"#,
    );
    let report = report_of(&mut with_driver(&driver));
    assert_finds(&report, ["problem", "loading the driver broke off with signal: 9", "nvidia-smi"]);
}

#[test]
fn a_crash_is_named_though_the_caller_had_sigchld_ignored() {
    let driver = driver_that_begins_with("raise(SIGKILL);");
    let mut command = program_through(&["env", "--ignore-signal=CHLD"], DOCTOR);
    let report =
        report_of(command.env("LD_LIBRARY_PATH", driver.path()).env_remove("GPU_SYNC_DEVICE"));
    assert_finds(&report, ["problem", "loading the driver broke off with signal: 9", "nvidia-smi"]);
}

#[test]
fn it_compares_the_toolkit_with_the_driver() {
    let driver = mock_driver(12080, "return 100;");
    let nvcc = driver.path().join("nvcc");
    for (release, finding) in [
        ("13.0", ["problem", "cannot load what nvcc 13.0 builds", "build with CUDA 12.8"]),
        ("12.9", ["warning", "cannot load the PTX of nvcc 12.9", "GPU_SYNC_ARCHITECTURES"]),
        ("11.8", ["warning", "cannot be built with CUDA 11.8", "12.0"]),
        ("?", ["problem", "gives no CUDA release", "NVCC"]),
    ] {
        fs::write(&nvcc, format!("#!/bin/sh\necho 'tools, release {release}, V1'")).unwrap();
        fs::set_permissions(&nvcc, PermissionsExt::from_mode(0o755)).unwrap();
        assert_finds(&report_of(with_driver(&driver).env("NVCC", &nvcc)), finding);
    }
    let missing = driver.path().join("missing");
    let report = report_of(in_the_simulator().env("NVCC", &missing).env("CXX", &missing));
    assert_finds(&report, ["problem", "`NVCC` is set", "building-kernels"]);
    assert_finds(&report, ["warning", "needs a C++ compiler", "CXX"]);
    let report = report_of(in_the_simulator().env("CXX", "cc -O2"));
    assert!(report["toolkit"]["host_compiler"].is_string(), "{report:#}");
}

#[test]
fn a_risky_variable_gets_a_warning_and_a_harmless_value_none() {
    let variables = [
        ("CUDA_DEVICE_MAX_CONNECTIONS", "4", "32"),
        ("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "2", "8"),
        ("CUDA_SCALE_LAUNCH_QUEUES", "0.25x", "4x"),
        ("CUDA_FORCE_PTX_JIT", "1", "0"),
        ("CUDA_DISABLE_PTX_JIT", "1", "0"),
        ("CUDA_DEVICE_WAITS_ON_EXCEPTION", "1", "0"),
        ("CUDA_INJECTION64_PATH", "tool.so", ""),
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "50", "100"),
        ("GPU_SYNC_DEADLINE", "0.9", "2"),
    ];
    let risky = report_of(in_the_simulator().envs(variables.map(|(name, value, _)| (name, value))));
    let harmless =
        report_of(in_the_simulator().envs(variables.map(|(name, _, value)| (name, value))));
    for (name, risky_value, harmless_value) in variables {
        assert_finds(&risky, ["warning", &format!("{name}={risky_value:?}"), "Unset"]);
        assert_eq!(harmless["environment"][name], harmless_value);
        assert!(!harmless["findings"].to_string().contains(name), "{harmless:#}");
    }
}

#[test]
fn a_variable_that_breaks_one_check_is_its_remedy_and_the_rest_pass() {
    for (variable, value, check) in
        [("CUDA_LAUNCH_BLOCKING", "1", "signal"), ("GPU_SYNC_DEADLINE", "off", "stall_report")]
    {
        // This is on the GPU, if there is one.
        let report = report_of(doctor().env(variable, value));
        assert_finds(&report, ["warning", variable, "Unset"]);
        assert_finds(&report, ["problem", "check on", &format!("Unset {variable}")]);
        assert_eq!(failed_checks(&report["devices"][0]), [check]);
    }
    let both = [("CUDA_LAUNCH_BLOCKING", "1"), ("GPU_SYNC_DEADLINE", "1e9")];
    assert_eq!(
        failed_checks(&report_of(doctor().envs(both))["devices"][0]),
        ["signal", "stall_report"]
    );
    let report = report_of(in_the_simulator().env("GPU_SYNC_DEADLINE", "5s"));
    assert_finds(&report, ["problem", "GPU_SYNC_DEADLINE=\"5s\"", "Unset GPU_SYNC_DEADLINE"]);
}
