"""Event-related potentials: the waveform itself, with one view for each time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from bcimtl.data.trials import Signals
from bcimtl.features import Waveforms
from bcimtl.features.base import EpochFeatures, Restriction, Session
from bcimtl.linalg import gram, lower_median, mean_diagonal, median, times
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.paradigms.base import InterpretableFeatures, Maps, Paradigm
from bcimtl.storage import stored

_COMPONENT = 0.05  # seconds over which a waveform stays alike
_MAX_LATENCY = 0.125  # seconds by which a person, or their amplifier, may be early or late


@stored("paradigms/evoked-reference")
class EvokedReference(NamedTuple):
    """A session's usual amplitude, and how its channels covary in that unit."""

    amplitude: float | None  # None: each trial's own
    precision: NDArray  # (n_channels, n_channels), the inverse covariance


@stored("paradigms/evoked")
@dataclass(frozen=True)
class Evoked(InterpretableFeatures):
    """Waveforms that are damped trial by trial, and aligned to the cohort session by session.

    For a trial X (n_times, n_channels), the session's precision P and the cohort's P₀, the
    features are

        ((1 − s) I + s X P Xᵀ / n_times)⁻¹ X A        A = (P P₀⁻¹)^½

    The first factor is that of a matrix Student-t's score. It damps a trial along those mixtures
    of channels in which it is unusually large, so a blink or a loose electrode loses its weight
    and the rest of the trial keeps its own. A gives the session the cohort's covariance, since
    Aᵀ P⁻¹ A = P₀⁻¹. This is Euclidean alignment (He and Wu 2020), but to the cohort and not to the
    identity, so someone without calibration simply has A = I.
    """

    standardize = "together"

    axes: Signals
    precision: NDArray  # the cohort's
    own_share: float  # s, the share of a trial's own covariance in its noise
    alignment_power: float = 0.5  # the exponent in A
    # A session's covariance is shrunk towards the cohort's, or in older models towards white noise.
    start_weight: float = 1  # a factor on the trials that the cohort or an earlier session is worth
    white_samples: float = 0  # the samples that white noise is worth, for each channel
    ridge: float = 1e-3

    @classmethod
    def plan(cls, axes: Signals) -> Self:
        """Features that know no cohort yet, and take its channels to be white."""
        return cls(axes, np.eye(len(axes.ch_names)), _own_share(len(axes.ch_names)))

    def lesson(
        self, summaries: NDArray, codes: NDArray, n_classes: int, n_sessions: int
    ) -> NDArray:
        """The session's covariance between channels."""
        return np.linalg.inv(self._reference(summaries, self.cohort_reference, 1).precision)

    def with_lessons(self, lessons: Sequence[NDArray]) -> Self:
        """Learn how the cohort's channels covary, with every session counting alike."""
        levels = mean_diagonal(covariances := np.array(lessons))
        shape = np.mean(covariances / levels[:, None, None], axis=0)
        return replace(self, precision=np.linalg.inv(median(levels) * shape))

    @property
    def cohort_reference(self) -> EvokedReference:
        return EvokedReference(None, self.precision)

    def reduce(self, signals: Signals) -> NDArray:
        return signals.data.mT.astype(np.float32, order="C")

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: EvokedReference, prior_trials: float
    ) -> tuple[EvokedReference, NDArray]:
        is_better_known = start.amplitude is not None and prior_trials > len(summaries)
        reference = start if is_better_known else self._reference(summaries, start, prior_trials)
        return reference, self.apply_reference(summaries, reference)

    def apply_reference(self, summaries: NDArray, reference: EvokedReference) -> NDArray:
        X = summaries.astype(float)
        X /= reference.amplitude or _amplitudes(X)[:, None, None]
        (_, n_times, n_channels), share = X.shape, self.own_share
        scaled = times(X, reference.precision * share / n_times)
        if n_times <= n_channels:
            damped = np.linalg.solve((1 - share) * np.eye(n_times) + scaled @ X.mT, X)
        else:  # The push-through identity gives a smaller system.
            damped = X @ np.linalg.inv((1 - share) * np.eye(n_channels) + scaled.mT @ X)
        return times(damped, self._alignment(reference)).reshape(len(X), -1)

    def restricted(self, picks: NDArray[np.intp], mean: NDArray) -> Restriction:
        mixing = np.eye(len(self.axes.ch_names))[picks]
        axes = self.axes.pick([self.axes.ch_names[i] for i in picks])
        precision = np.linalg.inv(mixing @ np.linalg.inv(self.precision) @ mixing.T)
        return Restriction(
            replace(self, axes=axes, precision=precision, own_share=_own_share(len(picks))),
            mixing,
            np.zeros((len(picks), len(picks))),
            mean.reshape(-1, mixing.shape[1])[:, picks].ravel(),
            lambda summaries: summaries[..., picks],
        )

    def describe(self, effects: NDArray, common: NDArray, reference: EvokedReference) -> Maps:
        _, n_channels, n_times = self.axes.data.shape
        effects, common = (each.reshape(-1, n_times, n_channels) for each in (effects, common))
        effects = effects @ np.linalg.inv(self._alignment(reference))
        time, channel = np.unravel_index(np.sum(common**2, axis=0).argmax(), common.shape[1:])
        waves = effects[..., channel]
        return {
            "channel": (np.array(self.axes.ch_names), effects[:, time]),
            "frequency": (
                np.fft.rfftfreq(n_times, 1 / self.axes.sfreq),
                2 * np.abs(np.fft.rfft(waves, norm="forward")),
            ),
            "time": (self.axes.tmin + np.arange(n_times) / self.axes.sfreq, waves),
        }

    def _alignment(self, reference: EvokedReference) -> NDArray:
        """The matrix A, (n_channels, n_channels)."""
        ratios, vectors = eigh(reference.precision, self.precision)
        return self.precision @ (vectors * ratios**self.alignment_power) @ vectors.T

    def _reference(
        self, summaries: NDArray, start: EvokedReference, prior_trials: float
    ) -> EvokedReference:
        """Learn from n trials (n, n_times, n_channels), and a start that is worth m trials.

            P⁻¹ = (n S + m l P_start⁻¹) / (n + m) + ridge        l = tr(S P_start) / n_channels

        The start gives only its shape, since the trials tell their level l well. In their
        covariance S, trials that are larger than the median count only as much as it does.
        """
        X = summaries.astype(float)
        amplitude = lower_median(_amplitudes(X))
        X /= amplitude
        n_trials, n_times, n_channels = X.shape
        n_samples, n_white = n_trials * n_times, self.white_samples * n_channels
        share = n_trials / (n_trials + self.start_weight * prior_trials)
        ridge = (self.ridge + n_white / (n_white + n_samples)) * np.eye(n_channels)
        precision, shape = np.eye(n_channels), np.linalg.inv(start.precision)
        for _ in range(3):
            levels = np.einsum("ntc,ntc->n", times(X, precision), X).clip(min=1e-12)
            weights = np.minimum(1, lower_median(levels) / levels)
            covariance = gram(np.sqrt(weights)[:, None, None] * X) / n_samples
            level = np.vdot(covariance, start.precision) / n_channels
            precision = np.linalg.inv(share * covariance + (1 - share) * level * shape + ridge)
        return EvokedReference(amplitude, precision)


