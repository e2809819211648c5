"""The share of a population that would reach an accuracy, from a pilot's scores."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bcimtl.checks import check_from_zero
from bcimtl.errors import InputError
from bcimtl.evaluation.planning.pilot import paired, per_subject, refuse_study_settings, rows_of
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import ACCURACY, BALANCED
from bcimtl.models.prevalence import population_shares


def share_reaching(
    scores: StudyResult | ArrayLike,
    accuracy: ArrayLike | None = None,
    *,
    n_trials: ArrayLike | None = None,
    chance: float | None = None,
    model: str | None = None,
    size: int | str | None = None,
) -> pd.DataFrame:
    """The share of people like these whose true accuracy is at least `accuracy`.

    Parameters
    ----------
    scores : a study's result, or each subject's accuracy from 0 to 1
    accuracy : one or more levels between chance and 1; by default 0.6, 0.7, 0.8 and 0.9
    n_trials : for an array of scores, the test trials of each subject, or one number for all
    chance : for an array of scores, the accuracy of guessing, such as 0.5
        Nobody's true accuracy is then taken to be lower, which sharpens the result.
    model, size : of a study; by default its main model and largest training size

    Returns
    -------
    A table by `accuracy`. `share` and its 90% interval from `low` to `high` leave out the noise of
    short tests; `measured` simply counts the subjects. For a study, `attrs` has the `model`, `size`
    and `metric`, which is balanced accuracy if the classes are uneven.
    """
    chosen: dict[str, Any] = {}
    if isinstance(scores, StudyResult):
        if n_trials is not None or chance is not None:
            raise InputError("A study knows its n_trials and its chance, so give neither.")
        measured, counts, chosen = _study_accuracies(scores, model, size)
        chance = 1 / len(scores.class_counts)
    else:
        refuse_study_settings(model=model, size=size)
        if n_trials is None:
            raise InputError("Give n_trials, the number of test trials behind each score.")
        if np.isscalar(n_trials):
            n_trials = np.full(len(per_subject("scores", scores)), n_trials)
        measured, counts = paired(scores, n_trials, ("scores", "n_trials"))
        if not measured.between(0, 1).all():
            raise InputError("scores must be accuracies from 0 to 1. Divide percentages by 100.")
        if (counts < 1).any():
            raise InputError("n_trials must be at least 1 for each subject.")
        chance = 0.0 if chance is None else check_from_zero("chance", chance, below=1)
    table = population_shares(measured.to_numpy(float), counts.to_numpy(float), accuracy, chance)
    table.attrs |= chosen
    return table


def _study_accuracies(
    result: StudyResult, model: str | None, size: Any
) -> tuple[pd.Series, pd.Series, dict[str, Any]]:
    """Each subject's accuracy, the trials that it is worth, and what was chosen."""
    if not result.class_counts:
        raise InputError("This study is a regression, which has no accuracy.")
    model = result.main_model if model is None else model
    size = result.protocol.sizes[-1] if size is None else size
    metric = ACCURACY if result.metrics[0] is ACCURACY else BALANCED
    rows = rows_of(result, result.results, model, size).set_index("subject")
    counts = rows["n_test_trials"]
    if metric is BALANCED:
        # The mean over C classes of n_c trials is as precise as C² / Σ (1 / n_c) even trials.
        predictions = rows_of(result, result.predictions, model, size)
        by_class = predictions.groupby(["subject", "label"], observed=True)["trial"].nunique()
        inverses = (1 / by_class).groupby("subject")
        counts = (inverses.size() ** 2 / inverses.sum())[rows.index]
    return rows[metric.name], counts, {"model": model, "size": size, "metric": metric.name}
