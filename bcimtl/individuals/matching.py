"""A subject's strength and delay, from how well parts of their trials match a template.

`matches[k, j]` is the projection of part k on the template delayed by `lags[j]`. The parts are
independent, and the template was made without them, so their spread is the measurement's noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.special import ndtri, stdtrit

_INTERVAL = 0.95  # the upper end of a 90% interval
_CLEAR = 0.975
_STEP = 0.0005  # s


class Interval(NamedTuple):
    """An estimate and the ends of its 90% interval."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan


def strength_and_delay(
    matches: NDArray, lags: NDArray, scale_error: float = 0.0
) -> tuple[Interval, bool, Interval]:
    """The strength, whether it is clearly above zero and, only if so, the delay in seconds.

    `scale_error` is the relative standard error of a factor on all the `matches`.
    """
    n_parts = len(matches)
    fine, curves = lags, matches
    if len(lags) > 1:
        spline = CubicSpline(lags, matches, axis=1)
        fine = np.linspace(lags[0], lags[-1], 2 * round(lags[-1] / _STEP) + 1)
        curves = spline(fine)
    value, error = _held_out_peak(curves)
    quantiles = np.array([_INTERVAL, _CLEAR])
    margin, strict = np.hypot(
        stdtrit(n_parts - 1, quantiles) * error, ndtri(quantiles) * scale_error * value
    )
    is_clear = bool(value > strict)
    delay = _peak_place(curves, spline(fine, 1), fine) if is_clear and len(lags) > 1 else Interval()
    return Interval(value, value - margin, value + margin), is_clear, delay


def _held_out_peak(curves: NDArray) -> tuple[float, float]:
    """The height of the mean curve's peak, and its standard error.

    The highest point of noise is above zero. So each part is read where the other parts peak,
    which leaves zero as the expectation without a response. These readings are correlated, which
    the jackknife allows for.
    """

    def readings(parts: NDArray) -> NDArray:
        places = np.argmax(parts.sum(axis=0) - parts, axis=1)
        return parts[np.arange(len(parts)), places]

    own, n_parts = readings(curves), len(curves)
    without = [readings(np.delete(curves, k, axis=0)).mean() for k in range(n_parts)]
    variance = max(own.var(ddof=1) / n_parts, (n_parts - 1) * np.var(without))
    return float(own.mean()), float(np.sqrt(variance))


def _peak_place(curves: NDArray, slopes: NDArray, lags: NDArray) -> Interval:
    """Where the mean curve peaks, unless that is at an end of the lags.

    The true peak has a slope of zero, so the interval spans the lags at which a t test allows
    that, as in Fieller's method. Lags that are clearly lower than the peak are left out.
    """
    n_parts, best = len(curves), int(curves.mean(axis=0).argmax())
    if best in (0, len(lags) - 1):
        return Interval()

    def allows_zero(values: NDArray, quantile: float) -> NDArray:
        errors = values.std(axis=0, ddof=1) / np.sqrt(n_parts)
        return np.abs(values.mean(axis=0)) <= stdtrit(n_parts - 1, quantile) * errors

    is_level = allows_zero(slopes, _INTERVAL)
    is_level[[0, best, -1]] = True  # A peak may also lie beyond either end.
    possible = lags[is_level & allows_zero(curves[:, [best]] - curves, _INTERVAL)]
    return Interval(lags[best], possible[0] - _STEP / 2, possible[-1] + _STEP / 2)
