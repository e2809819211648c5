"""The one interface of all features, and the scikit-learn transformers that have it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from bcimtl.data.io.mne_epochs import check_meanings, meanings_of, signals_of
from bcimtl.data.trials import Signals, channel_names, epoch_array, text_per_trial
from bcimtl.errors import InputError, listing
from bcimtl.storage import stored

AXES = ("sfreq", "ch_names", "tmin")
"""The parameters that describe an array of epochs; MNE objects and trials bring their own."""

Rows = dict[str, NDArray[np.intp]]
"""The rows of each subject."""

_BATCH = 500_000  # samples; larger batches leave the processor's cache
_Class = TypeVar("_Class", bound=type)


stored("features/signals")(Signals)


class Session(NamedTuple):
    """The aligned trials of one session, whose usual amplitude is 1, and their class codes."""

    signals: Signals
    codes: NDArray[np.intp]  # -1 for an unlabelled trial


class Restriction(NamedTuple):
    """Features for a subset of the channels, and how they relate to those of all channels.

    To first order, each view of the new features is `mixing` times the old, plus other noise.
    """

    features: "Features"
    mixing: NDArray  # (n_new_columns, n_columns)
    extra: NDArray  # the other noise's covariance, as a multiple of a usual column's noise
    mean: NDArray  # (n_new_features,) the cohort's
    summaries: Callable[[NDArray], NDArray]  # turns old summaries into new ones


class Features(ABC):
    """Turns trials into summaries, and summaries into features, relative to a reference.

    A summary depends on no other trial, so an adapted Decoder keeps summaries and drops the
    recording. A reference is whatever the features need to know of one subject or session, such
    as its mean covariance.
    """

    standardize: ClassVar[bool | Literal["together"]] = True
    """The scaling that suits these features, as the models' setting of that name."""
    uses_labels: bool = False
    """Whether these features depend on the labels of the training trials."""
    needs_usual_channels: ClassVar[bool] = False
    """Whether later trials must lose the channels, and the reference, that their session lacked.

    A model that whitens by the calibration's noise would amplify them without bound.
    """

    @property
    @abstractmethod
    def cohort_reference(self) -> Any:
        """The reference of someone without calibration."""

    @abstractmethod
    def reduce(self, signals: Signals) -> NDArray:
        """A summary of each trial, (n_trials, ...), that depends on no other trial."""

    @abstractmethod
    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, prior_trials: float
    ) -> tuple[Any, NDArray]:
        """Learn a session's reference, and give its trials' features for a model to learn from.

        `start` is the reference to fall back on, which is worth `prior_trials` trials.
        """

    @abstractmethod
    def apply_reference(self, summaries: NDArray, reference: Any) -> NDArray:
        """The features (n_trials, n_features) of later trials."""

    def extract(self, signals: Signals, reference: Any) -> NDArray:
        """The features of later trials, whose summaries need not be kept."""
        return self.apply_reference(self.reduce(signals), reference)

    def lesson(self, summaries: NDArray, codes: NDArray, n_classes: int, n_sessions: int) -> Any:
        """What one of the cohort's `n_sessions` teaches `with_lessons`; often there is nothing."""
        return None

    def with_lessons(self, lessons: Sequence[Any]) -> Self:
        """These features after the lessons of all sessions, which leave `reduce` as it is."""
        return self

    def cross_fit(self, sessions: Sequence[Session], rows: Sequence[NDArray], X: NDArray) -> None:
        """Replace those of the cohort's features X that have seen their own trial's label.

        `rows` are each session's in X. Most features see no labels, or only in `calibrate`.
        """
        return

    def restricted(self, picks: NDArray[np.intp], mean: NDArray) -> Restriction | None:
        """These features as if only those channels had been recorded, if that can be derived.

        `mean` (n_features,) is the mean of the cohort's features.
        """
        return None

    def compensate(
        self, X: NDArray, reference: Any, live: NDArray[np.bool_], usual: NDArray[np.bool_]
    ) -> tuple[NDArray, NDArray]:
        """Allow for `usual` channels (n_channels,) that were not `live` (n_trials, n_channels).

        Returns the features to decode, and the share (n_trials,) of their log odds to believe.
        Channels that the whole session lacks count too: they are filled in, so the model expects
        an effect that a calibration of a few trials cannot show to be gone.
        """
        return X, (live & usual).mean(axis=1)

    def shortened(self, X: NDArray, fraction: float) -> tuple[NDArray, NDArray]:
        """As `compensate`, for trials that have only this fraction of the usual length."""
        return X, np.ones(len(X))


