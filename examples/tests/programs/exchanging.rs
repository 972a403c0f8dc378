use crate::{assert_refuses, output_of, program};

#[test]
fn heat_agrees_with_the_cpu_and_refuses_more_strips_than_fit() {
    let heat = || program(env!("CARGO_BIN_EXE_heat"));
    for (strips, rows) in [("1", 8), ("3", 24)] {
        let output = output_of(heat().args(["--strips", strips, "--steps", "11"]));
        assert!(
            output.contains(&format!("256×{rows} points for 11 steps, as the CPU")),
            "{output}"
        );
    }
    assert_refuses(heat().args(["--strips", "5000"]), "needs 5000 resident blocks");
}

#[test]
fn bfs_agrees_with_the_cpu_both_ways_on_sparse_and_dense_graphs() {
    for [vertices, degree] in [["1", "0"], ["300", "2"], ["900", "12"]] {
        let arguments = ["--vertices", vertices, "--degree", degree];
        let output = output_of(program(env!("CARGO_BIN_EXE_bfs")).args(arguments));
        assert_eq!(output.matches("found the same distances as the CPU").count(), 2, "{output}");
    }
}
