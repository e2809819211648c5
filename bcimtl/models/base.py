"""What all multitask estimators share: one signature, declared tags, scoring and saving.

Every model has these methods, with these arguments:

    fit(X, y, subjects=None, *, sessions=None, subject_groups=None, covariates=None)
    adapt(X=None, y=None, *, sessions=None, subject=None, subject_groups=None, covariates=None)
    predict(X, subjects=None, sessions=None)

A trial whose target is NaN or None is unlabelled. `MultitaskTags` says what a model does with
the arguments that not every model can use.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from bcimtl import storage
from bcimtl.errors import InputError, listing

UNLABELLED = -1
"""The class code of a trial without a label."""
_FOR_NUMBERS = (
    "To predict a number such as a rating, use bcimtl.GradedDecoder on epochs, or a regressor on "
    "features. "
)


@dataclass(frozen=True)
class MultitaskTags:
    """What a model declares about itself, so that no caller has to guess it."""

    inputs: Literal["features", "epochs"] = "features"
    sharing: str = "mtl"  # "stl" if each subject learns alone, and "pooled" if all are one
    uses_sessions: bool = False  # otherwise a subject's sessions are treated alike
    continues_subjects: bool = False  # whether `adapt` can add trials to a subject of `fit`
    is_sampled: bool = False  # fits are costly, and report `rhat_` and `ess_`
    uses_traits: bool = True  # whether `subject_groups` and `covariates` have any effect
    gives_probabilities: bool = True  # otherwise `predict_proba` only ranks trials and classes
    fewest_per_class: int = 1  # with fewer training trials of a class, the model only guesses
    gives_sd: bool = False  # whether a study asks a regressor's `predict` for `return_std`


@dataclass(frozen=True)
class Fold:
    """Training trials, and the inputs to predict. Test targets never reach a model.

    The arrays have an item for each trial. For a Decoder they have one for each subject, which
    holds that subject's epochs, targets or sessions.
    """

    X: Any  # usually (n_trials, n_features)
    y: NDArray
    subjects: NDArray
    X_test: Any
    subjects_test: NDArray
    seed: int
    subject_groups: Any = None
    covariates: Any = None
    sessions: NDArray | None = None
    sessions_test: NDArray | None = None


@dataclass(frozen=True)
class FoldPrediction:
    """A fold's test predictions."""

    values: NDArray  # (n_test, n_classes) probabilities, or predicted targets
    converged: NDArray[np.bool_]  # (n_test,) whether the fit behind each prediction converged
    classes: NDArray | None = None  # the labels of the columns of `values`
    rhat: float = np.nan  # of a sampled model: the worst over its monitored predictions
    ess: float = np.nan  # and their least effective number of draws


@dataclass(frozen=True)
class Outcome(FoldPrediction):
    """A fold's predictions, with `details` that have an item for each test trial."""

    details: dict[str, NDArray] = field(default_factory=dict)


class MultitaskEstimator(BaseEstimator):
    """An estimator whose methods take `subjects` and `sessions`, also through metadata routing."""

    __metadata_request__fit: ClassVar = {
        "subjects": True,
        "sessions": True,
        "subject_groups": True,
        "covariates": True,
    }
    __metadata_request__predict: ClassVar = {"subjects": True, "sessions": True}
    __metadata_request__predict_proba: ClassVar = {"subjects": True, "sessions": True}
    __metadata_request__score: ClassVar = {"subjects": True, "sessions": True}

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        return MultitaskTags()

    def check_settings(self) -> Any:
        """Raise an `InputError` for a setting that no data could make valid."""

    def predict_folds(self, folds: Sequence[Fold]) -> list[FoldPrediction]:
        """Fit each fold apart from the others and predict its test trials; `self` is unchanged."""
        return [self.fit_fold(fold).predict_fold(fold) for fold in folds]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `bcimtl.load` reads."""
        check_is_fitted(self)
        storage.save(self, path)

    def _checked_features(self, X: ArrayLike, reset: bool, min_trials: int = 1) -> NDArray:
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        try:
            return validate_data(
                self,
                X,
                reset=reset,
                dtype=np.float64,
                ensure_all_finite=finite,
                ensure_min_samples=min_trials,
            )
        except ValueError as error:
            raise InputError(str(error)) from None

    def _check_new_subject(self, subject: Any) -> None:
        """Refuse the `subject` of `adapt` in a model that keeps nothing of its subjects' trials."""
        if subject is not None:
            raise InputError(
                f"A {type(self).__name__} cannot add trials to subject {listing([subject])}. Call "
                "adapt without subject=, and give it all of that subject's trials."
            )

    def fit_fold(self, fold: Fold) -> Self:
        """A clone of this model, seeded by the fold and fitted on its training trials."""
        model = clone(self).set_params(random_state=fold.seed)
        return model.fit(
            fold.X,
            fold.y,
            fold.subjects,
            sessions=fold.sessions,
            subject_groups=fold.subject_groups,
            covariates=fold.covariates,
        )

    def predict_fold(self, fold: Fold) -> FoldPrediction:
        """This fitted model's predictions of the fold's test trials."""
        predict = self.predict_proba if is_classifier(self) else self.predict
        values = predict(fold.X_test, fold.subjects_test, sessions=fold.sessions_test)
        return FoldPrediction(
            values,
            np.full(len(values), self.converged_),
            getattr(self, "classes_", None),
            getattr(self, "rhat_", np.nan),
            getattr(self, "ess_", np.nan),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "converged_")


