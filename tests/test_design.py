import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given
from hypothesis import strategies as st

from gpumixgb import InputError, ModelError
from gpumixgb.device import choose, to_host
from gpumixgb.models.design import Design
from gpumixgb.table.column import Column, Kind

N = 60
KINDS = {"f": Kind.NUMBER, "i": Kind.INTEGER, "m": Kind.TIME}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "y": rng.normal(size=N),
            "x": rng.normal(size=N),
            "p": rng.uniform(1, 5, N),
            "k": rng.choice([5, 70, 900], N),
            "g": pd.Categorical(rng.choice(list("abc"), N)),
            "h": pd.Categorical(rng.choice(["lo", "hi"], N), ["lo", "hi"], ordered=True),
            "flag": rng.random(N) < 0.5,
            "a b": rng.normal(size=N),
        }
    )


def column(series, xp):
    if series.dtype == bool:
        return Column(series.name, Kind.BOOLEAN, xp.asarray(series.to_numpy(float)), pd.Index([False, True]))
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.where(series.notna()).to_numpy(float)
        kind = Kind.ORDERED if series.cat.ordered else Kind.CATEGORY
        return Column(series.name, kind, xp.asarray(codes), series.cat.categories)
    return Column(series.name, KINDS[series.dtype.kind], xp.asarray(series.to_numpy().astype(float)))


def build(formula, table, device="cpu", **options):
    columns = {name: column(table[name], choose(device).xp) for name in table}
    design = Design(formula, list(columns), columns.get, **options)
    return design, {name: each.values for name, each in columns.items()}


def assert_matches_formulaic(right, table, device):
    design, values = build(f"y ~ {right}", table, device)
    expected = model_matrix(f"y ~ {right}", table).rhs
    assert design.terms == list(expected.columns)
    np.testing.assert_allclose(to_host(design.matrix(values)), expected.to_numpy(float), atol=1e-11)


@pytest.mark.parametrize(
    "right",
    [
        "1",
        ".",
        ". - g + x:p",
        "x * g * h",
        "g:h + x:g - 1",
        "g / x + flag + flag:h",
        "I(x**2) + np.log(p) + log10(p) + {x / p - 1} + I(-x // 0.3 % 2) + np.sin(2 * np.pi * x)",
        "np.minimum(x, 0) + np.clip(p, 2, 4) + np.where(x > 0, p, 1) + np.power(2, x) + np.where(flag, 1, 0)",
        "`a b` * g + I(`a b` ** 2) + Q('a b'):x",
        "C(k) + C(flag) + C(x > 0)",
        "C(g, Treatment('b')) * x + C(k, contr.treatment(base=70)) + C(h, levels=['hi', 'lo'])",
        "center(x) * scale(p) + I(center(log(p)) ** 2)",
        "poly(x, 3) * h + poly(p, degree=2, raw=True)",
        "bs(x, df=6) + bs(p, knots=[2, 3], degree=2):h + bs(`a b`)",
        "cr(x, df=4) + cr(p, df=3, constraints='center') - 1",
        "I(g == 'a') + I('b' != g) + I((x > 0) & ~flag | (p <= x)) + I(g.isin(['a', 'c'])) + I(h > 'lo')",
    ],
)
def test_matrix_and_names_are_formulaics(right, table, device):
    assert_matches_formulaic(right, table, device)


FACTORS = st.lists(
    st.sampled_from(["x", "g", "h", "C(k)", "poly(p, 2)"]), min_size=1, max_size=3, unique=True
)


@given(st.lists(FACTORS.map(":".join), min_size=1, max_size=4), st.sampled_from(["1", "0"]))
def test_any_interactions_are_coded_as_by_formulaic(table, terms, intercept):
    assert_matches_formulaic(" + ".join([intercept, *terms]), table, "cpu")


