"""`gpumixgb pool`."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpumixgb as gm
from gpumixgb.cli import app


def pool(*arguments):
    return CliRunner().invoke(app, ["pool", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def long():
    """Three completed tables after the incomplete one, as R's mice stacks them."""
    random, rows = np.random.default_rng(0), 60
    x, stage = random.normal(size=rows), np.resize([10, 2, 1], rows)
    table = pd.DataFrame({"y": x + random.normal(size=rows), "x": x, "stage": stage})
    table = table.assign(sick=random.integers(0, 2, rows), w=random.uniform(1, 2, rows), site=table.index % 9)
    table = table.assign(notes=np.resize(["1", "2", "see above"], rows))
    fills = [np.nan, *random.normal(size=(3, rows))]
    tables = [table.assign(x=table.x.where(table.index >= 15, fill)) for fill in fills]
    return pd.concat(tables, keys=range(4), names=[".imp", ".id"]).reset_index()


@pytest.fixture
def path(long, tmp_path):
    long.to_csv(tmp_path / "long.csv", na_rep="NA")
    return tmp_path / "long.csv"


def test_the_table_is_the_library_s(long, path, tmp_path, device):
    options = ["--weights", "w", "--cluster", "site", "--subset", "y > -2", "--test", "stage"]
    output = tmp_path / "table.csv"
    result = pool(path, "y ~ x + stage", "--categorical", "stage", *options, "-o", output, "--device", device)
    imp = gm.Imputations.from_long(long.astype({"stage": "category"}), device=device)
    fit = imp.pool("y ~ x + stage", weights="w", cluster="site", subset="y > -2")
    written = pd.read_csv(output, index_col="term")
    assert list(written.index) == ["Intercept", "x", "stage[T.2]", "stage[T.10]"]
    pd.testing.assert_frame_equal(written, fit.table, rtol=1e-9, check_dtype=False)
    assert "stage[T.10]" in result.stdout
    assert f"R-squared: {fit.r_squared().estimate:.4g}" in result.stdout
    assert f"p = {fit.test('stage').p_value:.4g}" in result.stdout
    assert f"Pooled over 3 imputations. Device: {device}" in result.stdout


def test_odds_ratios(path, tmp_path):
    result = pool(
        path, "sick ~ x", "--family", "binomial", "--exponentiate", "-o", tmp_path / "table.parquet"
    )
    table = pd.read_parquet(tmp_path / "table.parquet")
    np.testing.assert_allclose(table.exp_conf_low, np.exp(table.conf_low))
    assert "exp_estimate" in result.stdout
    assert "R-squared" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ height"], "height"),
        (["y ~ x +"], "y ~ x +"),
        (["y ~ notes"], "looks like numbers"),
        (["y ~ x", "--categorical", "grade"], "'grade'"),
        (["y ~ x", "--test", "z", "-o", "table.csv"], "no term 'z'"),
        (["y ~ x", "-o", "long.csv"], "is the input"),
        (["y ~ x", "--contrast", "x + z"], "sum of terms"),
        (["y ~ x", "--exponentiate"], "family="),
    ],
)
def test_an_error_is_one_message_and_writes_nothing(path, monkeypatch, arguments, message):
    monkeypatch.chdir(path.parent)
    result = pool(path, *arguments)
    assert result.exit_code == 1
    assert message in result.stderr.partition("Error: ")[2]
    assert list(path.parent.iterdir()) == [path]


def test_the_example_s_slopes_are_found():
    imp = gm.impute(gm.example_table(), seed=1, maxit=2, device="cpu")
    table = imp.pool("pressure ~ age + bmi + smoker").table
    assert (abs(table.estimate - [70, 0.4, 1.2, 6]) < 3 * table.std_error).all()


def test_a_survey_with_contrasts_margins_and_predictions(long, path, tmp_path):
    rows, output = tmp_path / "rows.csv", tmp_path / "table.csv"
    rows.write_text("x,stage\n0.5,10\n-1,1\n")
    result = pool(
        *(
            path,
            "high ~ x + stage",
            "--family",
            "binomial",
            "--assign",
            "high=y > 0",
            "--categorical",
            "stage",
        ),
        *(
            "--weights",
            "w",
            "--cluster",
            "site",
            "--strata",
            "sick",
            "--margins",
            "x,stage",
            "--predict",
            rows,
        ),
        *(
            "--contrast",
            "stage[T.10] - stage[T.2]",
            "--contrast",
            "-2.5 * x",
            "-o",
            output,
            "--device",
            "cpu",
        ),
    )
    imp = gm.Imputations.from_long(long.astype({"stage": "category"}), "cpu").assign(high="y > 0")
    fit = imp.pool("high ~ x + stage", "binomial", weights="w", cluster="site", strata="sick")
    written = pd.read_csv(output, index_col=["kind", "term"])[
        ["estimate", "std_error", "conf_low", "conf_high"]
    ]
    contrasts = [fit.contrast({"stage[T.10]": 1, "stage[T.2]": -1}), fit.contrast({"x": -2.5})]
    np.testing.assert_allclose(written.loc["contrast"], pd.concat(contrasts))
    np.testing.assert_allclose(written.loc["margin"], pd.concat([fit.margins("x"), fit.margins("stage")]))
    np.testing.assert_allclose(written.loc["prediction"], fit.predict(pd.read_csv(rows)))
    assert "row 2" in result.stdout and "Event: high, in" in result.stdout


def test_levels_and_model_based_errors(path, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("x\n0\n1\n")
    options = [path, "stage ~ x", "--family", "ordinal", "--weights", "w", "--predict", rows]
    robust, plain = pool(*options).stdout, pool(*options, "--no-robust").stdout
    assert "Sandwich errors" in robust and "Sandwich errors" not in plain
    assert "2|10" in plain and "row 2 (10)" in plain
