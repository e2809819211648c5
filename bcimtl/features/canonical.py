"""Canonical correlations with flicker frequencies, for SSVEP."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter

from bcimtl.checks import check_count, check_positive
from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features.base import EpochFeatures, stored_features, without_mean
from bcimtl.features.covariance import zero_phase

_RANK_TOLERANCE = 1e-6  # Singular values below this share of the largest are rounding noise.
_FILTER_ORDER = 4


@stored_features("cca")
class CanonicalCorrelations(EpochFeatures):
    """One feature a frequency (Hz): the channels' largest correlation with its sines and cosines.

    Harmonics from half the sampling rate on are left out. Correlations are centred on the
    subject's training trials. Arrays need `sfreq`.
    """

    def __init__(
        self, frequencies: Sequence[float] = (), *, n_harmonics: int = 2, sfreq: float | None = None
    ) -> None:
        self.frequencies = frequencies
        self.n_harmonics = n_harmonics
        self.sfreq = sfreq

    def reduce(self, signals: Signals) -> NDArray:
        """Correlations from 0 to 1, (n_trials, n_frequencies)."""
        check_count("n_harmonics", self.n_harmonics)
        if np.ndim(self.frequencies) != 1 or not len(self.frequencies):
            raise InputError(f"frequencies must list the flicker rates, not {self.frequencies!r}.")
        channels = _row_basis(signals.data)
        overlaps = (channels @ self._waves(each, signals).T for each in self.frequencies)
        return np.column_stack([np.linalg.svdvals(overlap)[:, 0] for overlap in overlaps])

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """The frequencies."""
        return [f"{frequency:g} Hz" for frequency in self.frequencies]

    def _waves(self, frequency: float, signals: Signals) -> NDArray:
        check_positive("A frequency", frequency)
        n_harmonics = min(self.n_harmonics, int(np.ceil(signals.sfreq / 2 / frequency)) - 1)
        if not n_harmonics:
            raise InputError(f"{frequency:g} Hz needs a sampling rate above {2 * frequency:g} Hz.")
        times = np.arange(signals.data.shape[2]) / signals.sfreq
        phases = 2 * np.pi * frequency * np.outer(np.arange(1, n_harmonics + 1), times)
        return _row_basis(np.vstack([np.sin(phases), np.cos(phases)]))

    def _reference(self, reduced: NDArray) -> NDArray:
        return reduced.mean(axis=0)

    def _recentre(self, reduced: NDArray, reference: NDArray) -> NDArray:
        return reduced - reference


@stored_features("fbcca")
class FilterBankCorrelations(CanonicalCorrelations):
    """The features of `CanonicalCorrelations` above each of several `cutoffs` in Hz, side by side.

    This is filter-bank CCA (Chen et al., 2015). The higher bands let a weak harmonic be seen past
    strong slow rhythms. The paper sums the bands with fixed weights; here a model learns them.
    Cutoffs from half the sampling rate on are left out.
    """

    def __init__(
        self,
        frequencies: Sequence[float] = (),
        *,
        n_harmonics: int = 4,
        cutoffs: Sequence[float] = (8, 16, 24, 32),
        sfreq: float | None = None,
    ) -> None:
        super().__init__(frequencies, n_harmonics=n_harmonics, sfreq=sfreq)
        self.cutoffs = cutoffs

    def reduce(self, signals: Signals) -> NDArray:
        """Correlations from 0 to 1, (n_trials, n_cutoffs·n_frequencies)."""
        parts = []
        for cutoff in self._usable_cutoffs(signals.sfreq):
            sections = butter(_FILTER_ORDER, cutoff, "highpass", fs=signals.sfreq, output="sos")
            passed = zero_phase(sections, signals)
            parts.append(super().reduce(Signals(passed, signals.sfreq, signals.ch_names, 0.0)))
        return np.hstack(parts)

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """Each band's frequencies in turn."""
        rates, cutoffs = super().feature_names(ch_names), self._usable_cutoffs(self.axes_.sfreq)
        return [f"{rate} above {cutoff:g} Hz" for cutoff in cutoffs for rate in rates]

    def _usable_cutoffs(self, sfreq: float) -> list[float]:
        if np.ndim(self.cutoffs) != 1:
            raise InputError(f"cutoffs must list frequencies in Hz, not {self.cutoffs!r}.")
        for cutoff in self.cutoffs:
            check_positive("A cutoff", cutoff)
        if not (usable := [cutoff for cutoff in self.cutoffs if cutoff < sfreq / 2]):
            raise InputError(f"cutoffs must include a frequency below {sfreq / 2:g} Hz.")
        return usable


def _row_basis(x: NDArray) -> NDArray:
    """Orthonormal rows that span centred x (..., n_rows, n_times); zero beyond its rank."""
    x = without_mean(x.astype(float, copy=False))
    # With xᵀ = QR, the small R has the singular values of x, and the same mixtures of rows.
    _, lengths, directions = np.linalg.svd(np.linalg.qr(x.mT, mode="r"), full_matrices=False)
    lengths = np.where(lengths > _RANK_TOLERANCE * lengths[..., :1], lengths, np.inf)
    return directions / lengths[..., None] @ x
