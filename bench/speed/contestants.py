"""Who is timed, and with which options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.speed.profiled import Profiled
from bench.speed.r_peer import RPeer
from bench.speed.runners import Bare, Iterative, Miceforest, Ours, OursFit, OursOnCudf, Plain, Runner


@dataclass(frozen=True)
class Contestant:
    runner: type[Runner]
    about: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def on_gpu(self) -> bool:
        return self.options.get("device") == "cuda"

    def start(self, rscript: str, folder: Path) -> Runner:
        if self.runner is RPeer:
            return RPeer(**self.options, rscript=rscript, folder=folder)
        return self.runner(**self.options)


_VARIANTS = {
    "": ("at its defaults", {}),
    "-boot": ('with method="mixgb-boot"', {"method": "mixgb-boot"}),
    "-1": ("at its defaults but for maxit=1", {"maxit": 1}),
    **{f"-{name}": (f'with method="{name}"', {"method": name}) for name in ("pmm", "cart", "rf")},
}


def _ours(
    stem: str, runner: type[Runner], device: str, how: str, suffixes: tuple[str, ...] = ("", "-boot")
) -> dict[str, Contestant]:
    return {
        stem + suffix: Contestant(
            runner, f"gpumixgb on {device} {about}, {how}", {"device": device, **options}
        )
        for suffix, (about, options) in _VARIANTS.items()
        if suffix in suffixes
    }


CONTESTANTS = {
    **_ours("ours-cuda", Ours, "cuda", "pandas in and out", tuple(_VARIANTS)),
    **_ours("ours-cudf", OursOnCudf, "cuda", "cuDF in and out"),
    **_ours("ours-cpu", Ours, "cpu", "pandas in and out", tuple(_VARIANTS)),
    "baseline": Contestant(Ours, "the gpumixgb of --baseline on cpu, at its defaults", {"device": "cpu"}),
    "plain-cuda": Contestant(Plain, "a plain port of Algorithm 1, training on the GPU", {"device": "cuda"}),
    "plain-cpu": Contestant(Plain, "a plain port of Algorithm 1, on all cores"),
    "bare-xgboost": Contestant(Bare, "only the quantising and training of mixgb-boot, on all cores"),
    "miceforest": Contestant(
        Miceforest, "2 iterations, as in its README; it has no default", {"iterations": 2}
    ),
    "miceforest-1": Contestant(Miceforest, "1 iteration", {"iterations": 1}),
    "sklearn": Contestant(Iterative, "IterativeImputer, m posterior draws, its default 10 iterations"),
    "r-mice": Contestant(RPeer, "R's mice, its default 5 iterations", {"package": "mice", "maxit": 5}),
    "r-mice-1": Contestant(RPeer, "R's mice, 1 iteration", {"package": "mice", "maxit": 1}),
    "r-mixgb": Contestant(RPeer, "R's mixgb, its default 1 iteration", {"package": "mixgb", "maxit": 1}),
}

_OPTIONS = {"by": "group", "analysis": "y ~ x1 * x3", "bounds": dict.fromkeys(("y", "x1", "x2"), (-1, 1))}
GROWTH_CONTESTANTS = {
    **{name: CONTESTANTS[name] for name in ("ours-cpu", "ours-cpu-cart", "ours-cpu-rf")},
    **{
        f"ours-cpu-{name}": Contestant(
            Ours, f"gpumixgb with {name}={value!r}", {"device": "cpu", name: value}
        )
        for name, value in _OPTIONS.items()
    },
    "ours-cpu-fit": Contestant(OursFit, "gpumixgb's Imputer.fit at its defaults", {"device": "cpu"}),
    **{
        f"r-mice-{name}": Contestant(
            RPeer, f"R's mice with {name}, 5 iterations", {"package": "mice", "maxit": 5, "method": name}
        )
        for name in ("cart", "rf", "2l.pan")
    },
}

PROFILES = {
    **_ours("profile-cuda", Profiled, "cuda", "with clocks and no tables out"),
    **_ours("profile-cpu", Profiled, "cpu", "with clocks and no tables out"),
}
