"""Tables of scores, and the goals that the Decoder is held to."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

DECODER = "Decoder"


def by_subject(trials: pd.DataFrame, use_auc: bool) -> pd.DataFrame:
    """`score` (accuracy, or the recordings' mean AUC, in %) and `loss` by method, k and subject."""
    keys = ["method", "k", "subject"]
    scores = trials.groupby(keys, sort=False).agg(score=("correct", "mean"), loss=("loss", "mean"))
    if use_auc:
        blocks = trials.groupby([*keys, "block"], sort=False)
        areas = blocks.apply(lambda block: roc_auc_score(block["y"], block["odds"]))
        scores["score"] = areas.groupby(keys, sort=False).mean()
    return scores.assign(score=100 * scores["score"])


def calibration_error(trials: pd.DataFrame) -> float:
    """The expected calibration error of the chosen class, over ten equal bins."""
    bins = (10 * trials["confidence"]).astype(int).clip(upper=9)
    return (trials["confidence"] - trials["correct"]).groupby(bins).sum().abs().sum() / len(trials)


def table(scores: pd.DataFrame, sizes: list[str]) -> pd.DataFrame:
    """Cells of "score (log loss)", by method and k."""
    means = scores.groupby(["method", "k"], sort=False).mean()
    cells = means["score"].map("{:.1f}".format) + means["loss"].map(" ({:.3f})".format)
    return cells.unstack("k", fill_value="–").reindex(means.index.unique("method"))[sizes]


def lead_at(scores: pd.DataFrame, size: str) -> pd.Series:
    """The Decoder against the peer that is best at this size, with a paired standard error."""
    at_size = scores.xs(size, level="k")
    peers = at_size.drop(DECODER).groupby("method").mean()
    best = peers["score"].idxmax()
    differences = at_size.loc[DECODER, "score"] - at_size.loc[best, "score"]
    return pd.Series(
        {
            "best peer": best,
            "lead": differences.mean(),
            "SE": differences.sem(),
            "log loss, less the lowest peer's": at_size.loc[DECODER, "loss"].mean()
            - peers["loss"].min(),
        }
    )


def lead_over_sizes(scores: pd.DataFrame) -> tuple[str, float]:
    """The single peer that the Decoder leads least, over the sizes at which that peer runs."""
    means = scores["score"].groupby(["method", "k"]).mean().unstack("k")
    leads = (means.loc[DECODER] - means.drop(DECODER)).mean(axis=1)
    return leads.idxmin(), leads.min()


def trials_to_match(scores: pd.DataFrame, sizes: list[str]) -> str:
    """The first k at which a method on own trials reaches the Decoder's score at k = 5."""
    means = scores["score"].groupby(["method", "k"]).mean().unstack("k")
    own = means[means.index.str.startswith("own trials")].max()[sizes]
    reached = np.flatnonzero(own >= means.loc[DECODER, "5"])
    return f"k = {sizes[reached[0]]}" if len(reached) else f"more than k = {sizes[-1]}"
