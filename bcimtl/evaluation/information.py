"""Information transfer: the bits in a decision, and the time that it takes."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr


def wolpaw_bits(accuracy: ArrayLike, n_choices: int) -> NDArray:
    """Bits in one of `n_choices` equally likely decisions; 0 at chance and below."""
    hit = np.maximum(accuracy, 1 / n_choices)
    doubt = entr(hit) + entr(1 - hit) + (1 - hit) * np.log(max(n_choices - 1, 1))
    return np.maximum(np.log(n_choices) - doubt, 0) / np.log(2)


def mutual_bits(confusions: NDArray) -> NDArray:
    """The mutual information of counts (..., n_classes, n_classes), in bits."""
    joint = confusions / confusions.sum(axis=(-2, -1), keepdims=True)
    apart = entr(joint.sum(axis=-1)).sum(axis=-1) + entr(joint.sum(axis=-2)).sum(axis=-1)
    return np.maximum(apart - entr(joint).sum(axis=(-2, -1)), 0) / np.log(2)


def seconds_per_trial(trials: pd.DataFrame) -> pd.Series:
    """Each subject's mean time from one trial to the next, pauses included; NaN if unknown."""
    starts = trials.groupby(["subject", "timeline", "session", "run"], sort=False)["start"]
    spans, steps = starts.max() - starts.min(), (starts.count() - 1).clip(lower=0)
    total = spans.groupby(level=0).sum()
    return total.where(total > 0) / steps.groupby(level=0).sum()
