"""Cross-fitting: which training trials to hold out together, for features that read labels."""

import numpy as np
from numpy.typing import NDArray

N_BLOCKS = 5


def held_out_blocks(labels: NDArray, trials: NDArray | None = None) -> list[NDArray[np.bool_]]:
    """Masks (n_rows,) of consecutive trials of each class; none if a class has only one trial.

    `trials` (n_rows,) numbers each row's trial, in rising order, so that its windows stay together.
    """
    from sklearn.model_selection import StratifiedKFold  # It is slow to import.

    numbers = np.arange(len(labels)) if trials is None else trials
    _, firsts, owners = np.unique(numbers, return_index=True, return_inverse=True)
    n_blocks = min(N_BLOCKS, np.unique(labels[firsts], return_counts=True)[1].min())
    if n_blocks < 2:
        return []
    return [
        np.isin(owners, held) for _, held in StratifiedKFold(n_blocks).split(firsts, labels[firsts])
    ]