def test_conditions_read_like_python(table, device):
    design, values = build(
        "y ~ 0 + I(0 < x < 1 and not flag or k not in (5, 70)) + I(flag + flag)", table, device
    )
    expected = table.x.between(0, 1) & ~table.flag | (table.k == 900)
    np.testing.assert_array_equal(to_host(design.matrix(values)), np.c_[expected, 2 * table.flag])


@pytest.mark.parametrize("name", ["x", "g"])
def test_linear_predictor_broadcasts_over_candidates(name, table, device):
    design, values = build("y ~ x * g + bs(x, df=4) + g:h + flag + offset(log(p))", table, device)
    xp, beta = choose(device).xp, np.linspace(-1, 1, len(design.terms))
    candidates = [xp.roll(values[name], shift) for shift in range(3)]
    batch = {key: each[:, None] for key, each in values.items()} | {name: xp.stack(candidates, axis=1)}
    expected = [to_host(design.matrix(values | {name: each})) @ beta + np.log(table.p) for each in candidates]
    np.testing.assert_allclose(
        to_host(design.linear_predictor(batch, beta)), np.transpose(expected), atol=1e-12
    )


def test_a_cox_design_has_two_outcomes_and_no_intercept(table, device):
    timed = table[["g", "x", "h"]].assign(t=pd.to_timedelta(table.k, unit="D"))
    design, values = build("Surv(t, h) ~ . - 1", timed, device)
    assert (design.family, design.terms) == ("cox", ["g[T.b]", "g[T.c]", "x"])
    assert (design.outcome_columns, design.predictor_columns) == (("t", "h"), ("g", "x"))
    np.testing.assert_array_equal(to_host(design.outcome(values)[1]), table.h == "hi")


def test_levels_and_transforms_are_fixed_across_tables(device):
    xp = choose(device).xp
    columns = {
        "y": Column("y", Kind.NUMBER, xp.zeros((1, 3))),
        "x": Column("x", Kind.NUMBER, xp.asarray([[0.0, 1, 2], [0, 1, 8]])),
        "g": Column(
            "g", Kind.TEXT, xp.asarray([[1.0, 1, 2], [1, 2, 3]]), pd.Index(["unused", "a", "b", "c"])
        ),
    }
    design = Design("y ~ center(x) + g", list(columns), columns.get)
    assert design.terms == ["Intercept", "center(x)", "g[T.b]", "g[T.c]"]
    first = design.matrix({name: each.values[0] for name, each in columns.items()})
    np.testing.assert_array_equal(to_host(first), [[1, -2, 0, 0], [1, -1, 0, 0], [1, 0, 1, 0]])


def test_gaps_are_ignored_in_building_and_refused_by_check(table, device):
    design, values = build("y ~ center(x > 0) + g", table.assign(x=table.x.mask(table.x < -1)), device)
    assert np.nanmean(to_host(design.matrix(values))[:, 1]) == pytest.approx(0)
    with pytest.raises(ModelError, match="'x' still has"):
        design.check(values)


def test_large_integers_keep_their_levels_apart():
    columns = {
        "y": Column("y", Kind.NUMBER, np.zeros(2)),
        "i": Column("i", Kind.INTEGER, np.arange(2.0), None, 2**60),
    }
    design = Design(f"y ~ C(i) + I(i == {2**60 + 1})", list(columns), columns.get)
    assert design.terms[1] == f"C(i)[T.{2**60 + 1}]"
    assert design.matrix({"i": np.arange(2.0)}).tolist() == [[1, 0, 0], [1, 1, 1]]


@given(
    st.one_of(st.text(st.characters(exclude_characters="`"), max_size=8), st.integers(), st.just(("a", 1)))
)
def test_any_column_name_stays_text(table, name):
    named = pd.DataFrame({"outcome": table.y, name: table.x})
    design, values = build(f"outcome ~ . + I(`{name}` ** 2)", named)
    assert design.terms[1] == str(name)
    np.testing.assert_allclose(design.matrix(values)[:, 1:], np.c_[table.x, table.x**2])


