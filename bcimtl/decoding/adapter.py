"""Another of the package's classifiers, as the second stage of a Decoder.

The Decoder's features number thousands, and the cohort's labels choose among them. A classifier
that learned from the chosen ones would trust their noise. So it is stacked on the discriminant
(Wolpert 1992): it learns from scores that each trial got without its own label. The two stages'
probabilities are averaged, which limits what the second can lose by having few trials.
"""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl.errors import InputError
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.storage import stored

_MOST_COHORT_TRIALS = 2000  # A handful of inputs needs no more, and a network samples slowly.


@stored("decoder/adapter")
@dataclass(frozen=True)
class ModelAdapter:
    """Gives a classifier the discriminant's methods: sessions, unlabelled trials, known subjects.

    Without a discriminant, the classifier gets the features as they are. Labels are class codes,
    with NaN for none.
    """

    model: Any
    discriminant: MultitaskDiscriminant | None
    by_subject: dict[Any, tuple[NDArray, NDArray]]  # the inputs and labels of `fit`
    frequencies: NDArray | None  # (n_classes,) in `fit`; some early files do not tell
    expected: NDArray | None = None  # (n_classes,) the frequencies to predict with, if others
    n_coordinates: int = 0  # of the discriminant's, which early files have in place of scores
    model_share: float = 0.5  # of the average with the discriminant's probabilities
    most_trials: float = 300  # of a calibration, for the second stage

    @classmethod
    def fit(
        cls,
        model: Any,
        discriminant: MultitaskDiscriminant | None,
        X: NDArray,
        y: NDArray,
        subjects: NDArray,
        sessions: NDArray,
        **covariates: Any,
    ) -> Self:
        """Fit both stages; `covariates` are mappings by subject."""
        rows = np.flatnonzero(~np.isnan(y))
        counts = np.bincount(y[rows].astype(int))
        adapter = cls(model, discriminant, {}, counts / counts.sum())
        if discriminant is not None:
            discriminant.fit(X, y, subjects, sessions=sessions, **covariates)
            scores = discriminant.cross_validated_scores(X, y, subjects, sessions)
            X = adapter._inputs(scores, X, subjects, sessions)
            rows = _thinned(y, subjects, _MOST_COHORT_TRIALS)
        X, y, subjects = X[rows], y[rows].astype(int), subjects[rows]
        fitted = clone(model).fit(X, y, subjects=subjects, **covariates)
        by_subject = {s: (X[subjects == s], y[subjects == s]) for s in fitted.subjects_.tolist()}
        return replace(adapter, model=fitted, by_subject=by_subject)

    @property
    def converged_(self) -> bool:
        """Whether the model's fit converged."""
        return self.model.converged_

    @property
    def class_frequencies_(self) -> NDArray:
        """How often each class is expected, (n_classes,)."""
        n_classes = len(self.model.classes_)
        known = self.frequencies if self.expected is None else self.expected
        return np.full(n_classes, 1 / n_classes) if known is None else known

    def with_class_frequencies(self, frequencies: NDArray) -> Self:
        """A copy that expects the classes with these shares (n_classes,)."""
        if self.frequencies is None:
            raise InputError(
                "This model file does not hold its cohort's class frequencies, so they cannot be "
                "changed. Adapt the cohort's model instead."
            )
        first = self.discriminant and self.discriminant.with_class_frequencies(frequencies)
        return replace(self, discriminant=first, expected=frequencies)

    def adapt(
        self,
        X: NDArray | None = None,
        y: NDArray | None = None,
        sessions: NDArray | None = None,
        subject: Any = None,
        **covariates: Any,
    ) -> Self:
        """Make the model of one person, with the arguments of the discriminant's `adapt`."""
        first = self.discriminant and self.discriminant.adapt(
            X, y, sessions=sessions, subject=subject, **covariates
        )
        adapted = replace(self, discriminant=first, by_subject={})
        parts = [self.by_subject[subject]] if subject in self.by_subject else []
        if X is not None and y is not None and len(rows := np.flatnonzero(~np.isnan(y))):
            if first is not None:
                X = adapted._inputs(first.calibration_scores()[-len(X) :], X, None, sessions)
                rows = _thinned(y, np.zeros(len(y)), self.most_trials)
            parts.append((X[rows], y[rows]))
        if not parts:
            return replace(adapted, model=self.model.adapt(**covariates))
        inputs, labels = map(np.concatenate, zip(*parts, strict=True))
        return replace(adapted, model=self.model.adapt(inputs, labels.astype(int), **covariates))

    def predict_proba(self, X: NDArray, subjects: NDArray | None, sessions: NDArray) -> NDArray:
        """(n_trials, n_classes)."""
        if self.discriminant is None:
            return self._model_probabilities(X, subjects)
        inputs = self._inputs(
            self.discriminant.scores(X, subjects, sessions), X, subjects, sessions
        )
        first = self.discriminant.predict_proba(X, subjects, sessions)
        second = self._model_probabilities(inputs, subjects)
        return (1 - self.model_share) * first + self.model_share * second

    def _model_probabilities(self, inputs: NDArray, subjects: NDArray | None) -> NDArray:
        """The model's own, moved to the expected frequencies by Bayes' rule."""
        probabilities = self.model.predict_proba(inputs, subjects=subjects)
        if self.expected is None:
            return probabilities
        probabilities = probabilities * self.expected / self.frequencies
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _inputs(
        self, scores: NDArray, X: NDArray, subjects: NDArray | None, sessions: NDArray | None
    ) -> NDArray:
        """The second stage's inputs, from the discriminant's scores (n_trials, n_classes)."""
        if self.discriminant and self.n_coordinates:
            return self.discriminant.compress(X, self.n_coordinates, subjects, sessions)
        # With two classes, one score determines the other.
        return scores[:, 1:] if scores.shape[1] == 2 else scores


def second_stage(model: Any, random_state: Any, frequencies: Any) -> tuple[Any, Any]:
    """A Decoder's `model` as it is to be fitted, or None, and the class frequencies that hold.

    The model sees class codes and not labels, so the Decoder takes over its class frequencies.
    """
    if model is None:
        return None, frequencies
    model = clone(model)
    if model.random_state is None:
        model.set_params(random_state=random_state)
    if (own := getattr(model, "class_frequencies", None)) is not None:
        model.set_params(class_frequencies=None)
    return model, own if frequencies is None else frequencies


def _thinned(y: NDArray, subjects: NDArray, limit: float) -> NDArray[np.intp]:
    """About `limit` labelled rows at most, evenly spaced within each subject's classes."""
    groups = pd.DataFrame({"subject": subjects, "label": y}).groupby(["subject", "label"])
    share = min(1, limit / groups.size().sum())
    kept = [
        rows[np.linspace(0, len(rows), ceil(share * len(rows)), endpoint=False).astype(int)]
        for rows in groups.indices.values()
        if not np.isnan(y[rows[0]])
    ]
    return np.sort(np.concatenate(kept))
