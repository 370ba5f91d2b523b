"""A folder that holds each chain's latest state, from which the same call goes on."""

import hashlib
import json
import os
import re
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from gpumixgb.atomic import replacing
from gpumixgb.device import CPU
from gpumixgb.engine.hashing import digest, row_keys
from gpumixgb.engine.record import ChainKey, State
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Rule
from gpumixgb.options import MethodKind, Settings, analysis_as_given
from gpumixgb.plan.parts import Part
from gpumixgb.plan.setup import Setup
from gpumixgb.version import __version__

_FORMAT = 1
_DRAFTS, _LOCK = ".gpumixgb-*.part", ".gpumixgb.lock"
# What systems put into any folder, beside hidden files.
_SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "Icon\r", "__MACOSX", "@eaDir", "lost+found"}
_MISMATCHES = {
    "format": "another version of gpumixgb",
    "table": "another table, or other columns of it",
    "seed": "another seed",
    "options": "other options",
    "device": "another kind of device",
}


class RunFolder:
    """A checkpoint's folder, which belongs to one run, and to one caller while it is entered.

    Every file is replaced whole, so a kill leaves the state before or the state after. The lock is the
    operating system's, which ends with the process.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a folder, not {folder!r}.")
        self.path = Path(folder)
        self._index = self.path / "run.json"
        self._run: dict[str, Any] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                names = {path.name for path in self.path.iterdir() if not path.name.startswith(".")}
                if self._index.name not in names and names - _SYSTEM_FILES:
                    raise self.refusal("holds other files")
                _lock(stack.enter_context((self.path / _LOCK).open("ab")))
            except BlockingIOError:
                raise InputError(
                    f"The checkpoint {str(self.path)!r} is in use by another run. Wait until that one has "
                    "ended, or name another folder."
                ) from None
            except OSError as error:
                raise self.refusal(f"cannot be used as a folder ({error.strerror})") from None
            self._run = self._read_index() if self._index.exists() else {}
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    @property
    def seed(self) -> int | None:
        return self._run.get("seed")

    def claim(self, seed: int, device: str, table: str, options: str) -> None:
        """Refuse the folder if it is another run's. An empty one becomes this run's."""
        run = dict(zip(_MISMATCHES, (_FORMAT, table, seed, options, device.partition(":")[0]), strict=True))
        if not self._run:
            with replacing(self._index) as draft:
                draft.write_text(json.dumps({"written by": f"gpumixgb {__version__}", **run}), "utf-8")
            self._run = run
        for name, other in _MISMATCHES.items():
            if self._run[name] != run[name]:
                raise self.refusal(f"is from a run with {other}")
        for draft in self.path.glob(_DRAFTS):
            draft.unlink(missing_ok=True)

    def refusal(self, problem: str) -> InputError:
        return InputError(f"The checkpoint {str(self.path)!r} {problem}. Name a new or empty folder.")

    def _read_index(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            stored = json.loads(self._index.read_bytes())
            run = {name: stored[name] for name in _MISMATCHES}
            if [type(value) for value in run.values()] == [int, str, int, str, str] and run["seed"] >= 0:
                return run
        raise self.refusal("has a damaged run.json")


class Checkpoint(RunFolder):
    """A file for each chain, with its latest state."""

    def is_for(self, setup: Setup) -> bool:
        """Tell whether the folder is new, or holds a run of this table with these options."""
        return not self._run or all(self._run[name] == value for name, value in _hashes(setup).items())

    def resume(self, setup: Setup, device: str) -> dict[ChainKey, State]:
        """Read the states of this same run, on that device."""
        self.claim(setup.seed, device, **_hashes(setup))
        keys = [(part, chain) for part in range(len(setup.parts)) for chain in range(setup.m)]
        return {key: self._read(key, setup) for key in keys if self._path(key).exists()}

    def save(self, key: ChainKey, state: State) -> None:
        state = state.to(CPU)
        with replacing(self._path(key)) as draft, draft.open("wb") as file:
            np.savez(file, state.moments, *state.cells, owner=self._owner(key))

    def _path(self, key: ChainKey) -> Path:
        return self.path / f"part{key[0]}-chain{key[1]}.npz"

    def _owner(self, key: ChainKey) -> str:
        """Name a chain of this run, so that a file from elsewhere is not taken for its state."""
        return fingerprint([self._run, key])

    def _read(self, key: ChainKey, setup: Setup) -> State:
        path, state = self._path(key), None
        # The readers of zip files and of arrays raise a dozen kinds of exception for damaged bytes.
        with suppress(Exception), path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            arrays = dict(stored)
            if arrays.pop("owner", self._owner(key)) == self._owner(key):  # Release 0.1.0 wrote none.
                moments, *cells = (arrays[f"arr_{number}"] for number in range(len(arrays)))
                state = State(cells, moments)
        if state is None or not _could_be_saved(state, setup, setup.parts[key[0]]):
            raise InputError(f"{str(path)!r} is damaged. Delete it, and that chain starts again.")
        return state


def _lock(file: BinaryIO) -> None:
    """Lock an open file until it is closed. Raise `BlockingIOError` if any other opener has locked it."""
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _could_be_saved(state: State, setup: Setup, part: Part) -> bool:
    """Tell whether a state has this part's shapes, and only finite values or observed donors."""
    targets, values, moments = part.visit_sequence, part.matrix.values, state.moments
    if len(state.cells) != len(targets) or moments.shape[1:] != (len(targets), 2) or moments.dtype != float:
        return False
    if not 0 < state.iterations <= max(setup.most_iterations, setup.requested.maxit):
        return False
    for index, cells in zip(targets, state.cells, strict=True):
        if cells.shape != part.rules[index].missing.shape:
            return False
        if cells.dtype.kind == "f":
            limits = part.rules[index].limits
            takes_values = part.matrix.features[index].floating or bool(limits and limits.grid)
            valid = takes_values and np.isfinite(cells).all()
        else:
            valid = cells.dtype.kind == "i" and cells.min() >= 0 and cells.max() < len(values)
            valid = valid and not setup.device.xp.isnan(values[:, index][setup.device.asarray(cells)]).any()
        if not valid:
            return False
    return True


