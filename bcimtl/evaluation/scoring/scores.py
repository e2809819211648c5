"""Each subject's scores and information rates, with intervals and what guessing could reach."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from scipy.special import entr
from statsmodels.stats.proportion import proportion_confint

from bcimtl.evaluation.scoring.metrics import AUC, WITHIN, Metric, are_uneven

CONFIDENCE = 0.95
N_BINS = 10  # of equal width, for calibration
SIZE_UNITS = {
    "n_per_class": "trials per class",
    "n_train": "training trials",
    "n_selections": "selections",
}
_SMALLEST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn's log_loss


def size_column(table: pd.DataFrame) -> str:
    """The name of the training size in a study's table."""
    return next(name for name in SIZE_UNITS if name in table)


def score(
    predictions: pd.DataFrame, classes: Sequence[str] | None, by_session: bool = False
) -> pd.DataFrame:
    """One row for each subject, model and training size. `classes` is None for regression."""
    keys = ["subject", "model", size_column(predictions)] + ["session"] * by_session
    rows = predictions.groupby(keys, sort=False)
    row = rows.ngroup().to_numpy()
    results = rows.size().rename("n_test").reset_index()
    if not by_session:
        sessions = predictions["session"].groupby(row).unique()
        results.insert(3, "session", sessions.map(", ".join).to_numpy())
    n_trials = rows["trial"].nunique().to_numpy()
    scores = (
        _class_scores(predictions, classes, row, n_trials)
        if classes
        else _amount_scores(predictions, row)
    )
    converged = rows["converged"].all().to_numpy()
    return results.assign(**scores, converged=converged, n_test_trials=n_trials)


def z_above_chance(results: pd.DataFrame, metric: Metric) -> pd.Series:
    """How many standard errors of guessing each row's score lies above chance."""
    n_trials = results["n_test_trials"]
    if metric is WITHIN:  # A correlation r has the standard error 1 / √n, and R² is at most r².
        return np.sign(results[WITHIN.name]) * np.sqrt(n_trials * results[WITHIN.name].abs())
    if metric is AUC:
        return (results["auc"] - 0.5) / _auc_error_of_guessing(n_trials, results["chance"])
    chance = results["chance"].where(results["chance"] < 1)
    return results["kappa"] / np.sqrt(chance / (1 - chance) / n_trials)


