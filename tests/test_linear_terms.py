"""The design kernel and its NumPy twin against a plain formula, and every way of predicting against both."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumixgb.device import choose, to_host
from gpumixgb.methods.linear import LinearTerms


def case(seed, length, has_gaps):
    rng = np.random.default_rng(seed)
    values = np.asfortranarray(3 * rng.normal(size=(length, 5)), "float32")
    values[:, 1] = rng.integers(4, size=length)
    if has_gaps:
        values[rng.random(values.shape) < 0.1] = np.nan
    terms = LinearTerms([0, 2, 4, 1, 1], [0, 2], has_gaps, factors=[0, 2, 4], knots=[(1, -0.5), (2, 1.0)])
    rows = rng.integers(length, size=rng.integers(1, length + 1))
    a, g, b, _, c = np.nan_to_num(values[rows]).T
    f = np.clip([a, c, g == 2], -4, 4)
    products = [f[i] * f[j] for i in range(3) for j in range(i, 3)]
    splines = [np.maximum(b + 0.5, 0), np.maximum(c - 1, 0)]
    return values, rows, terms, np.array([np.ones(len(rows)), a, b, c, g == 0, g == 2, *products, *splines])


@given(st.integers(0, 99), st.sampled_from([1, 7, 300, 9000]), st.booleans())
def test_the_design_has_the_terms_that_it_names(device, seed, length, has_gaps):
    values, rows, terms, expected = case(seed, length, has_gaps)
    place = choose(device)
    with place.current():
        design = terms.design(place.asarray(values), place.asarray(rows))
    np.testing.assert_allclose(to_host(design), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(14,), (14, 3)], ids=str)
@given(seed=st.integers(0, 99), length=st.sampled_from([7, 9000]), has_gaps=st.booleans())
def test_a_prediction_is_the_design_times_the_coefficients(device, shape, dtype, seed, length, has_gaps):
    values, rows, terms, design = case(seed, length, has_gaps)
    place, coefficients = choose(device), np.random.default_rng(seed).normal(size=shape).astype(dtype)
    with place.current():
        found = terms.predict(*map(place.asarray, (values, rows, coefficients)))
    np.testing.assert_allclose(to_host(found), coefficients.T @ design, atol=1e-4)
