"""How accurately a Decoder will decode its person, now and after further calibration.

The cohort's forecast is revised by cross-validation within the person's calibration. No other
trial is seen.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.checks import is_count
from bcimtl.decoding.adapter import ModelAdapter
from bcimtl.decoding.pipeline import DecodingPipeline
from bcimtl.errors import InputError
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.forecast import Forecast, Measurement
from bcimtl.models.prevalence import population_shares

_N_FOLDS = 4
_STEPS = (1, 2, 5, 10, 20, 50)  # further trials of the rarest class
_FEWEST_TO_JUDGE = 10  # labelled trials
_USABLE = 0.2  # of the way from chance to no errors


def expected_accuracy(
    fitted: DecodingPipeline,
    covariates: Mapping[str, pd.DataFrame],
    further_trials: Sequence[int] | None,
) -> pd.DataFrame:
    """The table of `Decoder.expected_accuracy`, for a personal pipeline."""
    frequencies = fitted.model.class_frequencies_
    if further_trials is None:
        further_trials = [step * round(1 / frequencies.min()) for step in _STEPS]
    further = np.ravel(further_trials).tolist()
    if not all(is_count(n, least=0) for n in further):
        raise InputError(f"further_trials must be whole numbers from 0, not {further_trials!r}.")

    model = fitted.unadapted
    if isinstance(model, ModelAdapter) and model.discriminant is not None:
        model = model.discriminant  # A second stage differs little, and is slow to refit.
    n_labelled = fitted.people[0].n_labels
    measured, forecast = (
        _cross_validated(fitted, model, covariates),
        getattr(model, "forecast_", None),
    )
    if forecast is None:
        if not measured:
            raise InputError(
                "This Decoder holds no record of how its cohort did on held-out trials: it is "
                "from an earlier release, or both its features and its model were replaced. "
                "Adapt it with some labelled trials first."
            )
        forecast = Forecast.vague(len(frequencies), n_labelled)
    forecast = forecast.after(measured)
    index = pd.Index(sorted({0, *further}), name="further_trials")
    rows = [forecast.accuracy(n_labelled + n) for n in index]
    table = pd.DataFrame(rows, index, ["accuracy", "low", "high"])
    table.attrs = {"chance": 1 / len(frequencies), "labelled_trials": n_labelled}
    return table


def share_reaching(
    fitted: DecodingPipeline, n_subjects: int, levels: ArrayLike | None
) -> pd.DataFrame:
    """The table of `Decoder.share_reaching`, for a cohort's pipeline."""
    measured = []
    for home, index in map(fitted.home_of, range(n_subjects)):
        model = home.model.discriminant if isinstance(home.model, ModelAdapter) else home.model
        if model is None or model.forecast_ is None or model.forecast_.held_out is None:
            raise InputError(
                "A Decoder whose features and model were both replaced holds no record of held-out "
                "trials. Run a study, and give its result to bcimtl.share_reaching."
            )
        measured.append(model.forecast_.held_out[index])
    sizes, _, n_trials, counted = np.transpose(measured)
    known, chance = n_trials > 0, 1 / len(fitted.model.class_frequencies_)
    table = population_shares(counted[known], n_trials[known], levels, chance)
    table.attrs["labelled_trials"] = round(np.median(sizes[known]))
    return table


def with_replayed(
    after: DecodingPipeline, before: DecodingPipeline, probabilities: NDArray, codes: NDArray
) -> DecodingPipeline:
    """Revise the forecast by a replay's trials, each of which was decoded before its label came."""
    if (forecast := getattr(before.model, "forecast_", None)) is None:
        return after
    if (n_labelled := np.sum(labelled := codes >= 0)) > 1:
        scores = _log_ratios(probabilities[labelled], before.model.class_frequencies_)
        size = before.people[0].n_labels + n_labelled / 2
        forecast = forecast.after([Measurement.of(scores, codes[labelled], size)])
    model = copy(after.model)
    vars(model)["forecast_"] = forecast
    return replace(after, model=model, unadapted=model)


def describe_accuracy(table: pd.DataFrame) -> list[str]:
    """A sentence on such a table, and another if the person shows no usable response."""
    chance, n_labelled = table.attrs["chance"], table.attrs["labelled_trials"]
    accuracy, low, high = table.iloc[0]
    # Doubling the calibration is the step that is worth a thought.
    further = table.index[min(len(table) - 1, table.index.searchsorted(max(20, n_labelled)))]
    later = table["accuracy"][further]
    lines = [
        f"Expected accuracy: {accuracy:.0%} (90% interval {low:.0%} to {high:.0%}; balanced, with "
        f"chance at {chance:.0%}), and {later:.0%} after {further} more trials."
    ]
    is_weak = low <= chance and accuracy < chance + _USABLE * (1 - chance)
    if is_weak and n_labelled >= _FEWEST_TO_JUDGE:
        lines.append(
            "These trials show no usable response so far. Check the electrodes, the events and "
            "the instructions before recording more."
        )
    return lines


def _cross_validated(
    fitted: DecodingPipeline, model: Any, covariates: Mapping[str, pd.DataFrame]
) -> list[Measurement]:
    """Score each block of the labelled calibration trials after learning from the other trials."""
    person, features = fitted.calibration_features()
    if not features:
        return []
    X, codes = np.concatenate(list(features.values())), [person.kept[n].codes for n in features]
    sessions = np.repeat(list(features), list(map(len, codes)))
    y = np.concatenate(codes)
    blocks, scores = _blocks(y), np.zeros((len(y), len(model.class_frequencies_)))
    labelled, labels = y >= 0, np.where(y >= 0, y, np.nan)
    if labelled.sum() < 2:
        return []
    if isinstance(model, MultitaskDiscriminant):  # A slope changes no accuracy.
        model = model.with_cohort_temperature()
    n_earlier, sizes = person.n_summarised_labels, []
    for block in np.unique(blocks[labelled]):
        held = blocks == block
        rest = model.adapt(X[~held], labels[~held], sessions=sessions[~held], **covariates)
        probabilities = rest.predict_proba(X[held], None, sessions[held])
        scores[held] = _log_ratios(probabilities, rest.class_frequencies_)
        sizes.append(n_earlier + np.sum(labelled & ~held))
    return [Measurement.of(scores[labelled], y[labelled], float(np.mean(sizes)))]


def _log_ratios(probabilities: NDArray, frequencies: NDArray) -> NDArray:
    return np.log(probabilities.clip(min=1e-300) / frequencies)


def _blocks(codes: NDArray) -> NDArray[np.intp]:
    """Number the blocks of consecutive trials within each class. Unlabelled trials are in none.

    Each class starts at another point of a block, so that single trials do not all fall in one.
    """
    blocks, classes = np.full(len(codes), -1), np.unique(codes[codes >= 0])
    for place, code in enumerate(classes):
        n_trials = np.count_nonzero(codes == code)
        places = (np.arange(n_trials) + (place + 0.5) / len(classes)) / n_trials
        blocks[codes == code] = _N_FOLDS * places // 1
    return blocks
