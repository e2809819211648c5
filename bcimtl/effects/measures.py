"""What is measured of each trial: its waveform, or its power over frequency and time.

A measure fixes its frequencies and times for the whole cohort, whatever each subject's rate is.
It is a few matrix products in single precision, because every fit of a Decoder pays for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.signal.trends import without_trend

MapKind = Literal["waveform", "spectrogram", "spectrum"]

_WAVEFORM_TOP = 40.0  # Hz; a waveform keeps at least these frequencies.
_SAMPLES_A_CYCLE = 2.5
_LOBES = 8  # of the interpolating sinc, on each side
_BLOCK = 128  # times
_SPECTROGRAM_WINDOW = 0.5  # s
_SPECTRUM_WINDOW = 2.0  # s
_MOST_TIMES = 16  # of a spectrogram; a longer epoch has more windows in each.
_MOST_FREQUENCIES = 128


@dataclass(frozen=True)
class Waveform:
    """The signal at `times`. It is low-passed only if these are sparser than its samples.

    If the stimulus repeats, the signal is averaged over its cycles.
    """

    times: tuple[float, ...]  # s
    sfreq: float  # Hz
    h_freq: float = np.inf  # Hz, the top of the Decoder's band
    delays: tuple[float, ...] = (0.0,)  # s, of each cycle
    frequencies = (np.nan,)

    def __call__(self, x: NDArray, sfreq: float, tmin: float) -> NDArray:
        """Map signals (n, n_samples) to (n, 1, n_times)."""
        found = np.zeros((len(x), len(self.times)), np.float32)
        for samples, times, weights in _resampling(self, x.shape[1], sfreq, tmin):
            found[:, times] += x[:, samples] @ weights
        return found[:, None]


@dataclass(frozen=True)
class Power:
    """Power density in dB, from Hann windows that overlap by about half.

    Each time is the mean of `pooled` consecutive windows, and the next one begins `hop` windows
    later. The logarithm is taken of each trial, since that of a mean over trials has a bias which
    depends on their number, and so would differ between a rare class and a frequent one.
    """

    frequencies: tuple[float, ...]  # Hz
    starts: tuple[float, ...]  # s, of each window
    length: float  # s
    pooled: int
    hop: int

    @property
    def times(self) -> tuple[float, ...]:
        """The middle of each group of windows, or NaN if there is only one."""
        middles = self._pooling @ self.starts + self.length / 2
        return tuple(middles) if len(middles) > 1 else (np.nan,)

    @property
    def _pooling(self) -> NDArray:
        windows = np.arange(len(self.starts))
        lags = windows - windows[: len(windows) - self.pooled + 1 : self.hop, None]
        return ((lags >= 0) & (lags < self.pooled)) / self.pooled

    def __call__(self, x: NDArray, sfreq: float, tmin: float) -> NDArray:
        """Map signals (n, n_samples) to (n, n_frequencies, n_times)."""
        size = min(x.shape[1], round(self.length * sfreq))
        firsts = np.rint((np.array(self.starts) - tmin) * sfreq).astype(int)
        kernel = _fourier_kernel(self.frequencies, size, sfreq)
        powers = np.empty((len(firsts), len(self.frequencies), len(x)), np.float32)
        for power, first in zip(powers, firsts.clip(0, x.shape[1] - size), strict=True):
            squares = kernel @ x[:, first : first + size].T
            np.square(squares, out=squares)
            np.add(squares[: len(power)], squares[len(power) :], out=power)
        pooled = np.tensordot(self._pooling.astype(np.float32), powers, 1)
        return 10 * np.log10(pooled.clip(min=np.finfo(np.float32).tiny)).T


Measure = Waveform | Power


def plan_measure(
    kind: MapKind,
    band: tuple[float, float],
    lines: Sequence[float],
    parts: Sequence[Signals],
    period: float | None = None,
) -> Measure:
    """The measure over the times and frequencies that all `parts` cover.

    `lines` are flicker rates in Hz, which a spectrum holds exactly, as it does their harmonics.
    `period` is the time in seconds after which a waveform's stimulus repeats.
    """
    start = max(part.tmin for part in parts)
    last = min(part.tmin + (part.data.shape[2] - 1) / part.sfreq for part in parts)
    sfreq = min(part.sfreq for part in parts)
    if kind == "waveform":
        return _plan_waveform(start, last, sfreq, band[1], period)

    duration = last - start + 1 / sfreq
    if kind == "spectrum":
        length = min(duration, _SPECTRUM_WINDOW)
        step = 0.5 if length > 1.5 else 1.0
    else:
        wanted = _SPECTROGRAM_WINDOW * (1 if band[0] >= 4 else 2)
        length, step = min(duration, wanted), 1 / wanted
    frequencies = _frequencies(band, step, lines, sfreq / 2)
    n_windows = round(2 * (duration - length) / length) + 1
    # Whole half windows give round times, and are used unless they leave much of the epoch out.
    spare = duration - length - (n_windows - 1) * length / 2
    stride = length / 2 if abs(spare) < 2 / sfreq else (duration - length) / max(1, n_windows - 1)
    starts = tuple(start + stride * np.arange(n_windows))
    hop = -(-max(1, n_windows - 1) // _MOST_TIMES)
    pooled = n_windows if kind == "spectrum" else min(n_windows, hop + 1)
    return Power(frequencies, starts, length, pooled, hop)


def _plan_waveform(
    start: float, last: float, sfreq: float, h_freq: float, period: float | None
) -> Waveform:
    """Every so many samples, as few as hold the Decoder's band and an ERP's frequencies."""
    rate = sfreq / max(1, int(sfreq / _SAMPLES_A_CYCLE / max(_WAVEFORM_TOP, h_freq) + 1e-6))
    times = start + np.arange(int((last - start) * rate + 1e-6) + 1) / rate
    if period is None or last - period <= max(start, 0):
        return Waveform(tuple(times), rate, h_freq)
    times = times[times > -1e-9]
    times = times[times < times[0] + period - 1e-9]
    n_cycles = int((last - times[-1]) / period + 1e-6) + 1
    return Waveform(tuple(times), rate, h_freq, tuple(period * np.arange(n_cycles)))


def _frequencies(
    band: tuple[float, float], step: float, lines: Sequence[float], nyquist: float
) -> tuple[float, ...]:
    """Multiples of `step` in the band. Each line and harmonic replaces the nearest of them."""
    top = min(band[1], nyquist - step / 2)
    step *= max(1, np.ceil((top - band[0]) / step / _MOST_FREQUENCIES))
    grid = step * np.arange(max(1, np.ceil(band[0] / step)), top // step + 1)
    exact = np.outer(lines, (1, 2, 3)).ravel().round(6)
    exact = exact[exact <= top]
    is_free = (np.abs(grid[:, None] - exact) >= step / 2).all(axis=1)
    return tuple(np.union1d(grid[is_free], exact)) or ((band[0] + top) / 2,)


@lru_cache(maxsize=4)
def _resampling(
    measure: Waveform, n_samples: int, sfreq: float, tmin: float
) -> list[tuple[slice, slice, NDArray]]:
    """Lanczos interpolation with mirrored edges, as blocks of (samples, times, weights).

    Blocks keep the cost in proportion to the epoch's length.
    """
    width = max(1, sfreq / measure.sfreq)
    reach, blocks = int(np.ceil(_LOBES * width)), []
    for delay, first in product(measure.delays, range(0, len(measure.times), _BLOCK)):
        times = slice(first, first + _BLOCK)
        centres = (np.array(measure.times[times]) + delay - tmin) * sfreq
        taps = np.rint(centres).astype(int) + np.arange(-reach, reach + 1)[:, None]
        lags = (taps - centres) / width
        kernel = np.sinc(lags) * np.sinc(lags / _LOBES) * (np.abs(lags) < _LOBES)
        taps = np.minimum(taps % (2 * n_samples), (-1 - taps) % (2 * n_samples))
        weights = np.zeros((np.ptp(taps) + 1, len(centres)), np.float32)
        kernel /= kernel.sum(axis=0) * len(measure.delays)
        np.add.at(weights, (taps - taps.min(), np.arange(len(centres))), kernel)
        blocks.append((slice(taps.min(), taps.max() + 1), times, weights))
    return blocks


@lru_cache(maxsize=4)
def _fourier_kernel(frequencies: tuple[float, ...], size: int, sfreq: float) -> NDArray:
    """Tapered cosines and then sines (2 n_frequencies, size), which ignore a linear drift."""
    taper = np.hanning(size + 2)[1:-1]
    angles = 2 * np.pi * np.outer(frequencies, np.arange(size) / sfreq)
    waves = np.vstack([np.cos(angles), np.sin(angles)]) * taper
    return (without_trend(waves, 1) * np.sqrt(2 / sfreq / np.sum(taper**2))).astype(np.float32)
