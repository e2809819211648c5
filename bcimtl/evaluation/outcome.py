"""A fold's predictions with whatever else was recorded of each test trial."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.base import FoldPrediction, Outcome

BY_LENGTH = "by_length"
"""The detail that has the probabilities of shortened trials, (n_trials, n_lengths, n_classes)."""


def details_of(prediction: FoldPrediction) -> dict[str, NDArray]:
    """The details of a prediction, if it has any."""
    return prediction.details if isinstance(prediction, Outcome) else {}


def joined(parts: Sequence[FoldPrediction], places: Sequence[NDArray]) -> Outcome:
    """One outcome from each subject's; `places` sort each part's rows among those of all.

    A part has no probability for a class that only others know. Where it lacks a detail, that is
    zero.
    """
    order = np.argsort(np.concatenate(places), kind="stable")
    known = [part.classes for part in parts if part.classes is not None]
    classes = np.unique(np.concatenate(known)) if known else None
    arrays = []
    for part in parts:
        own = {"values": part.values, "converged": part.converged, **details_of(part)}
        if part.classes is not None:
            for name in own.keys() & {"values", BY_LENGTH}:
                own[name] = own[name] @ (part.classes[:, None] == classes)
        arrays.append(own)
    found = {}
    for name, example in {name: each for own in arrays for name, each in own.items()}.items():
        empty = np.zeros_like(example[:1])
        each = [own.get(name, empty.repeat(len(own["values"]), 0)) for own in arrays]
        found[name] = np.concatenate(each)[order]
    rhat, ess = max(part.rhat for part in parts), min(part.ess for part in parts)
    return Outcome(found.pop("values"), found.pop("converged"), classes, rhat, ess, found)
