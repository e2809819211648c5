"""A Decoder's class effects at the scalp, over frequency and over time, as tidy tables."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.decoding.fitted import Fitted
from bcimtl.decoding.fronts import OwnFront
from bcimtl.decoding.substitute import Substitute
from bcimtl.errors import InputError


def table(fitted: Fitted, axis: str, subjects: NDArray, classes: NDArray) -> pd.DataFrame:
    """The common part along an axis of `Maps`, and then each subject's departure from it."""
    front, model = fitted.front, fitted.model
    if not isinstance(front, OwnFront):
        raise InputError("Patterns, spectra and time courses need the Decoder's own features.")
    if isinstance(model, Substitute):
        assert model.compressor is not None
        model = model.compressor
    common = model.common_effects_
    maps = front.describe(common, common, front.unseen)
    positions, shared = maps.get(axis, (np.empty(0), np.empty((len(classes), 0))))
    values = [shared]
    for effects, person in zip(model.effects_, fitted.people, strict=True):
        own = front.describe(effects, common, person.reference(front))
        values.append(own[axis][1] - shared if axis in own else shared)
    owners = pd.Series([None, *subjects.tolist()], dtype=object)
    return pd.DataFrame(
        {
            "subject": owners.repeat(shared.size).reset_index(drop=True),
            "part": np.repeat(["common"] + ["own"] * len(subjects), shared.size),
            "class": np.tile(classes.repeat(len(positions)), len(values)),
            axis: np.tile(positions, len(classes) * len(values)),
            "value": np.ravel(values),
        }
    )
