"""Rhythms that wax and wane: spatial covariances, with a view for each band and time window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct
from scipy.linalg.lapack import dpotrf

from bcimtl.data.trials import Signals
from bcimtl.features import FilterBank
from bcimtl.features.base import EpochFeatures, Restriction, Session
from bcimtl.linalg import (
    floored_logarithm,
    lower_median,
    mean_diagonal,
    median,
    of_eigenvalues,
    power,
    to_matrices,
    to_vectors,
)
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.discriminant.basis import Sketch, sketch, strongest_sources
from bcimtl.models.discriminant.statistics import Sample
from bcimtl.paradigms.base import InterpretableFeatures, Maps, Paradigm, checked_band
from bcimtl.signal.cosine import cosine_frequencies, fade
from bcimtl.storage import stored

_BANDS_PER_OCTAVE = 2
_WINDOW = 0.75  # seconds
_MOST_WINDOWS = 6
_MOST_COMPONENTS = 64
_MOST_SOURCES = 12
_SMOOTHNESS = 3.0  # bands and windows


@stored("paradigms/rhythms-reference")
class RhythmsReference(NamedTuple):
    """A session's mean covariances, and its features' centre as seen from the cohort's."""

    covariances: NDArray  # (n_bands, n_components, n_components)
    offset: NDArray | None  # (n_features,); None for the cohort's own


