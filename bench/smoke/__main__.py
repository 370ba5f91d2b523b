"""Run the main job, the GPU tests and timings on a GPU within a few minutes, the most valuable first.

Each step is a process with a share of the time, and each result is saved as soon as it is known.
The package need not be installed, and whatever needs an absent library is skipped by name.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OPTIONAL = ("cudf", "cuml", "dask", "distributed", "polars", "psutil", "pytest", "hypothesis", "statsmodels")
# The share of the remaining time that each step may take, and the libraries that it needs.
STEPS = {
    "main-job": (1, ()),
    "cudf-job": (1 / 4, ("cudf",)),
    "gpu-only-tests": (1 / 3, ("pytest", "hypothesis")),
    "chains": (1 / 4, ()),
    "rows": (2 / 3, ()),
    "other-tests": (1, ("pytest", "hypothesis")),
}
MARKERS = {"gpu-only-tests": "(gpu or real_gpu or cudf) and not cpu_twin", "other-tests": "cpu_twin"}
NO_GPU = "NO GPU RUN: a rehearsal on the NumPy stand-in for CuPy. Its times say nothing of a GPU."
GRACE_SECONDS = 5


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/gpu.sh smoke", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="the main job's table (default: the example)")
    parser.add_argument("--out", type=Path, default=Path("speed-results/smoke"), help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=5, help="the time for all steps (default: 5)")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS), help="default: all")
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[10**4, 10**5, 10**6], help="the sizes to time"
    )
    parser.add_argument("--stand-in", action="store_true", help="rehearse without a GPU")
    options = parser.parse_args(arguments)
    if options.file and not options.file.is_file():
        parser.error(f"{options.file} is not a file.")
    return options


def run_step(name: str, options: argparse.Namespace, seconds: float) -> str:
    """Run a step with its output in a log, and return "passed", "FAILED" or "out of time"."""
    path = [ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
    if name in MARKERS:  # The tests install the stand-in themselves.
        command = [
            "pytest",
            "-v",
            "-rfEs",
            "--tb=short",
            "--continue-on-collection-errors",
            "-m",
            MARKERS[name],
        ]
        command += ["-p", "no:cacheprovider", *([] if options.stand_in else ["--require-gpu"])]
    else:
        file = options.file.resolve() if options.file else ""
        command = ["bench.smoke.steps", name, options.out.resolve(), file, *options.rows]
        path += [ROOT / "tests", ROOT / "tests/stand_in/startup"] if options.stand_in else []
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), "CI": ""}
    with (options.out / f"{name}.log").open("w") as log:
        if options.stand_in:
            print(NO_GPU, file=log, flush=True)
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *map(str, command)],
            cwd=ROOT,
            env=environment,
            stdout=log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        try:
            return "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            stop(process)


def stop(process: subprocess.Popen) -> None:
    """Interrupt a step that still runs, so that pytest can print its failures, and then kill it."""
    for number in (signal.SIGINT, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    options.out.mkdir(parents=True, exist_ok=True)
    for name in ("summary.txt", "timings.csv", *(f"{step}.log" for step in STEPS)):
        (options.out / name).unlink(missing_ok=True)

    def report(text: str) -> None:
        print(text, flush=True)
        with (options.out / "summary.txt").open("a") as summary:
            print(text, file=summary)

    def output(name: str) -> list[str]:
        lines = (options.out / f"{name}.log").read_text(errors="replace").splitlines()
        return [line for line in lines if line and line != NO_GPU]

    if options.stand_in:
        report(NO_GPU)
    outcome = run_step("machine", options, 60)
    report("\n".join(output("machine")[0 if outcome == "passed" else -1 :]))
    if outcome != "passed":
        report("No GPU was found. To rehearse without one, add --stand-in.")
        return 1
    absent = [name for name in OPTIONAL if not find_spec(name)]
    report(f"Not installed: {', '.join(absent) or 'nothing'}")

    failed = False
    for name, (share, needs) in STEPS.items():
        start = time.monotonic()
        if name not in options.steps:
            continue
        if lacking := [library for library in needs if library in absent]:
            report(f"\n== {name}: skipped, as {lacking[0]} is not installed")
            continue
        if start >= deadline:
            report(f"\n== {name}: skipped, as no time is left")
            continue
        outcome = run_step(name, options, share * (deadline - start))
        lines = output(name)
        if name in MARKERS:  # An interrupted run may have failures too.
            failures = [
                line for line in lines if re.match(r"(FAILED|ERROR) |\S+::.* (FAILED|ERROR) +\[", line)
            ]
            outcome, lines = "FAILED" if failures else outcome, [*failures[-10:], *lines[-1:]]
        failed |= outcome == "FAILED" or (name == "main-job" and outcome != "passed")
        report(f"\n== {name}: {outcome}, {time.monotonic() - start:.0f} s\n" + "\n".join(lines[-12:]))
    report(f"\n{NO_GPU}" if options.stand_in else f"\nThe logs and timings.csv are in {options.out}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
