"""Another library's transformer of epochs, which the user chose."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import mne
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features.base import Features, Session
from bcimtl.features.cross_fit import N_BLOCKS, held_out_blocks

_MOST_SUPERVISED = 10_000  # features; matching them between fits takes their square in memory


@dataclass(frozen=True)
class ExternalFeatures(Features):
    """Any scikit-learn transformer. It knows nothing of sessions, so one fit serves everyone."""

    transformer: Any
    uses_labels: bool

    @classmethod
    def fit(cls, sessions: Sequence[Session], transformer: Any) -> Self:
        """Fit a copy of the transformer to everyone's labelled trials."""
        _, data, codes, _ = _labelled(sessions)
        fitted = _fitted(transformer, data, codes)
        # No tag says whether a transformer reads its labels, so it is given wrong ones.
        others = np.random.default_rng(0).permutation(codes)
        others = np.roll(codes, 1) if (others == codes).all() else others
        own, misled = _outputs(fitted, data), _outputs(_fitted(transformer, data, others), data)
        return cls(fitted, uses_labels=not np.ptp(misled - own) <= 1e-6 * np.ptp(own))

    @property
    def cohort_reference(self) -> None:
        return None

    def reduce(self, signals: Signals) -> NDArray:
        return _outputs(self.transformer, signals.data)

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, prior_trials: float
    ) -> tuple[Any, NDArray]:
        return start, summaries

    def apply_reference(self, summaries: NDArray, reference: Any) -> NDArray:
        return summaries

    def cross_fit(self, sessions: Sequence[Session], rows: Sequence[NDArray], X: NDArray) -> None:
        """If the transformer reads labels, give each trial the features of a fit without it."""
        if not self.uses_labels:
            return
        labelled, data, codes, owners = _labelled(sessions)
        places = np.concatenate(rows)[labelled]
        own = X[places]
        if own.shape[1] > _MOST_SUPERVISED:
            raise InputError(
                f"features gives {own.shape[1]} values a trial, but a transformer that learns from "
                f"labels or draws random numbers may give at most {_MOST_SUPERVISED}."
            )
        if not (blocks := _blocks(codes, owners)):
            raise InputError("features learns from labels, so it needs two trials of each class.")
        for held in blocks:
            outputs = _outputs(_fitted(self.transformer, data[~held], codes[~held]), data)
            X[places[held]] = _matched(outputs[held], outputs[~held], own[~held])


def _labelled(sessions: Sequence[Session]) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """The labelled trials' rows, epochs, class codes and sessions' numbers."""
    codes = np.concatenate([each.codes for each in sessions])
    owners = np.repeat(np.arange(len(sessions)), [len(each.codes) for each in sessions])
    rows = np.flatnonzero(codes >= 0)
    data = np.concatenate([each.signals.data[each.codes >= 0] for each in sessions])
    return rows, data, codes[rows], owners[rows]


def _fitted(transformer: Any, data: NDArray, codes: NDArray) -> Any:
    with mne.use_log_level("warning"):  # MNE's transformers would narrate each of seven fits.
        return clone(transformer).fit(data, codes)


def _outputs(transformer: Any, data: NDArray) -> NDArray:
    return np.reshape(transformer.transform(data), (len(data), -1)).astype(float)


def _blocks(codes: NDArray, owners: NDArray) -> list[NDArray[np.bool_]]:
    """Whole sessions, as a new person's will be, if the others then have every class."""
    numbers = np.unique(owners)
    blocks = [np.isin(owners, part) for part in np.array_split(numbers, N_BLOCKS) if len(part)]
    if all(np.isin(codes, codes[~held]).all() for held in blocks):
        return blocks
    return held_out_blocks(codes)


def _matched(features: NDArray, known: NDArray, wanted: NDArray) -> NDArray:
    """`features` with their columns ordered, signed and scaled as turns `known` into `wanted`.

    Two fits may give the same components in another order, or with another sign.
    """
    from sklearn.preprocessing import StandardScaler  # It is slow to import.

    ours, theirs = StandardScaler().fit(known), StandardScaler().fit(wanted)
    products = theirs.transform(wanted).T @ ours.transform(known)
    rows, columns = linear_sum_assignment(np.abs(products), maximize=True)
    matched = np.zeros((len(features), wanted.shape[1]))
    matched[:, rows] = ours.transform(features)[:, columns] * np.sign(products[rows, columns])
    return theirs.inverse_transform(matched)
