"""Power in frequency bands, from MNE's Welch spectrum."""

import numpy as np
from mne.time_frequency import psd_array_welch
from numpy.typing import ArrayLike, NDArray

from bcimtl.errors import InputError
from bcimtl.signal.checks import as_samples, check_positive

_BATCH_SAMPLES = 250_000  # past 10 MB, MNE takes the signals one by one, which is far slower


def band_power(x: ArrayLike, sfreq: float, bands: ArrayLike, segment: float = 1.0) -> NDArray:
    """The power of x (..., n_times) in each band, as (..., n_bands), in x's units squared.

    `bands` holds (low, high) pairs in Hz; a band includes its low edge but not its high one.
    Welch's segments last `segment` seconds, or the whole signal if shorter, and overlap by half.
    """
    x = as_samples(x)
    check_positive("sfreq", sfreq)
    check_positive("segment", segment)
    low, high = _edges(bands, sfreq)
    n_fft = min(x.shape[-1], max(1, round(segment * sfreq)))
    spacing = sfreq / n_fft
    freqs = np.arange(n_fft // 2 + 1)[:, None] * sfreq / n_fft
    inside = (freqs >= low) & (freqs < high)
    if not inside.any(axis=0).all():
        band = inside.any(axis=0).argmin()
        raise InputError(
            f"The band {low[band]:g}–{high[band]:g} Hz falls between the spectrum's frequencies, "
            f"which are {spacing:g} Hz apart. Widen it, or use longer segments and epochs."
        )
    signals = x.reshape(-1, x.shape[-1])
    power = np.empty((len(signals), len(low)))
    batch = max(1, _BATCH_SAMPLES // x.shape[-1])
    for start in range(0, len(signals), batch):
        rows = slice(start, start + batch)
        psd, _ = psd_array_welch(
            signals[rows], sfreq, n_fft=n_fft, n_overlap=n_fft // 2, verbose="error"
        )
        power[rows] = psd @ inside * spacing
    return power.reshape(*x.shape[:-1], len(low))


def _edges(bands: ArrayLike, sfreq: float) -> tuple[NDArray, NDArray]:
    try:
        low, high = np.array(bands, dtype=float, ndmin=2).T
    except (TypeError, ValueError):
        raise InputError(f"bands must be (low, high) pairs in Hz, not {bands!r}.") from None
    if not np.all((low >= 0) & (low < high) & (high <= sfreq / 2)):
        raise InputError(f"Each band must rise within 0 to {sfreq / 2:g} Hz; got {bands!r}.")
    return low, high
