"""The multitask discriminant as a scikit-learn classifier: its settings, and how it learns."""

from copy import copy
from itertools import chain
from math import isqrt
from operator import call
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.utils.validation import check_is_fitted

from bcimtl.checks import check_from_zero
from bcimtl.errors import InputError
from bcimtl.models.base import MultitaskTags
from bcimtl.models.discriminant.basis import sketch
from bcimtl.models.discriminant.cohort import Member, ProjectedCohort, Structure, informed
from bcimtl.models.discriminant.fitted import CalibrationTrials, FittedDiscriminant, FittedSubject
from bcimtl.models.discriminant.marginal import Remainder, marginal_prior
from bcimtl.models.discriminant.prior import (
    CohortPrior,
)
from bcimtl.models.discriminant.statistics import Sample
from bcimtl.models.discriminant.temperature import Temperatures
from bcimtl.models.discriminant.validation.rehearsal import measurements, rehearsals
from bcimtl.models.discriminant.validation.stacking import score_calibration, score_cohort
from bcimtl.models.forecast import Forecast
from bcimtl.models.frequencies import (
    ClassFrequencies,
    check_class_frequencies,
    read_class_frequencies,
)
from bcimtl.models.scaling import Scaling, Standardize, check_standardize
from bcimtl.models.subjects import SOLE_SUBJECT, encode_subjects, find_subjects, session_names
from bcimtl.models.traits import Design
from bcimtl.storage import stored
from bcimtl.threads import in_threads, one_blas_thread

_MANY_FEATURES = 128  # With fewer, Python outlasts the algebra, and threads only wait.


