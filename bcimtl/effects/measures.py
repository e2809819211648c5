"""What is measured of each trial: its waveform, or its power over frequency and time.

A measure fixes its frequencies and times for the whole cohort, whatever each subject's rate is.
It is a few matrix products in single precision, because every fit of a Decoder pays for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idct

from bcimtl.data.trials import Signals
from bcimtl.signal.cosine import cosine_frequencies, fade
from bcimtl.signal.trends import without_trend

MapKind = Literal["waveform", "spectrogram", "spectrum"]

_WAVEFORM_TOP = 40.0  # Hz; a waveform keeps at least these frequencies.
_SAMPLES_A_CYCLE = 2.5
_SPECTROGRAM_WINDOW = 0.5  # s
_SPECTRUM_WINDOW = 2.0  # s
_MOST_TIMES = 16  # of a spectrogram; a longer epoch has more windows in each.
_MOST_FREQUENCIES = 128


@dataclass(frozen=True)
class Waveform:
    """The signal at `times`. It is low-passed only if these are sparser than its samples."""

    times: tuple[float, ...]  # s
    sfreq: float  # Hz
    h_freq: float = np.inf  # Hz, the top of the Decoder's band
    frequencies = (np.nan,)

    def __call__(self, x: NDArray, sfreq: float, tmin: float) -> NDArray:
        """Map signals (n, n_samples) to (n, 1, n_times)."""
        return (x @ _resampling(self, x.shape[1], sfreq, tmin))[:, None]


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
    kind: MapKind, band: tuple[float, float], lines: Sequence[float], parts: Sequence[Signals]
) -> Measure:
    """The measure over the times and frequencies that all `parts` cover.

    `lines` are flicker rates in Hz, which a spectrum holds exactly, as it does their harmonics.
    """
    start = max(part.tmin for part in parts)
    last = min(part.tmin + (part.data.shape[2] - 1) / part.sfreq for part in parts)
    sfreq = min(part.sfreq for part in parts)
    if kind == "waveform":
        rate = sfreq / max(1, int(sfreq / _SAMPLES_A_CYCLE / max(_WAVEFORM_TOP, band[1]) + 1e-6))
        n_times = int((last - start) * rate + 1e-6) + 1
        return Waveform(tuple(start + np.arange(n_times) / rate), rate, band[1])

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


def _cached(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    """Most subjects share their axes, and so their matrices."""
    return lru_cache(maxsize=4)(lambda *axes: function(*axes).astype(np.float32))


@_cached
def _resampling(measure: Waveform, n_samples: int, sfreq: float, tmin: float) -> NDArray:
    """The matrix (n_samples, n_times) that evaluates a signal's cosine series at other times."""
    frequencies, nyquist = cosine_frequencies(n_samples, sfreq), measure.sfreq / 2
    response = np.ones(n_samples)
    if not np.isclose(sfreq, measure.sfreq):
        response = fade(frequencies, 2 * nyquist / _SAMPLES_A_CYCLE, nyquist)
    delays = np.array(measure.times) - tmin + 0.5 / sfreq
    cosines = response[:, None] * np.cos(2 * np.pi * frequencies[:, None] * delays)
    return idct(cosines, axis=0) * 2


@_cached
def _fourier_kernel(frequencies: tuple[float, ...], size: int, sfreq: float) -> NDArray:
    """Tapered cosines and then sines (2 n_frequencies, size), which ignore a linear drift."""
    taper = np.hanning(size + 2)[1:-1]
    angles = 2 * np.pi * np.outer(frequencies, np.arange(size) / sfreq)
    waves = np.vstack([np.cos(angles), np.sin(angles)]) * taper
    return without_trend(waves, 1) * np.sqrt(2 / sfreq / np.sum(taper**2))
