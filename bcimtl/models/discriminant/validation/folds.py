"""Which subjects, and which trials, are held out together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant.cohort import Member, informed

N_FOLDS = 4


def subject_folds(members: Sequence[Member]) -> list[list[int]]:
    """The subjects to hold out together. There are none if only one shows a class contrast."""
    chosen = informed(members)
    n_folds = min(N_FOLDS, len(chosen)) if len(chosen) > 1 else 0
    return [chosen[fold::n_folds] for fold in range(n_folds)]


def without(held: list[int], members: Sequence[Member]) -> list[Member]:
    """The members who are not held out."""
    return [each for i, each in enumerate(members) if i not in held]


def blocks(codes: NDArray) -> NDArray:
    """Number the blocks of consecutive trials within each class. Unlabelled trials are in none."""
    return np.where(codes == UNLABELLED, -1, N_FOLDS * places(codes) // 1)


def places(codes: NDArray) -> NDArray:
    """How far into its class's trials each trial comes, between 0 and 1."""
    found = np.empty(len(codes))
    for code in set(codes.tolist()):
        n_trials = np.count_nonzero(codes == code)
        found[codes == code] = (np.arange(n_trials) + 0.5) / n_trials
    return found
