"""Each subject's mean map of each class, which is all that a cohort's effects rest on."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.effects.parts import Parts
from bcimtl.effects.terms import Trait
from bcimtl.errors import InputError, listing
from bcimtl.storage import stored

Contrast = tuple[Any, Any] | Mapping[Any, float] | None
"""Two classes to subtract, a weight for each of some classes, or None for each class in turn."""


class Contrasts(NamedTuple):
    """Each subject's weighted sums of their class maps."""

    labels: list[Any]  # of each contrast, such as a class, or "target - other"
    values: NDArray  # (n_subjects, n_contrasts, n_channels, n_frequencies, n_times); NaN if absent
    trial_shares: NDArray  # (n_subjects, n_channels) a value's variance over that of one trial
    is_mirrored: bool  # whether there are two contrasts, and each is the other's negative
    notes: list[str]  # sentences on what was left out


@stored("effects/subject-maps")
@dataclass(frozen=True)
class SubjectMaps:
    """A cohort's class means over channels, frequencies and times, with its covariates and groups.

    A waveform has one frequency and a spectrum has one time, which is then NaN.
    """

    subjects: NDArray  # (n_subjects,) ids
    classes: NDArray  # (n_classes,) labels
    ch_names: list[str]
    directions: NDArray  # (n_channels, 3) unit vectors to the electrodes; NaN where unknown
    frequencies: NDArray  # (n_frequencies,) Hz
    times: NDArray  # (n_times,) s
    unit: str  # "µV", "input unit" or "dB"
    means: NDArray  # (n_subjects, n_classes, n_channels, n_frequencies, n_times); NaN if no trial
    counts: NDArray  # (n_subjects, n_classes, n_channels) the trials in each mean
    variances: NDArray  # (n_subjects, n_channels, n_frequencies) of a trial about its class's mean
    sfreqs: NDArray  # (n_subjects,) each one's lowest sampling rate, in Hz
    traits: list[Trait]
    notes: list[str]  # sentences on what was changed or left out
    parts: Parts | None = None  # for each subject's own intervals

    def contrasts(self, contrast: Contrast = None) -> Contrasts:
        """By default, each class less the mean of the classes.

        A subject who lacks a class of the contrast has no value, since a mean over other classes
        would be another quantity. By default, a class that most subjects lack is left out instead.
        """
        has_class, notes = self.counts.sum(axis=2) > 0, []
        if contrast is None:
            used = 2 * has_class.sum(axis=0) > has_class.any(axis=1).sum()
            used = used if used.sum() > 1 else has_class.any(axis=0)
            if not used.all():
                rare = listing(self.classes[~used].tolist())
                notes.append(f"Class {rare} is left out, because most subjects lack it.")
            labels, weights = self.classes[used].tolist(), np.eye(used.sum()) - 1 / used.sum()
        else:
            label, row = self._weights(contrast)
            used = row != 0
            labels, weights = [label], row[None, used]
        if len(lacking := self.subjects[~has_class[:, used].all(axis=1)]):
            notes.append(f"Subject {listing(lacking.tolist())} is left out for lack of a class.")
        means, counts = self.means[:, used], self.counts[:, used]
        values = weights @ means.reshape(*means.shape[:2], -1)
        shares = np.mean(weights**2, axis=0) @ (1 / np.where(counts > 0, counts, np.nan))
        values = values.reshape(len(means), len(labels), *means.shape[2:])
        return Contrasts(labels, values, shares, len(labels) == 2, notes)

    def _weights(self, contrast: Any) -> tuple[str, NDArray]:
        """The name of a user's contrast, and its weight for each class."""
        known = self.classes.tolist()
        if isinstance(contrast, tuple | list) and len(contrast) == 2 and contrast[0] != contrast[1]:
            name, weights = "{} - {}".format(*contrast), dict(zip(contrast, (1, -1), strict=True))
        elif isinstance(contrast, Mapping) and _are_weights(list(contrast.values())):
            weights = dict(contrast)
            name = " + ".join(f"{weight:g} × {label}" for label, weight in weights.items())
        else:
            raise InputError(
                "contrast must be two classes to subtract, or a mapping from classes to weights, "
                f"not {contrast!r}."
            )
        if unknown := [label for label in weights if label not in known]:
            raise InputError(
                f"contrast has {listing(unknown)}, but the classes are {listing(known)}."
            )
        return name, np.array([weights.get(label, 0) for label in known], float)


def _are_weights(values: list[Any]) -> bool:
    return all(isinstance(each, Real) and np.isfinite(float(each)) for each in values) and any(
        values
    )
