"""The response that a subject is compared with: the mean of everyone else's.

For a subject's part x, the others' mean T and the others' noise covariance C over channels,

    match(τ) = size(T) · xᵀ C⁻¹ T_τ / (T_τᵀ C⁻¹ T_τ)

where T_τ is T delayed by τ, and its size is its root mean square. So someone who shows g times the
others' response has g times their size. Noise in T would inflate both its size and the
denominator, so its expected share is taken out of each, and what remains is a relative error.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bcimtl.effects.measures import Waveform
from bcimtl.effects.parts import Parts
from bcimtl.linalg import mean_diagonal

_MAX_DELAY = 0.15  # s, and at most a quarter of the epoch
_UPSAMPLING = 4
_N_RESAMPLES = 100
_SHRINKAGE = 0.5  # of the noise covariance, towards equal and independent channels
_LEAST_SIGNAL = 0.25  # A template that is nearly all noise is taken to hold this share of signal.


class Matches(NamedTuple):
    """How one subject's parts, and the whole cohort's mean, match the others' delayed mean."""

    own: NDArray  # (n_parts, n_lags)
    cohort: NDArray  # (n_lags,)
    scale_error: float  # the relative standard error that the others' noise gives all of these


class Templates:
    """The subjects' means and noise, from which any one subject can be left out."""

    def __init__(self, parts: Parts) -> None:
        # Channels come before contrasts here, since each has its own weight.
        self._parts = [np.moveaxis(own, 2, 1).astype(float, order="C") for own in parts.values]
        self._sfreq, self._shape = parts.sfreq, self._parts[0].shape[1:]
        n_subjects, n_channels = len(self._parts), self._shape[0]
        self._present = np.zeros((n_subjects, n_channels), dtype=bool)
        self._means = np.zeros((n_subjects, *self._shape))
        self._noises = np.zeros((n_subjects, n_channels, n_channels))  # of the means, summed
        for index, own in enumerate(self._parts):
            if n_parts := len(own):
                self._present[index] = np.isfinite(own).all(axis=(0, 2, 3, 4))
                own[:, ~self._present[index]] = 0
                self._means[index] = own.mean(axis=0)
                residuals = np.hstack(
                    list((own - self._means[index]).reshape(n_parts, n_channels, -1))
                )
                self._noises[index] = residuals @ residuals.T / (n_parts * (n_parts - 1))
        # A subject with few or wild trials counts for less, but a quiet one for little more.
        levels = np.einsum("scc->s", self._noises) / self._present.sum(axis=1).clip(min=1)
        usual = np.median(levels[levels > 0]) if levels.any() else 1
        self._weights = self._present / (1 + levels / usual)[:, None]
        self._everyone, self._n_lags = self._mean(self._weights)[0], 0
        if self._sfreq:
            longest = min(_MAX_DELAY * self._sfreq, self._shape[-1] / 4)
            self._n_lags = round(_UPSAMPLING * longest)

    @property
    def lags(self) -> NDArray:
        """The delays that are tried, in seconds."""
        return np.arange(-self._n_lags, self._n_lags + 1) / (_UPSAMPLING * (self._sfreq or 1))

    def peak_time(self) -> tuple[float, float]:
        """When the cohort's mean waveform has most power, and the margin of a 90% interval.

        Both are in seconds, the time from the first sample. The margin is from a wild bootstrap,
        which flips the signs of the parts' departures from their subject's mean.
        """
        assert self._sfreq is not None
        rng, shares = np.random.default_rng(0), _shares(self._weights)
        means = np.repeat(self._everyone[None], 1 + _N_RESAMPLES, axis=0)
        for own, mean, share in zip(self._parts, self._means, shares, strict=True):
            if n_parts := len(own):
                signs = rng.choice([-1, 1], (_N_RESAMPLES, n_parts)) / np.sqrt(n_parts**2 - n_parts)
                means[1:] += np.tensordot(signs, (own - mean) * share[:, None, None, None], 1)
        times = np.arange(0, (self._shape[-1] - 1) / self._sfreq, 0.001)
        peaks = times[
            [np.sum(self._at(each, times) ** 2, axis=(0, 1, 2)).argmax() for each in means]
        ]
        return float(peaks[0]), float(np.quantile(np.abs(peaks[1:] - peaks[0]), 0.9))

    def matches(self, subject: int) -> Matches | None:
        """None for a subject who has no parts, or no channel that others have."""
        weights = self._weights * (np.arange(len(self._parts)) != subject)[:, None]
        template, noise = self._mean(weights)
        covered = weights.any(axis=0)
        if not template[seen := covered & self._present[subject]].any():
            return None
        # The contrasts hold as much energy as the classes, which are one more.
        n_cells = covered.sum() * template[0].size * (1 + 1 / self._shape[1])
        plain_energy = _signal_energy(np.sum(template**2), np.trace(noise))
        size = np.sqrt(plain_energy / n_cells)

        noise = noise[np.ix_(seen, seen)]
        target = (mean_diagonal(noise) or 1) * np.eye(len(noise))
        precision = np.linalg.inv((1 - _SHRINKAGE) * noise + _SHRINKAGE * target)
        weighted = np.tensordot(precision, template[seen], 1)
        filters = self._delayed(weighted)
        energies = np.vecdot(self._delayed(template[seen]), filters)
        energy = _signal_energy(energies[self._n_lags], np.vdot(precision, noise))
        # Dividing by each delay's norm keeps the peak where the shapes agree best.
        filters *= (size / energy * np.sqrt(energies[self._n_lags] / energies))[:, None]

        gradient = template / plain_energy  # of the logarithm of a match, for a change in T
        gradient[seen] -= weighted / energy
        own = self._parts[subject][:, seen]
        return Matches(
            own.reshape(len(own), -1) @ filters.T,
            filters @ self._everyone[seen].ravel(),
            self._error_along(gradient, weights),
        )

    def _error_along(self, direction: NDArray, weights: NDArray) -> float:
        """The standard error of the weighted mean's product with a map."""
        variance = 0.0
        for own, share in zip(self._parts, _shares(weights), strict=True):
            if share.any():
                products = own.reshape(len(own), -1) @ np.ravel(
                    share[:, None, None, None] * direction
                )
                variance += products.var(ddof=1) / len(own)
        return np.sqrt(variance)

    def _mean(self, weights: NDArray) -> tuple[NDArray, NDArray]:
        """The weighted mean map, and its noise's products over channels."""
        shares = _shares(weights)
        mean = np.einsum("sc,sc...->c...", shares, self._means)
        return mean, np.einsum("sc,scd,sd->cd", shares, self._noises, shares)

    def _delayed(self, template: NDArray) -> NDArray:
        """The template at each of the `lags`, (n_lags, n_cells). It is mirrored at its ends."""
        if not self._sfreq:
            return template.reshape(1, -1)
        width = _UPSAMPLING * (self._shape[-1] - 1) + 1
        steps = np.arange(-self._n_lags, width + self._n_lags)
        fine = self._at(template, steps / (_UPSAMPLING * self._sfreq))
        windows = sliding_window_view(fine, width, axis=-1)[..., ::-1, ::_UPSAMPLING]
        return np.moveaxis(windows, -2, 0).reshape(2 * self._n_lags + 1, -1).copy()

    def _at(self, waveforms: NDArray, times: NDArray) -> NDArray:
        """Interpolate waveforms (..., n_times) at these seconds from their first sample."""
        assert self._sfreq is not None
        finer = Waveform(tuple(times), _UPSAMPLING * self._sfreq)
        values = finer(waveforms.reshape(-1, self._shape[-1]), self._sfreq, 0.0)
        return values.reshape(*waveforms.shape[:-1], -1)


def _shares(weights: NDArray) -> NDArray:
    return weights / weights.sum(axis=0).clip(min=1e-300)


def _signal_energy(energy: float, noise: float) -> float:
    return max(energy - noise, _LEAST_SIGNAL * energy)
