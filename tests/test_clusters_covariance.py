"""The covariances of a cluster's rows, against the same sums done with one dense matrix."""

import numpy as np
import pytest

from gpumixgb.methods.clusters import Clusters
from gpumixgb.methods.covariance import Exchangeable
from gpumixgb.methods.grouping import Grouping
from gpumixgb.methods.resampling import HalfSamples
from gpumixgb.methods.serial import Serial

FAMILIES = [Exchangeable((0.4, 0.9)), Serial((0.3, 0.8, 0.2, 0.5, -0.4, 0.7), lag=0.5)]


def dense(covariance, ids, times):
    """The covariance of the rows' effects, which is that of their residuals less the noise."""
    same = ids[:, None] == ids
    if isinstance(covariance, Exchangeable):
        return same * covariance.parameters[1]
    _, level, slope, serial, correlation, decay = covariance.parameters
    trend = slope * np.outer(times, times) + correlation * (level * slope) ** 0.5 * (times[:, None] + times)
    return same * (level + trend + serial * decay ** (abs(times[:, None] - times) / covariance.lag))


def example(rows, clusters, seed=0):
    rng = np.random.default_rng(seed)
    ids, times = rng.integers(0, clusters, rows).astype(float), rng.normal(size=rows)
    return rng, ids, times, Clusters(Grouping.of(ids), times), rng.random(rows) < 0.6


@pytest.mark.parametrize("covariance", FAMILIES)
def test_the_likelihood_and_the_sums_of_products_are_those_of_the_dense_matrix(covariance):
    rng, ids, times, clusters, known = example(40, 7)
    full = (dense(covariance, ids, times) + covariance.parameters[0] * np.eye(40))[np.ix_(known, known)]
    columns, weights = rng.normal(size=(3, 40)) * known, np.ones(clusters.grouping.count)
    expected = columns[:, known] @ np.linalg.solve(full, columns[:, known].T)
    np.testing.assert_allclose(covariance.gram(clusters, known, columns, weights), expected)

    deviance = covariance.innovations(clusters, known, columns[:1], weights).deviance()
    assert deviance == pytest.approx(np.linalg.slogdet(full)[1] + expected[0, 0])


@pytest.mark.parametrize("covariance", FAMILIES)
def test_effects_are_drawn_from_their_conditional_distribution(covariance):
    rng, ids, times, clusters, known = example(30, 6)
    effects, residuals = dense(covariance, ids, times), rng.normal(size=(1, 30)) * known
    full = effects + covariance.parameters[0] * np.eye(30)
    gain = effects[:, known] @ np.linalg.inv(full[np.ix_(known, known)])

    def draw(normals):
        return covariance.draw_effects(clusters, known, residuals, None, normals)

    mean = draw(np.zeros(30))
    root = np.array([draw(unit) - mean for unit in np.eye(30)])
    np.testing.assert_allclose(mean, gain @ residuals[0, known], atol=1e-9)
    np.testing.assert_allclose(root.T @ root, effects - gain @ effects[known], atol=0.004)


@pytest.mark.parametrize("covariance", FAMILIES)
def test_saved_levels_stand_for_the_earlier_rows(covariance):
    rng, ids, times = (
        np.random.default_rng(1),
        np.tile(np.arange(5.0), 6),
        np.repeat(np.linspace(-1, 1, 6), 5),
    )
    known = np.arange(30) < 24
    residuals, zeros = rng.normal(size=(1, 30)) * known, np.zeros(30)
    whole, old, new = (Clusters(Grouping.of(ids[p]), times[p]) for p in np.s_[:, :20, 20:])
    start = covariance.levels(old, known[:20], residuals[:, :20], None)
    np.testing.assert_allclose(
        covariance.draw_effects(new, known[20:], residuals[:, 20:], start, zeros[20:]),
        covariance.draw_effects(whole, known, residuals, None, zeros)[20:],
    )


def test_half_samples_keep_clusters_whole():
    rng, ids, _, clusters, _ = example(600, 100)
    training, held_out = HalfSamples.of(np.arange(600), rng, clusters).draw(1000, rng)
    assert sorted([*training, *held_out]) == list(range(600))
    assert len(set(ids[training]) & set(ids[held_out])) <= 2
