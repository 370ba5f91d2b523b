"""`bench/gpu.sh smoke`, rehearsed on the stand-in."""

import time

import pandas as pd
import pytest

from bench.smoke.__main__ import NO_GPU, main, parse, run_step


def test_a_rehearsal_saves_its_results_and_says_that_it_is_no_gpu_run(tmp_path):
    pytest.importorskip("cupy")
    steps = ["--steps", "main-job", "rows"]
    assert main(["--stand-in", "--out", str(tmp_path), "--rows", "400", *steps]) == 0
    summary = (tmp_path / "summary.txt").read_text().splitlines()
    assert summary[0] == summary[-1] == NO_GPU
    timings = pd.read_csv(tmp_path / "timings.csv")
    assert timings.gpu.str.endswith("not a GPU").all()
    assert timings.device.tolist() == ["cuda", "cuda", "cuda", "cpu"]
    assert timings.rows.tolist() == [1000, 1000, 400, 400]
    assert (timings.nrmse[2:] < 1.2).all()


def test_a_step_ends_when_its_time_is_up(tmp_path):
    start = time.monotonic()
    assert run_step("rows", parse(["--out", str(tmp_path)]), 0.05) == "out of time"
    assert time.monotonic() - start < 15
