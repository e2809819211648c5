"""The regressors of each class, in the cosine transform of a trial of any length."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.fft import dct

from bcimtl.linalg import gram
from bcimtl.models.response.stimuli import Stimuli
from bcimtl.storage import stored

_KEPT_ENERGY = 0.995  # of the lagged events, in the basis that the computations use
_SHORTEST_WINDOW = 2.0  # seconds of the stimuli from which that basis is found


@stored("response/window")
class Window(NamedTuple):
    """Which of the design's samples a trial covers."""

    n_times: int
    first: int = 0


class Regressors(NamedTuple):
    """A column is one cosine coefficient of a trial; only those in the band are kept."""

    kept: NDArray[np.bool_]  # (n_times,)
    frequencies: NDArray  # (n_columns,) Hz
    shared: NDArray  # Φ (n_classes, n_columns, n_basis), the lagged events
    own: NDArray  # Ψ (n_classes, n_columns, 2 n_harmonics), each target's sines and cosines


@stored("response/design")
@dataclass(frozen=True, eq=False)
class StimulusDesign:
    """The stimuli, the trials' axes, and the lags at which events have a response.

    A waveform is (n_events, n_lags). The stimuli excite only some combinations of its values, so
    computations use its coordinates in `basis`.
    """

    stimuli: Stimuli
    sfreq: float  # Hz
    tmin: float  # seconds from the stimulus's start to the first sample
    band: tuple[float, float]  # Hz
    channel_weights: NDArray  # (n_channels,) how likely each is to hold the response
    lags: NDArray  # (n_lags,) seconds, a sample apart
    basis: NDArray  # (n_events, n_lags, n_basis), orthonormal
    energies: NDArray  # (n_basis,) the mean square of each coordinate's regressor
    atom_width: float = 0.03  # seconds, the SD of a Gabor atom's envelope
    atom_spacing: tuple[float, float] = (0.05, 6.0)  # seconds and Hz

    @classmethod
    def plan(
        cls,
        stimuli: Stimuli,
        sfreq: float,
        tmin: float,
        n_times: int,
        band: tuple[float, float],
        channel_weights: NDArray,
    ) -> Self:
        """Find the basis. Lags start before 0, as filters and late markers move a response."""
        lags = np.arange(round(-0.04 * sfreq), round(0.4 * sfreq)) / sfreq
        design = cls(stimuli, sfreq, tmin, band, channel_weights, lags, np.empty(0), np.empty(0))
        lagged = design._lagged(max(n_times, round(_SHORTEST_WINDOW * sfreq)))
        lagged = (lagged - lagged.mean(axis=1, keepdims=True)).reshape(*lagged.shape[:2], -1)
        values, vectors = np.linalg.eigh(gram(lagged) / np.prod(lagged.shape[:2]))
        kept = np.cumsum(values) > (1 - _KEPT_ENERGY) * values.sum()
        basis = vectors[:, kept].reshape(-1, len(lags), kept.sum())
        return replace(design, basis=np.ascontiguousarray(basis), energies=values[kept])

    @property
    def atom_grid(self) -> tuple[NDArray, NDArray]:
        """The lags (s) and frequencies (Hz) on which the atoms are centred."""
        seconds, hertz = self.atom_spacing
        return np.arange(0, self.lags[-1], seconds), np.arange(hertz / 2, self.sfreq / 2, hertz)

    def coordinates(self, waveforms: NDArray) -> NDArray:
        """Write waveforms (..., n_events, n_lags) in the basis, (..., n_basis)."""
        return np.tensordot(waveforms, self.basis, 2)

    def delayed(self, waveforms: NDArray, seconds: float) -> NDArray:
        """Waveforms (..., n_lags) that come later by any fraction of a sample."""
        n = len(self.lags)
        taps = np.sinc(np.arange(1 - n, n) - seconds * self.sfreq)
        return waveforms @ taps[n - 1 + np.arange(n) - np.arange(n)[:, None]]

    def _lagged(self, n_times: int, first: int = 0) -> NDArray:
        """The events before each sample from `first` on, (n_classes, n_times, n_events, n_lags)."""
        samples = first + np.arange(n_times + len(self.lags) - 1)
        times = self.tmin - self.lags[-1] + samples / self.sfreq
        events = self.stimuli.events(times, self.sfreq)
        return sliding_window_view(events, len(self.lags), axis=1)[..., ::-1]


@lru_cache(maxsize=24)  # A replay that stops early decodes each trial at many lengths.
def regressors(design: StimulusDesign, n_times: int, first: int = 0) -> Regressors:
    """The regressors of trials of this length that begin at the design's sample `first`."""
    frequencies = np.arange(n_times) * design.sfreq / (2 * n_times)
    kept = (frequencies > design.band[0]) & (frequencies <= design.band[1])
    shared = np.array([design.coordinates(each) for each in design._lagged(n_times, first)])
    times = design.tmin + (first + np.arange(n_times)) / design.sfreq
    waves = design.stimuli.harmonics(times, design.sfreq)
    own = np.ascontiguousarray(waves).view(float)
    shared, own = (dct(each, axis=1, norm="ortho").compress(kept, 1) for each in (shared, own))
    return Regressors(kept, frequencies[kept], shared, own)


@lru_cache(maxsize=4)
def atoms(design: StimulusDesign) -> tuple[NDArray, NDArray]:
    """Gabor atoms, from which a waveform's prior covariance is built.

    The first array, (n_lags, n_centres, n_frequencies, 2), holds a cosine and a sine at each point
    of the grid. The second holds their coordinates, (n_basis, n_events, n_centres, ...).
    """
    centres, frequencies = design.atom_grid
    lags = design.lags[:, None, None]
    envelopes = np.exp(-0.5 * ((lags - centres[:, None]) / design.atom_width) ** 2)
    waves = envelopes * np.exp(2j * np.pi * frequencies * lags)
    waves = np.stack([waves.real, waves.imag], axis=-1)
    return waves, np.einsum("elk,lcfp->kecfp", design.basis, waves, order="C", optimize=True)
