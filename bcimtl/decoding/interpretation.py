"""What a Decoder shows of its classes: its model's patterns, and its cohort's effects.

`bcimtl.effects` is imported only where it is used, since adapting and predicting do not need it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.decoding.adapter import ModelAdapter
from bcimtl.decoding.extraction import LabelledEpochs
from bcimtl.decoding.pipeline import DecodingPipeline
from bcimtl.errors import InputError
from bcimtl.features.alignment.matching import Cap
from bcimtl.paradigms.base import InterpretableFeatures, Paradigm

if TYPE_CHECKING:
    from bcimtl.effects import SubjectMaps


def subject_maps(
    paradigm: Paradigm,
    cap: Cap,
    trials: LabelledEpochs,
    owners: NDArray,
    subjects: NDArray,
    classes: NDArray,
    traits: Mapping[str, pd.DataFrame],
) -> "SubjectMaps | None":
    """Each subject's class means, unless there is one; `owners` is each trial's subject."""
    from bcimtl.effects.gathering import gather_maps, widened_cap
    from bcimtl.effects.measures import plan_measure
    from bcimtl.effects.terms import read_traits

    if len(subjects) < 2:
        return None
    epochs = trials.epochs
    axes = [each for each, size in zip(epochs.axes, epochs.sizes, strict=True) if size]
    measure = plan_measure(
        paradigm.effect_map, paradigm.band, paradigm.frequencies, axes, paradigm.period
    )
    rows = (np.flatnonzero(owners == owner) for owner in range(len(subjects)))
    cohort = ((epochs.select(own), trials.codes[own]) for own in rows)
    cap = widened_cap(cap, axes)
    return gather_maps(cohort, subjects, classes, cap, measure, read_traits(traits))


def cohort_maps(maps: "SubjectMaps | None", n_subjects: int) -> "SubjectMaps":
    """A Decoder's maps, or an error that says why it has none."""
    if maps is not None:
        return maps
    reasons = {
        0: "is pretrained or made for sharing, and so holds nobody's maps",
        1: "is one person's, for whom patterns() shows the signal",
    }
    reason = reasons.get(n_subjects, "was saved by a release that did not keep its subjects' maps")
    raise InputError(
        f"This compares the subjects of a cohort, but this Decoder {reason}. Fit a Decoder on "
        "the epochs of several subjects, and ask that one."
    )


def table(fitted: DecodingPipeline, axis: str, subjects: NDArray, classes: NDArray) -> pd.DataFrame:
    """The common part along an axis of `Maps`, and then each subject's departure from it."""
    if not isinstance(fitted.extractor.features, InterpretableFeatures):
        raise InputError("Patterns, spectra and time courses need the Decoder's own features.")
    tables = []
    for pipeline in fitted, *fitted.smaller:
        homes = map(fitted.home_of, range(len(subjects)))
        own = {i: subjects.tolist()[n] for n, (home, i) in enumerate(homes) if home is pipeline}
        found = _table(pipeline, axis, own, classes)
        tables.append(found if pipeline is fitted else found[found["part"] == "own"])
    return pd.concat(tables, ignore_index=True)


def _table(
    fitted: DecodingPipeline, axis: str, subjects: dict[int, Any], classes: NDArray
) -> pd.DataFrame:
    """The table of one cap; `subjects` has the id of each of its people who belongs there."""
    features, model = fitted.extractor.features, fitted.model
    assert isinstance(features, InterpretableFeatures)
    if isinstance(model, ModelAdapter):
        assert model.discriminant is not None
        model = model.discriminant
    common, effects = model.common_effects_, model.effects_
    maps = features.describe(common, common, features.cohort_reference)
    positions, shared = maps.get(axis, (np.empty(0), np.empty((len(classes), 0))))
    values = [shared]
    for index in subjects:
        session = fitted.people[index].session()
        reference = session.reference if session else features.cohort_reference
        own = features.describe(effects[index], common, reference)
        values.append(own[axis][1] - shared if axis in own else shared)
    owners = pd.Series([None, *subjects.values()], dtype=object)
    return pd.DataFrame(
        {
            "subject": owners.repeat(shared.size).reset_index(drop=True),
            "part": np.repeat(["common"] + ["own"] * len(subjects), shared.size),
            "class": np.tile(classes.repeat(len(positions)), len(values)),
            axis: np.tile(positions, len(classes) * len(values)),
            "value": np.ravel(values),
        }
    )
