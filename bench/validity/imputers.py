"""The methods under study. Each turns an incomplete table into the tables to analyse."""

import subprocess
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gpumixgb as gm
from bench.validity.studies import Study
from gpumixgb.options import METHODS

TWO_LEVEL = ("2l.pan", "2l.pmm", "2l.lmer")
NAMES = ("default", "analysis", *METHODS, "no-gaps", "complete-cases", "mice", *TWO_LEVEL, "linear")


def applies(method: str, study: Study) -> bool:
    """Say whether the study has what the method must be told: a model, or a cluster column."""
    return bool(study.model if method == "analysis" else method not in TWO_LEVEL or study.cluster)


@dataclass(frozen=True)
class Imputers:
    """`options` go to `gm.impute`. "default" adds no other, and "analysis" adds the study's model."""

    m: int = 5
    rscript: str = "Rscript"
    options: dict[str, Any] = field(default_factory=lambda: {"device": "cpu"})

    def complete(self, method: str, holes: pd.DataFrame, seed: int, study: Study) -> list[pd.DataFrame]:
        if method == "complete-cases":
            return [holes.dropna()]
        if method == "mice" or method in TWO_LEVEL:
            return self._mice(method, holes, seed, study)
        if method == "linear":
            return self._linear(holes, seed)
        chosen = {} if method == "default" else {"method": method}
        if method == "analysis":
            chosen = dict(zip(("analysis", "family"), study.model, strict=True))
        return list(gm.impute(holes, m=self.m, seed=seed, **chosen, **self.options))

    def has_mice(self) -> bool:
        try:
            return not subprocess.run([self.rscript, "-e", "library(mice)"], capture_output=True).returncode
        except OSError:
            return False

    def _mice(self, method: str, holes: pd.DataFrame, seed: int, study: Study) -> list[pd.DataFrame]:
        """Impute with R's mice, at its defaults or with a two-level method."""
        server, factors = _mice_server(self.rscript), list(holes.select_dtypes("category"))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            holes.to_csv(path, index=False)
            lists = (",".join(names) for names in (factors, study.random_slopes))
            request = path, self.m, seed, method, *lists, study.cluster, (study.model or ["~ 1"])[0]
            print(*request, sep="\t", file=server.stdin, flush=True)
            if (answer := server.stdout.readline()) != "done\n":
                raise RuntimeError(f"R's mice failed: {answer.strip() or 'R has ended'}")
            long = pd.read_csv(path)
        long, n = long.astype(holes.dtypes[long.columns]), len(holes)
        return [holes.assign(**long[i * n : (i + 1) * n].reset_index(drop=True)) for i in range(self.m)]

    def _linear(self, holes: pd.DataFrame, seed: int) -> list[pd.DataFrame]:
        """Impute by statsmodels' linear predictive mean matching, which takes categories for numbers."""
        from statsmodels.imputation.mice import MICEData

        factors = holes.select_dtypes("category")
        codes = holes.assign(**{name: factors[name].cat.codes.replace(-1, np.nan) for name in factors})
        np.random.seed(seed)
        tables = []
        for _ in range(self.m):
            chain = MICEData(codes, k_pmm=5)
            chain.update_all(5)
            labels = {
                name: pd.Categorical.from_codes(chain.data[name].astype(int), dtype=factors[name].dtype)
                for name in factors
            }
            tables.append(chain.data.assign(**labels))
        return tables


@cache
def _mice_server(rscript: str) -> subprocess.Popen[str]:
    script = Path(__file__).with_name("mice.R")
    return subprocess.Popen([rscript, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