@stored("paradigms/rhythms")
@dataclass(frozen=True)
class Rhythms(InterpretableFeatures):
    """Each covariance is whitened by the session's mean in its band, and its logarithm taken.

    For a window's covariance C, the session's mean M and the cohort's sources S, the features are
    the upper triangle of log(Sᵀ M^-½ C M^-½ S + floor I).
    """

    standardize = "together"

    axes: Signals
    edges: NDArray  # (n_bands + 1,) Hz
    n_windows: int
    components: NDArray  # (n_channels, n_components), orthonormal
    mean: NDArray  # (n_bands, n_components, n_components), the cohort's reference
    sources: NDArray  # (n_components, n_sources), orthonormal, after whitening
    floor: float = 0.3  # under the logarithm, for a short window's nearly empty directions
    ridge: float = 0.05  # of the usual channel's power, so that whitening spares sensor noise
    empty: float = 1e-6  # of the strong directions' power, below which a direction has no signal
    flattening: float = 0.35  # how much larger changes are among few sources; an empirical value
    offset_trials: float = 12  # the most that a session's offset is measured on

    @classmethod
    def plan(cls, sessions: Sequence[Session], band: tuple[float, float]) -> Self:
        """Choose the bands, the windows and, of very many channels, the main components."""
        axes = sessions[0].signals.axes()
        band = band[0], min(band[1], axes.sfreq / 2)
        n_bands = max(1, round(_BANDS_PER_OCTAVE * np.log2(band[1] / band[0])))
        n_windows = int(np.clip(round(axes.data.shape[2] / axes.sfreq / _WINDOW), 1, _MOST_WINDOWS))
        components = _principal_components(sessions, len(axes.ch_names))
        identity = np.eye(components.shape[1])
        start = np.tile(identity, (n_bands, 1, 1))
        edges = np.geomspace(*band, n_bands + 1)
        return cls(axes, edges, n_windows, components, start, identity[:, :_MOST_SOURCES])

    def lesson(
        self, summaries: NDArray, codes: NDArray, n_classes: int, n_sessions: int
    ) -> tuple[NDArray, Sketch | None]:
        """The logarithm of the session's mean and, if sources must be chosen, its class effects."""
        mean, _ = self._mean(summaries, self.mean, 0)
        logarithm = of_eigenvalues(mean / mean_diagonal(mean).mean(), np.log)
        if len(self.sources) <= _MOST_SOURCES:
            return logarithm, None
        # A sketch has single precision anyway.
        whitener = power(mean, -0.5)[:, None].astype(np.float32)
        whitened = whitener @ self._filled(to_matrices(summaries), mean) @ whitener
        # Dividing by each view's power tames artefacts, more cheaply than a logarithm.
        levels = (mean_diagonal(whitened)[..., None] + self.floor) / (1 + self.floor)
        views = (to_vectors(whitened) / levels).reshape(len(codes), -1, summaries.shape[-1])
        sample = Sample(views, codes, np.zeros_like(codes))
        return logarithm, sketch(sample, n_classes, np.random.default_rng(0), n_sessions)

    def with_lessons(self, lessons: Sequence[tuple[NDArray, Sketch | None]]) -> Self:
        """Learn the cohort's reference and, if channels are many, where its effects lie."""
        mean = of_eigenvalues(np.mean([logarithm for logarithm, _ in lessons], axis=0), np.exp)
        sources = self.sources
        if sketches := [each for _, each in lessons if each and each.error]:
            sources = strongest_sources(sketches, _MOST_SOURCES, np.random.default_rng(0))
        return replace(self, mean=mean, sources=sources)

    @property
    def cohort_reference(self) -> RhythmsReference:
        return RhythmsReference(self.mean, None)

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances as vectors, (n_trials, n_bands, n_windows, n_pairs)."""
        coefficients, responses = dct(self.components.T @ signals.data), self._responses(signals)
        n_trials, n, _ = coefficients.shape
        shape = n_trials, len(responses), self.n_windows, n * (n + 1) // 2
        summaries = np.empty(shape, dtype=np.float32)
        for band, response in enumerate(responses):
            for window, x in enumerate(_windows(coefficients * response, self.n_windows)):
                summaries[:, band, window] = to_vectors(x @ x.mT) / x.shape[-1]
        return summaries

    def extract(self, signals: Signals, reference: RhythmsReference) -> NDArray:
        """The same features, without the covariances of all channels, which are slow to form."""
        x, covariances = self.components.T @ signals.data, reference.covariances
        whiteners, n_components = power(covariances, -0.5), x.shape[1]
        coefficients, nulls, whitened = dct(x), self._null_spaces(x @ x.mT), []
        bands = zip(whiteners, covariances @ whiteners, self._responses(signals), strict=True)
        for whitener, root, response in bands:
            windows = _windows(self.sources.T @ whitener @ coefficients * response, self.n_windows)
            own = np.stack([_covariances(each) for each in windows], axis=1)
            # As in `_filled`, where the reference is now the identity.
            for trials, null in nulls:
                white = (whitener @ coefficients[trials]).astype(np.float32)
                windows = _windows(white * response.astype(np.float32), self.n_windows)
                totals = np.transpose([np.vecdot(x, x).sum(axis=1) / x.shape[2] for x in windows])
                cross = root @ null
                seen = self.sources.T @ cross
                usual = seen @ np.linalg.solve(cross.mT @ cross, seen.mT)
                n_live = n_components - null.shape[2]
                levels = totals / n_live if n_live else 1 + totals
                own[trials] += levels[..., None, None] * usual[:, None]
            whitened.append(own)
        return self._logarithms(np.stack(whitened, axis=1), reference)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: RhythmsReference, prior_trials: float
    ) -> tuple[RhythmsReference, NDArray]:
        covariances, weights = self._mean(summaries, start.covariances, prior_trials)
        own = self.apply_reference(summaries, RhythmsReference(covariances, np.zeros(1)))
        # With this offset, sessions' centres are comparable, and the model can shrink them.
        # It is much the same in all trials, and logarithms are slow, so a few trials measure it.
        n_some = int(min(len(own), self.offset_trials))
        some = np.arange(n_some) * len(own) // n_some
        shifts = self.apply_reference(summaries[some], self.cohort_reference) - own[some]
        offset = np.average(shifts, axis=0, weights=weights[some])
        return RhythmsReference(covariances, offset), own + offset

    def apply_reference(self, summaries: NDArray, reference: RhythmsReference) -> NDArray:
        return self._logarithms(self._whitened(summaries, reference.covariances), reference)

    def _logarithms(self, whitened: NDArray, reference: RhythmsReference) -> NDArray:
        if reference.offset is None:  # Nothing is known of the person's amplitude.
            whitened /= mean_diagonal(whitened).mean(axis=(1, 2))[:, None, None, None, None]
        features = to_vectors(floored_logarithm(whitened, self.floor)).reshape(len(whitened), -1)
        return features if reference.offset is None else features + reference.offset

    def restricted(self, picks: NDArray[np.intp], mean: NDArray) -> Restriction:
        """If L picks the channels, they see the whitened space through Q = (L M Lᵀ)^-½ L M^½.

        So a change T among the sources S is R T Rᵀ among the new sources S', with R = S'ᵀ Q S.
        What the old sources leave of the new ones is noise.
        """
        picked = self.components[picks]
        components = np.linalg.svd(picked, full_matrices=False)[0]
        if len(picks) == components.shape[1]:
            components = np.eye(len(picks))
        seen = components.T @ picked
        means = seen @ self.mean @ seen.T
        means += self.empty * mean_diagonal(means).mean() * np.eye(len(seen))
        overlap = np.mean(power(means, -0.5) @ seen @ power(self.mean, 0.5), axis=0) @ self.sources
        sources = np.linalg.svd(overlap, full_matrices=False)[0]
        overlap, (n_new, n_old) = sources.T @ overlap, (sources.shape[1], self.sources.shape[1])
        units = to_matrices(np.eye(n_old * (n_old + 1) // 2))
        mixing = to_vectors(overlap @ units @ overlap.T).T

        # The mean logarithm of a short window's covariance falls short in proportion to its size.
        views, ideal = mean.reshape(-1, len(units)), np.log(1 + self.floor)
        levels = mean_diagonal(to_matrices(views))[:, None]
        new_levels = ideal + (levels - ideal) * (n_new + 1) / (n_old + 1)
        views = (views - levels * to_vectors(np.eye(n_old))) @ mixing.T
        # The logarithm also flattens a small matrix less, so its changes are larger.
        slope = 1 + self.flattening * (n_old - n_new) / (n_old + 1)
        axes = self.axes.pick([self.axes.ch_names[i] for i in picks])
        return Restriction(
            replace(self, axes=axes, components=components, mean=means, sources=sources),
            slope * mixing,
            slope**2 * (np.eye(len(mixing)) - mixing @ mixing.T),
            np.ravel(views + new_levels * to_vectors(np.eye(n_new))),
            lambda summaries: to_vectors(
                seen @ to_matrices(summaries.astype(float)) @ seen.T
            ).astype(np.float32),
        )

    def describe(self, effects: NDArray, common: NDArray, reference: RhythmsReference) -> Maps:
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

    def _responses(self, signals: Signals) -> list[NDArray]:
        """Each band's gain at the frequencies of the cosine transform."""
        frequencies = cosine_frequencies(signals.data.shape[2], signals.sfreq)
        # Neighbouring bands overlap and their powers add up, so no rhythm falls on an edge.
        reach = np.sqrt(self.edges[1] / self.edges[0])
        below = [fade(frequencies, edge / reach, edge * reach) ** 2 for edge in self.edges[1:-1]]
        return [np.sqrt(upper - lower) for lower, upper in pairwise([0 * frequencies, *below, 1])]

    def _null_spaces(self, covariances: NDArray) -> list[tuple[NDArray, NDArray]]:
        """The trials whose covariances (n, n) have empty directions, grouped by their number.

        A group has its trials' indices, and their directions (n_trials, n, n_empty).
        """
        identity = np.eye(covariances.shape[1])
        lowered = covariances - self.empty * covariances.trace(0, 1, 2)[:, None, None] * identity
        # A Cholesky factorisation clears most trials, ten times as fast as their eigenvalues.
        fails = [dpotrf(each.T, clean=False, overwrite_a=True)[1] for each in lowered]
        if not any(fails):
            return []
        trials = np.flatnonzero(fails)
        values, vectors = np.linalg.eigh(covariances[trials])
        counts = np.sum(values <= self.empty * median(values[:, -3:].T)[:, None], axis=1)
        return [(trials[counts == k], vectors[counts == k, :, :k]) for k in set(counts) - {0}]

    def _whitened(self, summaries: NDArray, reference: NDArray) -> NDArray:
        """The sources' covariances, (n_trials, n_bands, n_windows, n_sources, n_sources)."""
        filters = (power(reference, -0.5) @ self.sources)[:, None]
        return filters.mT @ self._filled(to_matrices(summaries.astype(float)), reference) @ filters

    def _decibels(self, effects: NDArray) -> NDArray:
        """The change of power at the scalp, (n_classes, n_bands, n_windows, n_channels)."""
        changes = to_matrices(effects.reshape(len(effects), len(self.mean), self.n_windows, -1))
        root = (self.components @ power(self.mean, 0.5))[:, None]
        mixing = root @ self.sources
        relative = np.sum(mixing @ changes * mixing, axis=-1) / np.sum(root**2, axis=-1)
        return 10 / np.log(10) * (1 + self.floor) * relative

    def _filled(self, covariances: NDArray, reference: NDArray) -> NDArray:
        """Fill the empty directions of covariances (n_trials, n_bands, n_windows, n, n).

        They get the reference's power at the trial's level. A missing channel or a removed
        component would otherwise read as a strong desynchronisation.
        """
        for trials, null in self._null_spaces(covariances.sum(axis=(1, 2), dtype=float)):
            cross = reference @ null[:, None]
            usual = cross @ np.linalg.solve(null.mT[:, None] @ cross, cross.mT)
            n_live = null.shape[1] - null.shape[2]
            totals = np.einsum("bij,tbwij->tbw", np.linalg.inv(reference), covariances[trials])
            levels = totals / n_live if n_live else 1 + totals
            covariances[trials] += levels[..., None, None] * usual[:, :, None]
        return covariances

    def _mean(
        self, summaries: NDArray, start: NDArray, prior_trials: float
    ) -> tuple[NDArray, NDArray]:
        """A robust mean (n_bands, n, n), shrunk towards `start`, and each trial's share in it."""
        trials = self._filled(
            to_matrices(summaries.mean(axis=2, keepdims=True, dtype=float)), start
        )[:, :, 0]
        mean, rows = start, trials.reshape(len(trials), -1)
        for _ in range(3):
            levels = rows @ np.linalg.inv(mean).ravel()
            # The lower of two trials is the likelier to be clean.
            usual = lower_median(levels)
            weights = np.minimum(1, 2 * usual / levels) ** 2
            own = (weights / weights.sum() @ rows).reshape(start.shape)
            scale = median(np.ravel(np.einsum("bii->bi", own) / np.einsum("bii->bi", start)))
            mean = (weights.sum() * own + prior_trials * scale * start) / (
                weights.sum() + prior_trials
            )
            ridge = (
                self.ridge * median(np.einsum("bii->ib", mean))
                + self.empty * mean_diagonal(mean).mean()
            )
            mean = mean + ridge[:, None, None] * np.eye(mean.shape[-1])
        return mean, weights / weights.sum()


