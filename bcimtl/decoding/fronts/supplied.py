"""One of the package's features, which the user chose."""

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
    """One of `bcimtl.features`. A reference is a copy of them that is fitted on one session."""

    features: EpochFeatures  # fitted on the whole cohort
    n_classes: int

    @classmethod
    def fit(cls, sessions: Sequence[Session], features: EpochFeatures) -> Self:
        """Fit a copy of the features to everyone's labelled trials, as if they were one person."""
        codes = np.concatenate([each.codes for each in sessions])
        labelled, features = codes != UNLABELLED, clone(features)
        summaries = np.concatenate([features.reduce(each.signals) for each in sessions])
        features.fit_reduced(summaries[labelled], y=codes[labelled])
        return cls(features, int(codes.max()) + 1)

    @property
    def unseen(self) -> Any:
        return self.features

    def default_model(self) -> MultitaskDiscriminant:
        return MultitaskDiscriminant(standardize=self.features.standardize)

    def reduce(self, signals: Signals) -> NDArray:
        return self.features.reduce(signals)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, trust: float
    ) -> tuple[Any, NDArray]:
        if not self.features.uses_labels:
            reference = start if len(codes) < 2 else self._refitted(summaries, codes)
            return reference, self.transform(summaries, reference)
        rows = codes != UNLABELLED
        if np.bincount(codes[rows], minlength=self.n_classes).min() < 2:
            return start, self.transform(summaries, start)
        reference = self._refitted(summaries[rows], codes[rows])
        features = self.transform(summaries, reference)
        features[rows] = reference.training_features(summaries[rows], y=codes[rows])
        return reference, features

    def transform(self, summaries: NDArray, reference: Any) -> NDArray:
        return reference.transform_reduced(summaries)

    def _refitted(self, summaries: NDArray, codes: NDArray) -> EpochFeatures:
        return copy(self.features).fit_reduced(summaries, y=codes)
