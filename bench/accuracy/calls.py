"""The time of each call that scores or draws, through the library and the command."""

import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

import gpumixgb as gm
from gpumixgb.device import choose

PARTS = ("scores", "pictures", "commands")
# It costs next to nothing, so the times are not the imputing's.
_METHOD = "sample"
Calls = dict[str, Callable[[], object]]


def run(sizes: Sequence[int], parts: Sequence[str], device: str) -> pd.DataFrame:
    """Seconds for one call at each size. They are CPU time, but wall time on a GPU."""
    chosen = choose(device)
    clock, seconds = time.perf_counter if chosen.is_gpu else _cpu_time, {}
    with TemporaryDirectory() as folder:
        for call in _calls(200, set(parts) - {"commands"}, chosen.name, Path(folder)).values():
            call()  # Imports, once.
        for rows in sizes:
            for name, call in _calls(rows, set(parts), chosen.name, Path(folder)).items():
                start = clock()
                call()
                seconds.setdefault(rows, {})[name] = clock() - start
    return pd.DataFrame(seconds)


def _cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _calls(rows: int, parts: set[str], device: str, folder: Path) -> Calls:
    table, page, file = gm.example_table(rows), folder / "report.html", folder / "table.parquet"
    holes = gm.ampute(table, seed=1)
    imp = gm.impute(holes, method=_METHOD, seed=1, device=device)
    calls: Calls = {}
    if "scores" in parts:
        calls |= {f"ampute {name}": partial(gm.ampute, table, 0.1, name) for name in ("mcar", "mar", "mnar")}
        score = partial(gm.score, table, holes, imp, device=device)
        calls |= {
            "score": score,
            "score, no permutations or projections": partial(score, permutations=0, projections=0),
            "compare": partial(gm.compare, table, _METHOD, 0.1, "mcar", 1, m=1, seed=1, device=device),
        }
    if "pictures" in parts:
        calls |= {
            "plot": lambda: imp.plot().savefig(BytesIO()),
            "plot of a pair": lambda: imp.plot("pressure", "bmi").savefig(BytesIO()),
            "plot_missing": lambda: imp.plot_missing().savefig(BytesIO()),
            "plot_convergence": lambda: imp.plot_convergence().savefig(BytesIO()),
            "report": partial(imp.report, page),
        }
    if "commands" in parts:
        table.to_parquet(file)
        once = f"--methods {_METHOD} --mechanisms mcar --repeats 1 --m 1".split()
        calls |= {
            "gpumixgb compare": partial(_command, device, "compare", file, *once),
            "gpumixgb report": partial(_command, device, "report", file, "-o", page, "--method", _METHOD),
        }
    return calls


def _command(device: str, *words: str | Path) -> None:
    command = [sys.executable, "-m", "gpumixgb", *words, "--seed", "1", "--device", device, "--no-progress"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
