"""The errors of a linear outcome model: normal with one variance, unless the residuals say otherwise."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from gpumixgb.device import Array, namespace, special, tally, to_host
from gpumixgb.models.ridge import AMPLE_ROWS, solve_normal_equations

_SAMPLE_ROWS = 100_000
_MOST_LOG_SPREAD, _LARGEST_SIZE, _SCORING_STEPS = 1.5, 4.0, 4
# The density is tabulated within so many standard deviations, in so many bins.
_REACH, _BINS = 8.0, 512
# Normal residuals pass this value of Jarque and Bera's statistic in about one sample of 20,000.
# The test leaves out strays, such as an outcome that no donor's value comes near.
_NOT_NORMAL, _STRAY = 20.0, 4.0


@dataclass(frozen=True)
class Noise:
    """A residual is `sigma`, times its row's spread, times a standardised error.

    `spread` has the coefficients of the spread's log in the model's terms, and `log_density` the error's
    log-density by bin. Each is None where the residuals show no need for it.
    """

    sigma: float
    spread: list[float] | None = None
    log_density: Array | None = None

    @classmethod
    def fit(cls, x: Array, residuals: Array, sigma: float) -> "Noise":
        """Test and fit both departures, given the model's matrix."""
        xp, step = namespace(x), len(x) // _SAMPLE_ROWS + 1
        x, errors, noise = x[::step], residuals[::step] / sigma, cls(sigma)
        if len(x) < AMPLE_ROWS * x.shape[1]:
            return noise
        if (spread := _fit_spread(x, xp.abs(errors))) is not None:
            errors = errors / xp.exp(xp.clip(x @ xp.asarray(spread), -_MOST_LOG_SPREAD, _MOST_LOG_SPREAD))
            size = float(errors.std())
            errors, noise = errors / size, cls(sigma * size, spread.tolist())
        if _jarque_bera(errors[xp.abs(errors) < _STRAY]) < _NOT_NORMAL:
            return noise
        return replace(noise, log_density=xp.asarray(_smooth(to_host(tally(_bins(errors), _BINS)))))

    @property
    def is_plain(self) -> bool:
        return self.spread is None and self.log_density is None

    def log_likelihood(self, residuals: Array, log_spreads: Array | None) -> Array:
        xp, errors, jacobian = namespace(residuals), residuals / self.sigma, 0.0
        if log_spreads is not None:
            jacobian = xp.clip(log_spreads, -_MOST_LOG_SPREAD, _MOST_LOG_SPREAD)
            errors = errors / xp.exp(jacobian)
        if self.log_density is None:
            return -0.5 * errors * errors - jacobian
        return self.log_density[_bins(errors)] - xp.maximum(xp.abs(errors) - _REACH, 0) - jacobian

    def residuals(self, uniforms: Array, log_spreads: Array | None) -> Array:
        """Draw a residual for each uniform number."""
        xp = namespace(uniforms)
        if self.log_density is None:
            errors = special(uniforms).ndtri(xp.clip(uniforms, 1e-12, 1 - 1e-12))
        else:
            cumulative = xp.cumsum(xp.exp(self.log_density))
            errors = xp.interp(
                uniforms * cumulative[-1], cumulative, xp.linspace(-_REACH, _REACH, _BINS + 1)[1:]
            )
        if log_spreads is not None:
            errors = errors * xp.exp(xp.clip(log_spreads, -_MOST_LOG_SPREAD, _MOST_LOG_SPREAD))
        return self.sigma * errors


def _jarque_bera(errors: Array) -> float:
    errors = errors - errors.mean()
    squares = errors * errors
    sums = namespace(errors).stack([squares.sum(), squares @ errors, squares @ squares])
    second, third, fourth = to_host(sums) / len(errors)
    return len(errors) / 6 * (third**2 / second**3 + (fourth / second**2 - 3) ** 2 / 4)


def _bins(errors: Array) -> Array:
    xp = namespace(errors)
    return xp.fmin(xp.fmax((errors + _REACH) * (_BINS / 2 / _REACH), 0), _BINS - 1).astype("int32")


def _fit_spread(x: Array, sizes: Array) -> np.ndarray | None:
    """Fit a log-linear model to the errors' sizes by Fisher scoring, if a sandwich test clearly asks for it.

    Sizes are capped. A few rows whose cells have not settled would otherwise get a spread that excuses them.
    """
    xp, gram = namespace(x), to_host(x.T @ x)
    coefficients, width = np.zeros(len(gram)), len(gram)
    for step in range(_SCORING_STEPS):
        relative = sizes / xp.exp(x @ xp.asarray(coefficients)) if step else sizes
        relative = xp.minimum(relative / relative.mean(), _LARGEST_SIZE)
        score = to_host((relative - relative.mean()) @ x)
        change = solve_normal_equations(gram, score, 1e-8 * np.diag(gram) + 1e-30)
        if not step:
            weighted = x.T * (relative - relative.mean())
            meat = to_host(weighted @ weighted.T)
            statistic = score @ solve_normal_equations(meat, score, 1e-8 * np.diag(meat) + 1e-30)
            if statistic < width + 6 * (2 * width) ** 0.5:
                return None
        coefficients += change
    return coefficients


def _smooth(counts: np.ndarray) -> np.ndarray:
    """Estimate a log-density from a histogram, by Silverman's rule, with heavy tails where rows are few."""
    centres, total = (np.arange(_BINS) + 0.5) * 2 * _REACH / _BINS - _REACH, counts.sum()
    bandwidth = 0.9 * total**-0.2 * _BINS / 2 / _REACH
    tails = np.exp(-np.abs(centres))
    rough = gaussian_filter1d(counts / total, bandwidth, mode="nearest")
    # Smoothing twice and dividing undoes most of the widening (Jones, Linton and Nielsen, 1995).
    sharpened = rough * gaussian_filter1d(counts / total / (rough + 1e-12), bandwidth, mode="nearest")
    density = sharpened + 10 / total * tails / tails.sum()
    # The tails only fall, or a stray residual would make a mode that draws others to it.
    for tail in density[_BINS * 5 // 8 :], density[_BINS * 3 // 8 :: -1]:
        tail[:] = np.minimum.accumulate(tail)
    return np.log(density)
