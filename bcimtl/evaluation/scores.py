"""Scores per subject, and intervals that take the subject as the unit."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

CONFIDENCE = 0.95
METRICS = ("accuracy", "log_loss")
_SMALLEST_PROBABILITY = np.finfo(float).eps  # as in scikit-learn's log_loss


def score(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """One row for each subject, model and training size, over all the subject's test trials."""
    probabilities = predictions[[f"p_{name}" for name in classes]].to_numpy()
    truth = pd.Index(classes).get_indexer(predictions["label"])
    of_truth = probabilities[np.arange(len(truth)), truth]
    scored = predictions.assign(
        correct=predictions["predicted"] == predictions["label"],
        loss=-np.log(of_truth.clip(min=_SMALLEST_PROBABILITY)),
    )
    results = scored.groupby(["subject", "model", "n_per_class"], sort=False).agg(
        n_test=("correct", "size"),
        accuracy=("correct", "mean"),
        log_loss=("loss", "mean"),
        converged=("converged", "all"),
        n_test_trials=("trial", "nunique"),
        chance=("label", lambda labels: labels.value_counts(normalize=True).max()),
    )
    # Windows of one trial are no independent evidence, so the interval counts trials.
    bounds = [
        stats.binomtest(round(accuracy * n), n).proportion_ci(CONFIDENCE, "wilson")
        for accuracy, n in zip(results["accuracy"], results["n_test_trials"], strict=True)
    ]
    results[["accuracy_low", "accuracy_high"]] = np.array(bounds)
    return results.reset_index()


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Means over subjects for each model and size, with `*_margin`, half a 95% t interval."""
    groups = results.groupby(["model", "n_per_class"], sort=False)
    return groups.agg(
        accuracy=("accuracy", "mean"),
        accuracy_margin=("accuracy", margin),
        log_loss=("log_loss", "mean"),
        log_loss_margin=("log_loss", margin),
        converged=("converged", "all"),
    ).reset_index()


def compare(results: pd.DataFrame) -> pd.DataFrame:
    """Each `model` minus each earlier `baseline`, paired by subject and averaged over sizes."""
    means = results.groupby(["model", "subject"], sort=False)[list(METRICS)].mean()
    converged = results.groupby("model")["converged"].all()
    rows = []
    for baseline, model in combinations(results["model"].unique(), 2):
        change = means.loc[model] - means.loc[baseline]
        figures = [f(change[metric]) for metric in METRICS for f in (np.mean, margin)]
        rows.append([model, baseline, *figures, converged[model] and converged[baseline]])
    names = [metric + part for metric in METRICS for part in ("", "_margin")]
    return pd.DataFrame(rows, columns=["model", "baseline", *names, "converged"])


def margin(values: pd.Series) -> float:
    """Half the width of the t interval for the mean; NaN for a single value."""
    return stats.t.ppf((1 + CONFIDENCE) / 2, len(values) - 1) * values.sem()
