"""How a paradigm's features serve a number for each trial, in place of a class."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.checks import check_choice
from bcimtl.features.base import Session
from bcimtl.models.base import UNLABELLED
from bcimtl.paradigms.base import Paradigm
from bcimtl.paradigms.rhythms import MotorImagery, Rhythms

GRADED_PARADIGMS = ("mental-task", "motor-imagery", "erp")


class _WholeTrialRhythms(MotorImagery):
    """A regressor cannot share weights between time windows, so a trial is one window."""

    description = (
        "Its features were logarithms of each whole trial's spatial covariances in half-octave "
        "bands, whitened by each session's mean."
    )

    def fit_features(self, sessions: Sequence[Session]) -> Rhythms:
        return replace(super().fit_features(sessions), n_windows=1)


def check_graded(name: Any) -> None:
    """Refuse the paradigms that tell stimuli apart, which are classes."""
    check_choice("For numbers, the paradigm", name, GRADED_PARADIGMS)


def for_graded_targets(paradigm: Paradigm) -> Paradigm:
    """The paradigm whose features a regressor gets."""
    check_graded(paradigm.name)
    return _WholeTrialRhythms(paradigm.band) if isinstance(paradigm, MotorImagery) else paradigm


def high_or_low(targets: NDArray, owners: NDArray) -> NDArray[np.intp]:
    """Class codes (n_trials,) that say whether a target is above its subject's mean.

    They only choose the cohort's sources, which the features do by contrasts between classes.
    """
    is_high = targets > pd.Series(targets).groupby(owners).transform("mean").to_numpy()
    if not is_high.any():  # Each subject has one value, so subjects are contrasted.
        is_high = targets > np.nanmean(targets)
    return np.where(np.isnan(targets), UNLABELLED, is_high).astype(np.intp)
