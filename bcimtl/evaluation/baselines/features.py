"""What the baselines take in place of a study's features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bcimtl.data import Signals
from bcimtl.features import EpochFeatures, XdawnCovariances
from bcimtl.features.covariance import (
    Bands,
    band_covariances,
    band_passed,
    shrunk_covariances,
    tangent_origin,
    unitless,
)
from bcimtl.features.waveforms import decimated
from bcimtl.linalg import power

FLOOR = 1e-10  # This share of the subject's mean power keeps a flat trial's matrix invertible.
_HALF_BAND = 1.0  # The filter around a flicker rate reaches this many Hz to each side.
_ORDER = 4


class _Unflattened(EpochFeatures):
    """Inputs that keep an axis of channels, and are not one row a trial."""

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """The channels, along the second axis."""
        return ch_names


class WholeEpochs(_Unflattened):
    """The epochs as they are, for a model that makes its own features."""

    def reduce(self, signals: Signals) -> NDArray:
        """The samples, (n_trials, n_channels, n_times)."""
        return signals.data

    def _reference(self, reduced: NDArray) -> None:
        return None

    def _recentre(self, reduced: NDArray, reference: None) -> NDArray:
        return reduced


class DecimatedEpochs(WholeEpochs):
    """Each epoch's means over bins of 1/`rate` s, for a model that aligns subjects itself."""

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def reduce(self, signals: Signals) -> NDArray:
        """The means, (n_trials, n_channels, n_bins)."""
        return decimated(signals, self.rate)


class ScaledEpochs(WholeEpochs):
    """Decimated epochs of one amplitude, so that a few blinks do not make up a mean response."""

    def reduce(self, signals: Signals) -> NDArray:
        """The same summaries as `XdawnCovariances` has, (n_trials, n_channels, n_bins)."""
        return XdawnCovariances().reduce(signals)


class PlainCovariances(WholeEpochs):
    """OAS covariances, for a model that aligns subjects itself.

    With `frequencies`, the channels are filtered around each of these flicker rates, and stacked.
    """

    def __init__(self, frequencies: Sequence[float] = ()) -> None:
        self.frequencies = frequencies

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances (n_trials, n, n), where n counts each channel once for every rate."""
        bands = [(rate - _HALF_BAND, rate + _HALF_BAND) for rate in self.frequencies]
        stacked = [band_passed(signals, band, _ORDER) for band in bands] or [signals.data]
        return shrunk_covariances(np.concatenate(stacked, axis=1))


class Covariances(_Unflattened):
    """OAS covariances, in units of the subject's mean power."""

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_channels, n_channels)."""
        return shrunk_covariances(signals.data)

    def _reference(self, reduced: NDArray) -> float:
        return float(np.diagonal(reduced, axis1=1, axis2=2).mean()) or 1.0

    def _recentre(self, reduced: NDArray, reference: float) -> NDArray:
        return reduced / reference + FLOOR * np.eye(reduced.shape[-1])


class RecentredCovariances(_Unflattened):
    """Each band's OAS covariances, whitened by the subject's Riemannian mean.

    Without `bands` there is one, of the epochs as they are.
    """

    def __init__(self, bands: Bands | None = None) -> None:
        self.bands = bands

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_bands, n_channels, n_channels)."""
        if self.bands is None:
            return shrunk_covariances(signals.data)[:, None]
        return band_covariances(signals, self.bands, _ORDER)

    def _reference(self, reduced: NDArray) -> list[tuple[float, NDArray]]:
        return [tangent_origin(band) for band in reduced.swapaxes(0, 1)]

    def _recentre(self, reduced: NDArray, reference: list[tuple[float, NDArray]]) -> NDArray:
        levels, means = map(np.array, zip(*reference, strict=True))
        whiteners = power(means, -0.5)
        return whiteners @ unitless(reduced / levels[:, None, None], 1) @ whiteners


class InSampleXdawn(XdawnCovariances):
    """xDAWN as usual pipelines have it: the model learns from the trials that made the filters."""

    training_features = EpochFeatures.training_features
