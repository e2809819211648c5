"""The scores that a study is summarised by, and how to word them."""

from dataclasses import dataclass

import pandas as pd

_IMBALANCE = 1.2  # the most frequent class's share, relative to an even one


@dataclass(frozen=True)
class Metric:
    """A column of the results."""

    name: str
    title: str
    higher: str  # what a positive difference is called
    lower: str
    scale: float = 1.0  # 100 for a share that is shown in percent
    digits: int = 3


ACCURACY = Metric("accuracy", "Accuracy %", "more accurate", "less accurate", 100, 1)
AUC = Metric("auc", "AUC", "higher AUC", "lower AUC")
LOG_LOSS = Metric("log_loss", "Log loss", "higher log loss", "lower log loss")
EXPLAINED = Metric("explained_variance", "Explained %", "explains more", "explains less", 100, 1)
WITHIN = Metric(
    "within_r2", "Within subject %", "more within subjects", "less within subjects", 100, 1
)
METRICS = (ACCURACY, AUC, LOG_LOSS, EXPLAINED, WITHIN)


def headline_metrics(results: pd.DataFrame, n_classes: int) -> tuple[Metric, Metric]:
    """The two scores to show. With uneven classes, accuracy would reward ignoring the rare ones."""
    if EXPLAINED.name in results:
        return EXPLAINED, WITHIN
    uneven = results["chance"].mean() * n_classes > _IMBALANCE
    return AUC if uneven and results["auc"].notna().any() else ACCURACY, LOG_LOSS
