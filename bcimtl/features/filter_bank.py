"""Spatial covariances in several frequency bands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, sosfiltfilt

from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features.base import EpochFeatures
from bcimtl.features.covariance import shrunk_covariances
from bcimtl.features.sites import without_mean
from bcimtl.features.tangent import pair_names, tangent_origin, tangent_vectors

Bands = Sequence[tuple[float, float]]
_ORDER = 4


class FilterBank(EpochFeatures):
    """The features of `TangentSpace` for each (low, high) band in Hz, side by side.

    Each epoch is filtered alone, forwards and backwards, by a fourth-order Butterworth filter.
    Arrays need `sfreq`.
    """

    standardize = "together"

    def __init__(
        self, bands: Bands = ((8, 13), (13, 20), (20, 30)), *, sfreq: float | None = None
    ) -> None:
        self.bands = bands
        self.sfreq = sfreq

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_bands, n_channels, n_channels)."""
        return band_covariances(signals, self.bands)

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """Each band's channel pairs in turn."""
        return [
            f"{pair} {band}" for band in band_names(self.bands) for pair in pair_names(ch_names)
        ]

    def _reference(self, reduced: NDArray) -> list[Any]:
        return [tangent_origin(covs) for covs in reduced.swapaxes(0, 1)]

    def _recentre(self, reduced: NDArray, reference: list[Any]) -> NDArray:
        return np.hstack(list(map(tangent_vectors, reduced.swapaxes(0, 1), reference)))


def band_covariances(signals: Signals, bands: Bands) -> NDArray:
    """OAS covariances (n_trials, n_bands, n_channels, n_channels)."""
    data, covs = without_mean(signals.data), []
    for low, high in _checked(bands):
        if not 0 < low < high < signals.sfreq / 2:
            raise InputError(
                f"Band [{low:g}, {high:g}] must rise within 0 to {signals.sfreq / 2:g} Hz."
            )
        sections = butter(_ORDER, (low, high), "bandpass", fs=signals.sfreq, output="sos")
        padding = min(round(signals.sfreq), data.shape[2] - 1)
        covs.append(shrunk_covariances(sosfiltfilt(sections, data, padlen=padding)))
    return np.stack(covs, axis=1)


def band_names(bands: Bands) -> list[str]:
    """Such as `8-13 Hz`."""
    return [f"{low:g}-{high:g} Hz" for low, high in _checked(bands)]


def _checked(bands: Any) -> NDArray:
    try:
        edges = np.array(bands, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.shape[1:] != (2,):
        raise InputError(f"bands must list [low, high] pairs in Hz, not {bands!r}.")
    return edges
