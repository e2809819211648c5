"""Resampling and filtering, and how far they spread a sample's influence."""

from dataclasses import dataclass

import mne
from numpy.typing import NDArray

from bcimtl.data.epoching import filter_reach
from bcimtl.errors import InputError

_RESAMPLING_REACH = 11  # samples at the lower rate: SciPy's polyphase filter takes 10 each way


@dataclass(frozen=True)
class Filtering:
    """From samples at the `recorded` rate to a passband at `sfreq`, all in Hz."""

    recorded: float
    sfreq: float
    l_freq: float | None = None
    h_freq: float | None = None

    def __post_init__(self) -> None:
        highest, rate = self.h_freq or self.l_freq, min(self.sfreq, self.recorded)
        if highest and highest >= rate / 2:
            raise InputError(
                f"A filter edge at {highest:g} Hz needs a sampling rate above {2 * highest:g} Hz, "
                f"not {rate:g}."
            )

    @property
    def reach(self) -> float:
        """Seconds to each side."""
        reach = _RESAMPLING_REACH / min(self.sfreq, self.recorded) if self._resamples else 0.0
        if self.l_freq or self.h_freq:
            reach += filter_reach(self.sfreq, self.l_freq, self.h_freq)
        return reach

    @property
    def notes(self) -> list[str]:
        """The change of rate, for the report."""
        note = f"Resampled from {self.recorded:g} to {self.sfreq:g} Hz."
        return [note] if self._resamples else []

    def apply(self, x: NDArray) -> NDArray:
        """Unbroken stretches x (..., n_times), resampled and filtered; x may be overwritten."""
        if self._resamples:
            # The default, by FFT, would spread every sample over the whole recording.
            x = mne.filter.resample(
                x, self.sfreq, self.recorded, method="polyphase", verbose="error"
            )
        if self.l_freq or self.h_freq:
            x = mne.filter.filter_data(
                x, self.sfreq, self.l_freq, self.h_freq, copy=False, verbose="error"
            )
        return x

    @property
    def _resamples(self) -> bool:
        return abs(self.sfreq / self.recorded - 1) > 1e-6
