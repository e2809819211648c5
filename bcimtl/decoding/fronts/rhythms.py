"""Rhythms that wax and wane: spatial covariances, with a view for each band and time window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Maps, OwnFront, Session
from bcimtl.decoding.preparation import cosine_frequencies, fade
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.discriminant.matrices import (
    mean_diagonal,
    of_eigenvalues,
    power,
    to_matrices,
    to_vectors,
)
from bcimtl.models.discriminant.sample import Sample
from bcimtl.models.discriminant.structure import sketch, strongest_sources

_BANDS_PER_OCTAVE = 2
_WINDOW = 0.75  # seconds
_MOST_WINDOWS = 6
_MOST_COMPONENTS = 64
_MOST_SOURCES = 12
_RIDGE = 0.05  # of the usual channel's power, so that whitening does not amplify sensor noise
_FLOOR = 0.3  # of the reference, under the logarithm: a short window has nearly empty directions
_EMPTY = 1e-6
_SMOOTHNESS = 3.0  # bands and windows


class Reference(NamedTuple):
    """A session's mean covariances, and its features' centre as seen from the cohort's."""

    covariances: NDArray  # (n_bands, n_components, n_components)
    offset: NDArray | None  # (n_features,); None for the cohort's own


@dataclass(frozen=True)
class Rhythms(OwnFront):
    """Each covariance is whitened by the session's mean in its band, and its logarithm taken."""

    axes: Signals
    edges: NDArray  # (n_bands + 1,) Hz
    n_windows: int
    components: NDArray  # (n_channels, n_components), orthonormal
    mean: NDArray  # (n_bands, n_components, n_components), the cohort's reference
    sources: NDArray  # (n_components, n_sources), orthonormal, after whitening

    @classmethod
    def fit(cls, sessions: Sequence[Session], band: tuple[float, float]) -> Self:
        """Learn the cohort's reference and, if channels are many, where its effects lie."""
        axes = sessions[0].signals.axes()
        n_bands = max(1, round(_BANDS_PER_OCTAVE * np.log2(band[1] / band[0])))
        n_windows = int(np.clip(round(axes.data.shape[2] / axes.sfreq / _WINDOW), 1, _MOST_WINDOWS))
        components = _principal_components(sessions)
        identity = np.eye(components.shape[1])
        start = np.tile(identity, (n_bands, 1, 1))
        front = cls(axes, np.geomspace(*band, n_bands + 1), n_windows, components, start, identity)

        means, sketches, rng = [], [], np.random.default_rng(0)
        n_classes = max(each.codes.max() for each in sessions) + 1
        for signals, codes in sessions:
            summaries = front.reduce(signals)
            mean, _ = _mean(summaries, start, 0)
            means.append(of_eigenvalues(mean / mean_diagonal(mean).mean(), np.log))
            if len(identity) > _MOST_SOURCES:
                whitened = front._whitened(summaries, mean)
                # As a logarithm would, but for each view's total power only.
                whitened /= (mean_diagonal(whitened)[..., None, None] + _FLOOR) / (1 + _FLOOR)
                views = to_vectors(whitened).reshape(len(codes), n_bands * n_windows, -1)
                sketches.append(sketch(Sample(views, codes, np.zeros_like(codes)), n_classes, rng))
        front = replace(front, mean=of_eigenvalues(np.mean(means, axis=0), np.exp))
        if any(each.error for each in sketches):
            return replace(front, sources=strongest_sources(sketches, _MOST_SOURCES, rng))
        return replace(front, sources=identity[:, :_MOST_SOURCES])

    @property
    def unseen(self) -> Reference:
        return Reference(self.mean, None)

    def default_model(self) -> MultitaskDiscriminant:
        views = (len(self.edges) - 1, self.n_windows)
        return MultitaskDiscriminant(
            views, symmetric=True, smoothness=_SMOOTHNESS, standardize="together"
        )

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances as vectors, (n_trials, n_bands, n_windows, n_pairs)."""
        coefficients = dct(self.components.T @ signals.data)
        frequencies = cosine_frequencies(signals.data.shape[2], signals.sfreq)
        # Neighbouring bands overlap and their powers add up, so no rhythm falls on an edge.
        reach = np.sqrt(self.edges[1] / self.edges[0])
        below = [fade(frequencies, edge / reach, edge * reach) ** 2 for edge in self.edges[1:-1]]
        bands = []
        for lower, upper in pairwise([0 * frequencies, *below, 1]):
            filtered = idct(coefficients * np.sqrt(upper - lower))
            windows = np.array_split(filtered, self.n_windows, axis=-1)
            bands.append([to_vectors(x @ x.mT / x.shape[-1]).astype(np.float32) for x in windows])
        return np.moveaxis(np.array(bands), 2, 0)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Reference, trust: float
    ) -> tuple[Reference, NDArray]:
        covariances, weights = _mean(summaries, start.covariances, trust)
        own = self.transform(summaries, Reference(covariances, np.zeros(1)))
        # With this offset, sessions' centres are comparable, and the model can shrink them.
        offset = weights @ (self.transform(summaries, self.unseen) - own)
        return Reference(covariances, offset), own + offset

    def transform(self, summaries: NDArray, reference: Reference) -> NDArray:
        whitened = self._whitened(summaries, reference.covariances)
        if reference.offset is None:  # nothing is known of the person's amplitude
            whitened /= mean_diagonal(whitened).mean(axis=(1, 2))[:, None, None, None, None]
        logs = of_eigenvalues(whitened, lambda values: np.log(values.clip(min=0) + _FLOOR))
        features = to_vectors(logs).reshape(len(summaries), -1)
        return features if reference.offset is None else features + reference.offset

    def describe(self, effects: NDArray, common: NDArray, reference: Reference) -> Maps:
        effects, common = self._decibels(effects), self._decibels(common)
        band, window = np.unravel_index(np.sum(common**2, axis=(0, 3)).argmax(), common.shape[1:3])
        channel = np.sum(common[:, band, window] ** 2, axis=0).argmax()
        duration = self.axes.data.shape[2] / self.axes.sfreq
        times = self.axes.tmin + (np.arange(self.n_windows) + 0.5) * duration / self.n_windows
        return {
            "channel": (np.array(self.axes.ch_names), effects[:, band, window]),
            "frequency": (
                np.sqrt(self.edges[1:] * self.edges[:-1]),
                effects[:, :, window, channel],
            ),
            "time": (times, effects[:, band, :, channel]),
        }

    def _whitened(self, summaries: NDArray, reference: NDArray) -> NDArray:
        """The sources' covariances, (n_trials, n_bands, n_windows, n_sources, n_sources)."""
        filters = (power(reference, -0.5) @ self.sources)[:, None]
        return filters.mT @ _filled(to_matrices(summaries), reference) @ filters

    def _decibels(self, effects: NDArray) -> NDArray:
        """The change of power at the scalp, (n_classes, n_bands, n_windows, n_channels)."""
        changes = to_matrices(effects.reshape(len(effects), len(self.mean), self.n_windows, -1))
        root = (self.components @ power(self.mean, 0.5))[:, None]
        mixing = root @ self.sources
        relative = np.sum(mixing @ changes * mixing, axis=-1) / np.sum(root**2, axis=-1)
        return 10 / np.log(10) * (1 + _FLOOR) * relative


