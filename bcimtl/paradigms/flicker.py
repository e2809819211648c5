"""Steady-state responses: the power at each flicker rate and harmonic, against its neighbours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features import CanonicalCorrelations
from bcimtl.features.base import EpochFeatures, Session
from bcimtl.linalg import mean_diagonal, of_eigenvalues, power, times
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.paradigms.base import InterpretableFeatures, Maps, Paradigm, as_numbers, checked_band
from bcimtl.storage import stored

_N_HARMONICS = 4
_MOST_FILTERS = 10
_RIDGE = 1e-6


@stored("paradigms/flicker-reference")
class FlickerReference(NamedTuple):
    """The responses' excess covariance, summed over trials, after whitening by their neighbours."""

    excess: NDArray  # (n_harmonics, n_filters, n_filters)
    n_trials: float


@stored("paradigms/flicker")
@dataclass(frozen=True)
class Flicker(InterpretableFeatures):
    """Each trial is whitened by its own neighbouring frequencies, and then weighted spatially.

    A person's weighting is the same for all rates, so it is learned without labels.
    """

    standardize = "together"

    axes: Signals
    frequencies: NDArray  # (n_rates, n_harmonics) Hz
    highest: float  # Hz; harmonics above it are not used
    filters: NDArray  # (n_channels, n_filters), which whiten the cohort's background
    patterns: NDArray  # the same shape: how each filter's source shows at the scalp
    excess: NDArray  # (n_harmonics, n_filters, n_filters) of one of the cohort's trials
    neighbourhood: float = 8.0  # Hz to each side
    cohort_trials: float = 10  # what the cohort's spatial weighting is worth
    half_saturation: float = 2.0  # times the background's power
    strong: float = 10  # times the background's power; a stronger trial counts no more
    least_shrinkage: float = 1e-3
    least_weight: float = 0.02  # of the strongest direction's
    weakening: float = 0.35  # Features follow the response's power raised to this exponent.
    background: float = 0.3  # the mean feature of a frequency without a response

    @classmethod
    def fit(cls, sessions: Sequence[Session], rates: Sequence[float], highest: float) -> Self:
        """Learn the cohort's spatial filters."""
        axes = sessions[0].signals.axes()
        highest = min(highest, axes.sfreq / 2)
        harmonics = np.arange(1, _N_HARMONICS + 1)
        frequencies = np.outer(rates, harmonics[harmonics * min(rates) <= highest])
        features = cls(axes, frequencies, highest, *np.empty((3, 0)))
        response = background = np.zeros((len(axes.ch_names),) * 2)
        for signals, _ in sessions:
            sizes = np.sqrt(np.einsum("nct,nct->n", signals.data, signals.data)).clip(min=1e-12)
            data = signals.data / sizes[:, None, None]
            peaks, spectrum, neighbours = features._fourier(data, signals.sfreq, frequencies[:, 0])
            response = response + _products(peaks).sum(axis=0) / len(rates)
            background = background + _weighted_products(spectrum, neighbours.mean(axis=0)).sum(
                axis=0
            )
        background = background + _RIDGE * mean_diagonal(background) * np.eye(len(background))
        filters = eigh(response, background)[1][:, -_MOST_FILTERS:]
        patterns = background @ filters / np.sqrt(np.diagonal(background))[:, None]
        return replace(features, filters=filters, patterns=patterns)

    def lesson(
        self, summaries: NDArray, codes: NDArray, n_classes: int, n_sessions: int
    ) -> NDArray:
        """The excess of the session's mean trial."""
        return self._excess(summaries).mean(axis=0)

    def with_lessons(self, lessons: Sequence[NDArray]) -> Self:
        """Learn the cohort's spatial weighting."""
        return replace(self, excess=np.mean(lessons, axis=0))

    @property
    def cohort_reference(self) -> FlickerReference:
        return FlickerReference(self.cohort_trials * self.excess, self.cohort_trials)

    def reduce(self, signals: Signals) -> NDArray:
        """The covariances at each frequency and at its neighbours, whitened by the latter.

        The shape is (n_trials, 2, n_rates, n_harmonics, n_filters, n_filters). Whitening makes the
        second the identity matrix, unless the trial lacks channels or is very short.
        """
        used = self.frequencies <= self.highest
        peaks, spectrum, neighbours = self._fourier(
            self.filters.T @ signals.data, signals.sfreq, self.frequencies[used]
        )
        n_filters = self.filters.shape[1]
        summaries = np.zeros((len(peaks), 2, *used.shape, n_filters, n_filters), dtype=np.float32)
        for index, (rate, harmonic) in enumerate(np.argwhere(used)):
            noise = _weighted_products(spectrum, neighbours[index])
            # Only short epochs have too few neighbours for a covariance of their own.
            share = max(self.least_shrinkage, 1 - np.count_nonzero(neighbours[index]) / n_filters)
            level = mean_diagonal(noise)[:, None, None] + 1e-12
            whitener = power((1 - share) * noise + share * level * np.eye(n_filters), -0.5)
            summaries[:, 0, rate, harmonic] = _products(whitener @ peaks[..., [index]])
            summaries[:, 1, rate, harmonic] = whitener @ noise @ whitener
        return summaries

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: FlickerReference, prior_trials: float
    ) -> tuple[FlickerReference, NDArray]:
        worth = min(start.n_trials, max(prior_trials, self.cohort_trials))
        own = self._excess(summaries)
        total = own.sum(axis=0) + worth / start.n_trials * start.excess
        # A trial that helped to choose its own weighting would look better than later ones.
        return FlickerReference(total, worth + len(own)), self._powers(summaries, total - own)

    def apply_reference(self, summaries: NDArray, reference: FlickerReference) -> NDArray:
        return self._powers(summaries, reference.excess[None])

    def compensate(
        self,
        X: NDArray,
        reference: FlickerReference,
        live: NDArray[np.bool_],
        usual: NDArray[np.bool_],
    ) -> tuple[NDArray, NDArray]:
        """Undo the weakening of the responses, which would read as rest, and believe them less.

        If the live channels keep a share s of the features' excess over the background's value,
        dividing by s restores the classes' means, and leaves s² of the log odds.
        """
        shares, partial = np.ones(len(X)), (usual & ~live).any(axis=1)
        if not partial.any():
            return X, shares
        # Whitening by a few neighbours spreads some excess over all directions; it is no response.
        excess = of_eigenvalues(
            reference.excess.sum(axis=0),
            lambda v: (v - np.quantile(v, 0.4, method="lower") - 0.05 * v.max()).clip(min=1e-12),
        )
        patterns = np.vstack([usual, live[partial]])[:, :, None] * self.patterns
        carried = np.sum(np.linalg.pinv(patterns) @ patterns * excess, axis=(1, 2))
        shares[partial] = (carried[1:] / carried[0]).clip(1e-6, 1)
        return self._restored(X, shares)

    def shortened(self, X: NDArray, fraction: float) -> tuple[NDArray, NDArray]:
        """A response's power over the background's grows in proportion to the trial's length."""
        return self._restored(X, np.full(len(X), fraction))

    def _restored(self, X: NDArray, powers: NDArray) -> tuple[NDArray, NDArray]:
        """As `compensate`, for trials that keep a share (n_trials,) of the response's power."""
        shares = powers**self.weakening
        background = self.background * (self.frequencies <= self.highest).ravel()
        return background + (X - background) / shares[:, None], shares**2

    def describe(self, effects: NDArray, common: NDArray, reference: FlickerReference) -> Maps:
        frequencies = self.frequencies.ravel()
        order = [i for i in np.argsort(frequencies) if frequencies[i] <= self.highest]
        excess = reference.excess[0] / reference.n_trials * len(self.frequencies)
        strength = np.sum(self.patterns @ excess * self.patterns, axis=1)
        return {
            "channel": (np.array(self.axes.ch_names), np.tile(strength, (len(effects), 1))),
            "frequency": (frequencies[order], effects[:, order]),
        }

    def _fourier(
        self, data: NDArray, sfreq: float, frequencies: NDArray
    ) -> tuple[NDArray, NDArray, NDArray]:
        """The coefficients at the frequencies and at all bins, and the neighbours' weights."""
        n_times = data.shape[-1]
        waves = np.exp(-2j * np.pi * np.outer(np.arange(n_times) / sfreq, frequencies))
        distances = np.abs(np.fft.rfftfreq(n_times, 1 / sfreq) - frequencies[:, None])
        spacing = sfreq / n_times
        near = (distances > 1.4 * spacing) & (distances < max(self.neighbourhood, 6 * spacing))
        weights = near / near.sum(axis=1, keepdims=True).clip(min=1)
        return times(data, waves.view(float)).view(complex), np.fft.rfft(data), weights

    def _excess(self, summaries: NDArray) -> NDArray:
        """Each trial's covariance beyond the background's, (n_trials, n_harmonics, n, n)."""
        responses, noises = summaries.astype(float).swapaxes(0, 1)
        # No single trial may decide the weighting.
        sizes = np.maximum(1, mean_diagonal(responses) / self.strong)
        return np.mean((responses - noises) / sizes[..., None, None], axis=1)

    def _powers(self, summaries: NDArray, excess: NDArray) -> NDArray:
        """Weighted powers over the background's, squashed so that classes have like spreads."""
        weighting = of_eigenvalues(
            excess,
            lambda v: (
                v.clip(min=0) + self.least_weight * np.abs(v).max(axis=-1, keepdims=True) + 1e-9
            ),
        )
        responses, noises = np.einsum("nkrhij,nhij->knrh", summaries.astype(float), weighting)
        squashed = responses / (responses + self.half_saturation * noises).clip(min=1e-300)
        return squashed.reshape(len(summaries), -1)


