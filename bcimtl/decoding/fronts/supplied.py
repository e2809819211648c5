"""Features that the user chose."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Front, Session
from bcimtl.features.base import EpochFeatures
from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant import MultitaskDiscriminant

_N_FOLDS = 5


@dataclass(frozen=True)
class Supplied(Front):
    """One of `bcimtl.features`, or any scikit-learn transformer of epochs.

    A reference is a copy of the features that is fitted on one session. Other transformers
    know nothing of sessions, so they are fitted once, on the whole cohort.
    """

    features: Any  # fitted on the whole cohort
    n_classes: int

    @classmethod
    def fit(cls, sessions: Sequence[Session], features: Any) -> Self:
        """Fit a copy of the features to everyone's labelled trials, as if they were one person."""
        codes = np.concatenate([each.codes for each in sessions])
        labelled, features = codes != UNLABELLED, clone(features)
        if isinstance(features, EpochFeatures):
            summaries = np.concatenate([features.reduce(each.signals) for each in sessions])
            features.fit_reduced(summaries[labelled], y=codes[labelled])
        else:
            data = np.concatenate([each.signals.data for each in sessions])
            features.fit(data[labelled], codes[labelled])
        return cls(features, int(codes.max()) + 1)

    @property
    def unseen(self) -> Any:
        return self.features

    def default_model(self) -> MultitaskDiscriminant:
        return MultitaskDiscriminant(standardize=getattr(self.features, "standardize", True))

    def reduce(self, signals: Signals) -> NDArray:
        if isinstance(self.features, EpochFeatures):
            return self.features.reduce(signals)
        return np.reshape(self.features.transform(signals.data), (len(signals.data), -1))

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, trust: float
    ) -> tuple[Any, NDArray]:
        if not isinstance(self.features, EpochFeatures):
            return start, summaries
        if not self.features.uses_labels:
            reference = start if len(codes) < 2 else self._refitted(summaries, codes)
            return reference, self.transform(summaries, reference)
        rows = np.flatnonzero(codes != UNLABELLED)
        n_folds = min(_N_FOLDS, np.bincount(codes[rows], minlength=self.n_classes).min())
        if n_folds < 2:
            return start, self.transform(summaries, start)
        reference = self._refitted(summaries[rows], codes[rows])
        features = self.transform(summaries, reference)
        # Filters separate the trials that they were learned from even if those are noise.
        for others, held in StratifiedKFold(n_folds).split(rows, codes[rows]):
            without = self._refitted(summaries[rows[others]], codes[rows[others]])
            features[rows[held]] = self.transform(summaries[rows[held]], without)
        return reference, features

    def transform(self, summaries: NDArray, reference: Any) -> NDArray:
        if isinstance(self.features, EpochFeatures):
            return reference.transform_reduced(summaries)
        return summaries

    def _refitted(self, summaries: NDArray, codes: NDArray) -> EpochFeatures:
        return copy(self.features).fit_reduced(summaries, y=codes)
