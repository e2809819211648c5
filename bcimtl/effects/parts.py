"""Each subject's class differences in separate parts of their trials.

The spread of the parts is a subject's own noise, which one mean map cannot show. They are coarser
than the means, to keep model files small.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from bcimtl.effects.measures import Measure, Waveform
from bcimtl.storage import stored

_MOST_PARTS = 8
FEWEST_PARTS = 3
_LOWEST_RATE = 30.0  # Hz


@stored("effects/parts")
@dataclass(frozen=True)
class Parts:
    """Orthonormal contrasts of the classes, from consecutive trials of each class.

    A waveform lacks its mean over time, and power is averaged over the times from the event on.
    """

    # For each subject (n_parts, n_classes - 1, n_channels, n_frequencies, n_times). A channel that
    # a part lacks is NaN, and someone who lacks a class has no parts.
    values: list[NDArray]
    sfreq: float | None  # Hz; None for power

    @classmethod
    def of(cls, by_class: Sequence[NDArray], gains: NDArray, measure: Measure) -> Self:
        """From each subject's `class_parts`, and the factor that gives a waveform its unit."""
        has_class = np.array([np.isfinite(own).any(axis=(0, 2, 3, 4)) for own in by_class])
        used = 2 * has_class.sum(axis=0) > has_class.any(axis=1).sum()
        used = used if used.sum() > 1 else np.ones_like(used)
        is_waveform, values = isinstance(measure, Waveform), []
        for own, gain, has in zip(by_class, gains, has_class, strict=True):
            weights = helmert(used.sum()) * (gain if is_waveform else 1)
            own = own[: len(own) * has[used].all(), used]
            values.append(np.einsum("dc,kc...->kd...", weights.astype(np.float32), own))
        return cls(values, _coarse(measure).sfreq if isinstance(measure, Waveform) else None)


def class_parts(
    maps: NDArray, live: NDArray, codes: NDArray, n_classes: int, measure: Measure
) -> NDArray:
    """Means (n_parts, n_classes, n_channels, n_frequencies, n_times) of one subject's trials.

    `maps` (n_trials, n_channels, n_frequencies, n_times) are zero where a channel is not `live`.
    Neighbouring trials may share samples, so a part takes consecutive ones.
    """
    by_class = [np.flatnonzero((codes == code) & live.any(axis=1)) for code in range(n_classes)]
    sizes = [len(rows) for rows in by_class if len(rows) >= FEWEST_PARTS]
    n_parts = min([_MOST_PARTS, *sizes])
    members = np.zeros((n_parts, n_classes, len(codes)), np.float32)
    for code, rows in enumerate(by_class):
        if len(rows) >= n_parts:
            members[np.arange(len(rows)) * n_parts // len(rows), code, rows] = 1
    sums, counts = np.tensordot(members, maps, 1), members @ live
    if isinstance(measure, Waveform):
        coarse = _coarse(measure)(sums.reshape(-1, maps.shape[3]), measure.sfreq, measure.times[0])
        sums = coarse.reshape(*sums.shape[:-1], -1)
    else:
        after = np.array(measure.times) >= 0
        sums = sums[..., after if after.any() else ~after].mean(axis=-1, keepdims=True)
    return sums / np.where(counts > 0, counts, np.nan)[..., None, None]


def _coarse(measure: Waveform) -> Waveform:
    """The fewest times that hold the Decoder's band."""
    sfreq = min(measure.sfreq, max(3 * measure.h_freq, _LOWEST_RATE))
    n_times = int((measure.times[-1] - measure.times[0]) * sfreq + 1e-6) + 1
    return Waveform(tuple(measure.times[0] + np.arange(n_times) / sfreq), sfreq)
