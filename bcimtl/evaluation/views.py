"""What a model is shown of each trial: features, covariances, or the epoch itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.data import Signals
from bcimtl.evaluation.digests import digest
from bcimtl.features import EpochFeatures, XdawnCovariances
from bcimtl.features.covariance import shrunk_covariances

_FLOOR = 1e-10  # of the subject's mean power; matters only if a whole trial is flat


@dataclass(frozen=True, eq=False)
class Stage:
    """A feature on the study's channels, or on one kind of eye or muscle channels."""

    feature: EpochFeatures
    site: str  # "", or one of `bcimtl.data.artefacts.KINDS`
    key: str

    @classmethod
    def of(cls, feature: EpochFeatures, site: str = "") -> Self:
        """The stage, under a key that equal features share."""
        return cls(feature, site, digest(feature, site))


View = tuple[Stage, ...]
"""Stages side by side. A feature table's view is empty."""


def view_of(features: Iterable[EpochFeatures], site: str = "") -> View:
    """These features side by side."""
    return tuple(Stage.of(feature, site) for feature in features)


class _Unflattened(EpochFeatures):
    def feature_names(self, ch_names: list[str]) -> list[str]:
        """The channels, along the second axis."""
        return ch_names


class WholeEpochs(_Unflattened):
    """The epochs as they are, for a model that makes its own features."""

    def reduce(self, signals: Signals) -> NDArray:
        """The samples, (n_trials, n_channels, n_times)."""
        return signals.data

    def _reference(self, reduced: NDArray) -> None:
        return None

    def _recentre(self, reduced: NDArray, reference: None) -> NDArray:
        return reduced


class Covariances(_Unflattened):
    """OAS covariances, in units of the subject's mean power."""

    def reduce(self, signals: Signals) -> NDArray:
        """Covariances, (n_trials, n_channels, n_channels)."""
        return shrunk_covariances(signals.data)

    def _reference(self, reduced: NDArray) -> float:
        return float(np.diagonal(reduced, axis1=1, axis2=2).mean()) or 1.0

    def _recentre(self, reduced: NDArray, reference: float) -> NDArray:
        return reduced / reference + _FLOOR * np.eye(reduced.shape[-1])


class UsualXdawn(XdawnCovariances):
    """As the field's pipelines have it: the model learns from the trials that made the filters."""

    training_features = EpochFeatures.training_features


@dataclass(frozen=True, eq=False)
class SomeEpochs:
    """Epochs that are copied only when a model takes them, so that all folds share one array."""

    epochs: NDArray
    rows: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: NDArray) -> "SomeEpochs":
        return SomeEpochs(self.epochs, self.rows[chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray:
        return np.asarray(self.epochs[self.rows], dtype)
