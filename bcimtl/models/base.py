"""What all multitask estimators share: subject-aware scoring, and fitting a study's folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.multiclass import check_classification_targets

from bcimtl.errors import InputError, listing


@dataclass(frozen=True)
class Fold:
    """Training trials, and the inputs to predict. Test targets never reach a model."""

    X: NDArray  # (n_trials, n_features)
    y: NDArray
    subjects: NDArray
    X_test: NDArray
    subjects_test: NDArray
    seed: int
    subject_groups: Any = None
    covariates: Any = None


@dataclass(frozen=True)
class FoldPrediction:
    """A fold's test predictions."""

    values: NDArray  # (n_test, n_classes) probabilities, or predicted targets
    converged: NDArray[np.bool_]  # (n_test,) whether the fit behind each prediction converged
    classes: NDArray | None = None  # the labels of the columns of `values`


class MultitaskEstimator(BaseEstimator):
    """An estimator whose methods take `subjects=`, also through metadata routing."""

    __metadata_request__fit: ClassVar = {
        "subjects": True,
        "subject_groups": True,
        "covariates": True,
    }
    __metadata_request__predict: ClassVar = {"subjects": True}
    __metadata_request__predict_proba: ClassVar = {"subjects": True}
    __metadata_request__score: ClassVar = {"subjects": True}

    def predict_folds(self, folds: Sequence[Fold]) -> list[FoldPrediction]:
        """Fit each fold apart from the others and predict its test trials; `self` is unchanged."""
        return [self._fit_fold(fold)._predict_fold(fold) for fold in folds]

    def _fit_fold(self, fold: Fold) -> Self:
        model = clone(self).set_params(random_state=fold.seed)
        return model.fit(
            fold.X,
            fold.y,
            subjects=fold.subjects,
            subject_groups=fold.subject_groups,
            covariates=fold.covariates,
        )

    def _predict_fold(self, fold: Fold) -> FoldPrediction:
        predict = self.predict_proba if is_classifier(self) else self.predict
        return FoldPrediction(
            predict(fold.X_test, subjects=fold.subjects_test),
            np.full(len(fold.X_test), self.converged_),
            getattr(self, "classes_", None),
        )


class MultitaskClassifier(ClassifierMixin, MultitaskEstimator):
    """Labels and accuracy, from a subclass's `predict_proba`."""

    def predict(self, X: ArrayLike, subjects: ArrayLike | None = None) -> NDArray:
        """The most probable label of each trial, (n_trials,)."""
        best = self.predict_proba(X, subjects=subjects).argmax(axis=1)
        return self.classes_[best]

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> float:
        """Accuracy, from 0 to 1."""
        return accuracy_score(y, self.predict(X, subjects=subjects), sample_weight=sample_weight)

    def _learn_classes(self, y: NDArray) -> NDArray[np.intp]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y has only one class, {listing(self.classes_)}; it needs two.")
        return codes

    def _find_classes(self, y: NDArray) -> NDArray[np.intp]:
        index = {label: code for code, label in enumerate(self.classes_.tolist())}
        if unknown := {label for label in y.tolist() if label not in index}:
            raise InputError(
                f"Unknown label {listing(unknown)}; this model knows {listing(self.classes_)}."
            )
        return np.array([index[label] for label in y.tolist()], dtype=np.intp)


class MultitaskRegressor(RegressorMixin, MultitaskEstimator):
    """Explained variance, from a subclass's `predict`."""

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
    ) -> float:
        """The coefficient of determination, R²."""
        return r2_score(y, self.predict(X, subjects=subjects), sample_weight=sample_weight)
