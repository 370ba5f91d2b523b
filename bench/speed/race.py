"""Times each contestant on each case, one at a time."""

import pickle
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from tempfile import TemporaryDirectory
from typing import Any

from bench.speed.cases import CASES, WARM_UP, Case, Problem
from bench.speed.coding import incomplete, level_counts
from bench.speed.contestants import Contestant
from bench.speed.machine import peaks
from bench.speed.results import Results
from bench.speed.runners import Absent
from bench.speed.worker import Failed, Worker

# For what is not timed: imports, a first call that compiles kernels, loading and scoring.
_PATIENCE = 180
# gpumixgb models a column with more levels through a score, which is not the plain port's work.
_MOST_CLASSES = 64


@dataclass(frozen=True)
class Rules:
    """No run may pass `limit` seconds, and none is repeated once a case's runs add up to `enough`."""

    repeats: int
    limit: float
    enough: float
    rscript: str


class Entrant:
    """A contestant and its process, which is replaced when it has been stopped."""

    def __init__(self, contestant: Contestant, rules: Rules, folder: Path) -> None:
        self.contestant, self._rules, self._folder = contestant, rules, folder
        self._worker: Worker | None = Worker(contestant, rules.rscript, folder)
        self._pid = 0
        self.too_large: list[dict[str, Any]] = []

    def await_imports(self) -> None:
        self._pid = self._worker.answer(_PATIENCE)

    def warm_up(self, calls: tuple[str, ...] = ("first_call", "second_call")) -> dict[str, float]:
        self._ask("load", self._folder / "warm-up")
        times = {call: self._ask("run", 0) for call in calls}
        self._ask("unload")
        return times

    def measure(self) -> dict[str, Any]:
        """One case's record. A run past the limit gives no time."""
        try:
            if self._worker is None:
                self._worker = Worker(self.contestant, self._rules.rscript, self._folder)
                self.await_imports()
                self.warm_up(("first_call",))
            self._ask("load", self._folder / "case")
            record = self._runs()
            if "seconds" in record:
                record |= self._ask("judge")
                self._ask("unload")
                return record
        except (Failed, TimeoutError) as error:
            record = {"note": f"failed: {error}"}
        self.close()
        return record

    def _runs(self) -> dict[str, Any]:
        rules, times = self._rules, []
        with peaks(self._pid, self.contestant.on_gpu) as memory:
            while len(times) < rules.repeats and (not times or sum(times) < rules.enough):
                self._ask("forget")
                try:
                    times.append(self._worker.ask("run", len(times) + 1, limit=rules.limit))
                except TimeoutError:
                    return {"more_than": rules.limit, "runs": times}
        return {"seconds": median_low(times), "runs": times, **memory}

    def _ask(self, verb: str, *arguments: Any) -> Any:
        return self._worker.ask(verb, *arguments, limit=_PATIENCE)

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def race(
    cases: Mapping[str, Collection[str]],
    contestants: Mapping[str, Contestant],
    files: Mapping[str, Path],
    rules: Rules,
    results: Results,
    warm_up: Case = WARM_UP,
) -> None:
    """Time on each of `cases` the contestants that it lists."""
    with TemporaryDirectory(prefix="speed-") as temporary:
        folder = Path(temporary)
        entrants = {name: Entrant(contestant, rules, folder) for name, contestant in contestants.items()}
        try:
            _write(warm_up.problem(), folder / "warm-up")
            ready = _prepare(entrants, results)
            for name in cases:
                fit = {
                    key: one
                    for key, one in ready.items()
                    if key in cases[name] and (one.contestant.on_gpu or not CASES[name].gpu_only)
                }
                if fit:
                    _run_case(name, files.get(name), fit, folder, results)
        finally:
            for entrant in entrants.values():
                entrant.close()


def _prepare(entrants: Mapping[str, Entrant], results: Results) -> dict[str, Entrant]:
    """Return those that can run. All import at once, and then each makes its first call alone."""
    ready = dict(entrants)
    for stage in Entrant.await_imports, Entrant.warm_up:
        for name, entrant in list(ready.items()):
            try:
                outcome = stage(entrant)
            except (Absent, Failed, TimeoutError) as error:
                outcome = {"note": str(error) if isinstance(error, Absent) else f"failed: {error}"}
                ready.pop(name).close()
            if outcome:
                results.add("contestants", {"contestant": name, "about": entrant.contestant.about, **outcome})
    return ready


def _run_case(
    name: str, file: Path | None, entrants: Mapping[str, Entrant], folder: Path, results: Results
) -> None:
    shape = _stage(name, file, folder)
    results.add("cases", shape)
    if "note" in shape:
        return
    for key, entrant in entrants.items():
        if smaller := next((other["case"] for other in entrant.too_large if _covers(shape, other)), None):
            record = {"note": f"not run: past the limit on {smaller}"}
        else:
            record = entrant.measure()
        if "more_than" in record and shape["family"]:
            entrant.too_large.append(shape)
        results.add("times", {"case": name, "contestant": key, **record})


def _stage(name: str, file: Path | None, folder: Path) -> dict[str, Any]:
    """Put the case where the workers find it, and describe it."""
    case = CASES[name]
    try:
        problem = case.problem(file)
    except ModuleNotFoundError as error:
        return {"case": name, "note": f"not installed (no {error.name})"}
    except KeyError as error:
        return {"case": name, "note": f"the table has no column {error}"}
    _write(problem, folder / "case")
    table, levels, filled = problem.table, level_counts(problem.table), incomplete(problem.table)
    return {
        "case": name,
        "source": f"file {file.name}" if file else case.source,
        "family": None if file else case.family,
        "rows": len(table),
        "columns": table.shape[1],
        "incomplete": len(filled),
        "m": case.m,
        "equal_work": all(levels[at] <= _MOST_CLASSES for at in filled),
    }


def _covers(shape: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    return shape["family"] == other["family"] and all(shape[key] >= other[key] for key in ("rows", "columns"))


def _write(problem: Problem, file: Path) -> None:
    with file.open("wb") as target:
        pickle.dump(problem, target, protocol=5)
