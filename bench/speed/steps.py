"""Times of single operations: the matching kernel, and each way of using the package."""

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import pandas as pd

import gpumixgb as gm
from bench.speed.cases import Case
from bench.speed.race import Rules
from bench.speed.results import Results
from bench.speed.runners import Absent, require_gpu, synchronize
from bench.speed.tables import nonlinear
from gpumixgb.device import choose

_FORMULA = "y ~ x1 * x3"
_FIRST_CALL = """
import sys, time, pandas, gpumixgb
table, impute = pandas.read_parquet(sys.argv[1]), gpumixgb.impute
began = time.perf_counter()
list(impute(table, seed=1, device=sys.argv[2]))
print(time.perf_counter() - began)
"""
INTERFACES = (
    *("import", "import-impute", "help", "first-call", "command-csv", "command-parquet"),
    *("impute", "item", "long", "pool", "analysis"),
    *("fit", "load", "transform", "transform-row", "impute-row"),
)
_TABLE_FREE = INTERFACES[:3]

Timer = Callable[[], float]


def usable(devices: list[str], results: Results) -> list[str]:
    """The devices that this machine has. A lacking one is recorded."""
    try:
        if "cuda" in devices:
            require_gpu()
    except (Absent, ImportError):
        results.add("steps", {"step": "all", "device": "cuda", "note": "no GPU, or no CuPy"})
        return [device for device in devices if device != "cuda"]
    return devices


def matching(size: int, device: str, rules: Rules, results: Results) -> None:
    """`size` recipients among as many unsorted donors."""
    from gpumixgb.methods.matching import match

    generator = choose(device).generator([1])
    keys = generator.standard_normal(size), generator.standard_normal(size)
    timer = _call(partial(match, *keys, 5, generator.random(size)), device)
    results.add("steps", {"step": "matching", "device": device, "rows": size, **_repeat(timer, rules)})


def interfaces(
    names: list[str], sizes: list[int], devices: list[str], rules: Rules, results: Results
) -> None:
    commands = (
        ["-c", "import gpumixgb"],
        ["-c", "from gpumixgb import impute"],
        ["-m", "gpumixgb", "--help"],
    )
    for name, words in zip(_TABLE_FREE, commands, strict=True):
        if name in names:
            results.add("steps", {"step": name, **_repeat(partial(_process, words, rules.limit), rules)})
    for rows in sizes:
        table = Case(partial(nonlinear, rows, 20, [0, 0, 0, 3]), rate=0.3).problem().table
        with TemporaryDirectory(prefix="speed-") as folder:
            for device in devices:
                timers = _timers(table, device, Path(folder), rules.limit)
                for name in (name for name in names if name in timers):
                    record = _repeat(timers[name], rules)
                    results.add("steps", {"step": name, "device": device, "rows": rows, **record})


def _timers(table: pd.DataFrame, device: str, folder: Path, limit: float) -> Mapping[str, Timer]:
    impute = partial(gm.impute, table, seed=1, device=device)
    imputed = cache(impute)
    fit = partial(gm.Imputer(seed=1, device=device).fit, table)
    row = table[table.isna().sum(axis=1) == table.isna().sum(axis=1).max()][:1]

    @cache
    def saved() -> Path:
        fit().save(folder / "model")
        return folder / "model"

    loaded = cache(lambda: gm.load(saved(), device))

    def file(kind: str) -> Path:
        if not (path := folder / f"in.{kind}").exists():
            getattr(table, f"to_{kind}")(path, index=False)
        return path

    def command(kind: str) -> float:
        (output := folder / f"out.{kind}").unlink(missing_ok=True)
        options = ["-o", output, "--seed", "1", "--device", device, "--no-progress"]
        return _process(["-m", "gpumixgb", "impute", file(kind), *options], limit)

    def on_result(use: Callable[[Any], object], result: Callable[[], object] = imputed) -> Timer:
        return lambda: _call(partial(use, result()), device)()

    return {
        "first-call": lambda: float(_python(["-c", _FIRST_CALL, file("parquet"), device], limit)),
        "command-csv": partial(command, "csv"),
        "command-parquet": partial(command, "parquet"),
        "impute": _call(impute, device),
        "item": on_result(lambda imp: imp[0]),
        "long": on_result(lambda imp: imp.long()),
        "pool": on_result(lambda imp: imp.pool(_FORMULA).table),
        "analysis": _call(partial(impute, analysis=_FORMULA), device),
        "fit": _call(fit, device),
        "load": on_result(gm.load, saved),
        "transform": on_result(lambda imputer: imputer.transform(table), loaded),
        "transform-row": on_result(lambda imputer: imputer.transform(row), loaded),
        "impute-row": on_result(lambda imputer: list(imputer.impute(row)), loaded),
    }


def _call(function: Callable[[], object], device: str) -> Timer:
    def timer() -> float:
        synchronize(device)
        began = perf_counter()
        function()
        synchronize(device)
        return perf_counter() - began

    return timer


def _python(words: list[Any], limit: float) -> str:
    """What a fresh Python prints, with this same gpumixgb."""
    paths = [str(Path(gm.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    done = subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, timeout=limit, env=environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-160:])
    return done.stdout


def _process(words: list[Any], limit: float) -> float:
    return _call(partial(_python, words, limit), "cpu")()


def _repeat(timer: Timer, rules: Rules) -> dict[str, Any]:
    """The first run apart, and the median of later ones if there was time for any."""
    try:
        times = [timer()]
        while len(times) <= rules.repeats and sum(times) < rules.enough:
            times.append(timer())
    except subprocess.TimeoutExpired:
        return {"more_than": rules.limit}
    except Exception as error:  # One broken step must not cost the others.
        return {"note": f"failed: {type(error).__name__}: {' '.join(str(error).split())[:160]}"}
    return {"seconds": median_low(times[1:] or times), "first_call": times[0], "runs": times}
