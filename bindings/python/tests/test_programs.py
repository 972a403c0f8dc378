"""The examples, the benchmark and the manual's samples."""

import json
import re
import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ROOT, array, line_of, python

EXAMPLES = ROOT / "examples/python"
HANG = f"all_reduce.cu:{line_of(EXAMPLES / 'all_reduce.cu', 'a dead rank hangs this')}"


def output_of(*arguments):
    done = python(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_normalize():
    stall, result = output_of(EXAMPLES / "normalize.py").splitlines()
    assert "normalize.cu:8" in stall and "block 1 had exited" in stall
    assert result.endswith("norm 1.0000")


def test_the_all_reduce_of_ranks_outlives_its_peer_within_one_process(capsys):
    all_reduce = runpy.run_path(EXAMPLES / "ranks.py")["AllReduce"]
    slots = array(np.zeros((2, 2, 4)))
    flags = array([0, 0], "int32")
    ranks = [all_reduce(rank, slots, flags, deadline=1) for rank in range(2)]

    def run(rank, steps):
        sums = [array([rank + 1] * 4) for _ in range(steps)]
        for step, x in enumerate(sums, 1):
            ranks[rank](x, step)
        return [x.tolist()[0] for x in sums]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, [0, 1], [4, 2])) == [[3, 3, 1, 1], [3, 3]]
    assert f"{HANG} (" in capsys.readouterr().out


@pytest.mark.gpu
def test_ranks():
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    output = output_of(*torchrun, EXAMPLES / "ranks.py")
    assert "rank 1, step 2: sum 3.0" in output and "rank 0, step 5: sum 1.0" in output
    assert HANG in output


def test_the_benchmark_prints_rows_as_the_rust_one_does():
    rows = json.loads(output_of("-m", "gpu_sync.bench", "--json"))["rows"]
    assert [row["name"] for row in rows[:2]] == ["python_launch_triton", "python_launch_cupy"]
    keys = ["name", "ours_us", "baseline_us", "baseline", "ratio", "ours_p99_us"]
    assert all(list(row) == keys and 0 < row["ours_us"] <= row["ours_p99_us"] for row in rows)


def test_the_benchmark_prints_a_table_and_refuses_an_unknown_row():
    table = output_of("-m", "gpu_sync.bench", "python_plan")
    assert re.search(r"\npython_plan +\d+\.\d{3} ", table)
    assert "no row is named plan" in python("-m", "gpu_sync.bench", "plan").stderr


@pytest.mark.parametrize(
    "fences",
    [
        "python",
        pytest.param("python|python frameworks", marks=[pytest.mark.gpu, pytest.mark.frameworks]),
        pytest.param("python|python frameworks|python gpu", marks=pytest.mark.gpu),
    ],
)
def test_the_manuals_samples(fences, tmp_path):
    """They run in order as one program, in which each has its line on the page."""
    page = (ROOT / "docs/python.md").read_text()
    assert set(re.findall(r"^```python(.*)", page, re.MULTILINE)) == {"", " frameworks", " gpu"}
    program = ""
    for sample in re.finditer(f"^```(?:{fences})\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        program += "\n" * (page.count("\n", 0, sample.start(1)) - program.count("\n")) + sample[1]
    (tmp_path / "manual.py").write_text(program)
    done = python(tmp_path / "manual.py")
    assert done.returncode == 0 and "gpu_sync:" not in done.stderr, done.stderr
    for report in re.findall(r"^```text\n(.*)\n```", page, re.MULTILINE):
        assert report in done.stdout


def test_the_readmes_sample(tmp_path):
    page = (ROOT / "README.md").read_text()
    [sample] = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "readme.py").write_text(sample)
    stderr = python(tmp_path / "readme.py").stderr
    assert "Stalled: `await_flag` stalled for 100 ms at the spin loop in flag.cu:2" in stderr, (
        stderr
    )
