use crate::{output_of, program};

#[test]
fn callbacks_finishes_one_stream_while_the_other_is_held() {
    let output = output_of(program(env!("CARGO_BIN_EXE_callbacks")).args(["--steps", "5"]));
    assert!(output.contains("5 kernels and 5 host steps ran while"), "{output}");
}

#[test]
fn nested_sorts_new_keys_in_each_replay_and_draws_its_graph() {
    let nested = || program(env!("CARGO_BIN_EXE_nested"));
    for keys in ["1", "257", "3000"] {
        let output = output_of(nested().args(["--keys", keys, "--replays", "2"]));
        assert!(output.contains(&format!("sorted    {keys} keys, 2 times")), "{output}");
    }
    assert!(output_of(nested().arg("--dot")).starts_with("digraph {"));
}
