"""What a reader must know before believing a study's scores."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data import FeatureTable
from bcimtl.errors import listing
from bcimtl.evaluation.scores import size_column
from bcimtl.evaluation.splits import Split

SHUFFLED = (
    "Labels were shuffled within each subject: this is a control, and should score at chance."
)


def design_cautions(trials: pd.DataFrame, splits: Sequence[Split]) -> Iterator[str]:
    """Ways in which the recordings and their split can flatter the scores."""
    recordings = trials.groupby(["subject", "recording"])
    divided = np.zeros(len(trials), dtype=bool)
    ids = recordings.ngroup().to_numpy()
    for split in splits:
        divided |= split.test & np.isin(ids, ids[split.train])
    one_class = (recordings["label"].transform("nunique") == 1).to_numpy()
    if (divided & one_class).any():
        yield (
            f"Class is confounded with recording for {_who(trials, divided & one_class)}: a "
            "recording holds one class and supplies both training and test trials. Anything that "
            "differs between recordings, such as electrode contact or drowsiness, can explain "
            "the scores."
        )
    if (unplaced := divided & trials["start"].isna().to_numpy()).any():
        yield (
            f"The times of the trials are unknown for {_who(trials, unplaced)}, so training "
            "epochs that overlap a test epoch could not be dropped. If epochs overlap, or were "
            "filtered together and lie close, the scores are too high."
        )
    if (alone := (trials.groupby("subject")["label"].transform("nunique") == 1).to_numpy()).any():
        yield f"There is only one class for {_who(trials, alone)}, so those scores mean little."


def table_cautions(table: FeatureTable, splits: Sequence[Split]) -> Iterator[str]:
    """As `design_cautions`, for features whose making a study cannot see."""
    trials = table.trials
    runs = trials.groupby(["subject", "session", "run"]).ngroup().to_numpy()
    if not table.independent and any(np.isin(runs[s.test], runs[s.train]).any() for s in splits):
        yield (
            "Rows of one run both train and test. If neighbouring rows come from overlapping "
            "windows or share a slow drift, the scores are too high: give each row its run, and "
            'set split_by = "run".'
        )
    if (alone := (trials.groupby("subject")["label"].transform("nunique") == 1).to_numpy()).any():
        yield f"The target never changes for {_who(trials, alone)}, so those scores mean little."


def convergence_cautions(results: pd.DataFrame) -> Iterator[str]:
    """Which fits did not converge, if any."""
    unsettled, size = results[~results["converged"]], size_column(results)
    if len(unsettled):
        sizes = unsettled.groupby("model", sort=False)[size].unique()
        which = "; ".join(f"{model} at {', '.join(map(str, at))}" for model, at in sizes.items())
        unit = "trials per class" if size == "n_per_class" else "training trials"
        yield (
            f"Some fits did not converge (by {unit}: {which}). {len(unsettled)} of the "
            f"{len(results)} results rest on them and may change with a longer run: raise the "
            "model's budget (max_draws or n_draws for the overlay network, else max_iter)."
        )


def _who(trials: pd.DataFrame, mask: NDArray[np.bool_]) -> str:
    subjects = trials["subject"][mask].unique()
    everyone = len(subjects) == trials["subject"].nunique()
    return "every subject" if everyone else f"subject {listing(subjects)}"
