"""What the four estimators share: checking data, fitting, adapting and predicting."""

from collections.abc import Iterator
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from bcimtl.errors import InputError, listing, warn
from bcimtl.models.base import (
    MultitaskClassifier,
    MultitaskEstimator,
    MultitaskRegressor,
    MultitaskTags,
    known_targets,
)
from bcimtl.models.mixture.blocks import BLOCK_VALUES, SubjectBlocks, principal_basis
from bcimtl.models.mixture.component import Component, FitProblem
from bcimtl.models.mixture.inputs import Inputs
from bcimtl.models.mixture.likelihoods import Gaussian, Likelihood, Logistic, Softmax, for_classes
from bcimtl.models.mixture.posterior import Outputs, WeightPosterior
from bcimtl.models.mixture.search import search
from bcimtl.models.scaling import Scaling, Standardize
from bcimtl.models.subjects import SOLE_SUBJECT, encode_subjects, find_subjects
from bcimtl.models.traits import Design
from bcimtl.threads import threaded_map


class LinearMultitask(MultitaskEstimator):
    """Each subject has its own linear weights, under a prior that is learned from all.

    A subclass for the model gives `check_settings`, `_plan` and `_describe_population`; one
    for the kind of target gives the rest.
    """

    standardize: Standardize
    random_state: Any
    _likelihood: Likelihood
    _unit: Scaling  # of the target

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
        """Learn from X (n_trials, n_features) and y (n_trials,), either with NaN where missing.

        `subjects` (n_trials,) says whose each trial is. `subject_groups` (labels) and
        `covariates` (numbers or labels) describe subjects: a mapping or table by subject id, or
        one row per trial. A subject's `sessions` are treated alike.
        """
        self.check_settings()
        X = self._checked_features(X, reset=True)
        y, labelled = known_targets(y, len(X))
        if not len(y):
            raise InputError("y has no labels: every value is NaN or None.")
        self.subjects_, codes = encode_subjects(subjects, len(X))
        self._design = Design.fit(subject_groups, covariates, self.subjects_, codes)
        self._plan_used = plan = self._plan(len(np.unique(codes[labelled])))
        self._inputs = Inputs.fit(X, self.standardize)
        self._calibration: tuple[NDArray, NDArray] | None = None

        y = self._learn_targets(y)
        inputs, imputed = self._inputs.apply(X[labelled])
        gate_inputs, design = self._designs()
        cohort = SubjectBlocks.stack(
            inputs, y, imputed, codes[labelled], design, principal_basis(inputs)
        )
        is_large = sum(block.X.size for block in cohort.blocks) >= 2 * BLOCK_VALUES
        with threaded_map() if is_large else nullcontext(map) as map_blocks:
            problem = FitProblem(cohort, self._likelihood, plan.priors, plan.ard, map_blocks)
            found = search(problem, plan, gate_inputs, check_random_state(self.random_state))
        self._population = found.population
        self.lower_bounds_ = np.array(found.objectives) - len(y) * np.log(self._unit.scale[0])
        self.n_iter_, self.converged_ = len(found.objectives), found.converged
        self._describe_population(gate_inputs)
        self._describe_subjects(problem, found.components, found.log_joint)
        if not self.converged_:
            message = "The fit was still improving when its iterations ran out. Raise max_iter."
            warn(message, ConvergenceWarning)
        return self

    def adapt(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        sessions: ArrayLike | None = None,
        subject: Any = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """A model for one new subject, from its calibration trials if it has any.

        X is (n_trials, n_features) and y is (n_trials,). This model is unchanged. Adapting the
        result again adds to the same subject's trials. Unlabelled trials teach this model nothing.
        """
        check_is_fitted(self)
        self._check_new_subject(subject)
        if X is None and y is not None:
            raise InputError("adapt was given y without X.")
        adapted = copy(self)
        adapted.subjects_ = np.array([SOLE_SUBJECT])
        features, targets = self._calibration or (
            np.zeros((0, self.n_features_in_)),
            np.zeros(0, int),
        )
        given = features[:0] if X is None else self._checked_features(X, reset=False, min_trials=0)
        n_trials = len(given)
        if y is not None:
            y, labelled = known_targets(y, n_trials)
            features = np.vstack([features, given[labelled]])
            targets = np.concatenate([targets, self._encode_targets(y)])
        adapted._calibration = features, targets
        known = self._design if self._calibration else self._design.of(None)
        adapted._design = known.with_values(subject_groups, covariates, n_trials)

        population = self._population
        inputs, imputed = self._inputs.apply(features)
        gate_inputs, design = adapted._designs()
        own = np.zeros(len(inputs), dtype=np.intp)
        cohort = SubjectBlocks.stack(inputs, targets, imputed, own, design, population.basis)
        problem = FitProblem(cohort, self._likelihood)
        fits = [prior.condition(problem, 1e-6) for prior in population.priors]
        log_joint = np.column_stack([fit.log_evidence for fit in fits])
        adapted._describe_subjects(
            problem, fits, log_joint + population.log_probabilities(gate_inputs)
        )
        return adapted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def _designs(self) -> tuple[NDArray, NDArray]:
        """The subjects' inputs to the gate, and to the components' means."""
        ones = np.ones((len(self.subjects_), 1))
        traits, role = self._design.matrix, self._plan_used.trait_role
        return (ones if role == "means" else traits), (ones if role == "gating" else traits)

    def _describe_subjects(
        self, problem: FitProblem, fits: list[Component], log_joint: NDArray
    ) -> None:
        self._posterior = WeightPosterior.of(problem, self._population, fits, log_joint)
        self.coef_, intercept = self._in_data_units(self._posterior.mean_weights())
        self.intercept_ = intercept + self._unit.mean[0]

    def _in_data_units(self, weights: NDArray) -> tuple[NDArray, NDArray]:
        """Split (n, n_weights, n_outputs) into coefficients (n, [n_classes,] n_features) and
        intercepts (n, [n_classes]), for the features as they were given."""
        if isinstance(self._likelihood, Softmax):
            weights = (weights @ self._likelihood.contrasts).mT
        else:
            weights = weights[..., 0] * self._unit.scale[0]
        coefficients = weights[..., :-1] / self._inputs.scaling.scale
        return coefficients, weights[..., -1] - coefficients @ self._inputs.scaling.mean

    def _outputs(self, X: ArrayLike, subjects: ArrayLike | None) -> tuple[int, Iterator[Outputs]]:
        check_is_fitted(self)
        inputs, imputed = self._inputs.apply(self._checked_features(X, reset=False))
        codes = find_subjects(subjects, self.subjects_, len(inputs))
        return len(inputs), self._posterior.outputs(self._population, inputs, imputed, codes)


class LinearClassifier(MultitaskClassifier, LinearMultitask):
    """Logistic for two classes, and softmax for more."""

    _likelihood: Logistic | Softmax

    def predict_proba(
        self, X: ArrayLike, subjects: ArrayLike | None = None, sessions: ArrayLike | None = None
    ) -> NDArray:
        """(n_trials, n_classes), averaged over the posterior of each subject's weights."""
        n_trials, terms = self._outputs(X, subjects)
        total = np.zeros((n_trials, len(self.classes_)))
        for rows, probability, mean, covariance, _ in terms:
            total[rows] += probability * self._likelihood.probabilities(mean, covariance)
        return total

    def _learn_targets(self, y: NDArray) -> NDArray:
        codes = self._learn_classes(y)
        self._likelihood = for_classes(len(self.classes_))
        self._unit = Scaling(np.zeros(1), np.ones(1))
        return codes

    def _encode_targets(self, y: NDArray) -> NDArray:
        return self._find_classes(y)


class LinearRegressor(MultitaskRegressor, LinearMultitask):
    """One target with Gaussian noise."""

    def multitask_tags(self) -> MultitaskTags:
        """What this model takes and does."""
        return replace(super().multitask_tags(), gives_sd=True)

    def predict(
        self,
        X: ArrayLike,
        subjects: ArrayLike | None = None,
        return_std: bool = False,
        *,
        sessions: ArrayLike | None = None,
    ) -> NDArray | tuple[NDArray, NDArray]:
        """The posterior mean (n_trials,) and, if asked, the SD of a new target around it."""
        n_trials, terms = self._outputs(X, subjects)
        first, second = np.zeros((2, n_trials))
        for rows, probability, mean, covariance, noise in terms:
            first[rows] += probability * mean[:, 0]
            second[rows] += probability * (mean[:, 0] ** 2 + covariance[:, 0, 0] + noise)
        scale = self._unit.scale[0]
        prediction = first * scale + self._unit.mean[0]
        return (prediction, scale * np.sqrt(second - first**2)) if return_std else prediction

    @property
    def noise_variance_(self) -> float:
        """In squared units of the target."""
        return self._population.priors[0].variances.noise * self._unit.scale[0] ** 2

    def _learn_targets(self, y: NDArray) -> NDArray:
        self._likelihood = Gaussian()
        self._unit = Scaling.fit(_as_numbers(y), True)
        return self._encode_targets(y)

    def _encode_targets(self, y: NDArray) -> NDArray:
        return self._unit.apply(_as_numbers(y))[:, 0]


def _as_numbers(y: NDArray) -> NDArray:
    try:
        return y.astype(float)[:, None]
    except ValueError:
        raise InputError(f"A regressor needs numbers in y, not {listing(y, limit=3)}.") from None
