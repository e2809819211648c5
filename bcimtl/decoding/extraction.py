"""The first two steps of the pipeline, alignment and features, and what they keep of a subject."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.decoding.inputs import EpochSets, LazySequence
from bcimtl.errors import within
from bcimtl.features import EpochFeatures
from bcimtl.features.alignment import Aligned, Alignment
from bcimtl.features.alignment.matching import Cap
from bcimtl.features.alignment.screening import ChannelBaseline, Screening
from bcimtl.features.base import Features, Restriction, Session
from bcimtl.features.external import ExternalFeatures
from bcimtl.features.session_filters import SessionFilters
from bcimtl.models.base import UNLABELLED
from bcimtl.paradigms import Paradigm
from bcimtl.storage import stored
from bcimtl.threads import in_threads

_CACHE_BYTES = 64 << 20  # A larger cohort is aligned again for each pass over it.
_SUMMARY_BYTES = 128 << 20  # and one with more of these is summarised twice
_LARGE_SESSION = 20_000  # samples; smaller sessions are quicker without threads


class LabelledEpochs(NamedTuple):
    """Epochs with each one's class code, which is -1 if unknown, and session."""

    epochs: EpochSets
    codes: NDArray[np.intp]
    sessions: NDArray[np.str_]

    def take(self, rows: NDArray[np.intp]) -> "LabelledEpochs":
        """The trials of these rising rows."""
        return LabelledEpochs(self.epochs.take(rows), self.codes[rows], self.sessions[rows])


@stored("decoder/session")
class SessionState(NamedTuple):
    """What a session's trials have established."""

    unit: float  # the usual amplitude, in the recording's unit
    channels: NDArray[np.bool_]  # (n_channels,) those of the cohort's that carried a signal
    reference: Any
    n_trials: int
    baseline: ChannelBaseline | None = None
    rereferenced: bool = False  # whether every trial had lost the channels' common signal


@stored("decoder/kept-trials")
class KeptTrials(NamedTuple):
    """The summaries and class codes of the trials that `adapt` was given in one session."""

    summaries: NDArray
    codes: NDArray[np.intp]


@stored("decoder/subject", optional="n_replayed_labels")
@dataclass(frozen=True)
class SubjectState:
    """A subject's sessions by name, in the order of recording."""

    sessions: dict[str, SessionState] = field(default_factory=dict)
    fitted_sessions: dict[str, SessionState] = field(default_factory=dict)  # as `fit` left them
    kept: dict[str, KeptTrials] = field(default_factory=dict)
    n_replayed_labels: int | None = None  # after a replay, all the labels that are not kept

    @property
    def n_summarised_labels(self) -> int:
        """How many labels the model holds only as statistics. All trials of `fit` count."""
        if self.n_replayed_labels is not None:
            return self.n_replayed_labels
        return sum(session.n_trials for session in self.fitted_sessions.values())

    @property
    def n_labels(self) -> int:
        """How many labelled trials the model has learned from."""
        kept = sum(int(np.sum(each.codes >= 0)) for each in self.kept.values())
        return self.n_summarised_labels + kept

    def session(self, name: str | None = None) -> SessionState | None:
        """That session if it was calibrated, or else the latest one, if there is any."""
        return self.sessions.get(name or "") or next(reversed(self.sessions.values()), None)


