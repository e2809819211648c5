"""What every paradigm states: its band, features, default model, controls and units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.errors import InputError
from bcimtl.features.alignment import Alignment
from bcimtl.features.alignment.matching import Cap
from bcimtl.features.base import EpochFeatures, Features, Session
from bcimtl.models.discriminant import MultitaskDiscriminant
from bcimtl.models.response import ResponseModel

Maps = dict[str, tuple[NDArray, NDArray]]
"""For "channel", "frequency" or "time": the positions (n,), and values (n_classes, n)."""


class InterpretableFeatures(Features):
    """Features whose class effects can be traced back to the scalp."""

    @abstractmethod
    def describe(self, effects: Any, common: Any, reference: Any) -> Maps:
        """Map the default model's class effects through the points where `common` peaks."""

    def compensate(
        self, X: NDArray, reference: Any, live: NDArray[np.bool_], usual: NDArray[np.bool_]
    ) -> tuple[NDArray, NDArray]:
        """A paradigm's own features suffer less than others from channels that were filled in."""
        return X, np.sqrt(live[:, usual].mean(axis=1))


@dataclass(frozen=True)
class Paradigm(ABC):
    """One kind of experiment, with the settings that a Decoder was given for it."""

    name: ClassVar[str]
    default_band: ClassVar[tuple[float, float]]
    description: ClassVar[str]
    """A sentence on the features, for the methods paragraph of a report."""
    baseline: ClassVar[str]
    """The name of the strongest baseline, which needs no optional package."""
    pattern_meaning: ClassVar[str]
    """What the values of `Decoder.patterns` are, with their unit."""
    pattern_label: ClassVar[str | None] = None
    """The name of the one pattern, if all classes share it."""
    effect_map: ClassVar[Literal["waveform", "spectrogram", "spectrum"]] = "spectrogram"
    """What `Decoder.effects` measures of each trial."""
    stimulus_settings: ClassVar[tuple[str, ...]] = ()
    """The Decoder's settings that describe this paradigm's stimuli."""

    band: tuple[float, float]  # Hz
    frequencies: tuple[float, ...] = ()  # the flicker rates in Hz, if there are any

    @classmethod
    def from_settings(cls, band: Any, stimuli: Mapping[str, Any]) -> Self:
        """Check a Decoder's `band`, and its values of the `stimulus_settings`."""
        return cls(cls.default_band if band is None else checked_band(band))

    @property
    def labels(self) -> list[Any]:
        """The sorted labels that the settings give a stimulus; empty if y decides the classes."""
        return []

    @property
    def period(self) -> float | None:
        """The seconds after which every code repeats, if the stimuli are codes."""
        return None

    @property
    def highest_needed(self) -> float:
        """The highest frequency, in Hz, that a recording must hold to be of any use."""
        return max(self.frequencies, default=sum(self.band) / 2)

    def plan_alignment(
        self, cap: Cap, parts: Sequence[Signals], sizes: Sequence[int], decimate: bool
    ) -> Alignment:
        """The common axes of a cohort's parts, which have `sizes` trials."""
        return Alignment.plan(cap, parts, sizes, self.band, self.highest_needed, decimate)

    @abstractmethod
    def fit_features(self, sessions: Sequence[Session]) -> InterpretableFeatures:
        """The paradigm's features for a cohort's aligned sessions, ready for their lessons."""

    @abstractmethod
    def default_model(self, features: Any) -> MultitaskDiscriminant | ResponseModel:
        """The model that knows how the result of `fit_features` is laid out."""

    @abstractmethod
    def control_features(self) -> list[EpochFeatures]:
        """Unsupervised features that see the same signal in any channels, such as the eyes'."""


def checked_band(band: Any, from_zero: bool = True) -> tuple[float, float]:
    """The setting `band` as two rising numbers."""
    edges = as_numbers(band)
    if len(edges) != 2 or not 0 <= edges[0] < edges[1] or not (from_zero or edges[0]):
        start = "from 0 up" if from_zero else "above 0"
        raise InputError(f"band must be (low, high) in Hz, {start} and rising, not {band!r}.")
    return edges[0], edges[1]


def as_numbers(values: Any) -> list[float]:
    """A setting as a list of finite numbers, which is empty if the setting is anything else."""
    try:
        numbers = np.array(list(values) if isinstance(values, set) else values, float, ndmin=1)
    except (TypeError, ValueError):
        return []
    return numbers.tolist() if numbers.ndim == 1 and np.isfinite(numbers).all() else []
