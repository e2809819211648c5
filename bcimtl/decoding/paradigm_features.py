"""A paradigm's own features, as a scikit-learn transformer for any model."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_is_fitted

from bcimtl.data.trials import Signals
from bcimtl.decoding.caps import group_by_cap
from bcimtl.decoding.extraction import Extractor, LabelledEpochs, SessionState, SubjectState
from bcimtl.decoding.inputs import Axes, EpochSets
from bcimtl.errors import InputError, listing
from bcimtl.features.base import AXES, EpochFeatures, Rows, Session, rows_by_subject
from bcimtl.models.base import UNLABELLED, known_targets, numeric_targets
from bcimtl.models.subjects import SOLE_SUBJECT
from bcimtl.paradigms import Paradigm, make_paradigm
from bcimtl.paradigms.graded import for_graded_targets


class ParadigmFeatures(EpochFeatures):
    """The features that a `Decoder` makes for a paradigm, each relative to its subject's reference.

    `fit` learns two stages. The cohort stage, such as the sources in which the classes differ,
    reads the labels and defines the columns. Each subject's reference is learned after it. For a
    new person call `adapt`, which keeps the cohort stage, so that the columns mean the same.

    Parameters
    ----------
    paradigm, frequencies, codes, frame_rate, band
        As for the `Decoder`. With codes, the features are the filtered samples.
    graded : bool
        Whether y holds numbers for a regressor, as for the `GradedDecoder`. Fractions imply it.
    sfreq, ch_names, tmin
        The rate (Hz), channels and first time (s) of epochs that come as arrays.
    """

    standardize = "together"
    uses_labels = True

    def __init__(
        self,
        paradigm: str = "motor-imagery",
        *,
        frequencies: Sequence[float] | None = None,
        codes: Mapping[Any, Any] | None = None,
        frame_rate: float | None = None,
        band: tuple[float, float] | None = None,
        graded: bool = False,
        sfreq: float | None = None,
        ch_names: Sequence[str] | None = None,
        tmin: float | None = None,
    ) -> None:
        self.paradigm = paradigm
        self.frequencies = frequencies
        self.codes = codes
        self.frame_rate = frame_rate
        self.band = band
        self.graded = graded
        self.sfreq = sfreq
        self.ch_names = ch_names
        self.tmin = tmin

    def check_settings(self) -> Paradigm:
        """Raise an `InputError` that names any setting that is wrong; needs no data."""
        stimuli = {name: getattr(self, name) for name in ("frequencies", "codes", "frame_rate")}
        return make_paradigm(self.paradigm, self.band, **stimuli)

    def adapt(
        self, X: Any = None, y: ArrayLike | None = None, subjects: ArrayLike | None = None
    ) -> Self:
        """A copy for new people, with the same cohort stage and references from their trials.

        y and `subjects` are (n_trials,), and may be left out. Without trials, the copy gives one
        person the cohort's reference.
        """
        return self.adapt_transform(X, y, subjects)[0]

    def adapt_transform(
        self, X: Any = None, y: ArrayLike | None = None, subjects: ArrayLike | None = None
    ) -> tuple[Self, NDArray]:
        """As `adapt`, with the trials' features (n_trials, n_features) for a model to learn from.

        Unlike those of `transform`, they are not flattered by the trials' own labels.
        """
        check_is_fitted(self, "extractor_")
        adapted = copy(self)
        adapted.references_ = {SOLE_SUBJECT: None}
        adapted._learned = self._learned[:0]
        if X is not None:
            data = self._signals(X).like(self.axes_).data
            codes, adapted.references_ = self._codes(y, len(data)), {}
            adapted._learned = np.empty((len(data), self._learned.shape[1]))
            for subject, rows in rows_by_subject(subjects, len(data)).items():
                session, adapted._learned[rows] = self._calibrate(data[rows], codes[rows])
                adapted.references_[subject] = session
        return adapted, adapted._learned.copy()

    def reduce(self, signals: Signals) -> NDArray:
        """The epochs themselves, as what is kept of a trial depends on the cohort stage."""
        return signals.data

    def training_features(
        self,
        reduced: NDArray,
        subjects: ArrayLike | None = None,
        y: ArrayLike | None = None,
        trials: NDArray | None = None,
    ) -> NDArray:
        """Features (n_trials, n_features) for a model to learn from, of the trials just fitted."""
        return self._learned.copy()

    def feature_names(self, ch_names: list[str]) -> list[str]:
        """The columns are numbered, since most mix all the channels."""
        return [f"{self.paradigm} {i + 1}" for i in range(self._learned.shape[1])]

    def fit_cohort(self, sessions: Sequence[Session]) -> Self:
        """A Decoder calls this on features that replace its own, which these cannot."""
        raise InputError("A Decoder has its paradigm's features already; leave out features.")

    def _fit(self, X: Any, y: ArrayLike | None, subjects: ArrayLike | None) -> NDArray:
        self.axes_ = self._signals(X).axes()
        return super()._fit(X, y, subjects)

    def _references(self, reduced: NDArray, rows: Rows, y: ArrayLike | None) -> dict[str, Any]:
        paradigm, ids = self.check_settings(), np.array(list(rows))
        values = np.unique(known_targets(y, len(reduced))[0])
        if len(values) < 2:
            raise InputError("A paradigm's features need trials of two classes or more.")
        has_fractions = values.dtype.kind == "f" and (values % 1).any()
        is_graded = self.graded or (has_fractions and not paradigm.stimulus_settings)
        self.classes_ = values[:0] if is_graded else values
        owners = np.empty(len(reduced), dtype=np.intp)
        for index, own in enumerate(rows.values()):
            owners[own] = index
        codes = self._codes(y, len(reduced))
        trials = self._trials(reduced, codes)
        cap = group_by_cap(trials.epochs, owners, trials.codes, ids)[0].cap
        if is_graded:
            paradigm = for_graded_targets(paradigm, numeric_targets(y, len(reduced)))
            trials = trials._replace(codes=np.arange(len(reduced)))
        self.extractor_, states, self._learned = Extractor.fit(
            paradigm, None, cap, trials, ids, owners
        )
        return {subject: state.session() for subject, state in zip(rows, states, strict=True)}

    def _reference(self, reduced: NDArray) -> SessionState | None:
        return self._calibrate(reduced, self._codes(None, len(reduced)))[0]

    def _recentre(self, reduced: NDArray, reference: SessionState | None) -> NDArray:
        aligned = self.extractor_.alignment.align([replace(self.axes_, data=reduced)])
        screened, _ = self.extractor_.screen(aligned, reference)
        return self.extractor_.transform(screened, reference)[0]

    def _calibrate(self, data: NDArray, codes: NDArray) -> tuple[SessionState | None, NDArray]:
        state, features = self.extractor_.calibrate(SubjectState(), self._trials(data, codes))
        if sum(map(len, features.values())) < len(data):  # Flat trials were left out.
            return state.session(), self._recentre(data, state.session())
        return state.session(), features["1"]

    def _trials(self, data: NDArray, codes: NDArray) -> LabelledEpochs:
        epochs = EpochSets.read(replace(self.axes_, data=data), Axes(None, None, None))
        return LabelledEpochs(epochs, codes, np.full(len(data), "1"))

    def _codes(self, y: ArrayLike | None, n_trials: int) -> NDArray[np.intp]:
        codes = np.full(n_trials, UNLABELLED)
        if y is not None and len(self.classes_):  # No reference is learned from numbers.
            labels, labelled = known_targets(y, n_trials)
            codes[labelled] = found = pd.Index(self.classes_).get_indexer(pd.Index(labels))
            if (found < 0).any():
                raise InputError(
                    f"Unknown label {listing(np.unique(labels[found < 0]))}; these features know "
                    f"{listing(self.classes_)}."
                )
        return codes

    def _needed_axes(self) -> tuple[str, ...]:
        return tuple(name for name in AXES if name == "sfreq" or getattr(self, name) is not None)
