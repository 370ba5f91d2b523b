"""The paper's experiments run on generated data, resume, and read files as R writes them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("matplotlib")

from bench.paper import section5
from bench.paper.cli import main
from bench.validity.known import section3_table

R_TERMS = (
    "(Intercept) norm1 norm2 norm3 norm5 norm7 bin11 ord11 ord12 I(norm1^2) "
    "norm2:norm3 norm5:bin11 norm7:ord11 norm7:ord12"
)


def run(experiment: str, out: Path, **options: object) -> None:
    given = [f"--{name}={value}" for name, value in options.items()]
    main([experiment, f"--out={out}", "--device=cpu", *given])


def write_as_r(table: pd.DataFrame, path: Path) -> Path:
    table.to_csv(path, na_rep="NA", index_label="")
    return path


def wilms(n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    histol = rng.binomial(1, 0.3, n)
    relapse, last_seen = rng.exponential(20 * np.exp(-histol)), rng.uniform(5, 20, n)
    time, event = np.minimum(relapse, last_seen), (relapse < last_seen).astype(int)
    ranges = {"study": (3, 5), "stage": (1, 5), "yr": (1979, 1995), "specwgt": (50, 1200), "tumdiam": (2, 20)}
    table = pd.DataFrame({name: rng.integers(*bounds, n) for name, bounds in ranges.items()})
    return table.assign(
        trel=time,
        tsur=last_seen,
        relaps=event,
        dead=event * rng.binomial(1, 0.5, n),
        histol=histol,
        instit=histol ^ rng.binomial(1, 0.1, n),
        age=rng.exponential(2, n),
    )


def test_matching_restores_the_spread_that_predictions_lack(tmp_path: Path) -> None:
    run("figure1", tmp_path)
    spread = pd.read_csv(tmp_path / "figure1.csv", index_col=0).sd_given_y
    assert spread["masked true"] == pytest.approx(26**-0.5, rel=0.1)
    assert spread["no matching"] < 0.85 * spread["masked true"]
    for name in "type 2 matching", "default method":
        assert spread[name] == pytest.approx(spread["masked true"], rel=0.2)
    assert (tmp_path / "figure1.png").exists()


def test_section3_resumes_beside_stored_results(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    full = section3_table(np.random.default_rng(0), 1000).rename(columns={"y": "y.num"})
    table = write_as_r(full, tmp_path / "full.csv")
    run("section3", tmp_path, table=table, methods="complete-cases", runs=1)
    first = tmp_path / "runs/complete-cases/0000.csv"
    written = first.stat().st_mtime_ns

    summary = pd.DataFrame({"method": "mixgb", "term": R_TERMS.split(), "bias": np.tile([0.1, -0.3], 7)})
    summary[["full_estimate", "complete_case_bias"]] = 1.0
    summary[["full_var", "var_within", "var_between_adj", "var_of_estimate"]] = 0.001, 0.002, 0.004, 0.008
    stored = write_as_r(summary, tmp_path / "stored.csv")
    run("section3", tmp_path, table=table, stored=stored, methods="complete-cases,mixgb-boot", runs=2)
    assert first.stat().st_mtime_ns == written
    assert "from another table" in capsys.readouterr().out

    methods = pd.read_csv(tmp_path / "section3.csv", index_col=0)
    assert methods.runs.dropna().to_dict() == {"complete-cases": 2, "mixgb-boot": 2}
    assert methods.mean_abs_bias["authors' mixgb"] == pytest.approx(0.2)
    assert 0.2 < methods.mean_abs_bias["mixgb-boot"] < 0.7
    terms = pd.read_csv(tmp_path / "table2.csv", index_col=["method", "term"])
    assert list(terms.loc["authors' mixgb"].index) == list(terms.loc["mixgb-boot"].index)
    assert terms.loc[("authors' mixgb", "norm1"), ["total", "total_target"]].tolist() == pytest.approx([6, 9])
    assert terms.bias["mixgb-boot", "norm5:bin1[T.1]"] > 0.5  # The interaction, -3, comes out too weak.
    assert terms.between_target["mixgb-boot"].gt(0).all()

    with pytest.raises(SystemExit):
        run("section3", tmp_path, methods="complete-cases")
    printed = capsys.readouterr()
    assert "generated" in printed.out
    assert "runs on another table" in printed.err


def test_section5_pools_a_cox_model(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    table = write_as_r(wilms(1000), tmp_path / "nwtsco.csv")
    holes = section5.draw_gaps(section5.read_full(table), seed=2)
    chances = holes.histol.isna().groupby([holes.relaps, holes.instit]).mean()
    assert chances.tolist() == pytest.approx([0.2, 0.1, 0.6, 0.4], abs=0.08)

    gaps = write_as_r(holes, tmp_path / "gaps.csv")
    run("section5", tmp_path, table=table, gaps=gaps, methods="complete-cases,mixgb-boot,pmm", m=3)
    fits = pd.read_csv(tmp_path / "section5.csv", index_col=["method", "term"])
    full = fits.loc["full data"]
    for ours in fits.loc["mixgb-boot"], fits.loc["pmm"]:
        assert ((ours.estimate - full.estimate).abs() < 2 * ours.std_error).all()
    assert (fits.std_error["complete-cases"] > full.std_error).all()
    assert pd.read_csv(tmp_path / "table4.csv", index_col=0).histol["paper's mixgb-boot"] == 4.11

    with pytest.raises(SystemExit):
        run("section5", tmp_path, table=table, gaps=write_as_r(holes[::-1], gaps))
    assert "same order" in capsys.readouterr().err