class EpochFeatures(TransformerMixin, BaseEstimator, Features):
    """Features that are also a scikit-learn transformer, with a reference for each subject.

    `reduce` treats each trial alone and learns nothing, so a study runs it once and releases the
    epochs. `fit_reduced` learns each subject's reference from training trials, and
    `transform_reduced` expresses trials relative to it. `fit` and `transform` do both stages.

    X is `mne.Epochs`, a list of them, `Trials`, or an array (n_trials, n_channels, n_times).
    """

    __metadata_request__fit: ClassVar = {"subjects": True}
    __metadata_request__transform: ClassVar = {"subjects": True}

    caution: ClassVar[str | None] = None
    """What a reader of the results should know about these features."""

    def fit(self, X: Any, y: ArrayLike | None = None, subjects: ArrayLike | None = None) -> Self:
        """Learn each subject's reference. y and `subjects` are (n_trials,); only filters use y."""
        self._fit(X, y, subjects)
        return self

    def fit_transform(
        self, X: Any, y: ArrayLike | None = None, subjects: ArrayLike | None = None
    ) -> NDArray:
        """Learn each subject's reference, and return `training_features` (n_trials, n_features)."""
        return self.training_features(self._fit(X, y, subjects), subjects, y)

    def transform(self, X: Any, subjects: ArrayLike | None = None) -> NDArray:
        """Features (n_trials, n_features) of subjects that `fit` has seen."""
        check_is_fitted(self, "axes_")
        reduced = self._reduce_in_batches(self._signals(X).like(self.axes_))
        return self.transform_reduced(reduced, subjects)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray:
        """The name of each column, (n_features,)."""
        check_is_fitted(self, "axes_")
        return np.array(self.feature_names(list(self.axes_.ch_names)), dtype=object)

    @abstractmethod
    def feature_names(self, ch_names: list[str]) -> list[str]:
        """The name of each feature, for epochs with these channels."""

    def fit_reduced(
        self, reduced: NDArray, subjects: ArrayLike | None = None, y: ArrayLike | None = None
    ) -> Self:
        """Learn each subject's reference from summaries (n_trials, ...) of training trials."""
        self.references_ = self._references(reduced, rows_by_subject(subjects, len(reduced)), y)
        return self

    def transform_reduced(self, reduced: NDArray, subjects: ArrayLike | None = None) -> NDArray:
        """Features (n_trials, n_features), from the summaries."""
        if subjects is None and len(self.references_) > 1:
            raise InputError(
                f"These features were fitted on {len(self.references_)} subjects, so pass "
                "subjects= to say whose trials these are."
            )
        ids = next(iter(self.references_)) if subjects is None else subjects
        groups = rows_by_subject(ids, len(reduced))
        if unknown := [subject for subject in groups if subject not in self.references_]:
            raise InputError(
                f"Unknown subject {listing(unknown)}. For a new person, fit a clone of these "
                "features on their calibration trials."
            )
        parts = [self._recentre(reduced[rows], self.references_[s]) for s, rows in groups.items()]
        return np.concatenate(parts)[np.argsort(np.concatenate(list(groups.values())))]

    def training_features(
        self,
        reduced: NDArray,
        subjects: ArrayLike | None = None,
        y: ArrayLike | None = None,
        trials: NDArray | None = None,
    ) -> NDArray:
        """Features (n_trials, n_features) for a model to learn from, of the trials just fitted.

        They are those of `transform_reduced`, unless the reference was learned from the labels.
        If the rows are windows, `trials` numbers each one's trial.
        """
        return self.transform_reduced(reduced, subjects)

    def fit_cohort(self, sessions: Sequence[Session]) -> Self:
        """A copy whose one reference comes from everyone's labelled trials."""
        fitted = clone(self)
        parts = [
            (fitted.reduce(signals)[codes >= 0], codes[codes >= 0]) for signals, codes in sessions
        ]
        summaries, codes = map(np.concatenate, zip(*parts, strict=True))
        return fitted.fit_reduced(summaries, y=codes)

    @property
    def cohort_reference(self) -> Any:
        """The reference that `fit_cohort` learned."""
        (reference,) = self.references_.values()
        return reference

    def calibrate(
        self, summaries: NDArray, codes: NDArray, start: Any, prior_trials: float
    ) -> tuple[Any, NDArray]:
        """Learn a session's own reference if it has enough trials, or else keep `start`."""
        rows = codes >= 0 if self.uses_labels else np.ones(len(codes), dtype=bool)
        counts = [len(codes)]
        if self.uses_labels:
            counts = np.bincount(codes[rows], minlength=len(self.classes_)).tolist()
        if min(counts) < 2:
            return start, self.apply_reference(summaries, start)
        own = copy(self).fit_reduced(summaries[rows], y=codes[rows])
        features = own.transform_reduced(summaries)
        if self.uses_labels:
            features[rows] = own.training_features(summaries[rows], y=codes[rows])
        return own.cohort_reference, features

    def apply_reference(self, summaries: NDArray, reference: Any) -> NDArray:
        """The features (n_trials, n_features) of one subject's summaries."""
        return self._recentre(summaries, reference)

    def _references(self, reduced: NDArray, rows: Rows, y: ArrayLike | None) -> dict[str, Any]:
        return {subject: self._reference(reduced[own]) for subject, own in rows.items()}

    @abstractmethod
    def _reference(self, reduced: NDArray) -> Any:
        """What to remember of one subject's training trials."""

    @abstractmethod
    def _recentre(self, reduced: NDArray, reference: Any) -> NDArray:
        """One subject's features (n_trials, n_features)."""

    def _fit(self, X: Any, y: ArrayLike | None, subjects: ArrayLike | None) -> NDArray:
        signals = self._signals(X)
        if self.uses_labels and _is_list_of_mne(X) and np.asarray(y).shape == (len(signals.data),):
            labels = np.split(np.asarray(y), np.cumsum([len(each) for each in X])[:-1])
            check_meanings(m for pair in zip(X, labels, strict=True) for m in meanings_of(*pair))
        reduced = self._reduce_in_batches(signals)
        self.fit_reduced(reduced, subjects, y)
        self.axes_ = signals.axes()
        return reduced

    def _reduce_in_batches(self, signals: Signals) -> NDArray:
        """`reduce` may copy its epochs several times, which for a whole cohort takes gigabytes."""
        data, size = signals.data, max(1, _BATCH // max(1, signals.data[:1].size))
        axes, batches = signals.axes(), np.split(data, range(size, len(data), size))
        return np.concatenate([self.reduce(replace(axes, data=each)) for each in batches])

    def _needed_axes(self) -> tuple[str, ...]:
        return tuple(name for name in self.get_params() if name in AXES)

    def _signals(self, X: Any) -> Signals:
        if isinstance(X, Signals):
            return X
        if isinstance(X, mne.BaseEpochs):
            return signals_of(X)
        if _is_list_of_mne(X):
            first, *others = map(signals_of, X)
            data = np.concatenate([first.data, *(other.like(first).data for other in others)])
            return Signals(data, first.sfreq, first.ch_names, first.tmin)
        data = epoch_array(X).astype(float, copy=False)
        given = {name: getattr(self, name) for name in self._needed_axes()}
        if unset := [name for name, value in given.items() if value is None]:
            raise InputError(f"For an array, give {type(self).__name__} {listing(unset)}.")
        # A feature that has no such parameter does not depend on that axis.
        names = channel_names(given.get("ch_names"), data.shape[1])
        return Signals(data, given.get("sfreq", 1.0), names, given.get("tmin", 0.0))


def stored_features(name: str) -> Callable[[_Class], _Class]:
    """Let model files hold one of these transformers, fitted or not."""
    return stored(f"features/{name}", fitted="references_", optional="axes_ classes_")


def without_mean(x: NDArray) -> NDArray:
    """Centre x (..., n_times) on its mean, and make a flat signal exactly zero.

    A filtered constant is rounding noise, to which an AR model would be fitted like any signal.
    """
    level = x.mean(axis=-1, keepdims=True)
    varies = np.ptp(x, axis=-1, keepdims=True) > 1e-10 * np.abs(level)
    return (x - level) * varies


def rows_by_subject(subjects: ArrayLike | None, n_trials: int) -> Rows:
    """The rows of each id in `subjects` (n_trials,); without ids, all are one person's."""
    if not n_trials:
        raise InputError("There are no trials.")
    ids = text_per_trial("subject" if subjects is None else subjects, "subject", n_trials)
    return pd.Series(ids).groupby(ids).indices


def _is_list_of_mne(X: Any) -> bool:
    return isinstance(X, list | tuple) and bool(X) and isinstance(X[0], mne.BaseEpochs)
