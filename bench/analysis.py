"""Time pooled analyses beside the same work in statsmodels: `python -m bench.analysis`.

Each side gets the same completed tables and a formula, and does all the work up to each table's estimates and
covariance. gpumixgb's time includes pooling them.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import gpumixgb as gm

TERMS = "x + a + b + c + g"
SURVEY = {"weights": "w", "cluster": "psu", "strata": "stratum"}


def draw(rows: int, m: int) -> list[pd.DataFrame]:
    """Make up completed tables that differ in a fifth of the cells of x."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("xabc"))
    eta, row = 0.5 * table.x + 0.3 * table.a, np.arange(rows)
    wait, start = np.ceil(50 * rng.exponential(np.exp(-eta))), rng.integers(20, size=rows)
    table = table.assign(
        g=pd.Categorical.from_codes(rng.integers(4, size=rows), list("pqrs")),
        school=pd.Categorical(row % min(1000, rows // 10)),
        y=eta + rng.normal(size=rows),
        sick=1 * (rng.logistic(size=rows) < eta),
        visits=rng.poisson(np.exp(eta)),
        grade=np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1]),
        time=wait,
        start=start,
        stop=start + wait,
        dead=1 * (rng.random(rows) < 0.7),
        w=rng.uniform(1, 3, rows),
        psu=row % 100,
        stratum=row % 10,
    )
    gaps = rng.random(rows) < 0.2
    return [table.assign(x=table.x + gaps * rng.normal(size=rows)) for _ in range(m)]


def cases(imp: gm.Imputations) -> dict[str, Callable[[], tuple[Callable[[], Any], Callable[[Any], Any]]]]:
    """For each case, give a function that prepares gpumixgb's call, and statsmodels' for one table."""

    def model(formula: str, family: str, peer: Callable[..., Any], **options: Any) -> Any:
        return lambda: (
            partial(imp.pool, formula, family, **options),
            lambda table: peer(formula, table).cov_params(),
        )

    def cox(_: str, table: pd.DataFrame, end: str = "time", **options: str) -> Any:
        columns = {name: table[column].to_numpy() for name, column in options.items()}
        return smf.phreg(f"{end} ~ {TERMS}", table, status=table.dead, ties="efron", **columns).fit()

    def survey(formula: str, table: pd.DataFrame) -> Any:  # The nearest that it has: no strata.
        weighted = smf.glm(formula, table, family=sm.families.Binomial(), var_weights=table.w)
        return weighted.fit(cov_type="cluster", cov_kwds={"groups": table.psu})

    def after_fit(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Any:
        def prepare() -> Any:
            rows = imp[0]
            fit, peer = (
                imp.pool(f"sick ~ {TERMS}", "binomial"),
                smf.logit(f"sick ~ {TERMS}", rows).fit(disp=0),
            )
            return partial(ours, fit, rows), partial(theirs, peer)

        return prepare

    def quiet(make: Callable[..., Any], **options: Any) -> Any:
        return lambda formula, table: make(formula, table).fit(disp=0, **options)

    difference = {"g[T.q]": 1, "g[T.r]": -1}
    ordered = quiet(partial(OrderedModel.from_formula, distr="logit"), method="bfgs")
    return {
        "linear": model(f"y ~ {TERMS}", "gaussian", quiet(smf.ols)),
        "logistic": model(f"sick ~ {TERMS}", "binomial", quiet(smf.logit)),
        "poisson": model(f"visits ~ {TERMS}", "poisson", quiet(smf.poisson)),
        "ordinal": model(f"grade ~ {TERMS}", "ordinal", ordered),
        "multinomial": model(f"grade ~ {TERMS}", "multinomial", quiet(smf.mnlogit)),
        "survey": model(f"sick ~ {TERMS}", "binomial", survey, **SURVEY),
        "cox": model(f"Surv(time, dead) ~ {TERMS}", "cox", cox),
        "cox-strata": model(
            f"Surv(time, dead) ~ {TERMS} + strata(stratum)", "cox", partial(cox, strata="stratum")
        ),
        "cox-start": model(
            f"Surv(start, stop, dead) ~ {TERMS}", "cox", partial(cox, end="stop", entry="start")
        ),
        "levels": model("y ~ x + school", "gaussian", quiet(smf.ols)),
        "predict": after_fit(
            lambda fit, rows: fit.predict(rows), lambda fit, t: fit.get_prediction(t).summary_frame()
        ),
        "contrast": after_fit(
            lambda fit, _: fit.contrast(difference), lambda fit, _: fit.t_test("g[T.q] - g[T.r]").conf_int()
        ),
        "margins": after_fit(lambda fit, _: fit.margins("x"), lambda fit, _: fit.get_margeff()),
    }


def seconds(call: Callable[[], Any], clock: Callable[[], float]) -> float:
    """Time a call: the best of several if it is quick."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.5:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, nargs="+", default=[1e3, 1e6])
    parser.add_argument("--cases", nargs="+", help="By default all. 'levels' has up to 1,000 levels.")
    parser.add_argument("--m", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cpu-time", action="store_true", help="Count CPU seconds, for a busy machine.")
    options = parser.parse_args(arguments)
    clock = time.process_time if options.cpu_time else time.perf_counter
    print(f"Seconds for {options.m} tables. That of statsmodels is {options.m} times its time for one.")
    print(f"{'case':12}{'rows':>10}{'gpumixgb':>10}{'statsmodels':>13}{'times faster':>14}")
    for rows in map(int, options.rows):
        tables = draw(rows, options.m)
        long = pd.concat(
            [table.assign(**{".imp": i}) for i, table in enumerate(tables, 1)], ignore_index=True
        )
        known = cases(gm.Imputations.from_long(long, device=options.device))
        for name in options.cases or known:
            with warnings.catch_warnings(action="ignore"):
                call, peer = known[name]()
                ours, theirs = seconds(call, clock), float("nan")
                if rows <= 1e5 or name != "levels":  # Beyond that, its dummies take gigabytes.
                    theirs = options.m * seconds(partial(peer, tables[0]), clock)
            print(f"{name:12}{rows:>10,}{ours:>10.4f}{theirs:>13.4f}{theirs / ours:>14.1f}", flush=True)


if __name__ == "__main__":
    main()