class EvokedPotentials(Paradigm):
    """Responses that are locked to an event, such as the P300."""

    name = "erp"
    baseline = "xdawn-pooling"
    default_band = (0.0, 12.0)
    effect_map = "waveform"
    description = (
        "Its features were the waveforms, damped where a trial was unusually large, and aligned "
        "so that each session's channels covaried as the cohort's did."
    )
    pattern_meaning = (
        "how each class differs from the mean of the classes where that peaks, in units of the "
        "EEG's usual amplitude"
    )

    def fit_features(self, sessions: Sequence[Session]) -> Evoked:
        return Evoked.plan(sessions[0].signals.axes())

    def default_model(self, features: Evoked) -> MultitaskDiscriminant:
        n_times, sfreq = features.axes.data.shape[2], features.axes.sfreq
        return MultitaskDiscriminant(
            n_times,
            smoothness=_COMPONENT * sfreq,
            max_shift=min(_MAX_LATENCY * sfreq, n_times / 4),
            standardize=features.standardize,
        )

    def control_features(self) -> list[EpochFeatures]:
        return [Waveforms()]


def _own_share(n_channels: int) -> float:
    """X P Xᵀ grows with the number of channels, and a usual trial should not be damped for it."""
    return 1 / (1 + max(n_channels, 4))


def _amplitudes(X: NDArray) -> NDArray:
    """The RMS of each trial's median channel."""
    amplitudes = median(X.std(axis=1).T)
    return np.where(amplitudes > 0, amplitudes, 1)
