"""Pooling gives the right number, or says why it cannot."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import gpumixgb as gm
from gpumixgb.device import CPU
from gpumixgb.engine.completed import Completed
from gpumixgb.engine.trace import Trace
from gpumixgb.table.adapters import wrap
from gpumixgb.table.completions import Filled

N = 200


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    x, clinic = rng.normal(size=N), np.arange(N) % 10
    columns = {"x": x, "z": rng.normal(size=N), "clinic": clinic, "g": rng.choice(list("abc"), N)}
    return pd.DataFrame(columns, index=[f"p{i}" for i in range(N)]).assign(
        y=x + rng.normal(size=N) + rng.normal(size=10)[clinic],
        dead=1 * (rng.logistic(size=N) < 1.5 * x),
        time=rng.exponential(size=N),
        w=rng.uniform(5000, 15000, N),
    )


@pytest.fixture(scope="module")
def tables(table):
    return [table.assign(x=table.x + np.random.default_rng(i).normal(0, 0.2, N)) for i in range(3)]


def twice(table, **record):
    """Imputations of a table with no gaps, with what a run would have recorded."""
    return gm.Imputations(replace(Completed(Filled(wrap(table), {}, (), 2), CPU, Trace.empty(2)), **record))


@pytest.mark.parametrize(("formula", "family"), [("{} ~ x", "binomial"), ("Surv(time, {}) ~ x", "cox")])
def test_the_event_is_never_chosen_by_the_alphabet(formula, family, table):
    def fit(labels, outcome="status", **options):
        status = pd.Categorical(np.array(labels, dtype=object)[table.dead], sorted(labels)[::-1], **options)
        return twice(table.assign(status=status)).pool(formula.format(outcome), family)

    slope = twice(table).pool(formula.format("dead"), family).table.estimate["x"]
    for labels in (["no", "yes"], ["N", "Y"], ["FALSE", "True"], [0, 1], ["0", "1"], [False, True]):
        for ordered in (False, True):
            assert fit(labels, ordered=ordered).table.estimate["x"] == pytest.approx(slope)
    ordered, named = fit(["survived", "died"], ordered=True), fit(["survived", "died"], "I(status == 'died')")
    for pooled in (ordered, named):
        assert pooled.table.estimate["x"] == pytest.approx(slope)
        assert f"Event: status == 'died', in {table.dead.sum()} of 200 rows." in repr(pooled)
    for labels in (["survived", "died"], [1, 2]):
        with pytest.raises(gm.ModelError, match=rf"I\(status == {labels[1]!r}\)"):
            fit(labels)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x", "gaussian"),
        ("dead ~ x", "binomial"),
        ("Surv(time, dead) ~ x", "cox"),
        ("g ~ x", "multinomial"),
    ],
)
def test_the_scale_of_weights_does_not_matter(formula, family, table):
    large, small = (twice(table).pool(formula, family, weights=w).table for w in ("w", "w / 1e7"))
    pd.testing.assert_frame_equal(large, small, rtol=1e-6)
    np.testing.assert_allclose(large.std_error, twice(table).pool(formula, family).table.std_error, rtol=0.25)


def test_a_multinomial_sandwich_of_two_levels_is_the_logistic_one(table):
    design = {"weights": "w", "cluster": "clinic", "strata": "g"}
    one, other = (twice(table).pool("dead ~ x", family, **design) for family in ("multinomial", "binomial"))
    np.testing.assert_allclose(one.table, other.table, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "clinic", "robust": False}, "ignore cluster="),
        ({"robust": "yes"}, "robust must be"),
        ({"cluster": "clinic", "strata": "clinic"}, "Stratum 0 of 'clinic' has a single cluster"),
        ({"strata": "town"}, "strata must name"),
        ({"family": "negbin"}, r"gm.pool\(\[smf.negativebinomial\('g ~ x', done\)"),
        ({"family": "ordinal"}, r"C\(g, levels=\[\.\.\.\]\)"),
    ],
)
def test_a_bad_design_is_explained(options, message, table):
    with pytest.raises(gm.InputError, match=message):
        twice(table).pool("g ~ x" if "family" in options else "y ~ x", **options)


def test_an_outcome_s_order_and_reference_can_be_named(table):
    up, down = (twice(table).pool(f"C(g, levels={list(o)}) ~ x", "ordinal") for o in ("abc", "cba"))
    assert down.terms == ["x", "c|b", "b|a"]
    np.testing.assert_allclose(up.table.estimate, -down.table.estimate.iloc[[0, 2, 1]])
    first, last = (twice(table).pool(f"{y} ~ x", "multinomial") for y in ("g", "C(g, Treatment('c'))"))
    assert last.table.estimate["a:x"] == pytest.approx(-first.table.estimate["c:x"])
    assert vars(last.test("x")) == pytest.approx(vars(first.test("x"))) and last.test("x").df1 == 2


def test_only_logarithms_are_exponentiated(table, tables):
    for fit in (twice(table).pool("dead ~ x"), gm.pool([smf.ols("dead ~ x", t).fit() for t in tables])):
        with pytest.raises(gm.ModelError, match="family='binomial'"):
            fit.exponentiated()
    with pytest.raises(gm.ModelError):
        gm.pool([smf.probit("dead ~ x", t).fit(disp=0) for t in tables]).exponentiated()
    logistic = gm.pool([smf.glm("dead ~ x", t, family=sm.families.Binomial()).fit() for t in tables])
    for fit in (twice(table).pool("log(time) ~ x"), logistic):
        np.testing.assert_allclose(fit.exponentiated().estimate, np.exp(fit.table.estimate))


@pytest.mark.parametrize("option", ["subset", "weights", "cluster", "strata"])
def test_a_series_is_aligned_by_its_index_or_refused(option, table):
    table = table.assign(subset=table.z > 0, weights=table.w, cluster=table.clinic, strata=table.g)
    shuffled = table[option].sample(frac=1, random_state=0)
    expected = twice(table).pool("y ~ x", **{option: option}).table
    pd.testing.assert_frame_equal(twice(table).pool("y ~ x", **{option: shuffled}).table, expected)
    unlabelled = pa.Table.from_pandas(table, preserve_index=False)
    by_position = table[option].reset_index(drop=True)
    for held, series in [(table, by_position), (table, shuffled[1:]), (unlabelled, by_position[::-1])]:
        with pytest.raises(gm.InputError, match=f"{option} is a Series whose index"):
            twice(held).pool("y ~ x", **{option: series})


def test_a_model_of_columns_never_seen_together_is_refused(table):
    imp = twice(table, never_together=[("x", "z")]).assign(high="z > 0").assign(low="not high")
    for formula, subset in [("x ~ z + g", None), ("y ~ x + z", None), ("y ~ x", "z > 0"), ("x ~ low", None)]:
        with pytest.raises(gm.ModelError, match="both 'x' and 'z'"):
            imp.pool(formula, subset=subset)
    assert imp.pool("y ~ x").terms == ["Intercept", "x"]


@pytest.mark.filterwarnings("error")
def test_a_model_that_ignores_the_imputation_s_clusters_says_so(table):
    imp = twice(table, settings={"cluster": "clinic"})
    for options in ({}, {"cluster": "g"}):
        with pytest.warns(UserWarning, match="Give cluster='clinic'"):
            fit = imp.pool("y ~ x", **options)
        assert "clustered by 'clinic'" in repr(fit) and "clustered by" in fit._repr_html_()
    imp.pool("y ~ x + C(clinic)")
    imp.pool("y ~ x", cluster="clinic")
    imp.pool("y ~ x", cluster=table.clinic // 2)
    imp.pool("y ~ x", subset=np.arange(N) < 10)
    with pytest.warns(UserWarning, match="own levels"):
        imp.pool("y ~ x + C(clinic)", cluster="clinic")


def test_a_model_of_a_column_that_the_imputation_left_out_says_so(table):
    imp = gm.impute(
        table[["x", "y", "z"]].assign(x=table.x.mask(table.z > 1)), m=2, exclude="y", device="cpu"
    )
    with pytest.warns(UserWarning, match="'x' was imputed without 'y'"):
        imp.pool("y ~ x")


def test_a_model_with_too_many_terms_is_refused_before_it_is_built():
    rows = np.arange(4000)
    table = pd.DataFrame({"y": np.sin(rows), "g": (rows % 2000).astype(str), "h": (rows // 2).astype(str)})
    with pytest.raises(gm.ModelError, match="'g:h' the model has 4,000,000 coefficients"):
        twice(table).pool("y ~ g * h")


def test_long_expressions_are_computed_or_refused():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 400))).add_prefix("v")
    signs = np.resize([1, -1, -1], 400)
    imp = twice(table).assign(
        total=" ".join(f"{'+' if sign > 0 else '-'} {name}" for sign, name in zip(signs, table, strict=True)),
        extreme=" or ".join(f"{name} > 3" for name in table),
    )
    np.testing.assert_allclose(imp[0].total, table @ signs)
    assert imp[0].extreme.tolist() == (table > 3).any(axis=1).tolist()
    for text in (" / ".join(table), " + ".join([*table] * 100), "-" * 5000 + "v0"):
        with pytest.raises(gm.ModelError, match="too long or too deeply nested"):
            imp.assign(other=text)


@pytest.mark.filterwarnings("ignore")
def test_fits_with_an_absent_collinear_or_separating_term_are_refused(tables):
    levels = pd.CategoricalDtype(list("abc"))
    rare = [tables[0], *(t.replace({"g": {"c": "a"}}) for t in tables[1:])]
    binomial = {"family": sm.families.Binomial()}
    with pytest.raises(gm.ModelError, match=r"fit 2: The term 'g\[T.c\]'"):
        gm.pool([smf.glm("dead ~ x + g", t.astype({"g": levels}), **binomial).fit() for t in rare])
    with pytest.raises(gm.ModelError, match=r"'I\(2 \* x\)' is collinear with 'x'"):
        gm.pool([smf.glm("dead ~ x + I(2 * x)", t, **binomial).fit() for t in tables])
    for family in (sm.families.Binomial(), sm.families.Poisson()):
        none_in_c = [t.assign(dead=t.dead * (t.g != "c")) for t in tables]
        with pytest.raises(gm.ModelError, match=r"'g\[T.c\]'.*separation"):
            gm.pool([smf.glm("dead ~ x + g", t, family=family).fit(cov_type="HC0") for t in none_in_c])


@pytest.mark.filterwarnings("ignore")
def test_gee_and_mixed_fits_have_their_clusters_degrees_of_freedom(tables):
    gee = gm.pool([smf.gee("y ~ x", "clinic", t).fit() for t in tables])
    fits = [smf.mixedlm("y ~ x", t, groups="clinic").fit() for t in tables]
    mixed = gm.pool(fits)
    assert (gee.dfcom, mixed.dfcom, mixed.terms) == (9, 9, ["Intercept", "x"])
    np.testing.assert_allclose(mixed.table.ubar, np.mean([fit.bse_fe**2 for fit in fits], axis=0))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (1 | clinic)", "gaussian"),
        ("y ~ (1|clinic) + x", "gaussian"),
        ("time ~ x", "Gamma"),
        ("dead ~ x", "probit"),
        ("y ~ x", "quantile"),
        ("y ~ ns(x, 3)", "gaussian"),
    ],
)
def test_the_line_in_a_refusal_runs(formula, family, table):
    imp = twice(table)
    with pytest.raises(gm.InputError) as refusal:
        imp.pool(formula, family)
    line = str(refusal.value).rpartition(": ")[2]
    assert eval(line, {"gm": gm, "sm": sm, "smf": smf, "imp": imp}).terms == ["Intercept", "x"]


def test_multinomial_and_ordered_fits_and_marginal_effects_are_taken_as_they_come(tables):
    tables = [t.assign(code=t.g.map({"a": 1, "b": 2, "c": 5})) for t in tables]
    imp = gm.Imputations.from_long(
        pd.concat([t.assign(**{".imp": i + 1}) for i, t in enumerate(tables)]), "cpu"
    )
    fits, ours = (
        [smf.mnlogit("code ~ x + z", t).fit(disp=0) for t in tables],
        imp.pool("code ~ x + z", "multinomial"),
    )
    pd.testing.assert_frame_equal(gm.pool(fits).table, ours.table, rtol=1e-5)
    theirs = gm.pool([fit.get_margeff() for fit in fits]).table.loc[["1:x", "2:x", "5:x"]]
    np.testing.assert_allclose(ours.margins("x"), theirs[ours.margins("x").columns], rtol=1e-5)

    ours = imp.pool("dead ~ x + z", "binomial").margins("z")
    for fit in (
        lambda t: smf.logit("dead ~ x + z", t).fit(disp=0),
        lambda t: smf.glm("dead ~ x + z", t, family=sm.families.Binomial()).fit(),
    ):
        theirs = gm.pool([fit(t).get_margeff() for t in tables]).table
        np.testing.assert_allclose(ours, theirs.loc[["z"], ours.columns], rtol=1e-4)
    gee = [
        smf.gee("dead ~ x + z", "clinic", t, family=sm.families.Binomial()).fit().get_margeff()
        for t in tables
    ]
    assert (gm.pool(gee).dfcom, gm.pool(gee).table.estimate["z"]) == pytest.approx((9, ours.estimate["z"]))

    ordered = [OrderedModel(t.code, t[["x"]], distr="logit").fit(disp=0, method="newton") for t in tables]
    slope = imp.pool("code ~ x", "ordinal").exponentiated().loc["x"]
    np.testing.assert_allclose(gm.pool(ordered).exponentiated().loc["x"], slope, rtol=1e-4)
