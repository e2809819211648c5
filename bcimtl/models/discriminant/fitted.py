"""What a fitted discriminant holds, and all that can be read from it."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from bcimtl.models.base import MultitaskClassifier
from bcimtl.models.discriminant.marginal import Remainder
from bcimtl.models.discriminant.prior import (
    CohortPrior,
    LinearRules,
    SufficientStatistics,
)
from bcimtl.models.discriminant.statistics import Sample, flat
from bcimtl.models.discriminant.subject import SubjectPosterior
from bcimtl.models.discriminant.temperature import Temperatures
from bcimtl.models.discriminant.tracking import Tracker
from bcimtl.models.scaling import Scaling
from bcimtl.models.subjects import find_subjects, session_names
from bcimtl.models.traits import Design
from bcimtl.storage import stored
from bcimtl.threads import one_blas_thread


@stored("discriminant/subject")
@dataclass(frozen=True)
class FittedSubject:
    """A subject's sessions, in the order of recording, and what was made of their trials."""

    sessions: list[str]
    statistics: SufficientStatistics
    rules: LinearRules | None = None  # A member's are derived when they are first needed.

    @cached_property
    def derived(self) -> list[LinearRules]:
        """Where those rules are then kept."""
        return []


@stored("discriminant/calibration")
@dataclass(frozen=True)
class CalibrationTrials:
    """The trials that `adapt` was given, and the person's past in `fit`, if any."""

    sample: Sample
    earlier: SufficientStatistics | None


