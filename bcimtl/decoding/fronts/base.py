"""The stages that every kind of features has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.trials import Signals
from bcimtl.models.discriminant import MultitaskDiscriminant

Maps = dict[str, tuple[NDArray, NDArray]]
"""For "channel", "frequency" or "time": the positions (n,), and values (n_classes, n)."""


class Session(NamedTuple):
    """The prepared trials of one session of the cohort, whose usual amplitude is 1."""

    signals: Signals
    codes: NDArray[np.intp]


class Front(ABC):
    """From prepared trials to summaries, and from summaries to a feature matrix.

    A summary depends on no other trial, so an adapted Decoder keeps summaries and drops the
    recording. A reference is whatever the features need to know of one session.
    """

    @property
    @abstractmethod
    def unseen(self) -> Any:
        """The reference of someone without calibration."""

    @abstractmethod
    def default_model(self) -> MultitaskDiscriminant:
        """The model that knows how these features are laid out."""

    @abstractmethod
    def reduce(self, signals: Signals) -> NDArray:
        """Each trial's summary, (n_trials, ...)."""

    @abstractmethod
    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, trust: float
    ) -> tuple[Any, NDArray]:
        """A session's reference and its trials' features.

        `start` is the reference to fall back on, which is worth `trust` trials.
        """

    @abstractmethod
    def transform(self, summaries: NDArray, reference: Any) -> NDArray:
        """The features (n_trials, n_features) of later trials."""

    def training_features(self, sessions: Sequence[Session], features: NDArray) -> NDArray:
        """What the model learns from, given the cohort's features from `calibrate`."""
        return features

    def tempered(self, probabilities: NDArray, live: NDArray[np.bool_]) -> NDArray:
        """An uncalibrated person's, for trials that had the `live` (n_trials, n_channels)."""
        return probabilities


class OwnFront(Front):
    """Features of the Decoder's own, whose class effects can be traced back to the scalp."""

    @abstractmethod
    def describe(self, effects: NDArray, common: NDArray, reference: Any) -> Maps:
        """Class effects (n_classes, n_features), through the points where `common` peaks."""