class SteadyState(Paradigm):
    """Steady-state visual evoked potentials, with a flicker rate for each target."""

    name = "ssvep"
    baseline = "fbcca"
    default_band = (2.0, 45.0)
    description = (
        "Its features were the powers at each flicker rate and its harmonics, relative to the "
        "neighbouring frequencies and spatially weighted for each session."
    )
    pattern_meaning = "the response's power in excess of the background's, on a linear scale"
    pattern_label = "flicker"
    effect_map = "spectrum"
    stimulus_settings = ("frequencies",)

    @classmethod
    def from_settings(cls, band: Any, stimuli: Mapping[str, Any]) -> Self:
        given = stimuli["frequencies"]
        rates = tuple(sorted(set(as_numbers(given))))
        if not rates or rates[0] <= 0:
            raise InputError(f"frequencies must list the flicker rates in Hz, not {given!r}.")
        if band is None:  # The default band holds every second harmonic.
            low, high = cls.default_band
            return cls((min(low, rates[0]), max(high, 2 * rates[-1])), rates)
        low, high = checked_band(band)
        if rates[0] < low or rates[-1] > high:
            raise InputError(f"band, {band!r}, must hold all the frequencies.")
        return cls((low, high), rates)

    def fit_features(self, sessions: Sequence[Session]) -> Flicker:
        return Flicker.fit(sessions, self.frequencies, self.band[1])

    def default_model(self, features: Flicker) -> MultitaskDiscriminant:
        return MultitaskDiscriminant(len(features.frequencies), standardize=features.standardize)

    def control_features(self) -> list[EpochFeatures]:
        return [CanonicalCorrelations(list(self.frequencies))]


def _products(coefficients: NDArray) -> NDArray:
    """The real part of z zᴴ, for each trial's Fourier coefficients z (n_trials, n, n_bins)."""
    parts = np.ascontiguousarray(coefficients).view(float)
    return parts @ parts.mT


def _weighted_products(spectrum: NDArray, weights: NDArray) -> NDArray:
    return _products(spectrum[..., weights > 0] * np.sqrt(weights[weights > 0]))