class MultitaskClassifier(ClassifierMixin, MultitaskEstimator):
    """Labels and accuracy, from a subclass's `predict_proba`."""

    def predict(
        self, X: Any, subjects: ArrayLike | None = None, sessions: ArrayLike | None = None
    ) -> NDArray:
        """The most probable label of each trial, (n_trials,)."""
        best = self.predict_proba(X, subjects, sessions=sessions).argmax(axis=1)
        return self.classes_[best]

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> float:
        """Accuracy, from 0 to 1."""
        from sklearn.metrics import accuracy_score  # It is slow to import.

        predicted = self.predict(X, subjects, sessions=sessions)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

    def _learn_classes(self, y: NDArray) -> NDArray[np.intp]:
        try:
            check_classification_targets(y)
        except (TypeError, ValueError) as error:
            hint = _FOR_NUMBERS * (y.dtype.kind == "f")
            raise InputError(
                f"y must hold classes, as text or whole numbers. {hint}{error}"
            ) from None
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

    def _learn_codes(self, y: ArrayLike | None, n_trials: int) -> NDArray[np.intp]:
        """Learn the classes, and give each trial's index into them, or UNLABELLED."""
        labels, labelled = known_targets(y, n_trials)
        if not len(labels):
            raise InputError("y has no labels: every value is NaN or None.")
        codes = np.full(n_trials, UNLABELLED)
        codes[labelled] = self._learn_classes(labels)
        return codes

    def _find_codes(self, y: ArrayLike | None, n_trials: int) -> NDArray[np.intp]:
        codes = np.full(n_trials, UNLABELLED)
        if y is not None:
            labels, labelled = known_targets(y, n_trials)
            codes[labelled] = self._find_classes(labels)
        return codes


class MultitaskRegressor(RegressorMixin, MultitaskEstimator):
    """Explained variance, from a subclass's `predict`."""

    def predict_fold(self, fold: Fold) -> FoldPrediction:
        """This fitted model's predictions of the fold's test trials, with any SDs as details."""
        if not self.multitask_tags().gives_sd:
            return super().predict_fold(fold)
        mean, sd = self.predict(
            fold.X_test, fold.subjects_test, return_std=True, sessions=fold.sessions_test
        )
        return Outcome(mean, np.full(len(mean), self.converged_), details={"sd": sd})

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        subjects: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> float:
        """The coefficient of determination, R²."""
        from sklearn.metrics import r2_score  # It is slow to import.

        predicted = self.predict(X, subjects, sessions=sessions)
        return r2_score(y, predicted, sample_weight=sample_weight)


def numeric_targets(y: ArrayLike | None, n_trials: int) -> NDArray[np.float64]:
    """A number for each trial (n_trials,), with NaN where there is none."""
    known, labelled = known_targets(y, n_trials)
    targets = np.full(n_trials, np.nan)
    targets[labelled] = pd.to_numeric(pd.Series(known), errors="coerce")
    if (wrong := ~np.isfinite(targets[labelled])).any():
        raise InputError(
            f"A regressor needs numbers in y, or NaN for none, not {listing(known[wrong], 3)}."
        )
    return targets


def known_targets(y: ArrayLike | None, n_trials: int) -> tuple[NDArray, NDArray[np.bool_]]:
    """The targets that are known, and a mask (n_trials,) of the trials that have one."""
    if y is None:
        raise InputError("This model requires y to be passed, but the target y is None.")
    if isinstance(y, np.ndarray) and y.dtype.kind == "T":  # MNE's annotations have this type.
        y = y.tolist()
    if isinstance(y, list | tuple):  # NumPy would turn NaN among strings into "nan"
        y = np.array(y, dtype=object) if np.any(pd.isna(list(y))) else np.array(y)
    try:
        values = column_or_1d(np.asarray(y), warn=True)
    except ValueError as error:
        raise InputError(str(error)) from None
    if len(values) != n_trials:
        raise InputError(f"y has {len(values)} values, but X has {n_trials} trials.")
    labelled = ~pd.isna(values)
    known = values[labelled]
    if known.dtype == object:
        known = pd.Series(known).infer_objects().to_numpy()
    if known.dtype.kind == "f" and np.isinf(known).any():
        raise InputError("y contains infinity.")
    return known, labelled
