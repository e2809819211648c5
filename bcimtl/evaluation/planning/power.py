"""How many subjects a paired comparison needs."""

from bisect import bisect_left
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from statsmodels.stats.power import TTestPower

from bcimtl.checks import check_choice, check_from_zero, check_positive
from bcimtl.errors import InputError
from bcimtl.evaluation.planning.pilot import paired, per_subject, refuse_study_settings, rows_of
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import METRICS

_LEVEL = 0.9
_FEWEST = 3
_MOST = 10**9  # subjects


def subjects_needed(
    scores: StudyResult | ArrayLike,
    baseline: str | ArrayLike | None = None,
    *,
    difference: ArrayLike | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    model: str | None = None,
    size: int | str | None = None,
    metric: str | None = None,
) -> pd.DataFrame:
    """The subjects that a two-sided paired t test needs to find a true `difference`.

    The pilot supplies only the SD of the paired differences. Its own mean difference is too
    uncertain to plan with.

    Parameters
    ----------
    scores, baseline
        A study's result and, optionally, the name of the model to compare with. Or two sets of
        scores, one for each subject; or their differences alone.
    difference : one or more numbers
        The smallest difference worth finding, in the scores' unit. By default, round numbers
        around the SD.
    power, alpha : float
        The wanted probability of a significant result, and the test's level.
    model, size, metric
        Of a study; by default its main model, largest training size and headline score.

    Returns
    -------
    A table by `difference`. `n_subjects` rests on the pilot's SD, and `low` and `high` on the ends
    of its 90% interval. `attrs` has `sd`, `sd_low`, `sd_high`, the `observed` mean difference and
    `n_pilot`; for a study also `model`, `baseline`, `size` and `metric`.
    """
    for name, value in ("power", power), ("alpha", alpha):
        check_positive(name, check_from_zero(name, value, below=1))
    chosen: dict[str, Any] = {}
    if isinstance(scores, StudyResult):
        changes, chosen = _study_differences(scores, model, baseline, size, metric)
    else:
        refuse_study_settings(model=model, size=size, metric=metric)
        changes = per_subject("scores", scores).dropna()
        if baseline is not None:
            changes = pd.Series.sub(*paired(scores, baseline, ("scores", "baseline")))
    if (n_pilot := len(changes)) < _FEWEST:
        raise InputError(f"A pilot needs {_FEWEST} subjects with both scores, but has {n_pilot}.")
    if (sd := float(changes.std())) <= 1e-9 * changes.abs().max() or sd < 1e-12:
        raise InputError("Every subject has the same difference, so its SD cannot be estimated.")

    tails = (1 + _LEVEL) / 2, (1 - _LEVEL) / 2
    sds = sd, *(sd * np.sqrt((n_pilot - 1) / stats.chi2.ppf(tails, n_pilot - 1))).tolist()
    wanted = _round_numbers(sd) if difference is None else _checked(difference, changes)
    table = pd.DataFrame(
        [[_fewest_subjects(abs(each) / spread, power, alpha) for spread in sds] for each in wanted],
        pd.Index(wanted, name="difference"),
        ["n_subjects", "low", "high"],
    )
    table.attrs = dict(zip(("sd", "sd_low", "sd_high"), sds, strict=True))
    table.attrs |= {"observed": float(changes.mean()), "n_pilot": n_pilot} | chosen
    return table


def _study_differences(
    result: StudyResult, model: str | None, baseline: Any, size: Any, metric: str | None
) -> tuple[pd.Series, dict[str, Any]]:
    """Each subject's difference between two of a study's models, and what was chosen."""
    if model is None:
        model = result.main_model
    if baseline is None:
        baseline = next((n for n in (*result.references, result.main_model) if n != model), None)
    if baseline is None or check_choice("baseline", baseline, list(result.models)) == model:
        raise InputError(f"A comparison needs another model beside {model!r}.")
    known = [each.name for each in METRICS if each.name in result.results]
    metric = result.metrics[0].name if metric is None else check_choice("metric", metric, known)
    size = result.protocol.sizes[-1] if size is None else size
    ours, theirs = (
        rows_of(result, result.results, name, size).set_index("subject")[metric]
        for name in (model, baseline)
    )
    chosen = {"model": model, "baseline": baseline, "size": size, "metric": metric}
    return (ours - theirs).dropna(), chosen


def _round_numbers(sd: float) -> NDArray:
    """The four numbers of the series 1, 2, 5, 10 that end just below twice the SD."""
    decades = range(int(np.floor(np.log10(sd))) - 1, int(np.floor(np.log10(sd))) + 2)
    series = np.array([float(f"{digit}e{decade}") for decade in decades for digit in (1, 2, 5)])
    return series[series <= 2 * sd][-4:]


def _checked(difference: ArrayLike, changes: pd.Series) -> NDArray:
    wanted = per_subject("difference", np.ravel(difference)).to_numpy()
    if not len(wanted) or not (np.abs(wanted) > 0).all():
        raise InputError(f"difference must be numbers other than 0, not {difference!r}.")
    if np.abs(wanted).max() >= max(1, 10 * changes.abs().max()):
        raise InputError(
            f"difference = {difference!r} is far beyond the pilot's, which reach "
            f"{changes.abs().max():.2g}. Give it in the scores' unit, such as 0.05 for five points."
        )
    return wanted


def _fewest_subjects(effect_size: float, power: float, alpha: float) -> int:
    """Search among whole numbers, since statsmodels' own solver fails near two subjects."""

    def suffices(n_subjects: int) -> bool:
        # Only a result in the true direction counts. SciPy often gives NaN for the other tail,
        # and for this one only where the power is 1.
        reached = TTestPower().power(effect_size, n_subjects, alpha / 2, alternative="larger")
        return not reached < power

    normal = ((stats.norm.isf(alpha / 2) + max(stats.norm.ppf(power), 0)) / effect_size) ** 2
    if normal > _MOST:
        raise InputError("difference is too small for any study to find.")
    return 2 + bisect_left(range(2, int(2 * normal) + 100), True, key=suffices)
