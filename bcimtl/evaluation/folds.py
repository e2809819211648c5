"""What a model is given of one split, and its predictions as a table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bcimtl.data import Cohort, FeatureTable
from bcimtl.evaluation.protocol import Protocol
from bcimtl.evaluation.reduction import ReducedCohort
from bcimtl.evaluation.splits import Split
from bcimtl.models.base import Fold, FoldPrediction


def make_fold(reduced: ReducedCohort, split: Split, data: Cohort | FeatureTable) -> Fold:
    """The training trials and test inputs, with the subjects' groups and covariates."""
    X, X_test = reduced.feature_matrices(split.train, split.test)
    labels, subjects = reduced.trials["label"], reduced.trials["subject"].to_numpy(str)
    targets = labels.to_numpy(float if pd.api.types.is_float_dtype(labels) else str)
    trained = subjects[split.train]
    return Fold(
        X,
        reduced.per_row(targets[split.train]),
        reduced.per_row(trained),
        X_test,
        reduced.per_row(subjects[split.test]),
        seed=0,
        subject_groups=data.groups,
        covariates=None if data.covariates is None else _as_numbers(data.covariates),
    )


def prediction_table(
    reduced: ReducedCohort,
    split: Split,
    outcome: FoldPrediction,
    classes: Sequence[str] | None,
    protocol: Protocol,
) -> pd.DataFrame:
    """One fold's rows of predictions.csv, indexed by their trial's place in the cohort.

    `classes` is None for regression.
    """
    table = reduced.trials.loc[split.test, ["subject", "session", "run", "trial", "label"]]
    table.insert(1, "fold", split.number)
    converged = outcome.converged
    if classes is None:
        table = table.rename(columns={"label": "target"})
        return table.assign(predicted=np.ravel(outcome.values).astype(float), converged=converged)
    learned = pd.DataFrame(outcome.values.astype(float), columns=outcome.classes)
    probabilities = learned.reindex(columns=classes, fill_value=0.0).to_numpy()
    if protocol.score_by == "window":
        windows = np.tile(np.arange(reduced.n_windows) + 1, len(table))
        table = table.loc[reduced.per_row(table.index)]
        table.insert(5, "window", windows)
    else:
        probabilities = probabilities.reshape(len(table), reduced.n_windows, -1).mean(axis=1)
        converged = converged.reshape(len(table), -1).min(axis=1)
    table["predicted"] = np.array(classes)[probabilities.argmax(axis=1)]
    table[[f"p_{label}" for label in classes]] = probabilities
    return table.assign(converged=converged)


def _as_numbers(covariates: pd.DataFrame) -> pd.DataFrame:
    """Categories as indicators, of which two categories need one; unknown values stay NaN."""
    parts = []
    for name, column in covariates.infer_objects().items():
        if pd.api.types.is_numeric_dtype(column):
            parts.append(column.astype(float))
        else:
            drop = column.nunique() == 2
            indicators = pd.get_dummies(column, str(name), "=", drop_first=drop, dtype=float)
            parts.append(indicators.where(column.notna(), axis=0))
    return pd.concat(parts, axis=1)
