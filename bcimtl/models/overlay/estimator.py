"""What the overlay classifier and regressor share: fitting, adapting and reading draws."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bcimtl.errors import InputError, listing
from bcimtl.models.base import Fold, FoldPrediction, MultitaskEstimator
from bcimtl.models.overlay import adaptation, fitting
from bcimtl.models.overlay.inputs import trials_by_subject
from bcimtl.models.overlay.layout import COMMON, SUBJECT
from bcimtl.models.overlay.likelihoods import Likelihood
from bcimtl.models.overlay.posterior import Posterior
from bcimtl.models.overlay.problems import Problem
from bcimtl.models.overlay.roster import Roster
from bcimtl.models.overlay.settings import Settings
from bcimtl.models.scaling import Scaling, Standardize
from bcimtl.models.subjects import encode_subjects, find_subjects

N_PROBES = 64
"""How many training inputs are kept, on which subjects' networks are compared."""


class Calibration(NamedTuple):
    """What an adapted model keeps, so that it can be adapted again."""

    source: "OverlayEstimator"
    X: NDArray
    targets: NDArray
    known_blocks: Mapping[str, int]
    covariates: Any


class OverlayEstimator(MultitaskEstimator, ABC):
    """A Bayesian neural network in which each subject adds its own weights to common ones.

    Parameters
    ----------
    hidden : int or sequence of int
        Units in each hidden layer; 0 gives a linear model.
    sharing : str
        "mtl": common plus own weights. "stl": a separate network for each subject, sharing
        nothing. "pooled": one network for all. "caruana": common hidden layers and own output
        weights. "bakker-heskes": common hidden layers, and common plus own output weights.
        "no-overlay": the sum of a common network's output and a subject's network's.
    activation : "tanh" or "identity"
    skip_connections : bool
        Connect the inputs to every later layer too, the output included.
    common_output : bool
        Add the output of the network of common weights alone.
    overlay_output_bias : bool
        Give groups and subjects an output bias of their own.
    relevance : bool
        Give each input its own sigma in the default common priors; see `input_relevance`.
    priors, group_priors, subject_priors : dict or None
        Priors in Neal's notation for the common, group and subject weights, by kind:
        "input_hidden", "hidden_bias", "hidden_hidden", "hidden_output", "input_output",
        "output_bias", and for a regressor's `priors` "noise". Kinds that are left out keep
        their defaults, which learn how related the subjects are.
    standardize : bool or "together"
        Centre and scale features (and regression targets) by the training trials. "together"
        gives all features one scale, which suits features that share a metric.
    n_chains, n_warmup : int
        The number of chains, and of iterations in which each tunes itself.
    n_draws : int or None
        Draws for each chain. None goes on until the predictions have converged.
    max_draws : int
        The budget of draws for each chain when `n_draws` is None.
    random_state : int, RandomState or None

    Attributes
    ----------
    subjects_ : ndarray (n_subjects,)
        The sorted subject ids.
    converged_ : bool
        Whether the predictions converged; see `diagnostics`.
    """

    def __init__(
        self,
        hidden: int | Sequence[int] = 16,
        *,
        sharing: str = "mtl",
        activation: str = "tanh",
        skip_connections: bool = False,
        common_output: bool = False,
        overlay_output_bias: bool = True,
        relevance: bool = False,
        priors: Mapping[str, str] | None = None,
        group_priors: Mapping[str, str] | None = None,
        subject_priors: Mapping[str, str] | None = None,
        standardize: Standardize = True,
        n_chains: int = 4,
        n_warmup: int = 200,
        n_draws: int | None = None,
        max_draws: int = 2000,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden = hidden
        self.sharing = sharing
        self.activation = activation
        self.skip_connections = skip_connections
        self.common_output = common_output
        self.overlay_output_bias = overlay_output_bias
        self.relevance = relevance
        self.priors = priors
        self.group_priors = group_priors
        self.subject_priors = subject_priors
        self.standardize = standardize
        self.n_chains = n_chains
        self.n_warmup = n_warmup
        self.n_draws = n_draws
        self.max_draws = max_draws
        self.random_state = random_state

    def check_settings(self) -> Settings:
        """Raise an `InputError` that names any parameter that is wrong; needs no data."""
        return Settings.read(self.get_params(), has_noise=is_regressor(self))

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        subjects: ArrayLike | None = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : (n_trials, n_features)
            A feature that is NaN in all of a subject's trials is one that the subject lacks.
        y : (n_trials,), or (n_trials, n_outputs) for a regressor
        subjects : (n_trials,) of str or int, or None for one plain network
        subject_groups : mapping, Series or DataFrame by subject, or one row for each trial
            A group label, or several from the outermost level inwards. "stl" and "pooled"
            have no group weights.
        covariates : in the same forms
            Numbers that describe each subject. They become further inputs, except under "stl".
        """
        problems = self._pose(X, y, subjects, subject_groups, covariates)
        self._keep(fitting.sample(problems, self._settings, self._family))
        self._warn_if_unconverged(stacklevel=3)
        return self

    def adapt(
        self,
        X: ArrayLike | None = None,
        y: ArrayLike | None = None,
        subject_groups: Any = None,
        covariates: Any = None,
    ) -> Self:
        """A model for one new subject, from any number of its trials; `self` is unchanged.

        X is (n_trials, n_features), and y may hold one class only. Without them, the result
        predicts for an unseen person. On an adapted model, the trials add to the earlier ones.
        `subject_groups` and `covariates` are the new subject's own; a group may be a new one.
        """
        check_is_fitted(self)
        if (X is None) != (y is None):
            raise InputError("adapt needs both X and y, or neither.")
        past = self._calibration or self._no_calibration()
        features, targets, n_new = past.X, past.targets, 0
        if X is not None and y is not None and (len(X) or len(y)):  # type: ignore[arg-type]
            new_features, new_targets = self._read_trials(X, y, reset=False)
            features = np.vstack([features, new_features])
            targets, n_new = np.vstack([targets, new_targets]), len(new_features)
        source, settings = past.source, self._settings
        blocks = past.known_blocks
        if subject_groups is not None and settings.has_subject_weights:
            blocks = {COMMON: 0} | source._roster.groups.locate(subject_groups, n_new)
        if covariates is None or settings.sharing == "stl":
            covariates = past.covariates

        adapted = copy(source)
        adapted._roster = source._roster.for_newcomer(features, covariates, n_new)
        adapted._calibration = Calibration(
            source,
            features,
            targets,
            blocks,
            None if covariates is None else adapted._roster.covariates,
        )
        adapted.subjects_ = adapted._roster.ids
        codes = np.zeros(len(features), dtype=np.intp)
        inputs = adapted._roster.inputs(features, codes)
        if settings.sharing == "stl":
            problems = adapted._problems(inputs, targets, codes)
            adapted._keep(fitting.sample(problems, settings, self._family))
        else:
            seed = np.random.SeedSequence(self._seed, spawn_key=(1,))
            posterior, settled = adaptation.adapt(
                source._posteriors[0], settings, blocks, inputs, targets, seed
            )
            adapted._posteriors, adapted.converged_ = [posterior], source.converged_ and settled
        adapted._warn_if_unconverged(stacklevel=3)
        return adapted

    def predict_draws(self, X: ArrayLike, subjects: ArrayLike | None = None) -> NDArray:
        """Each stored draw's class probabilities or expected targets, (n_draws, n_trials, n_columns)."""
        n_trials, parts = self._expectations(X, subjects)
        n_draws = min(posterior.n_draws for posterior in self._posteriors)
        rows, draws = zip(*((rows, draws[:, :n_draws]) for _, rows, draws in parts), strict=True)
        return np.concatenate(draws)[np.argsort(np.concatenate(rows))].swapaxes(0, 1)

    def predict_folds(self, folds: Sequence[Fold]) -> list[FoldPrediction]:
        """Sample all folds in batches, averaging their test predictions as the chains run."""
        models, rows, problems, tests = [], [], [], []
        for fold in folds:
            model = clone(self).set_params(random_state=fold.seed)
            problems += model._pose(
                fold.X, fold.y, fold.subjects, fold.subject_groups, fold.covariates
            )
            inputs, codes = model._read_inputs(fold.X_test, fold.subjects_test)
            parts = model._route(codes)
            tests += [fitting.TestInputs(inputs[part], local) for part, local in parts]
            models.append(model)
            rows.append([part for part, _ in parts])
        if len({model._family for model in models}) > 1:
            return [prediction for fold in folds for prediction in self.predict_folds([fold])]
        results = (
            iter(
                fitting.predict_while_sampling(
                    problems, tests, models[0]._settings, models[0]._family
                )
            )
            if folds
            else iter(())
        )
        predictions = []
        for model, parts_of_fold in zip(models, rows, strict=True):
            means, flags = zip(*(next(results) for _ in parts_of_fold), strict=True)
            order = np.argsort(np.concatenate(parts_of_fold))
            values = model._as_predicted(model._as_columns(np.concatenate(means)[order]))
            converged = np.repeat(flags, list(map(len, parts_of_fold)))[order]
            predictions.append(FoldPrediction(values, converged, getattr(model, "classes_", None)))
        return predictions

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "converged_")

    @property
    @abstractmethod
    def _family(self) -> type[Likelihood]:
        """The likelihood of the fitted targets."""

    @abstractmethod
    def _encode_targets(self, y: NDArray, reset: bool) -> NDArray:
        """y as the network's targets, (n_trials, n_outputs)."""

    def _as_columns(self, expectations: NDArray) -> NDArray:
        """Expected targets (..., n_outputs) with the columns that users see."""
        return expectations

    def _as_predicted(self, means: NDArray) -> NDArray:
        """Mean columns in the shape that prediction returns."""
        return means

    def _read_trials(self, X: ArrayLike, y: ArrayLike, reset: bool) -> tuple[NDArray, NDArray]:
        try:
            features, targets = validate_data(
                self,
                X,
                y,
                reset=reset,
                dtype=np.float64,
                ensure_all_finite="allow-nan",
                multi_output=is_regressor(self),
            )
            return features, self._encode_targets(targets, reset)
        except ValueError as error:
            raise InputError(str(error)) from None

    def _read_inputs(self, X: ArrayLike, subjects: ArrayLike | None) -> tuple[NDArray, NDArray]:
        try:
            features = validate_data(
                self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan"
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        codes = find_subjects(subjects, self.subjects_, len(features))
        return self._roster.inputs(features, codes), codes

    def _pose(
        self,
        X: ArrayLike,
        y: ArrayLike,
        subjects: ArrayLike | None,
        subject_groups: Any,
        covariates: Any,
    ) -> list[Problem]:
        """Check the arguments of `fit`, learn what needs no sampling, and state what does."""
        vars(self).pop("converged_", None)
        self._settings = self.check_settings()
        features, targets = self._read_trials(X, y, reset=True)
        self.subjects_, codes = encode_subjects(subjects, len(features))
        names = getattr(
            self, "feature_names_in_", np.array([f"x{i}" for i in range(features.shape[1])])
        )
        if self._settings.sharing == "stl":
            covariates = None
        self._roster = Roster.read(
            features, self.subjects_, codes, names, subject_groups, covariates
        )
        self._seed = int(check_random_state(self.random_state).randint(2**31))
        self._calibration: Calibration | None = None
        inputs = self._roster.inputs(features, codes)
        self._probes = inputs[np.unique(np.linspace(0, len(inputs) - 1, N_PROBES).astype(int))]
        return self._problems(inputs, targets, codes)

    def _problems(self, inputs: NDArray, targets: NDArray, codes: NDArray) -> list[Problem]:
        settings, n_features, n_subjects = self._settings, self.n_features_in_, len(self.subjects_)
        blocks = {COMMON: np.zeros(1, dtype=np.int64)}
        if settings.has_subject_weights and n_subjects > 1:
            blocks = {
                COMMON: np.zeros(n_subjects, dtype=np.int64),
                **self._roster.groups.blocks(),
                SUBJECT: np.arange(n_subjects),
            }
        problems = []
        for index, (rows, local) in enumerate(self._route(codes)):
            learned = Scaling.fit(inputs[rows, :n_features], settings.standardize)
            covariates = (0, inputs.shape[1] - n_features)  # already scaled
            scaling = Scaling(
                np.pad(learned.mean, covariates),
                np.pad(learned.scale, covariates, constant_values=1),
            )
            target_scaling = Scaling.fit(
                targets[rows], bool(settings.standardize) and is_regressor(self)
            )
            seed = np.random.SeedSequence(self._seed, spawn_key=(0, index))
            problems.append(
                Problem(inputs[rows], targets[rows], local, blocks, scaling, target_scaling, seed)
            )
        return problems

    def _route(self, codes: NDArray) -> list[tuple[NDArray, NDArray]]:
        """For each posterior, the rows that it serves and their subject codes within it."""
        if self._settings.sharing == "stl":
            found, none = trials_by_subject(codes), np.zeros(0, dtype=np.intp)
            parts = [found.get(subject, none) for subject in range(len(self.subjects_))]
            return [(rows, np.zeros_like(rows)) for rows in parts]
        return [(np.arange(len(codes)), codes * self._settings.has_subject_weights)]

    def _keep(self, results: Sequence[tuple[Posterior, fitting.Chains]]) -> None:
        self._posteriors = [posterior for posterior, _ in results]
        self._chains = [chains for _, chains in results]
        self.converged_ = all(chains.run.converged for chains in self._chains)

    def _no_calibration(self) -> Calibration:
        n_outputs = self._posteriors[0].layout.architecture.n_outputs
        return Calibration(
            self, np.empty((0, self.n_features_in_)), np.empty((0, n_outputs)), {COMMON: 0}, None
        )

    def _expectations(
        self, X: ArrayLike, subjects: ArrayLike | None
    ) -> tuple[int, Iterator[tuple[Posterior, NDArray, NDArray]]]:
        """The number of trials, and batches of (posterior, rows, draws (n_rows, n_draws, n_columns))."""
        check_is_fitted(self)
        inputs, codes = self._read_inputs(X, subjects)
        self._warn_if_unconverged(stacklevel=4)
        return len(inputs), (
            (posterior, rows[batch], self._as_columns(draws))
            for posterior, (rows, local) in zip(self._posteriors, self._route(codes), strict=True)
            for batch, draws in posterior.expectations(inputs[rows], local)
        )

    def _warn_if_unconverged(self, stacklevel: int) -> None:
        if self.converged_:
            return
        warnings.warn("not converged", ConvergenceWarning, stacklevel=stacklevel)
