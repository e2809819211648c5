"""Scores per subject, and intervals that take the subject as the unit."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bcimtl.evaluation.metrics import EXPLAINED, METRICS

CONFIDENCE = 0.95
_SMALLEST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn's log_loss


def size_column(table: pd.DataFrame) -> str:
    """The name of the training size in a study's table."""
    return "n_train" if "n_train" in table else "n_per_class"


def score_classes(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """One row for each subject, model and training size, over all the subject's test trials."""
    probabilities = predictions[[f"p_{name}" for name in classes]].to_numpy()
    truth = pd.Index(classes).get_indexer(predictions["label"])
    of_truth = probabilities[np.arange(len(truth)), truth]
    scored = predictions.assign(
        correct=predictions["predicted"] == predictions["label"],
        loss=-np.log(of_truth.clip(min=_SMALLEST_PROBABILITY)),
    )
    rows = scored.groupby(["subject", "model", size_column(scored)], sort=False)
    results = rows.agg(
        n_test=("correct", "size"),
        accuracy=("correct", "mean"),
        log_loss=("loss", "mean"),
        converged=("converged", "all"),
        n_test_trials=("trial", "nunique"),
        chance=("label", lambda labels: labels.value_counts(normalize=True).max()),
    )
    row = rows.ngroup().to_numpy()
    # Each fold's fit has its own offset, so trials are ranked within their fold where they can be.
    by_fold = _auc(probabilities, truth, [row, scored["fold"].to_numpy()]).groupby(level=0).mean()
    if by_fold.isna().any():
        by_fold = by_fold.fillna(_auc(probabilities, truth, [row]))
    results.insert(3, "auc", by_fold.to_numpy())
    # Windows of one trial are no independent evidence, so the interval counts trials.
    bounds = [
        stats.binomtest(round(accuracy * n), n).proportion_ci(CONFIDENCE, "wilson")
        for accuracy, n in zip(results["accuracy"], results["n_test_trials"], strict=True)
    ]
    results[["accuracy_low", "accuracy_high"]] = np.array(bounds)
    return results.reset_index()


def score_amounts(predictions: pd.DataFrame) -> pd.DataFrame:
    """As `score_classes`, for regression.

    `explained_variance` sets a subject's squared error against the variance of everyone's test
    targets, and `within_r2` against that of the subject's own.
    """
    size, target = size_column(predictions), predictions["target"]
    keys = [predictions[name] for name in ("subject", "model", size)]
    scored = predictions.assign(
        error=(predictions["predicted"] - target) ** 2,
        overall=target.groupby(keys[1:], sort=False).transform("var", ddof=0),
        own=target.groupby(keys, sort=False).transform("var", ddof=0),
    )
    rows = scored.groupby(keys, sort=False)
    means = rows[["error", "overall", "own"]].mean()
    variances = means.where(means > 0)
    return pd.DataFrame(
        {
            "n_test": rows.size(),
            "explained_variance": 1 - means["error"] / variances["overall"],
            "within_r2": 1 - means["error"] / variances["own"],
            "rmse": np.sqrt(means["error"]),
            "converged": rows["converged"].all(),
            "n_test_trials": rows["trial"].nunique(),
        }
    ).reset_index()


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means over subjects for each model and size, with `*_margin`, half a 95% t interval."""
    size = size_column(results)
    rows = [
        {"model": model, size: n, **_estimates(own, _weights(own))}
        | {"converged": own["converged"].all()}
        for (model, n), own in results.groupby(["model", size], sort=False)
    ]
    return pd.DataFrame(rows)


def compare(results: pd.DataFrame) -> pd.DataFrame:
    """Each `model` minus each earlier `baseline`, paired by subject and averaged over sizes."""
    names = [metric.name for metric in METRICS if metric.name in results]
    means = results.groupby(["model", "subject"], sort=False)[names].mean()
    weights = _weights(results).groupby(results["subject"].to_numpy()).mean()
    converged = results.groupby("model")["converged"].all()
    rows = [
        {"model": model, "baseline": baseline}
        | _estimates(means.loc[model] - means.loc[baseline], weights)
        | {"converged": converged[model] and converged[baseline]}
        for baseline, model in combinations(results["model"].unique(), 2)
    ]
    figures = [name + part for name in names for part in ("", "_margin")]
    return pd.DataFrame(rows, columns=["model", "baseline", *figures, "converged"])


def mean_and_margin(values: pd.Series, weights: pd.Series) -> tuple[float, float]:
    """The weighted mean and half the width of its t interval, which is NaN for a single value."""
    values = values.dropna()
    shares, n = weights[values.index] / weights[values.index].sum(), len(values)
    mean = float(shares @ values) if n else np.nan
    if n < 2:
        return mean, np.nan
    error = np.sqrt(n / (n - 1) * np.sum((shares * (values - mean)) ** 2))
    return mean, stats.t.ppf((1 + CONFIDENCE) / 2, n - 1) * error


def _weights(results: pd.DataFrame) -> pd.Series:
    """Regression weighs subjects by their test rows, which gives the share of total variance."""
    return results["n_test"] if EXPLAINED.name in results else pd.Series(1.0, results.index)


def _estimates(scores: pd.DataFrame, weights: pd.Series) -> dict[str, float]:
    estimates = {}
    for name in (metric.name for metric in METRICS if metric.name in scores):
        estimates[name], estimates[f"{name}_margin"] = mean_and_margin(scores[name], weights)
    return estimates


def _auc(probabilities: NDArray, truth: NDArray, groups: list[NDArray]) -> pd.Series:
    """Each group's area under the ROC curve, averaged over classes against the rest.

    It is computed from ranks, as a study may have tens of thousands of groups.
    """
    is_class = pd.DataFrame(truth[:, None] == np.arange(probabilities.shape[1]))
    ranks = pd.DataFrame(probabilities).groupby(groups).rank()
    n_in, n_out = is_class.groupby(groups).sum(), (~is_class).groupby(groups).sum()
    wins = (ranks * is_class).groupby(groups).sum() - n_in * (n_in + 1) / 2
    return (wins / (n_in * n_out).replace(0, np.nan)).mean(axis=1)