def confidence_bins(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Each prediction's `confidence` in its class, the `bin` of that, and if it is `right`."""
    confidence = predictions[[f"p_{name}" for name in classes]].max(axis=1)
    bins = (confidence * N_BINS).astype(int).clip(upper=N_BINS - 1)
    right = predictions["predicted"] == predictions["label"]
    return pd.DataFrame({"confidence": confidence, "bin": bins, "right": right})


def calibration_error(predictions: pd.DataFrame, classes: Sequence[str], row: NDArray) -> NDArray:
    """The expected calibration error of each group of predictions; `row` numbers the groups."""
    binned = confidence_bins(predictions, classes)
    gaps = (binned["confidence"] - binned["right"]).groupby([row, binned["bin"].to_numpy()]).sum()
    return gaps.abs().groupby(level=0).sum().to_numpy() / np.bincount(row)


def _class_scores(
    predictions: pd.DataFrame, classes: Sequence[str], row: NDArray, n_trials: NDArray
) -> dict[str, NDArray]:
    probabilities = predictions[[f"p_{name}" for name in classes]].to_numpy()
    truth, named = (pd.Index(classes).get_indexer(predictions[c]) for c in ("label", "predicted"))
    confusions = np.zeros((len(n_trials), len(classes), len(classes)))
    np.add.at(confusions, (row, truth, named), 1)
    hits, n_true = confusions.diagonal(axis1=1, axis2=2), confusions.sum(axis=2)
    n_rows = n_true.sum(axis=1)
    accuracy, chance = hits.sum(axis=1) / n_rows, n_true.max(axis=1) / n_rows
    agreement = (n_true * confusions.sum(axis=1)).sum(axis=1) / n_rows**2
    of_truth = probabilities[np.arange(len(truth)), truth].clip(min=_SMALLEST_PROBABILITY)

    # Each fold's fit has its own offset, so trials are ranked within their fold where they can be.
    auc = _auc(probabilities, truth, [row, predictions["fold"].to_numpy()]).groupby(level=0).mean()
    if auc.isna().any():
        auc = auc.fillna(_auc(probabilities, truth, [row]))
    # Windows of one trial are not independent evidence, so intervals count trials.
    low, high = proportion_confint(accuracy * n_trials, n_trials, 1 - CONFIDENCE, "wilson")
    auc_low, auc_high = _auc_interval(auc.to_numpy(), n_trials, chance)
    by_luck = stats.norm.ppf(CONFIDENCE, 0.5, _auc_error_of_guessing(n_trials, chance))
    uneven = are_uneven(pd.Series(chance), len(classes))
    return {
        "accuracy": accuracy,
        "log_loss": np.bincount(row, -np.log(of_truth)) / n_rows,
        "balanced_accuracy": np.nanmean(hits / np.where(n_true, n_true, np.nan), axis=1),
        "auc": auc.to_numpy(),
        "kappa": (accuracy - agreement) / np.where(agreement < 1, 1 - agreement, np.nan),
        "calibration_error": calibration_error(predictions, classes, row),
        # Wolpaw's formula would credit always naming the commonest class.
        "bits_per_trial": mutual_bits(confusions)
        if uneven
        else wolpaw_bits(accuracy, len(classes)),
        "accuracy_low": low,
        "accuracy_high": high,
        "chance": chance,
        "accuracy_threshold": stats.binom.ppf(CONFIDENCE, n_trials, chance) / n_trials,
        "auc_low": auc_low,
        "auc_high": auc_high,
        "auc_threshold": by_luck.clip(max=1),
    }


def _amount_scores(predictions: pd.DataFrame, row: NDArray) -> dict[str, NDArray]:
    """Score a regression.

    `explained_variance` sets a subject's squared error against the variance of everyone's test
    targets, and `within_r2` against that of the subject's own.
    """
    target, errors = predictions["target"], predictions["predicted"] - predictions["target"]
    everyone = [predictions[name] for name in ("model", size_column(predictions))]
    parts = {
        "error": errors**2,
        "mae": errors.abs(),
        "overall": target.groupby(everyone, sort=False).transform("var", ddof=0),
        "own": target.groupby(row).transform("var", ddof=0),
    }
    means = pd.DataFrame(parts).groupby(row).mean()
    variances = means.where(means > 0)
    return {
        "explained_variance": 1 - means["error"] / variances["overall"],
        "within_r2": 1 - means["error"] / variances["own"],
        "rmse": np.sqrt(means["error"]),
        "mae": means["mae"],
    }


def _auc(probabilities: NDArray, truth: NDArray, groups: list[NDArray]) -> pd.Series:
    """Each group's area under the ROC curve, averaged over classes against the rest.

    It is computed from ranks, as a study may have tens of thousands of groups.
    """
    is_class = pd.DataFrame(truth[:, None] == np.arange(probabilities.shape[1]))
    ranks = pd.DataFrame(probabilities).groupby(groups).rank()
    n_in, n_out = is_class.groupby(groups).sum(), (~is_class).groupby(groups).sum()
    wins = (ranks * is_class).groupby(groups).sum() - n_in * (n_in + 1) / 2
    return (wins / (n_in * n_out).replace(0, np.nan)).mean(axis=1)


def _auc_error_of_guessing(n_trials: NDArray, commonest: NDArray) -> NDArray:
    n_pairs = np.maximum(n_trials**2 * commonest * (1 - commonest), 1)
    return np.sqrt((n_trials + 1) / 12 / n_pairs)


def _auc_interval(auc: NDArray, n_trials: NDArray, commonest: NDArray) -> tuple[NDArray, NDArray]:
    """A Wilson interval for the AUC, with as many trials as give Hanley and McNeil's variance."""
    n_pairs = np.maximum(n_trials**2 * commonest * (1 - commonest), 1)
    n_effective = n_pairs / (1 + (n_trials / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc)))
    return proportion_confint(auc * n_effective, n_effective, 1 - CONFIDENCE, "wilson")


def wolpaw_bits(accuracy: ArrayLike, n_choices: int) -> NDArray:
    """Bits in one of `n_choices` equally likely decisions; 0 at chance and below."""
    hit = np.maximum(accuracy, 1 / n_choices)
    equivocation = entr(hit) + entr(1 - hit) + (1 - hit) * np.log(max(n_choices - 1, 1))
    return np.maximum(np.log(n_choices) - equivocation, 0) / np.log(2)


def mutual_bits(confusions: NDArray) -> NDArray:
    """The mutual information of counts (..., n_classes, n_classes), in bits."""
    joint = confusions / confusions.sum(axis=(-2, -1), keepdims=True)
    apart = entr(joint.sum(axis=-1)).sum(axis=-1) + entr(joint.sum(axis=-2)).sum(axis=-1)
    return np.maximum(apart - entr(joint).sum(axis=(-2, -1)), 0) / np.log(2)


def seconds_per_trial(trials: pd.DataFrame) -> pd.Series:
    """Each subject's mean time from one trial to the next, pauses included; NaN if unknown."""
    starts = trials.groupby(["subject", "timeline", "session", "run"], sort=False)["start"]
    spans, steps = starts.max() - starts.min(), (starts.count() - 1).clip(lower=0)
    total = spans.groupby(level=0).sum()
    return total.where(total > 0) / steps.groupby(level=0).sum()
