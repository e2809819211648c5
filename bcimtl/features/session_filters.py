"""Spatial filters in a Decoder: the cohort's at first, and then a session's own."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.features.base import EpochFeatures, Features, Session
from bcimtl.features.cross_fit import HeldOutAgreement, held_out_blocks
from bcimtl.storage import stored

_ENOUGH = 1 / 3  # of the trials that a usual session of the cohort has


@stored("features/offset-reference")
class OffsetReference(NamedTuple):
    """The features' own reference, and the session's centre as seen from the cohort's."""

    reference: Any
    offset: NDArray | float  # (n_features,), or zero for the cohort itself


@stored("features/session-filters")
@dataclass(frozen=True)
class SessionFilters(Features):
    """The package's features that learn from labels, as a Decoder uses them.

    A model learns how far to trust them from the cohort's sessions, so a person's must be like
    those. First, filters from far fewer trials are mostly noise, so the person keeps the cohort's
    until they have enough. Second, recentring moves every calibrated session to zero, but not
    someone with the cohort's filters, whose offset would then pass for a class effect. So each
    session's offset is put back, and the discriminant learns how far centres stray.

    The model's own cross-validation cannot tell whether the filters found anything, since its
    held-out trials helped to make the filters of the others. So that is tested here, and the log
    odds are believed only as far as it is probable.
    """

    features: EpochFeatures  # fitted on the whole cohort
    fewest_trials: float  # of each class, for filters of one's own
    credence: float = 1.0  # the probability that the cohort's filters found more than chance
    uses_labels = True

    @classmethod
    def fit(cls, sessions: Sequence[Session], features: EpochFeatures) -> Self:
        """Fit a copy of the features to the cohort."""
        usual = np.median([_rarest(codes) for _, codes in sessions if codes.max() >= 0])
        fitted, agreement = features.fit_cohort(sessions), HeldOutAgreement()
        for signals, codes in sessions:
            summaries, codes = fitted.reduce(signals)[codes >= 0], codes[codes >= 0]
            for held in held_out_blocks(codes) if len(set(codes)) > 1 else ():
                without = copy(fitted).fit_reduced(summaries[~held], y=codes[~held])
                agreement = agreement.plus(without.transform_reduced(summaries), codes, held)
            if agreement.is_settled:
                break
        return cls(fitted, float(_ENOUGH * usual), agreement.probability)

    @property
    def standardize(self) -> Any:  # type: ignore[override]
        return self.features.standardize

    @property
    def cohort_reference(self) -> OffsetReference:
        return OffsetReference(self.features.cohort_reference, 0.0)

    def reduce(self, signals: Signals) -> NDArray:
        return self.features.reduce(signals)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: OffsetReference, prior_trials: float
    ) -> tuple[OffsetReference, NDArray]:
        if _rarest(codes) < self.fewest_trials:
            return start, self.apply_reference(summaries, start)
        reference, X = self.features.calibrate(summaries, codes, start.reference, prior_trials)
        if reference is start.reference:
            return start, X + start.offset
        uncalibrated = self.apply_reference(summaries, self.cohort_reference)
        offset = np.mean(uncalibrated - self.features.apply_reference(summaries, reference), axis=0)
        return OffsetReference(reference, offset), X + offset

    def apply_reference(self, summaries: NDArray, reference: OffsetReference) -> NDArray:
        return self.features.apply_reference(summaries, reference.reference) + reference.offset

    def compensate(
        self, X: NDArray, reference: Any, live: NDArray[np.bool_], usual: NDArray[np.bool_]
    ) -> tuple[NDArray, NDArray]:
        X, shares = self.features.compensate(X, reference, live, usual)
        return X, self.credence * shares


def _rarest(codes: NDArray) -> int:
    """The number of trials of the rarest class that has any."""
    return int(min(np.unique(codes[codes >= 0], return_counts=True)[1], default=0))
