"""Features that the user chose."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl.data.trials import Signals
from bcimtl.decoding.fronts.base import Front, Session
from bcimtl.features.base import EpochFeatures
from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant import MultitaskDiscriminant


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
        reference = start
        if isinstance(self.features, EpochFeatures):
            # Spatial filters need every class, and one trial is no reference.
            rows = codes != UNLABELLED if hasattr(self.features, "classes_") else slice(None)
            fewest = self.n_classes if hasattr(self.features, "classes_") else 0
            if len(codes[rows]) > 1 and len(np.unique(codes[rows])) >= fewest:
                reference = copy(self.features).fit_reduced(summaries[rows], y=codes[rows])
        return reference, self.transform(summaries, reference)

    def transform(self, summaries: NDArray, reference: Any) -> NDArray:
        if isinstance(self.features, EpochFeatures):
            return reference.transform_reduced(summaries)
        return summaries
