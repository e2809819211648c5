"""A model's outcomes as the rows of predictions.csv."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.names import find_id
from bcimtl.evaluation.execution.inputs import NamedModel
from bcimtl.evaluation.execution.jobs import Outcomes
from bcimtl.evaluation.outcome import BY_LENGTH, details_of
from bcimtl.evaluation.scoring.lengths import length_column
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.splitting.splits import Split
from bcimtl.models.base import FoldPrediction

_DESCRIBED = ("subject", "session", "run", "trial", "order", "selection", "stimulus", "label")


def prediction_table(
    contenders: Sequence[NamedModel],
    outcomes: Sequence[Outcomes],
    classes: Sequence[str] | None,
    protocol: Protocol,
) -> pd.DataFrame:
    """Tabulate predictions by subject, model, size and trial. `classes` is None for regression."""
    tables = []
    for contender, own in zip(contenders, outcomes, strict=True):
        trials, alone = contender.plan.trials, contender.learns_alone
        described = trials[[name for name in _DESCRIBED if name in trials]]
        for size, splits in contender.plan.splits.items():
            table = pd.concat(
                _fold_rows(described, split, own[size, split.number], classes, protocol, alone)
                for split in splits
            )
            table.insert(1, "model", contender.name)
            table.insert(2, protocol.size_name, np.full(len(table), size, dtype=object))
            tables.append(table.sort_index(kind="stable"))
    position = {subject: index for index, subject in enumerate(trials["subject"].unique())}
    return pd.concat(tables).sort_values(
        "subject", key=lambda subjects: subjects.map(position), kind="stable", ignore_index=True
    )


def _fold_rows(
    described: pd.DataFrame,
    split: Split,
    outcome: FoldPrediction,
    classes: Sequence[str] | None,
    protocol: Protocol,
    learns_alone: bool,
) -> pd.DataFrame:
    """One fold's rows, indexed by their trial's place in the cohort."""
    table, converged = described[split.test].copy(), outcome.converged
    table.insert(1, "fold", split.number)
    values = outcome.values.astype(float) if classes is None else _of_classes(outcome, classes)
    n_windows = len(values) // len(table)
    if learns_alone and classes is not None:
        values = _with_unmet_classes(values, described, split, classes, n_windows)
    if protocol.score_by == "window":
        windows = np.tile(np.arange(n_windows) + 1, len(table))
        table = table.loc[table.index.repeat(n_windows)]
        table.insert(5, "window", windows)
    else:
        values = values.reshape(len(table), n_windows, -1).mean(axis=1)
        converged = converged.reshape(len(table), -1).min(axis=1)
    if classes is None:
        table = table.rename(columns={"label": "target"}).assign(predicted=np.ravel(values))
        # The SDs of a trial's windows do not tell that of their mean, and a guess has none.
        if len(sd := details_of(outcome).get("sd", np.empty(0))) == len(table):
            table["sd"] = np.where(sd > 0, sd, np.nan)
        return table.assign(converged=converged)
    table["predicted"] = np.array(classes)[values.argmax(axis=1)]
    table[[f"p_{label}" for label in classes]] = values
    if (shortened := details_of(outcome).get(BY_LENGTH)) is not None:
        for seconds, own in zip(
            protocol.trial_lengths or (), shortened.swapaxes(0, 1), strict=True
        ):
            best = _of_classes(replace(outcome, values=own), classes).argmax(axis=1)
            table[length_column(seconds)] = np.where(own.any(axis=1), np.array(classes)[best], "")
    columns = {name: each for name, each in details_of(outcome).items() if name != BY_LENGTH}
    return table.assign(**columns, converged=converged)


def _of_classes(outcome: FoldPrediction, classes: Sequence[str]) -> NDArray:
    """The probabilities of the study's classes, (n_rows, n_classes).

    A model that knows its stimuli may have further classes, which no trial of the study shows,
    and may spell a number as its table does.
    """
    assert outcome.classes is not None
    own = [find_id(each, classes) for each in outcome.classes.tolist()]
    probabilities = outcome.values @ np.equal.outer(
        np.array(own, object), np.array(classes, object)
    )
    if None in own:
        probabilities = probabilities.astype(float).clip(min=np.finfo(float).tiny)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities.astype(float)


def _with_unmet_classes(
    probabilities: NDArray,
    trials: pd.DataFrame,
    split: Split,
    classes: Sequence[str],
    n_windows: int,
) -> NDArray:
    """Give a class that a model never met Laplace's probability 1 / (n + n_classes), and not 0.

    Otherwise the first few trials would give a model that learns alone a log loss of 36, and
    hand its rivals a gain that means nothing.
    """
    if probabilities.all():
        return probabilities
    own = trials[split.trained].groupby(["subject", "label"]).size().unstack(fill_value=0)
    tested = trials["subject"][split.test].repeat(n_windows)
    counts = own.reindex(index=tested, columns=classes, fill_value=0).to_numpy()
    shares = ((counts == 0) & (probabilities == 0)) / (
        counts.sum(axis=1, keepdims=True) + len(classes)
    )
    return probabilities * (1 - shares.sum(axis=1, keepdims=True)) + shares
