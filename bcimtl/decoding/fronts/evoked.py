"""Event-related potentials: the waveform itself, with one view for each time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Maps, OwnFront
from bcimtl.models.discriminant import MultitaskDiscriminant

_MAX_LATENCY = 0.125  # seconds by which a person, or their amplifier, may be early or late


@dataclass(frozen=True)
class Evoked(OwnFront):
    """The reference is a session's usual amplitude; the model learns the rest of its noise."""

    axes: Signals

    @property
    def unseen(self) -> None:
        return None

    def default_model(self) -> MultitaskDiscriminant:
        n_times = self.axes.data.shape[2]
        max_shift = min(_MAX_LATENCY * self.axes.sfreq, n_times / 4)
        return MultitaskDiscriminant(n_times, max_shift=max_shift, standardize="together")

    def reduce(self, signals: Signals) -> NDArray:
        return signals.data.mT.astype(np.float32)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: float | None, trust: float
    ) -> tuple[float, NDArray]:
        amplitude = float(np.median(_amplitudes(summaries)))
        return amplitude, self.transform(summaries, amplitude)

    def transform(self, summaries: NDArray, reference: float | None) -> NDArray:
        amplitudes = _amplitudes(summaries)[:, None] if reference is None else reference
        return summaries.reshape(len(summaries), -1).astype(float) / amplitudes

    def describe(self, effects: NDArray, common: NDArray, reference: float | None) -> Maps:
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


def _amplitudes(summaries: NDArray) -> NDArray:
    amplitudes = np.median(summaries.std(axis=1, dtype=float), axis=1)
    return np.where(amplitudes > 0, amplitudes, 1)