class MotorImagery(Paradigm):
    """Imagined or real movements, which weaken the mu and beta rhythms."""

    name = "motor-imagery"
    baseline = "recentred-pooling"
    # Slower waves would decode the eyes, and faster ones the muscles.
    default_band = (8.0, 30.0)
    description = (
        "Its features were logarithms of spatial covariances in half-octave bands and windows of "
        f"about {_WINDOW:g} s, whitened by each session's mean."
    )
    pattern_meaning = "how each class differs from the mean of the classes where that peaks, in dB"

    @classmethod
    def from_settings(cls, band: Any, stimuli: Mapping[str, Any]) -> Self:
        return cls(cls.default_band if band is None else checked_band(band, from_zero=False))

    def fit_features(self, sessions: Sequence[Session]) -> Rhythms:
        return Rhythms.plan(sessions, self.band)

    def default_model(self, features: Rhythms) -> MultitaskDiscriminant:
        views = (len(features.edges) - 1, features.n_windows)
        return MultitaskDiscriminant(
            views, symmetric=True, smoothness=_SMOOTHNESS, standardize=features.standardize
        )

    def control_features(self) -> list[EpochFeatures]:
        return [FilterBank([self.band])]


class MentalTask(MotorImagery):
    """Tasks such as arithmetic or mental rotation, which also change the theta rhythm."""

    name = "mental-task"
    default_band = (4.0, 30.0)


def _windows(coefficients: NDArray, n_windows: int) -> list[NDArray]:
    """The signal (..., n_times) of these cosine coefficients, in consecutive windows."""
    return np.array_split(idct(coefficients, overwrite_x=True), n_windows, axis=-1)


def _covariances(x: NDArray) -> NDArray:
    return x @ x.mT / x.shape[-1]


def _principal_components(sessions: Sequence[Session], n_channels: int) -> NDArray:
    if n_channels <= _MOST_COMPONENTS:
        return np.eye(n_channels)
    total = np.zeros((n_channels, n_channels))
    for signals, _ in sessions:
        sizes = np.linalg.norm(signals.data, axis=(1, 2), keepdims=True).clip(min=1e-12)
        total += np.tensordot(signals.data / sizes, signals.data / sizes, ((0, 2), (0, 2)))
    return np.linalg.eigh(total)[1][:, -_MOST_COMPONENTS:]
