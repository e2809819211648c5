"""Steady-state responses: the power at each flicker rate and harmonic, against its neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Maps, OwnFront, Session
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.discriminant.matrices import mean_diagonal, of_eigenvalues, power

_N_HARMONICS = 4
_NEIGHBOURHOOD = 8.0  # Hz to each side
_MOST_FILTERS = 10
_COHORT_TRIALS = 10  # what the cohort's spatial weighting is worth
_HALF_SATURATION = 2.0  # times the background's power
_STRONG = 10  # times the background's power
_RIDGE = 1e-6
_LEAST_SHRINKAGE = 1e-3
_LEAST_WEIGHT = 0.02  # of the strongest direction's


class Reference(NamedTuple):
    """The responses' excess covariance, summed over trials, after whitening by their neighbours."""

    excess: NDArray  # (n_harmonics, n_filters, n_filters)
    n_trials: float


@dataclass(frozen=True)
class Flicker(OwnFront):
    """Each trial is whitened by its own neighbouring frequencies, and then weighted spatially.

    A person's weighting is the same for all rates, so it is learned without labels.
    """

    axes: Signals
    frequencies: NDArray  # (n_rates, n_harmonics) Hz
    highest: float  # Hz; harmonics above it are not used
    filters: NDArray  # (n_channels, n_filters), which whiten the cohort's background
    patterns: NDArray  # the same shape: how each filter's source shows at the scalp
    excess: NDArray  # (n_harmonics, n_filters, n_filters) of one of the cohort's trials

    @classmethod
    def fit(cls, sessions: Sequence[Session], rates: Sequence[float], highest: float) -> Self:
        """Learn the cohort's spatial filters and weighting."""
        axes = sessions[0].signals.axes()
        harmonics = np.arange(1, _N_HARMONICS + 1)
        frequencies = np.outer(rates, harmonics[harmonics * min(rates) <= highest])
        response = background = np.zeros((len(axes.ch_names),) * 2)
        for signals, _ in sessions:
            data = signals.data / np.linalg.norm(signals.data, axis=(1, 2), keepdims=True).clip(
                min=1e-12
            )
            peaks, spectrum, neighbours = _fourier(data, signals.sfreq, frequencies[:, 0])
            response = response + _products(peaks / np.sqrt(len(rates)))
            background = background + _products(spectrum * np.sqrt(neighbours.mean(axis=0)))
        background = background + _RIDGE * mean_diagonal(background) * np.eye(len(background))
        filters = eigh(response, background)[1][:, -_MOST_FILTERS:]
        patterns = background @ filters / np.sqrt(np.diagonal(background))[:, None]
        front = cls(axes, frequencies, highest, filters, patterns, np.empty(0))
        means = [_excess(front.reduce(signals)).mean(axis=0) for signals, _ in sessions]
        return replace(front, excess=np.mean(means, axis=0))

    @property
    def unseen(self) -> Reference:
        return Reference(_COHORT_TRIALS * self.excess, _COHORT_TRIALS)

    def default_model(self) -> MultitaskDiscriminant:
        return MultitaskDiscriminant(len(self.frequencies), standardize="together")

    def reduce(self, signals: Signals) -> NDArray:
        """The covariance at each frequency and around it, once whitened by the latter.

        The shape is (n_trials, 2, n_rates, n_harmonics, n_filters, n_filters). What is around is
        the identity, unless the trial lacks channels or is very short.
        """
        used = self.frequencies <= self.highest
        peaks, spectrum, neighbours = _fourier(
            self.filters.T @ signals.data, signals.sfreq, self.frequencies[used]
        )
        n_filters, n_neighbours = self.filters.shape[1], 2 * np.count_nonzero(neighbours, axis=1)
        # Only short epochs have too few neighbours for a covariance of their own.
        share = (1 - n_neighbours / (2 * n_filters)).clip(min=_LEAST_SHRINKAGE)[:, None, None]
        summaries = np.zeros((len(peaks), 2, *used.shape, n_filters, n_filters), dtype=np.float32)
        for summary, peak, bins in zip(summaries, peaks, spectrum, strict=True):
            noise = ((neighbours[:, None] * bins) @ bins.conj().T).real
            level = mean_diagonal(noise)[:, None, None] + 1e-12
            whitener = power((1 - share) * noise + share * level * np.eye(n_filters), -0.5)
            response = (peak.T[:, :, None] * peak.T[:, None].conj()).real
            summary[:, used] = whitener @ np.array([response, noise]) @ whitener
        return summaries

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Reference, trust: float
    ) -> tuple[Reference, NDArray]:
        worth = min(start.n_trials, max(trust, _COHORT_TRIALS))
        own = _excess(summaries)
        total = own.sum(axis=0) + worth / start.n_trials * start.excess
        # A trial that helped to choose its own weighting would look better than later ones.
        return Reference(total, worth + len(own)), _powers(summaries, total - own)

    def transform(self, summaries: NDArray, reference: Reference) -> NDArray:
        return _powers(summaries, reference.excess[None])

    def tempered(self, probabilities: NDArray, live: NDArray[np.bool_]) -> NDArray:
        """Log odds shrink with the response's amplitude that the live channels can carry.

        These features are ratios, which filling in a channel does not draw towards the mean.
        """
        if live.all():
            return probabilities
        excess = of_eigenvalues(self.excess.sum(axis=0), lambda values: values.clip(min=1e-12))
        patterns = live[:, :, None] * self.patterns
        shares = np.sum(np.linalg.pinv(patterns) @ patterns * excess, axis=(1, 2)) / excess.trace()
        powers = probabilities ** np.sqrt(shares.clip(0, 1))[:, None]
        return powers / powers.sum(axis=1, keepdims=True)

    def describe(self, effects: NDArray, common: NDArray, reference: Reference) -> Maps:
        frequencies = self.frequencies.ravel()
        order = [i for i in np.argsort(frequencies) if frequencies[i] <= self.highest]
        excess = reference.excess[0] / reference.n_trials * len(self.frequencies)
        strength = np.sum(self.patterns @ excess * self.patterns, axis=1)
        return {
            "channel": (np.array(self.axes.ch_names), np.tile(strength, (len(effects), 1))),
            "frequency": (frequencies[order], effects[:, order]),
        }


