"""Any model of the package without its cohort, to measure what the cohort adds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.utils import Tags, get_tags

from bcimtl.decoding import Decoder, GradedDecoder
from bcimtl.errors import InputError, within
from bcimtl.evaluation.baselines import guess
from bcimtl.evaluation.outcome import joined
from bcimtl.models.base import (
    Fold,
    FoldPrediction,
    MultitaskClassifier,
    MultitaskEstimator,
    MultitaskRegressor,
    MultitaskTags,
)
from bcimtl.paradigms.locked import LockedParadigm

_FEWEST_PER_CLASS = 2  # One trial cannot tell a class's mean from its noise.


class Alone(MultitaskEstimator):
    """A model of a study that is fitted on each subject's own training trials, and nobody else's.

    It is what `sharing = "stl"` makes of a Decoder in a study file. With fewer than two trials of
    some class it predicts the classes' shares, and the study does not compare it there. A Decoder
    that knows each class's stimulus needs only one. A regressor needs two different numbers, and
    otherwise predicts their mean.

    Parameters
    ----------
    estimator : a `Decoder`, or another of bcimtl's classifiers or regressors
    """

    def __init__(self, estimator: MultitaskClassifier | MultitaskRegressor) -> None:
        self.estimator = estimator

    def check_settings(self) -> Any:
        """Raise an `InputError` for a setting that no data could make valid."""
        if not isinstance(self.estimator, MultitaskClassifier | MultitaskRegressor):
            raise InputError(
                f"Only bcimtl's own models can be fitted alone like this, not {self.estimator!r}."
            )
        return self.estimator.check_settings()

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        tags = self.estimator.multitask_tags()
        decoder = decoder_in(self)
        knows_stimuli = decoder is not None and isinstance(decoder.check_settings(), LockedParadigm)
        fewest = 1 if knows_stimuli or is_regressor(self) else _FEWEST_PER_CLASS
        return replace(tags, sharing="stl", uses_traits=False, fewest_per_class=fewest)

    def predict_folds(self, folds: Sequence[Fold]) -> list[FoldPrediction]:
        """Fit and predict one subject at a time, so that only one fit is ever in memory."""
        return [self.predict_alone(fold, lambda fit, own: fit.predict_fold(own)) for fold in folds]

    def predict_alone(
        self, fold: Fold, predict: Callable[[Any, Fold], FoldPrediction]
    ) -> FoldPrediction:
        """Call `predict` with each tested subject's fitted model and their part of the fold."""
        assert fold.sessions_test is not None
        classes = None if is_regressor(self) else np.unique(_flat(fold.y))
        # An item of a Decoder's fold holds all of a subject's trials, and other items hold one.
        owners = fold.subjects_test.repeat([np.size(each) for each in fold.sessions_test])
        parts, places = [], []
        for subject in np.unique(owners):
            own, rows = _of_subject(fold, subject), np.flatnonzero(owners == subject)
            places.append(rows)
            counts = np.unique(y := _flat(own.y), return_counts=True)[1]
            if len(counts) < 2 or counts.min() < self.multitask_tags().fewest_per_class:
                shares = guess(y if len(y) or classes is None else classes[:0], classes, len(rows))
                parts.append(FoldPrediction(shares, np.ones(len(rows), dtype=bool), classes))
                continue
            with within(f"Subject {subject}"):
                parts.append(predict(self.estimator.fit_fold(own), own))
        return joined(parts, places)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, MultitaskEstimator):
            tags.estimator_type = get_tags(self.estimator).estimator_type
        return tags


def decoder_in(model: Any) -> Decoder | GradedDecoder | None:
    """The Decoder that a study's model is, with the cohort or alone; None for any other model."""
    inner = model.estimator if isinstance(model, Alone) else model
    return inner if isinstance(inner, Decoder | GradedDecoder) else None


def _of_subject(fold: Fold, subject: str) -> Fold:
    assert fold.sessions is not None
    assert fold.sessions_test is not None
    train, test = fold.subjects == subject, fold.subjects_test == subject
    return Fold(
        X=fold.X[train],
        y=fold.y[train],
        subjects=fold.subjects[train],
        X_test=fold.X_test[test],
        subjects_test=fold.subjects_test[test],
        seed=fold.seed,
        sessions=fold.sessions[train],
        sessions_test=fold.sessions_test[test],
    )


def _flat(labels: NDArray) -> NDArray:
    return np.hstack(list(labels)) if len(labels) else labels
