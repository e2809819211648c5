"""The field's usual pipelines for a number on each trial: tangent-space ridge, and SPoC."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from bcimtl.checks import check_count
from bcimtl.evaluation.baselines.features import RecentredCovariances
from bcimtl.evaluation.baselines.wrapper import (
    TUNING_FOLDS,
    Baseline,
    Sharing,
    check_weight,
    fitted_on,
)
from bcimtl.features import FilterBank, TangentSpace
from bcimtl.features.covariance import Bands, band_names
from bcimtl.models.subjects import SOLE_SUBJECT

PENALTIES = tuple(np.logspace(-2, 4, 13).tolist())
_FILTER_COUNTS = 1, 2, 4


class CentredBaseline(Baseline):
    """When pooled, it fits each subject's departures from their own mean target.

    Recentred features cannot tell people's levels apart, so those would otherwise be noise. A new
    subject's level is the mean of their calibration, or without one the cohort's.
    """

    def _learn(self, X: NDArray, y: NDArray, ids: NDArray) -> None:
        levels = pd.Series(y, dtype=float).groupby(ids).mean() * (self.sharing == "pooled")
        self._levels = {SOLE_SUBJECT: levels.mean()} | levels.to_dict()
        super()._learn(X, y - levels[ids].to_numpy(), ids)

    def _adapted(self, X: NDArray | None, y: NDArray | None) -> Self:
        if X is None or y is None or not len(y) or self.sharing != "pooled":
            return super()._adapted(X, y)
        adapted = super()._adapted(X, y - y.mean())
        adapted._levels = {SOLE_SUBJECT: y.mean()}
        return adapted

    def _outputs(self, X: NDArray, subjects: ArrayLike | None) -> NDArray:
        ids = np.broadcast_to(SOLE_SUBJECT if subjects is None else subjects, len(X)).tolist()
        levels = [self._levels.get(each, self._levels[SOLE_SUBJECT]) for each in ids]
        return super()._outputs(X, subjects) + levels


class SpocPowers(TransformerMixin, BaseEstimator):
    """The log powers of pyRiemann's SPoC filters in each band."""

    def __init__(self, n_filters: int = 4) -> None:
        self.n_filters = n_filters

    def fit(self, X: NDArray, y: NDArray) -> Self:
        """Learn the filters from X (n_trials, n_bands, n, n) and y (n_trials,)."""
        from pyriemann.spatialfilters import SPoC

        # Covariances that are weighted by a centred target are not positive definite.
        self.filters_ = [
            SPoC(self.n_filters, metric="euclid").fit(each, y) for each in X.swapaxes(0, 1)
        ]
        return self

    def transform(self, X: NDArray) -> NDArray:
        """The log powers, (n_trials, n_bands · n_filters)."""
        pairs = zip(self.filters_, X.swapaxes(0, 1), strict=True)
        return np.hstack([spoc.transform(each) for spoc, each in pairs])


class SpocRidge(RegressorMixin, BaseEstimator):
    """SPoC and ridge for one subject, tuned on folds that each make their own filters.

    `RidgeCV` would test on the trials that made the filters, and choose far too small a penalty.
    """

    def __init__(self, filter_counts: tuple[int, ...] = _FILTER_COUNTS) -> None:
        self.filter_counts = filter_counts

    def fit(self, X: NDArray, y: NDArray) -> Self:
        """Choose the number of filters and the penalty, and then learn from all trials."""
        penalties = np.array(PENALTIES[::-1])  # A tie goes to the simplest model.
        errors = np.zeros((len(self.filter_counts), len(penalties)))
        for train, test in KFold(min(TUNING_FOLDS, len(y))).split(X):
            if not np.ptp(y[train]):
                continue
            powers = SpocPowers(max(self.filter_counts)).fit(X[train], y[train]).transform(X)
            # Each copy of the target has a penalty of its own.
            copies = np.outer(y[train], np.ones(len(penalties)))
            for row, count in zip(errors, self.filter_counts, strict=True):
                first = powers.reshape(*X.shape[:2], -1)[..., :count].reshape(len(X), -1)
                predicted = Ridge(penalties).fit(first[train], copies).predict(first[test])
                row += np.sum((predicted - y[test, None]) ** 2, axis=0)
        count, penalty = divmod(int(errors.argmin()), len(penalties))
        steps = SpocPowers(self.filter_counts[count]), Ridge(penalties[penalty])
        self.pipeline_ = make_pipeline(*steps).fit(X, y)
        return self

    def predict(self, X: NDArray) -> NDArray:
        """The numbers, (n_trials,)."""
        return self.pipeline_.predict(X)


def tangent_ridge(
    sharing: Sharing = "pooled", bands: Bands | None = None, own_weight: int = 10
) -> Baseline:
    """Ridge regression on tangent vectors that are recentred on each subject."""
    words = "{} in the Riemannian tangent space (Sabbagh et al., 2020)"
    inputs = TangentSpace() if bands is None else FilterBank(bands)
    estimator = Ridge() if sharing == "pooled" else RidgeCV(PENALTIES)
    return _tuned(estimator, {"alpha": PENALTIES}, inputs, words, sharing, bands, own_weight)


def spoc(
    sharing: Sharing = "pooled",
    bands: Bands | None = None,
    own_weight: int = 10,
    n_filters: int | None = None,
) -> Baseline:
    """Ridge regression on the log powers of source power comodulation's spatial filters.

    `n_filters` is for each band. By default it is tuned with the penalty.
    """
    if n_filters is not None:
        check_count("n_filters", n_filters)
    counts = _FILTER_COUNTS if n_filters is None else (n_filters,)
    words = f"the log powers of {n_filters or 'a tuned number of'} SPoC filters"
    words += " (Dähne et al., 2014) of {}"
    estimator = make_pipeline(SpocPowers(), Ridge()) if sharing == "pooled" else SpocRidge(counts)
    # Each point of the grid refits the filters, and so few features need no finer one.
    grid = {"spocpowers__n_filters": counts, "ridge__alpha": PENALTIES[2::2]}
    return _tuned(estimator, grid, RecentredCovariances(bands), words, sharing, bands, own_weight)


def _tuned(
    estimator: Any,
    grid: dict[str, Any],
    inputs: Any,
    words: str,
    sharing: Sharing,
    bands: Bands | None,
    own_weight: int,
) -> Baseline:
    check_weight(own_weight)
    covariances = "the spatial covariances"
    covariances += "" if bands is None else f" at {', '.join(band_names(bands))}"
    is_pooled = sharing == "pooled"
    return CentredBaseline(
        estimator,
        sharing=sharing,
        inputs=inputs,
        tune=grid if is_pooled else None,
        own_weight=own_weight,
        description=(
            f"It was ridge regression on {words.format(covariances)}, with covariances and targets "
            f"recentred on each subject (Zanini et al., 2018), {fitted_on(sharing, own_weight)}, "
            f"and with its penalty tuned on held-out {'subjects' if is_pooled else 'trials'}."
        ),
    )


REGRESSION_BASELINES = {"tangent-ridge": tangent_ridge, "spoc": spoc}
"""The baselines for numbers, by the `kind` or the name that a study gives them."""
