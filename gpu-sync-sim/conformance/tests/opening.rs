//! Which device the environment selects. Each case runs this test binary again, with only the test
//! `PROBE` selected.

use std::env;
use std::process::Command;

use gpu_sync_sim::{Profile, Simulator};

const PROBE: &str = "every_call_gives_the_same_device";

/// What the probe prints with these variables.
fn probe(variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([PROBE, "--exact", "--nocapture"]).env_remove("GPU_SYNC_SIM_PROFILE");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn every_call_gives_the_same_device() {
    let open = || gpu_sync_sim::open().unwrap_or_else(|error| panic!("{error}"));
    let first = open();
    let second = open();
    println!("{}", first.name());
    assert_eq!(first, second);
    assert_eq!(Simulator::of(first).is_some(), first.is_simulated());
}

#[test]
fn the_variables_choose_the_profile_and_the_seed() {
    let simulator = ("GPU_SYNC_DEVICE", "sim");
    let seed = ("GPU_SYNC_SEED", "42");
    assert!(probe(&[simulator, seed]).contains("simulator (Hopper-like, seed 42)"));
    assert!(probe(&[simulator, ("GPU_SYNC_SIM_PROFILE", "turing")]).contains("Turing-like"));
}

#[test]
fn asking_for_a_gpu_never_gives_the_simulator() {
    assert!(!probe(&[("GPU_SYNC_DEVICE", "gpu")]).contains("-like"));
}

#[test]
fn a_misspelt_value_is_named() {
    let output = probe(&[("GPU_SYNC_DEVICE", "cpu")]);
    let refusal = r#"GPU_SYNC_DEVICE="cpu" cannot be used: set it to `gpu` or `sim`"#;
    assert!(output.contains(refusal), "{output}");
}

#[test]
fn a_failing_test_prints_the_seed() {
    // The library refuses this variable once the simulator exists, and so the probe fails.
    let failure = ("GPU_SYNC_DEADLINE", "soon");
    let output = probe(&[("GPU_SYNC_DEVICE", "sim"), ("GPU_SYNC_SEED", "42"), failure]);
    assert!(output.contains("run with `GPU_SYNC_SEED=42`"), "{output}");
}

#[test]
fn each_simulator_is_a_device_of_its_own() {
    let [healthy, poisoned] = [(); 2].map(|()| Simulator::new(Profile::hopper()));
    let gpus = [healthy, poisoned].map(|simulator| simulator.gpu().unwrap());
    Simulator::of(gpus[1]).unwrap().poison(719);
    let works = gpus.map(|gpu| gpu.stream().and_then(|stream| stream.upload(&[1_u8])).is_ok());
    assert_eq!(works, [true, false]);
}
