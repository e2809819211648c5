"""Descriptions of a cohort from all its trials. They come after the scores, and never feed them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import clone

from bcimtl import features as f
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.execution.cache import Cache
from bcimtl.evaluation.execution.inputs import FeatureSet, NamedModel
from bcimtl.evaluation.execution.reduction import TABLE, ReducedCohort
from bcimtl.evaluation.splitting.plan import SplitPlan
from bcimtl.paradigms.locked import CodeModulated, LockedSteadyState

_COLUMNS = ["subject", "class", "channel", "value"]


@dataclass(frozen=True)
class Patterns:
    """How each class differs from the mean of the classes, at each channel."""

    common: pd.DataFrame  # class, channel, value
    own: pd.DataFrame  # subject, class, channel, value: each departure from the common part
    meaning: str  # a sentence that says what the values are, and in which unit
    # For locked SSVEP and c-VEP, `Decoder.time_courses`: subject, part, class, time and value.
    waveforms: pd.DataFrame | None = None


def effects(inputs: FeatureSet, reduced: ReducedCohort, plan: SplitPlan, cache: Cache) -> NDArray:
    """Each class's departure from the classes' mean, (n_subjects, n_classes, n_features).

    The subjects are `reduced.alike`, and are taken one at a time. The unit is the subject's SD of
    that feature. For a regression, the values are correlations with the target.
    """
    found, classes = [], None if plan.is_regression else np.unique(plan.targets)
    for subject in reduced.alike:
        trials = reduced.trials_of([subject])
        y = reduced.per_row(plan.targets[trials])
        summaries = [reduced.subject_summary(stage, subject, cache) for stage in inputs]
        key = digest("effects", [stage.key for stage in inputs], summaries, y, classes)
        if inputs and (entry := cache.get(key)):
            found.append(entry["effects"])
            continue
        parts = [
            clone(stage.feature).fit_reduced(summary, None, y).training_features(summary, None, y)
            for stage, summary in zip(inputs, summaries, strict=True)
        ]
        X = np.hstack(parts) if parts else reduced.summary(TABLE, trials)
        found.append(_effect(pd.DataFrame(X), y, classes))
        if inputs:
            cache.put(key, {"effects": found[-1]})
    return np.array(found)


def similarity(found: NDArray, subjects: Sequence[str]) -> pd.DataFrame:
    """The cosine between each two subjects' `effects`, (n_subjects, n_subjects)."""
    flat = found.reshape(len(found), -1)
    unit = flat / np.linalg.norm(flat, axis=1, keepdims=True).clip(min=1e-12)
    return pd.DataFrame(unit @ unit.T, list(subjects), list(subjects))


def feature_patterns(
    inputs: FeatureSet, found: NDArray, reduced: ReducedCohort, classes: Sequence[str]
) -> Patterns | None:
    """The `effects` of the first feature on each channel, where they are largest."""
    feature, axes = inputs[0].feature, reduced.row_axes
    assert axes is not None
    n_channels, summary = len(axes.ch_names), reduced.summaries[inputs[0].key]
    if isinstance(feature, f.TangentSpace | f.FilterBank):
        bands = summary[0].size // n_channels**2
        rows, columns = np.triu_indices(n_channels)
        layers = np.flatnonzero(rows == columns) + len(rows) * np.arange(bands)[:, None]
    elif isinstance(feature, f.BandPower | f.Waveforms):
        layers = np.arange(summary[0].size).reshape(n_channels, -1).T
    else:
        return None
    peak = np.linalg.norm(found.mean(axis=0)[:, layers], axis=(0, 2)).argmax()
    what = "log power"
    if isinstance(feature, f.Waveforms):
        what = f"amplitude around {axes.tmin + (peak + 0.5) / feature.rate:.2f} s"
    elif not isinstance(feature, f.TangentSpace):
        what += " at {:g}–{:g} Hz".format(*np.array(feature.bands, ndmin=2)[peak])
    values = found[..., layers[peak]]
    levels = reduced.alike, classes, axes.ch_names
    own = pd.Series((values - values.mean(axis=0)).ravel(), pd.MultiIndex.from_product(levels))
    common = pd.Series(values.mean(axis=0).ravel(), pd.MultiIndex.from_product(levels[1:]))
    return Patterns(
        common.reset_index().set_axis(_COLUMNS[1:], axis=1),
        own.reset_index().set_axis(_COLUMNS, axis=1),
        f"How each class differs from the mean of the classes in {what}, in SDs of single trials.",
    )


def decoder_patterns(decoder: NamedModel, table: pd.DataFrame, waves: pd.DataFrame) -> Patterns:
    """From a Decoder's `patterns` and, for a locked paradigm, its `time_courses`."""
    paradigm = decoder.model.check_settings()
    if isinstance(paradigm, LockedSteadyState) and waves.empty:  # The responses were not locked.
        paradigm = paradigm.unlocked
    elif isinstance(paradigm, CodeModulated):  # Every code is made of the same flashes.
        waves = waves[waves["class"] == waves["class"][0]].assign(**{"class": "one flash"})
    if not waves.empty:
        table, waves = _around_mean(table, "channel"), _around_mean(waves, "time")
    if label := paradigm.pattern_label:
        table = table[table["class"] == table["class"][0]].assign(**{"class": label})
    common, own = (table[table["part"] == part] for part in ("common", "own"))
    meaning = f"The forward patterns of “{decoder.name}”: {paradigm.pattern_meaning}."
    return Patterns(common[_COLUMNS[1:]], own[_COLUMNS], meaning, None if waves.empty else waves)


def _around_mean(table: pd.DataFrame, axis: str) -> pd.DataFrame:
    """A Decoder's table with the subjects' mean as its common part.

    The response model's own common part is a cautious guess at a newcomer, and is far weaker than
    anyone's response.
    """
    is_own = table["part"] == "own"
    mean = table["value"].where(is_own).groupby([table["class"], table[axis]]).transform("mean")
    return table.assign(value=table["value"] + mean.fillna(0) * np.where(is_own, -1, 1))


def _effect(X: pd.DataFrame, y: NDArray, classes: NDArray | None) -> NDArray:
    spread = X.std(ddof=0)
    scaled = ((X - X.mean()) / spread.where(spread > 1e-12 * X.abs().max())).fillna(0)
    if classes is None:
        return ((y - y.mean()) / (y.std() or 1) @ scaled.to_numpy() / len(y))[None]
    means = scaled.groupby(y).mean()
    return (means - means.mean()).reindex(classes, fill_value=0).to_numpy()