@pytest.mark.parametrize("name", ["1", ".", "class", "log(p)", "it's", "a.b", "y ~ x", "\N{MICRO SIGN}"])
def test_awkward_names_are_not_read_as_formula(name, table):
    design, values = build(f"y ~ `{name}` + exp(`{name}`)", table.rename(columns={"x": name}))
    np.testing.assert_allclose(design.matrix(values)[:, 1:], np.c_[table.x, np.exp(table.x)])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ flagg", "no column 'flagg'. Did you mean 'flag'"),
        ("y ~ x +* p", "Cannot read the formula"),
        ("y ~ log(x y)", "Cannot read the formula"),
        ("x + p", "needs an outcome"),
        ("y ~ x | g", "needs an outcome"),
        ("y + x ~ p", "exactly one outcome"),
        ("y ~ 0", "no term"),
        ("y ~ 2:x", "uses no column"),
        ("y ~ I(x ^ 2)", r"as \*\*"),
        ("y ~ I(x - np.mean(x))", "not supported"),
        ("y ~ log(p, 2)", "not supported"),
        ("y ~ print('hello')", "not supported"),
        ("y ~ log(g)", "holds levels"),
        ("y ~ I(g == 'z')", "no level 'z'"),
        ("y ~ I(g > 'a')", "no order"),
        ("y ~ I(x == 'a')", "holds numbers"),
        ("y ~ I(x > 0 & p < 2)", "in brackets"),
        ("y ~ C(g, Sum)", "not supported"),
        ("y ~ C(g, Treatment('z'))", "no level 'z'"),
        ("y ~ C(g, levels=['a', 'b'])", r"does not list the levels \['c'\]"),
        ("y ~ C(p > 0)", "single level"),
        ("y ~ scale(p > 0)", "constant"),
        ("y ~ poly(k, 3)", "distinct values"),
        ("y ~ bs(k, df=9)", "knots must differ"),
        ("y ~ bs(x, df=4, include_intercept=True)", "include_intercept"),
        ("y ~ x:offset(p)", "term of its own"),
        ("y ~ span", "holds times"),
        ("g ~ x", "family='binomial'"),
        ("Surv(p, g) ~ x", "3 level"),
        ("Surv(x, p, k, flag) ~ x", r"Surv\(time, event\)"),
        ("Surv(span, p, flag) ~ x", "holds times"),
        ("Surv(p, flag) ~ x * strata(g)", "term of its own"),
        ("Surv(p, flag) ~ strata(g)", "no term"),
        ("y ~ x + strata(g)", "use strata="),
        ("Surv(p, k) ~ x", r"'k' has values such as 900.*I\(k == 900\)"),
        ("Surv(p, flag) ~ x + cluster(g)", "in cluster="),
        ("Surv(p, flag) ~ x + (1 | g)", r"Fit 'Surv\(p, flag\) ~ x' with cluster='g'"),
        ("y ~ x + x**2", r"I\(x\*\*2\)"),
        ("y ~ log(p)^2", r"I\(x\*\*2\)"),
        ("y ~ x + (1 | g)", r"smf.mixedlm\('y ~ x', done, groups='g'\)"),
    ],
)
def test_what_cannot_be_built_is_explained(formula, message, table):
    with pytest.raises(ModelError, match=message):
        build(formula, table.assign(span=pd.to_timedelta(table.k, unit="D")))


@pytest.mark.parametrize("term", ["log(x)", "I(log(x) > 0)", "C(sqrt(x) > 1)", "offset(1 / (k - 5))"])
def test_an_undefined_value_is_never_hidden(term, table, device):
    design, values = build(f"y ~ {term}", table, device)
    with pytest.raises(ModelError, match="infinite or undefined"):
        design.check(values)


def test_an_unknown_family_is_refused(table):
    with pytest.raises(InputError, match="family must be"):
        build("y ~ x", table, family="gamma")