@stored(
    "discriminant/classifier",
    fitted="classes_ subjects_ converged_ n_features_in_ _design _scaling _prior _temperatures "
    "_subjects _calibration forecast_ class_frequencies_",
    optional="feature_names_in_",
)
class MultitaskDiscriminant(FittedDiscriminant):
    """Linear discriminant analysis whose class effects and noise have priors from the cohort.

    A trial's features are equal rows, or views: one for each time or frequency band. The
    model learns in which views and along which columns the classes differ, how subjects depart
    from that, and how far to trust its own probabilities. It needs no sampling. For subject s,
    session j and class c:

        x = m_sj + D_sc + e          e ~ N(0, Σ_s)
        D_s = g_s T(t_s) D + E_s     D ~ N(0, a B)     E_s ~ N(0, τ_s b B)

    Parameters
    ----------
    views : int or tuple of int
        The number of rows, which lie one after the other in X, or their grid, such as
        (n_bands, n_times).
    symmetric : bool
        Whether a row is the upper triangle of a symmetric matrix, like a tangent vector.
    smoothness : float
        Over how many neighbouring views an effect is expected to be alike.
    max_shift : float
        By how many views a subject's effect may be early or late.
    standardize : bool or "together"
        Scale each feature by its own SD, or by one SD for all.
    class_frequencies : None, "balanced" or mapping
        How often each label is expected in the trials to come, as shares or counts. By default,
        as often as in `fit`.
    random_state
        Accepted so that models are interchangeable; the same trials always give the same fit.

    Attributes
    ----------
    classes_, subjects_ : the sorted labels and ids.
    class_frequencies_ : (n_classes,) the shares that predictions start from.
    common_effects_ : (n_classes, n_features) each class's mean less the mean of the classes, in
        the features' own units: forward patterns, not weights.
    effects_ : (n_subjects, n_classes, n_features) the same for each subject.
    forecast_ : what held-out trials tell of the accuracy that subjects reach.
    gains_ : (n_subjects,) how strongly each subject shows the common effects; 1 is usual.
    shifts_ : (n_subjects,) how many views later than usual they show them.
    """

    def __init__(
        self,
        views: int | tuple[int, ...] = 1,
        *,
        symmetric: bool = False,
        smoothness: float = 0.0,
        max_shift: float = 0.0,
        standardize: Standardize = True,
        class_frequencies: ClassFrequencies = None,
        random_state: Any = None,
    ) -> None:
        self.views = views
        self.smoothness = smoothness
        self.symmetric = symmetric
        self.max_shift = max_shift
        self.standardize = standardize
        self.class_frequencies = class_frequencies
        self.random_state = random_state

    def check_settings(self) -> None:
        """Raise an InputError for a setting that no data could make valid."""
        check_standardize(self.standardize)
        check_class_frequencies(self.class_frequencies)
        sizes = np.ravel(self.views)
        if sizes.dtype.kind not in "iu" or not len(sizes) or (sizes < 1).any():
            raise InputError(f"views must be one or more whole numbers from 1, not {self.views!r}.")
        check_from_zero("smoothness", self.smoothness)
        check_from_zero("max_shift", self.max_shift, below=sizes[-1])

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        return MultitaskTags(uses_sessions=True, continues_subjects=True)

    @one_blas_thread()
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        subjects: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """Learn from X (n_trials, n_features) and y (n_trials,), which is NaN or None if unknown.

        `subjects` and `sessions` hold an id for each trial; a subject's trials come in the order
        of recording. Each session has its own centre. `subject_groups` and `covariates` describe
        subjects, and shift what is expected of them as far as the cohort bears that out.
        """
        self.check_settings()
        self.__dict__.pop("converged_", None)  # A failed fit must not leave a half-new model.
        X = self._checked_features(X, reset=True)
        self._check_shape()
        codes = self._learn_codes(y, len(X))
        self.subjects_, owners = encode_subjects(subjects, len(X))
        self._design = Design.fit(subject_groups, covariates, self.subjects_, owners)
        self._scaling = Scaling.fit(X, self.standardize)
        expected = read_class_frequencies(self.class_frequencies, self.classes_)
        structure, rng = self._structure(), np.random.default_rng(0)
        known, members = self._members(X, codes, owners, sessions, rng)
        if not informed(members):
            raise InputError(
                "No session of any subject has two classes, so the classes cannot be told from "
                "the differences between subjects and sessions."
            )
        as_newcomers, as_members = rehearsals(members, structure, rng)
        jobs = (
            lambda: CohortPrior.fit(ProjectedCohort.of(members, structure, rng)),
            *as_newcomers,
            *as_members,
        )
        (self._prior, summaries), *folds = in_threads(
            call, jobs, is_large=X.shape[1] >= _MANY_FEATURES
        )
        newcomers = list(chain(*folds[: len(as_newcomers)]))
        insiders = list(chain(*folds[len(as_newcomers) :]))
        measured = measurements(newcomers or insiders)
        self.forecast_: Forecast | None = Forecast.fit(measured, len(members), len(self.classes_))
        self._temperatures = Temperatures.fit(
            newcomers,
            insiders,
            self._prior.frequencies,
            sum(statistics.scatter.freedom for statistics in summaries),
        )
        self._subjects = list(map(FittedSubject, known, summaries))
        self._calibration = None
        self.class_frequencies_ = self._prior.frequencies if expected is None else expected
        self.converged_ = True
        return self

    @one_blas_thread()
    def adapt(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        subject: Any = None,
        subject_groups: Any = None,
        covariates: Any = None,
        class_frequencies: ClassFrequencies = None,
    ) -> Self:
        """A model for one subject, from any number of their trials; this model is unchanged.

        X is (n_trials, n_features), and y and `sessions` are (n_trials,). Without y, the trials are
        unlabelled. The person is new, unless `subject` names one from `fit`. Adapting the result
        again adds to the same person's trials. `class_frequencies` replaces this model's.
        """
        check_is_fitted(self)
        if X is None and y is not None:
            raise InputError("adapt was given y without X.")
        adapted = copy(self) if self._calibration and subject is None else self._start(subject)
        X = (
            self._checked_features(X, reset=False, min_trials=0)
            if X is not None
            else np.empty((0, self.n_features_in_))
        )
        codes = self._find_codes(y, len(X))
        adapted._design = adapted._design.with_values(subject_groups, covariates, len(X))
        if (expected := read_class_frequencies(class_frequencies, self.classes_)) is not None:
            adapted.class_frequencies_ = expected
        past = adapted._calibration
        assert past is not None
        known = adapted._subjects[0].sessions if adapted._subjects else []
        known, added = self._sample(X, codes, session_names(sessions, len(X), known), known)
        sample = Sample(*map(np.concatenate, zip(past.sample, added, strict=True)))
        adapted._calibration = CalibrationTrials(sample, past.earlier)
        (design,) = adapted._design.matrix
        statistics = self._prior.summarise(sample, design, past.earlier, adapted.class_frequencies_)
        rules = self._prior.rules(statistics, design, adapted.class_frequencies_)
        adapted._subjects = [FittedSubject(known, statistics, rules)]
        labels = sample.codes[labelled := sample.codes >= 0]
        counts = np.bincount(labels, minlength=len(self.classes_))
        if counts.min() >= self._temperatures.own_trials:
            adapted._temperatures = cohort = self._temperatures._replace(own_factor=1.0)
            held_out = adapted.calibration_scores()[labelled]
            shares = counts / counts.sum()
            adapted._temperatures = cohort.personalised(held_out, labels, shares, statistics)
        return adapted

    def with_cohort_temperature(self) -> Self:
        """A copy whose `adapt` keeps the temperature, and so needs no cross-validation."""
        changed = copy(self)
        changed._temperatures = self._temperatures._replace(own_trials=np.inf)
        return changed

    @one_blas_thread()
    def cross_validated_scores(
        self, X: NDArray, y: NDArray, subjects: NDArray, sessions: NDArray
    ) -> NDArray:
        """`scores` of the trials that `fit` was given, each as if its subject were a newcomer."""
        owners, rng = find_subjects(subjects, self.subjects_, len(X)), np.random.default_rng(0)
        _, members = self._members(X, self._find_codes(y, len(X)), owners, sessions, rng)
        logits = np.zeros((len(X), len(self.classes_)))
        for index, own in score_cohort(members, self._structure(), self._temperatures.logits, rng):
            logits[owners == index] = own
        return logits

    @one_blas_thread()
    def calibration_scores(self) -> NDArray:
        """`scores` of the trials that `adapt` was given, each without its own label."""
        assert self._calibration is not None
        past, (design,) = self._calibration, self._design.matrix
        return score_calibration(
            self._prior,
            past.sample,
            design,
            self._temperatures.logits,
            past.earlier,
            self.class_frequencies_,
        )

    @one_blas_thread()
    def restricted(
        self, remainder: Remainder, mixing: NDArray, extra: NDArray, mean: NDArray
    ) -> tuple[Self, Remainder]:
        """This person's model before any trial, for views of which only a linear map is observed.

        `mean` is the new features' in the cohort. See `marginal_prior` for the other arguments.
        """
        model = copy(self)
        model._prior, remainder = marginal_prior(self._prior, remainder, mixing, extra)
        model._scaling = Scaling(mean, np.full(len(mean), self._scaling.scale.mean()))
        model.n_features_in_, model._calibration = len(mean), None
        model = model._start(None)
        model._design = self._design
        return model.adapt(), remainder

    def _structure(self) -> Structure:
        return Structure(len(self.classes_), self.symmetric, self.max_shift, self._kernel())

    def _members(
        self,
        X: NDArray,
        codes: NDArray,
        owners: NDArray,
        sessions: ArrayLike | None,
        rng: np.random.Generator,
    ) -> tuple[list[list[str]], list[Member]]:
        """The names of each subject's sessions, and their trials."""
        names, known, members = session_names(sessions, len(X)), [], []
        for index, design in enumerate(self._design.matrix):
            rows = owners == index
            own, sample = self._sample(X[rows], codes[rows], names[rows], [])
            members.append(Member(sample, sketch(sample, len(self.classes_), rng), design))
            known.append(own)
        return known, members

    def _kernel(self) -> NDArray:
        """Matérn correlations between the views, by their distance on the grid."""
        places = np.indices(np.ravel(self.views).tolist()).reshape(-1, self._n_views).T
        distances = np.sqrt(3) * cdist(places, places) / max(self.smoothness, 1e-3)
        return (1 + distances) * np.exp(-distances)

    def _check_shape(self) -> None:
        n_columns, left = divmod(self.n_features_in_, self._n_views)
        if left:
            raise InputError(f"{self.n_features_in_} features are not {self._n_views} equal views.")
        side = isqrt(2 * n_columns)
        if self.symmetric and side * (side + 1) != 2 * n_columns:
            raise InputError(f"{n_columns} features are not the triangle of a symmetric matrix.")

    def _sample(
        self, X: NDArray, codes: NDArray, names: NDArray, known: list[str]
    ) -> tuple[list[str], Sample]:
        """One person's sessions with any new ones last, and their trials."""
        order = {name: i for i, name in enumerate(dict.fromkeys([*known, *names.tolist()]))}
        sessions = np.array([order[name] for name in names.tolist()], dtype=np.intp)
        return list(order), Sample(self._views(X), codes, sessions)

    def _start(self, subject: Any) -> Self:
        """A model of one person that holds nobody else's statistics."""
        start = copy(self)
        index = None if subject is None else find_subjects(subject, self.subjects_, 1)[0]
        if self._calibration:
            return start
        nothing = np.empty(0, dtype=np.intp)
        sample = Sample(self._views(np.empty((0, self.n_features_in_))), nothing, nothing)
        start.subjects_ = np.array([SOLE_SUBJECT]) if index is None else self.subjects_[[index]]
        start._subjects = [] if index is None else [self._subjects[index]]
        start._calibration = CalibrationTrials(
            sample, None if index is None else start._subjects[0].statistics
        )
        start._design = self._design.of(index)
        start.forecast_ = self.forecast_ and self.forecast_.of(index)
        return start
