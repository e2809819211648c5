"""Checking the arguments of `Decoder.replay` that describe the task."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.names import folded
from bcimtl.decoding.extraction import Extractor, LabelledEpochs
from bcimtl.decoding.replay.looks import can_stop_early
from bcimtl.decoding.replay.selections import Layout
from bcimtl.errors import InputError, listing
from bcimtl.models.subjects import one_per_trial


def check_confidence(confidence: Any, extractor: Extractor, has_selections: bool) -> None:
    """Raise an error unless there is no confidence, or something that it could stop."""
    if confidence is None:
        return
    if not (isinstance(confidence, Real) and 0 < float(confidence) < 1):
        raise InputError(
            f"confidence must be a probability between 0 and 1, such as 0.95, not {confidence!r}."
        )
    if not (has_selections or can_stop_early(extractor)):
        raise InputError(
            "confidence stops a speller's selection, given selections= and stimuli=, or an SSVEP "
            "or c-VEP trial with the Decoder's own features. These trials are decoded whole."
        )


@dataclass(frozen=True)
class Speller:
    """What the arguments say of a speller's flashes, as they were given."""

    classes: NDArray
    selections: Any
    stimuli: Any
    groups: Any

    @classmethod
    def of(
        cls, paradigm: str, classes: NDArray, selections: Any, stimuli: Any, groups: Any
    ) -> Self | None:
        """The speller, or None if no argument describes one."""
        if selections is None and stimuli is None and groups is None:
            return None
        if paradigm != "erp":
            raise InputError(f"selections are for the 'erp' paradigm, not {paradigm!r}.")
        return cls(classes, selections, stimuli, groups)

    def read(self, trials: LabelledEpochs, frequencies: NDArray) -> tuple[Layout, int]:
        """The layout of these flashes, and the class of the attended ones."""
        target = target_class(self.classes, frequencies)
        if self.selections is None or self.stimuli is None:
            raise InputError(
                "A speller needs both selections= and stimuli=, each with a value for every flash."
            )
        values = []
        for name, given in ("selections", self.selections), ("stimuli", self.stimuli):
            given = np.asarray(trials.epochs.per_trial(given), dtype=object)
            values.append(one_per_trial(given, len(trials.codes), name))
        layout = Layout.read(values[0], values[1], self.groups, frequencies[target])
        layout.check_labels(trials.codes == target)
        return layout, target


def target_class(classes: NDArray, frequencies: NDArray) -> int:
    """The class of the attended flashes: "target", or else the rarer, or else the second."""
    if len(classes) != 2:
        raise InputError(f"A speller has targets and others, not the classes {listing(classes)}.")
    names = [folded(each) for each in classes]
    return names.index("target") if "target" in names else int(frequencies[1] < 0.6)
