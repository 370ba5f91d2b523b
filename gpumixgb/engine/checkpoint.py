"""A folder that holds each chain's latest state, from which the same call goes on."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from gpumixgb import __version__
from gpumixgb.atomic import replacing
from gpumixgb.device import CPU
from gpumixgb.engine.hashing import digest, row_keys
from gpumixgb.engine.record import ChainKey, State
from gpumixgb.errors import InputError
from gpumixgb.methods.rules import Rule
from gpumixgb.options import MethodKind, Settings
from gpumixgb.plan.setup import Setup

_FORMAT = 1
_DRAFTS = ".gpumixgb-*.part"
_MISMATCHES = {
    "format": "another version of gpumixgb",
    "table": "another table, or other columns of it",
    "seed": "another seed",
    "options": "other options",
    "device": "another kind of device",
}


class Checkpoint:
    """Every file is replaced whole, so a kill leaves the state before or the state after."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"checkpoint must be the path of a folder, not {folder!r}.")
        self._folder = Path(folder)
        self._index = self._folder / "run.json"
        self._run: dict[str, Any] = {}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            occupied = set(self._folder.iterdir()) - set(self._folder.glob(_DRAFTS))
        except OSError as error:
            raise self._refusal(f"cannot be used as a folder ({error.strerror})") from None
        if self._index in occupied:
            try:
                stored = json.loads(self._index.read_bytes())
                self._run = {name: stored[name] for name in _MISMATCHES}
            except (OSError, ValueError, KeyError, TypeError):
                raise self._refusal("has a damaged run.json") from None
        elif occupied:
            raise self._refusal("holds other files")

    @property
    def seed(self) -> int | None:
        return self._run.get("seed")

    def resume(self, setup: Setup, device: str) -> dict[ChainKey, State]:
        """The states of this same run, on that device. An empty folder becomes this run's."""
        run = {"format": _FORMAT, "seed": setup.seed, "device": device.partition(":")[0], **_hashes(setup)}
        if not self._run:
            with replacing(self._index) as draft:
                draft.write_text(json.dumps({"written by": f"gpumixgb {__version__}", **run}), "utf-8")
            self._run = run
        for name, other in _MISMATCHES.items():
            if self._run[name] != run[name]:
                raise self._refusal(f"is from a run with {other}")
        for draft in self._folder.glob(_DRAFTS):
            draft.unlink(missing_ok=True)
        keys = [(part, chain) for part in range(len(setup.parts)) for chain in range(setup.m)]
        return {key: self._read(self._path(key)) for key in keys if self._path(key).exists()}

    def save(self, key: ChainKey, state: State) -> None:
        state = state.to(CPU)
        with replacing(self._path(key)) as draft, draft.open("wb") as file:
            np.savez(file, state.moments, *state.cells)

    def _path(self, key: ChainKey) -> Path:
        return self._folder / f"part{key[0]}-chain{key[1]}.npz"

    def _read(self, path: Path) -> State:
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                moments, *cells = (arrays[f"arr_{number}"] for number in range(len(arrays)))
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            raise InputError(f"{str(path)!r} is damaged. Delete it, and that chain starts again.") from None
        return State(cells, moments)

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"The checkpoint {str(self._folder)!r} {problem}. Name a new or empty folder.")


def _hashes(setup: Setup) -> dict[str, str]:
    """Of all that decides the draws, however the caller spelled it."""
    settings, options = setup.settings, setup.options
    # The last bits of a scale follow the device that encoded the table, which for a cluster is the table's.
    features = [
        (str(own.name), own.position, own.kind.value, own.centre, f"{own.scale:.6e}")
        for own in setup.matrix.features
    ]
    params = {name: _spelled(value) for name, value in settings.xgb_params.items() if name != "nthread"}
    chosen = [
        _settings(settings) | {"xgb_params": params},
        [setup.m, _spelled(options.analysis), options.family, setup.by],
        sorted((own.index, _spelled(own.variable.text)) for own in setup.derived if own.index is not None),
        [_described(part.rules[index]) for part in setup.parts for index in part.visit_sequence],
    ]
    return {"table": _hash([digest(row_keys(setup.matrix.values)), features]), "options": _hash(chosen)}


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
    limits = rule.limits and (rule.limits.low, rule.limits.high, rule.limits.delta)
    return [digest(rule.missing), sorted(rule.excluded_predictors), rule.rounds, limits]


def _spelled(value: Any) -> str:
    """A number in one way, and anything else with no blanks outside quotes."""
    try:
        return repr(float(value))
    except (TypeError, ValueError):
        return re.sub(r"""(([`'"]).*?\2)|\s""", r"\1", str(value))


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