class FittedDiscriminant(MultitaskClassifier):
    """What `MultitaskDiscriminant` learns, and the predictions and effects that follow."""

    views: int | tuple[int, ...]
    class_frequencies_: NDArray
    _design: Design
    _scaling: Scaling
    _prior: CohortPrior
    _temperatures: Temperatures
    _subjects: list[FittedSubject]
    _calibration: CalibrationTrials | None  # None for a cohort's model

    def with_class_frequencies(self, frequencies: NDArray) -> Self:
        """A copy that expects the classes with these shares (n_classes,)."""
        changed = copy(self)
        changed.class_frequencies_ = frequencies
        return changed

    def predict_proba(
        self, X: ArrayLike, subjects: ArrayLike | None = None, sessions: ArrayLike | None = None
    ) -> NDArray:
        """(n_trials, n_classes), with the classes as frequent beforehand as `class_frequencies_`.

        Without `sessions`, trials belong to their subject's latest. An unknown session is a new
        one, without calibration.
        """
        scores = self.scores(X, subjects, sessions)
        return softmax(scores + np.log(self.class_frequencies_), axis=1)

    def scores(
        self, X: ArrayLike, subjects: ArrayLike | None = None, sessions: ArrayLike | None = None
    ) -> NDArray:
        """Calibrated log likelihood ratios (n_trials, n_classes), free of class frequencies."""
        Z, parts = self._coordinates(X, subjects, sessions)
        logits = np.empty((len(Z), len(self.classes_)))
        for rows, index, session in parts:
            rules, statistics = self._rules(index), self._subjects[index].statistics
            terms = rules.scores(Z[rows], session, self._prior.frequencies)
            logits[rows] = self._temperatures.logits(terms, rules.sizes[session], statistics)
        return logits

    def compress(
        self,
        X: ArrayLike,
        n_coordinates: int,
        subjects: ArrayLike | None = None,
        sessions: ArrayLike | None = None,
    ) -> NDArray:
        """The coordinates with the largest effects, around each session's centre.

        The result is (n_trials, at most n_coordinates), for a model that needs few features.
        """
        Z, parts = self._coordinates(X, subjects, sessions)
        for rows, index, session in parts:
            Z[rows] -= self._rules(index).centres[session]
        prior = self._prior.basis.prior
        return (Z * np.sqrt(prior))[:, np.argsort(-prior, kind="stable")[:n_coordinates]]

    def coordinates(self, X: NDArray) -> NDArray:
        """Checked features (n_trials, n_features) in the cohort's basis."""
        return flat(self._prior.basis.project(self._views(X)))

    def tracker(self, session: str) -> Tracker:
        """What follows a personal model's subject trial by trial, in a known or a new session."""
        (subject,), (design,) = self._subjects, self._design.matrix
        return Tracker.start(
            self._prior,
            self._temperatures,
            subject.statistics,
            self._rules(0),
            self._prior.template_for(subject.statistics, design),
            subject.sessions.index(session) if session in subject.sessions else -1,
            self._calibration.sample.codes if self._calibration else np.empty(0, dtype=np.intp),
        )

    def with_tracked(self, tracker: Tracker, session: str, slope: float) -> Self:
        """A personal model after all that its `tracker` learned, with scores times `slope`."""
        assert self._calibration is not None
        (subject,), model = self._subjects, copy(self)
        sessions = list(dict.fromkeys([*subject.sessions, session]))
        place = sessions.index(session)
        statistics, rules = tracker.merged(self._rules(0), place, slope, self.class_frequencies_)
        model._subjects = [FittedSubject(sessions, statistics, rules)]
        model._calibration = CalibrationTrials(self._calibration.sample.take(slice(0)), statistics)
        return model

    def standard_filter(self, direction: NDArray) -> NDArray:
        """Weights (n_features,) that read a direction in SDs of a personal model's noise."""
        prior, (person,), scale = self._prior, self._subjects, self._scaling.scale
        axis = prior.basis.project((direction / scale).reshape(self._n_views, -1))
        noise = person.statistics.scatter.covariance(prior.basis.shape, prior.shrinkage)
        coloured = prior.noise_root @ flat(axis)
        weights = flat(prior.basis.views @ axis @ prior.basis.columns.T) / scale
        return weights / (np.sqrt(coloured @ noise @ coloured) or 1)

    def remainder(self, sessions: Iterable[NDArray]) -> Remainder:
        """What the basis leaves out of the features of `fit`, given by session."""
        return Remainder.of(self._prior.basis, map(self._views, sessions))

    @property
    def feature_means_(self) -> NDArray:
        return self._scaling.mean

    def class_means(self) -> NDArray:
        """Where a personal model expects each class in the latest session, in the data's units."""
        (person,), rules = self._subjects, self._rules(0)
        centre = rules.centres[len(person.sessions) - 1]
        return self.feature_means_ + self._in_data_units(centre + rules.posterior.effects)

    @property
    def common_effects_(self) -> NDArray:
        average = self._design.of(None).matrix[0]
        return self._in_data_units(self._prior.belief.template(average).mean)

    @property
    def effects_(self) -> NDArray:
        return np.array([self._in_data_units(each.effects) for each in self._posteriors()])

    @property
    def gains_(self) -> NDArray:
        return np.array([each.gain for each in self._posteriors()])

    @property
    def shifts_(self) -> NDArray:
        weights = np.array([each.shift_weights for each in self._posteriors()])
        return weights @ (np.arange(weights.shape[1]) - weights.shape[1] // 2) / 2

    @property
    def _n_views(self) -> int:
        return int(np.prod(self.views))

    def _rules(self, index: int) -> LinearRules:
        subject = self._subjects[index]
        if subject.rules is None and not subject.derived:
            with one_blas_thread():
                design = self._design.matrix[index]
                subject.derived.append(self._prior.rules(subject.statistics, design))
        return subject.rules or subject.derived[0]

    def _posteriors(self) -> list[SubjectPosterior]:
        return [self._rules(index).posterior for index in range(len(self._subjects))]

    def _views(self, X: NDArray) -> NDArray:
        return self._scaling.apply(X).reshape(len(X), self._n_views, X.shape[1] // self._n_views)

    def _coordinates(
        self, X: ArrayLike, subjects: ArrayLike | None, sessions: ArrayLike | None
    ) -> tuple[NDArray, Iterator[tuple[NDArray, int, int]]]:
        """The trials in the cohort's basis, and which rows are whose and of which session."""
        check_is_fitted(self)
        Z = self.coordinates(self._checked_features(X, reset=False))
        owners = find_subjects(subjects, self.subjects_, len(Z))
        given = None if sessions is None else session_names(sessions, len(Z))

        def parts() -> Iterator[tuple[NDArray, int, int]]:
            for owner in np.unique(owners):
                subject, rows = self._subjects[owner], np.flatnonzero(owners == owner)
                names = session_names(
                    None if given is None else given[rows], len(rows), subject.sessions
                )
                for name in np.unique(names):
                    session = subject.sessions.index(name) if name in subject.sessions else -1
                    yield rows[names == name], int(owner), session

        return Z, parts()

    def _in_data_units(self, effects: NDArray) -> NDArray:
        return self._prior.basis.restore(effects) * self._scaling.scale
