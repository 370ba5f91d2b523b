"""R's imputers, in one long-lived R process that times itself."""

import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bench.speed.coding import decode, encode, incomplete, level_counts
from bench.speed.runners import Absent, Runner

_MARK = "answer:"


class RPeer(Runner):
    """Tables pass through a file in `folder`, outside the timed part. For 2l.pan, `id` has the clusters."""

    def __init__(self, package: str, maxit: int, rscript: str, folder: Path, method: str = "default") -> None:
        super().__init__()
        if not shutil.which(rscript):
            raise Absent("not installed (no Rscript)")
        self._file, self._method = folder / "r.bin", method
        command = [rscript, Path(__file__).with_suffix(".R"), package, str(maxit), self._file, method]
        self._r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid, version = self._r.pid, self._answer()
        if version == "absent":
            raise Absent(f"not installed (R has no {package})")
        self.details = {"version": f"{package} {version}"}

    def load(self, table: pd.DataFrame) -> None:
        self.table = table
        encode(table, "float64").T.tofile(self._file)
        self._ask("load", len(table), *level_counts(table))
        if self._method == "2l.pan":
            self._ask("cluster", table.columns.get_loc("id") + 1)

    def run(self, m: int, seed: int) -> float:
        return float(self._ask("run", m, seed))

    def tables(self) -> list[Any]:
        filled = incomplete(self.table)
        self._ask("save", *filled)
        blocks = np.fromfile(self._file).reshape(-1, len(filled), len(self.table))
        if np.isnan(blocks).any():
            raise RuntimeError("gaps were left")
        return [decode(self.table, zip(filled, block, strict=True)) for block in blocks]

    def _ask(self, *words: object) -> str:
        print(*words, file=self._r.stdin, flush=True)
        return self._answer()

    def _answer(self) -> str:
        for line in self._r.stdout:
            if _MARK in line:
                answer = line.partition(_MARK)[2].strip()
                if answer.startswith("error"):
                    raise RuntimeError(answer)
                return answer
        raise RuntimeError("R has ended")