def _hashes(setup: Setup) -> dict[str, str]:
    """Hash all that decides the draws, however the caller spelled it."""
    settings, options = setup.requested, setup.options
    # The last bits of a scale follow the device that encoded the table, which for a cluster is the table's.
    features = [
        (str(feature.name), feature.position, feature.kind.value, feature.centre, f"{feature.scale:.6e}")
        for feature in setup.matrix.features
    ]
    params = {name: _spelled(value) for name, value in settings.xgb_params.items() if name != "nthread"}
    chosen = [
        _settings(settings) | {"xgb_params": params},
        [setup.m, _spelled(analysis_as_given(options)), options.family, setup.by],
        sorted(
            (each.index, _spelled(each.variable.text))
            for each in setup.derived
            if each.index is not None and each.name not in setup.identities
        ),
        [_described(part.rules[index]) for part in setup.parts for index in part.visit_sequence],
    ]
    drawn = {setup.matrix.features[index].name for part in setup.parts for index in part.visit_sequence}
    conditions = setup.relations.conditions.items()
    chosen += sorted(
        [str(name), _spelled(c.text)]
        for name, c in conditions
        if name in drawn and drawn.intersection(c.columns)
    )
    if setup.clusters is not None:
        chosen.append(["clusters", *setup.roles, digest(setup.clusters.grouping.codes)])
    return {
        "table": fingerprint([digest(row_keys(setup.matrix.values)), features]),
        "options": fingerprint(chosen),
    }


def _settings(settings: Settings) -> dict[str, Any]:
    """Spell the settings as the format does."""
    is_default = settings.kind is MethodKind.OUT_OF_BAG
    same = "takes", "maxit", "bootstrap", "pmm_type", "pmm_k", "initial", "nrounds"
    return {name: getattr(settings, name) for name in same} | {
        "basis": "BOOSTING" if is_default else settings.kind.name,
        "out_of_bag": is_default,
        "bootstrap_size": 0.8 if is_default else 1.0,
        "pmm_link": settings.pmm_link or "prob",
        "match_categories": settings.random_categories,
    }


def _described(rule: Rule) -> list[Any]:
    limits, expressions = rule.limits, []
    numbers = limits and (limits.low, limits.high, limits.delta)
    if limits and (limits.grid or limits.low_text or limits.high_text or limits.shifts):
        shifts = sorted((_spelled(condition), amount) for condition, amount in limits.shifts.items())
        expressions = [_spelled(limits.low_text), _spelled(limits.high_text), shifts]
    return [digest(rule.missing), sorted(rule.excluded_predictors), rule.rounds, numbers, *expressions]


def _spelled(value: Any) -> str:
    """Spell a number in one way, and anything else with no blanks outside quotes."""
    try:
        return repr(float(value))
    except (TypeError, ValueError):
        return re.sub(r"""(([`'"]).*?\2)|\s""", r"\1", str(value))


def fingerprint(value: Any) -> str:
    """Hash anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
