"""Event-related potentials: the waveform itself, with one view for each time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Maps, OwnFront, Session
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.discriminant.matrices import of_eigenvalues

_COMPONENT = 0.05  # seconds over which a waveform stays alike
_MAX_LATENCY = 0.125  # seconds by which a person, or their amplifier, may be early or late
_OWN_SHARE = 0.2  # of a trial's own covariance in its noise; the rest is the session's
_RIDGE = 1e-3


class Reference(NamedTuple):
    """A session's usual amplitude, and how its channels covary in that unit."""

    amplitude: float | None  # None: each trial's own
    precision: NDArray  # (n_channels, n_channels), the inverse covariance


@dataclass(frozen=True)
class Evoked(OwnFront):
    """Each trial is damped along those mixtures of channels in which it is unusually large.

    A blink or a loose electrode thus loses its weight, and the rest of the trial keeps its own.
    """

    axes: Signals
    precision: NDArray  # the cohort's

    @classmethod
    def fit(cls, sessions: Sequence[Session]) -> Self:
        """Learn how the cohort's channels covary."""
        axes = sessions[0].signals.axes()
        logs = [of_eigenvalues(_reference(s.signals.data.mT).precision, np.log) for s in sessions]
        return cls(axes, of_eigenvalues(np.mean(logs, axis=0), np.exp))

    @property
    def unseen(self) -> Reference:
        return Reference(None, self.precision)

    def default_model(self) -> MultitaskDiscriminant:
        n_times = self.axes.data.shape[2]
        max_shift = min(_MAX_LATENCY * self.axes.sfreq, n_times / 4)
        return MultitaskDiscriminant(
            n_times,
            smoothness=_COMPONENT * self.axes.sfreq,
            max_shift=max_shift,
            standardize="together",
        )

    def reduce(self, signals: Signals) -> NDArray:
        return signals.data.mT.astype(np.float32)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Reference, trust: float
    ) -> tuple[Reference, NDArray]:
        reference = _reference(summaries.astype(float))
        if start.amplitude is not None and trust > len(summaries):  # the earlier is better known
            reference = start
        return reference, self.transform(summaries, reference)

    def transform(self, summaries: NDArray, reference: Reference) -> NDArray:
        X = summaries.astype(float)
        X /= reference.amplitude or _amplitudes(X)[:, None, None]
        n_times = X.shape[1]
        own = X @ reference.precision @ X.mT / n_times
        damped = np.linalg.solve((1 - _OWN_SHARE) * np.eye(n_times) + _OWN_SHARE * own, X)
        return damped.reshape(len(X), -1)

    def describe(self, effects: NDArray, common: NDArray, reference: Reference) -> Maps:
        _, n_channels, n_times = self.axes.data.shape
        effects, common = (each.reshape(-1, n_times, n_channels) for each in (effects, common))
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


def _amplitudes(X: NDArray) -> NDArray:
    """The RMS of each trial's median channel."""
    amplitudes = np.median(X.std(axis=1), axis=1)
    return np.where(amplitudes > 0, amplitudes, 1)


def _reference(X: NDArray) -> Reference:
    """Of trials (n_trials, n_times, n_channels), with large ones weighted down."""
    amplitude = float(np.quantile(_amplitudes(X), 0.5, method="lower"))
    X, precision = X / amplitude, np.eye(X.shape[2])
    n_samples = len(X) * X.shape[1]
    share = _RIDGE + len(precision) / (len(precision) + n_samples)
    for _ in range(3):
        levels = np.sum(X @ precision * X, axis=(1, 2)).clip(min=1e-12)
        weights = np.minimum(1, np.quantile(levels, 0.5, method="lower") / levels)
        covariance = np.tensordot(weights[:, None, None] * X, X, ((0, 1), (0, 1))) / n_samples
        precision = np.linalg.inv(covariance + share * np.eye(len(precision)))
    return Reference(amplitude, precision)