def _principal_components(sessions: Sequence[Session]) -> NDArray:
    n_channels = len(sessions[0].signals.ch_names)
    if n_channels <= _MOST_COMPONENTS:
        return np.eye(n_channels)
    total = np.zeros((n_channels, n_channels))
    for signals, _ in sessions:
        sizes = np.linalg.norm(signals.data, axis=(1, 2), keepdims=True).clip(min=1e-12)
        total += np.tensordot(signals.data / sizes, signals.data / sizes, ((0, 2), (0, 2)))
    return np.linalg.eigh(total)[1][:, -_MOST_COMPONENTS:]


def _filled(covariances: NDArray, reference: NDArray) -> NDArray:
    """Covariances (n_trials, n_bands, n_windows, n, n), as usual where a trial has no signal.

    A missing channel or a removed component would otherwise read as a strong desynchronisation.
    """
    values, vectors = np.linalg.eigh(covariances.sum(axis=(1, 2)))
    empty = values <= _EMPTY * np.median(values[:, -3:], axis=1, keepdims=True)
    for trial in np.flatnonzero(empty.any(axis=1)):
        null = vectors[trial][:, empty[trial]]
        cross = reference @ null
        usual = cross @ np.linalg.solve(null.T @ cross, cross.mT)
        n_live = len(null) - null.shape[1]
        levels = np.einsum("bij,bwji->bw", np.linalg.inv(reference), covariances[trial])
        covariances[trial] += (levels / n_live if n_live else 1 + levels)[..., None, None] * usual[
            :, None
        ]
    return covariances


def _mean(summaries: NDArray, start: NDArray, trust: float) -> tuple[NDArray, NDArray]:
    """The mean covariances (n_bands, n, n), hardly moved by artefacts, and the trials' shares."""
    trials = _filled(to_matrices(summaries.mean(axis=2, keepdims=True, dtype=float)), start)[
        :, :, 0
    ]
    mean = start
    for _ in range(3):
        levels = np.einsum("bij,nbji->n", np.linalg.inv(mean), trials)
        # The lower of two trials is the likelier to be clean.
        usual = np.quantile(levels, 0.5, method="lower")
        weights = np.minimum(1, 2 * usual / levels) ** 2
        own = np.tensordot(weights / weights.sum(), trials, 1)
        scale = np.median(np.einsum("bii->bi", own) / np.einsum("bii->bi", start))
        mean = (weights.sum() * own + trust * scale * start) / (weights.sum() + trust)
        ridge = (
            _RIDGE * np.median(np.einsum("bii->bi", mean), axis=1)
            + _EMPTY * mean_diagonal(mean).mean()
        )
        mean = mean + ridge[:, None, None] * np.eye(mean.shape[-1])
    return mean, weights / weights.sum()