@stored("decoder/extractor")
@dataclass(frozen=True)
class Extractor:
    """Turns anyone's epochs into features that are relative to their session's reference."""

    alignment: Alignment
    features: Features
    cohort_prior_trials: float = 4  # what the cohort's reference is worth
    session_prior_trials: float = 8  # the most that the subject's previous session is worth
    screening: Screening | None = field(default_factory=Screening)

    @classmethod
    def fit(
        cls,
        paradigm: Paradigm,
        transformer: Any,
        cap: Cap,
        trials: LabelledEpochs,
        ids: NDArray,
        owners: NDArray,
    ) -> tuple[Self, list[SubjectState], NDArray]:
        """Learn from a cohort, one session at a time; `owners` is each trial's index into `ids`.

        Also returns each subject's state, and the features (n_trials, n_features) to learn from.
        Without a `transformer`, they are the paradigm's own.
        """
        epochs, groups = trials.epochs, list(session_rows(owners, trials.sessions))
        # Features that the user chose get the epochs at their own rate.
        alignment = paradigm.plan_alignment(cap, epochs.axes, epochs.sizes, transformer is None)

        def align(index: int) -> Aligned:
            owner, _, rows = groups[index]
            with within(f"Subject {ids[owner]}" if len(ids) > 1 else None):
                return alignment.align(epochs.select(rows))

        def session(index: int) -> Session:
            own = alignment.complete(aligned[index])
            return Session(alignment.signals(own, own.usual_amplitude), codes[index])

        codes, indices = [trials.codes[rows] for _, _, rows in groups], range(len(groups))
        size = len(alignment.ch_names) * alignment.n_times * len(epochs)
        # Epochs that are read on demand, and a user's transformer, may not be safe in threads.
        is_safe = isinstance(epochs.parts, list) and transformer is None
        for_each = partial(in_threads, is_large=is_safe and size >= _LARGE_SESSION * len(groups))
        is_kept = 8 * size <= _CACHE_BYTES
        aligned = for_each(align, indices) if is_kept else LazySequence(align, len(groups))
        alignment = alignment.with_covariance(aligned)
        sessions = LazySequence(session, len(groups))
        planned = cls(alignment, _fit_features(paradigm, transformer, sessions))
        summarised: dict[int, SubjectState] = {}

        def summarise(index: int) -> SubjectState:
            name = groups[index][1]
            return planned._with_trials(SubjectState(), name, aligned[index], codes[index])

        def lesson(index: int) -> Any:
            (kept,) = (state := summarise(index)).kept.values()
            if kept.summaries[0].nbytes * len(epochs) <= _SUMMARY_BYTES:
                summarised[index] = state
            return planned.features.lesson(*kept, trials.codes.max() + 1, len(groups))

        def calibrate(subject: int) -> tuple[SubjectState, list[NDArray]]:
            state = SubjectState()
            for index in (i for i in indices if groups[i][0] == subject):
                one = summarised.pop(index, None) or summarise(index)
                state = SubjectState(state.sessions | one.sessions, {}, state.kept | one.kept)
            state, by_session = extractor._recalibrated(state)
            return SubjectState(state.sessions, state.sessions), list(by_session.values())

        lessons = for_each(lesson, indices) if transformer is None else []
        extractor = replace(planned, features=planned.features.with_lessons(lessons))
        del lessons
        subjects, features = zip(*for_each(calibrate, range(len(ids))), strict=True)
        X = np.empty((len(epochs), features[0][0].shape[1]))
        for (_, _, rows), own in zip(groups, chain(*features), strict=True):
            X[rows] = own
        extractor.features.cross_fit(sessions, [rows for _, _, rows in groups], X)
        return extractor, list(subjects), X

    def calibrate(
        self, state: SubjectState, trials: LabelledEpochs
    ) -> tuple[SubjectState, dict[str, NDArray]]:
        """Add a subject's trials, and give the features of all their kept trials by session.

        Earlier trials' features change too, since their references do.
        """
        for _, name, rows in session_rows(np.zeros(len(trials.codes)), trials.sessions):
            aligned = self.alignment.align(trials.epochs.select(rows))
            if (usable := np.any(aligned.live, axis=1)).any():
                state = self._with_trials(
                    state, name, aligned.take(usable), trials.codes[rows[usable]]
                )
        return self._recalibrated(state)

    def recalibrated_on(
        self, state: SubjectState, name: str, aligned: Aligned, past_trials: float
    ) -> tuple[SessionState, NDArray]:
        """A session as these unlabelled trials alone show it, and their features.

        The reference starts from what `state` knows of this session, which is worth at most
        `past_trials` or as much as another day, or else from the subject's latest session.
        """
        sessions, start = {}, state.session(name)
        if start is not None:
            most = max(self.session_prior_trials, past_trials * (name in state.sessions))
            sessions[name] = start._replace(n_trials=int(min(start.n_trials, most)))
        codes = np.full(len(aligned.data), UNLABELLED)
        own = self._with_trials(SubjectState({}, sessions), name, aligned, codes)
        own, features = self._recalibrated(own)
        return own.sessions[name], features[name]

    def screen(self, aligned: Aligned, session: SessionState | None) -> tuple[Aligned, NDArray]:
        """Mark the faults in a session's later trials, or in a stranger's.

        Also returns the share (n_trials,) of each trial's log odds that its faults leave credible.
        """
        if self.screening is None:
            return aligned, np.ones(len(aligned.data))
        covariance, usual = self._covariance(session), self.usual_channels(session)
        if session is not None:
            aligned = self.screening.without_noise(aligned, covariance)
        aligned = self.screening.with_reference_electrode(aligned, covariance, usual)
        screened = self.screening.screen(aligned, covariance)
        return screened, self.screening.trust(usual & aligned.live & ~screened.live)

    def transform(self, aligned: Aligned, session: SessionState | None) -> tuple[NDArray, NDArray]:
        """The features of screened trials, and the share of each one's log odds to believe."""
        if session is not None and self.features.needs_usual_channels:
            aligned = aligned._replace(
                live=aligned.live & session.channels,
                rereferenced=aligned.rereferenced | session.rereferenced,
            )
        completed = self.alignment.complete(aligned, self._covariance(session))
        unit, reference = None, self.features.cohort_reference
        if session is not None:
            unit, reference = session.unit, session.reference
            if self.screening and session.baseline:
                completed = self.screening.with_usual_gain(completed, session.baseline)
        X = self.features.extract(self.alignment.signals(completed, unit), reference)
        usual = self.usual_channels(session)
        X, shares = self.features.compensate(X, reference, aligned.live, usual)
        if (fraction := aligned.data.shape[2] / self.alignment.n_times) < 1:
            X, kept = self.features.shortened(X, fraction)
            shares = shares * kept
        return X, shares

    def usual_channels(self, session: SessionState | None) -> NDArray[np.bool_]:
        """The channels that a session was calibrated with, or else all."""
        return session.channels if session else np.ones(len(self.alignment.ch_names), dtype=bool)

    def restricted(
        self, state: SubjectState, picks: NDArray[np.intp], restriction: Restriction
    ) -> tuple[Self, SubjectState]:
        """The steps for only these channels, and the subject's kept trials as they would have been.

        The references are left for `calibrate` to learn again.
        """
        sessions = {}
        for name in state.kept:
            session = state.sessions[name]
            baseline = session.baseline and session.baseline.restricted(picks)
            sessions[name] = session._replace(channels=session.channels[picks], baseline=baseline)
        kept = {
            name: KeptTrials(np.ascontiguousarray(restriction.summaries(summaries)), codes)
            for name, (summaries, codes) in state.kept.items()
        }
        alignment = self.alignment.restricted(picks)
        extractor = replace(self, alignment=alignment, features=restriction.features)
        return extractor, SubjectState(sessions, {}, kept)

    def _covariance(self, session: SessionState | None) -> NDArray:
        cohort = self.alignment.covariance
        assert cohort is not None
        if self.screening is None or session is None:
            return cohort
        return self.screening.covariance(cohort, session.baseline, self.alignment.n_times)

    def _with_trials(
        self, state: SubjectState, name: str, aligned: Aligned, codes: NDArray
    ) -> SubjectState:
        """Keep the summaries of more trials; `_recalibrated` then updates the references."""
        channels, completed = np.any(aligned.live, axis=0), self.alignment.complete(aligned)
        session = state.sessions.get(name) or SessionState(
            aligned.usual_amplitude, channels, None, 0, rereferenced=True
        )
        session = session._replace(
            channels=session.channels | channels,
            rereferenced=session.rereferenced and bool(aligned.rereferenced.all()),
            baseline=ChannelBaseline.of(completed, session.baseline) if self.screening else None,
        )
        summaries = self.features.reduce(self.alignment.signals(completed, session.unit))
        # Arrays have this memory order after reloading, and sums must round alike before it.
        added = KeptTrials(np.ascontiguousarray(summaries), codes)
        if name in state.kept:
            added = KeptTrials(*map(np.concatenate, zip(state.kept[name], added, strict=True)))
        sessions = state.sessions | {name: session}
        return replace(state, sessions=sessions, kept=state.kept | {name: added})

    def _recalibrated(self, state: SubjectState) -> tuple[SubjectState, dict[str, NDArray]]:
        """Learn each reference from all its kept trials, starting from the one before it."""
        sessions, features = {}, {}
        start, prior_trials = self.features.cohort_reference, self.cohort_prior_trials
        for name, session in state.sessions.items():
            if name in state.kept:
                n_fitted = 0
                if fitted := state.fitted_sessions.get(name):
                    start, n_fitted = fitted.reference, fitted.n_trials
                reference, features[name] = self.features.calibrate(
                    *state.kept[name], start, n_fitted or prior_trials
                )
                n_trials = n_fitted + len(features[name])
                session = session._replace(reference=reference, n_trials=n_trials)
            sessions[name] = session
            start = session.reference
            prior_trials = min(session.n_trials, self.session_prior_trials)
        return replace(state, sessions=sessions), features


def session_rows(owners: NDArray, sessions: NDArray) -> Iterator[tuple[int, str, NDArray[np.intp]]]:
    """Each subject's sessions in the order of recording, with the row numbers of their trials."""
    for owner in np.unique(owners):
        own = np.flatnonzero(owners == owner)
        for name in dict.fromkeys(sessions[own].tolist()):
            yield int(owner), name, own[sessions[own] == name]


def _fit_features(
    paradigm: Paradigm, transformer: Any, sessions: LazySequence[Session]
) -> Features:
    if transformer is None:
        return paradigm.fit_features(sessions)
    if isinstance(transformer, EpochFeatures):
        if transformer.uses_labels:
            return SessionFilters.fit(sessions, transformer)
        return transformer.fit_cohort(sessions)
    return ExternalFeatures.fit(sessions, transformer)
