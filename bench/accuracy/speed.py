"""The permutation and projection batches against loops over SciPy's `ks_2samp`, on the same samples."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from threadpoolctl import threadpool_limits

from gpumixgb.accuracy.permutations import paired_test, shuffles_reaching
from gpumixgb.accuracy.projections import projected_distances, random_directions
from gpumixgb.device import Device, choose, to_host

COLUMNS = 16
Work = Callable[[int], object]


def race(sizes: Sequence[int], draws: int, device: str) -> pd.DataFrame:
    """Seconds for `draws` statistics. They are CPU time on one thread, but wall time on a GPU."""
    chosen, results = choose(device), []
    with threadpool_limits(1), chosen.current():
        for rows in sizes:
            for task, (loop, batch) in _tasks(rows, chosen).items():
                scipy = _seconds(loop, draws, time.process_time)
                ours = _seconds(batch, draws, time.perf_counter if chosen.is_gpu else time.process_time)
                results.append((task, rows, chosen.name, scipy, ours, scipy / max(ours, 1e-9)))
    return pd.DataFrame(results, columns=["task", "rows", "device", "scipy", "gpumixgb", "ratio"])


def _seconds(work: Work, draws: int, clock: Callable[[], float]) -> float:
    work(max(draws // 10, 1))
    start = clock()
    work(draws)
    return clock() - start


def _tasks(rows: int, device: Device) -> dict[str, tuple[Work, Work]]:
    """Each task as a loop and as batches. The tables share no row, so that the batches can skip none."""
    rng, generator = np.random.default_rng(0), device.generator([0])
    tables = rng.normal(size=(2, rows, COLUMNS))
    pair = tables[:, :, 0].copy()
    (first, second), (true, imputed) = device.asarray(tables), device.asarray(pair)
    # SciPy's exact p-value would cost more than the statistic, and is not needed.
    ks = partial(ks_2samp, method="asymp")
    # Permutations are drawn only until they are seen to reach the statistic or not. This one takes longest.
    median = 0.83 * (2 / rows) ** 0.5

    def swapped() -> np.ndarray:
        return np.where(rng.random(rows) < 0.5, pair, pair[::-1])

    def project(draws: int) -> np.ndarray:
        directions = random_directions(draws, COLUMNS, generator)
        return to_host(projected_distances(first, second, directions, rows)[0])

    return {
        "permutations": (
            lambda draws: [ks(*rng.permutation(pair.ravel()).reshape(2, -1)) for _ in range(draws)],
            lambda draws: shuffles_reaching(true, imputed, median, True, draws, generator),
        ),
        "paired permutations": (
            lambda draws: [ks(*swapped()) for _ in range(draws)],
            lambda draws: paired_test(true, imputed[None], True, draws, generator),
        ),
        "projections": (
            lambda draws: [ks(*tables @ rng.normal(size=COLUMNS)) for _ in range(draws)],
            project,
        ),
    }