def _fourier(data: NDArray, sfreq: float, frequencies: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """The coefficients at the frequencies and at all bins, and each one's weights over the bins."""
    n_times = data.shape[-1]
    waves = np.exp(-2j * np.pi * np.outer(np.arange(n_times) / sfreq, frequencies))
    distances = np.abs(np.fft.rfftfreq(n_times, 1 / sfreq) - frequencies[:, None])
    spacing = sfreq / n_times
    near = (distances > 1.4 * spacing) & (distances < max(_NEIGHBOURHOOD, 6 * spacing))
    weights = near / near.sum(axis=1, keepdims=True).clip(min=1)
    return data @ waves.real + 1j * (data @ waves.imag), np.fft.rfft(data), weights


def _products(coefficients: NDArray) -> NDArray:
    return np.tensordot(coefficients, coefficients.conj(), ((0, 2), (0, 2))).real


def _excess(summaries: NDArray) -> NDArray:
    """Each trial's covariance beyond the background's, (n_trials, n_harmonics, n, n)."""
    responses, noises = summaries.astype(float).swapaxes(0, 1)
    # No single trial may decide the weighting.
    sizes = np.maximum(1, mean_diagonal(responses) / _STRONG)
    return np.mean((responses - noises) / sizes[..., None, None], axis=1)


def _powers(summaries: NDArray, excess: NDArray) -> NDArray:
    """Weighted powers over the background's, squashed so that classes have like spreads."""
    weighting = of_eigenvalues(
        excess,
        lambda v: v.clip(min=0) + _LEAST_WEIGHT * np.abs(v).max(axis=-1, keepdims=True) + 1e-9,
    )
    responses, noises = np.sum(summaries * weighting[:, None, None], axis=(-2, -1)).swapaxes(0, 1)
    squashed = responses / (responses + _HALF_SATURATION * noises).clip(min=1e-300)
    return squashed.reshape(len(summaries), -1)
