"""Windows as epochs of their own, for any feature."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.trials import check_epoch_shape
from bcimtl.signal import sliding_windows


def split_windows(
    X: ArrayLike, sfreq: float, length: float, step: float
) -> tuple[NDArray, NDArray[np.intp]]:
    """Cut epochs (n_trials, n_channels, n_times) into windows; `length` and `step` are seconds.

    Returns the windows (n_trials·n_windows, n_channels, n_samples) and the trial of each. Index
    labels and subjects with it, and split by it: windows of one trial are nearly copies.
    """
    epochs = np.asarray(X, dtype=float)
    check_epoch_shape(epochs)
    windows = sliding_windows(epochs, sfreq, length, step).swapaxes(1, 2)
    n_trials, n_windows, *shape = windows.shape
    return windows.reshape(-1, *shape), np.repeat(np.arange(n_trials), n_windows)
