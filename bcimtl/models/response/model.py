"""The response model of a cohort or a person, with the methods that a Decoder's model has."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bcimtl.errors import InputError
from bcimtl.linalg import power
from bcimtl.models.forecast import Forecast
from bcimtl.models.response.cross_validation import held_out_scores, measurements
from bcimtl.models.response.design import StimulusDesign
from bcimtl.models.response.population import GAIN, Estimate, pool
from bcimtl.models.response.rule import Rule
from bcimtl.models.response.statistics import TrialSums
from bcimtl.models.response.subject import Response, ResponsePrior
from bcimtl.models.response.temperature import LengthTemperature
from bcimtl.storage import stored
from bcimtl.threads import in_threads, one_blas_thread


@stored("response/subject")
@dataclass(frozen=True, eq=False)
class Subject:
    """A person's sums by session, in the order of recording, and the prior that others taught."""

    prior: ResponsePrior
    sessions: dict[str, TrialSums] = field(default_factory=dict)
    other_sessions: float = 0.5  # what a trial of another session is worth

    def sums(self, session: str) -> TrialSums:
        """The statistics that bear on one of the sessions."""
        total = self.sessions[session]
        for name, other in self.sessions.items():
            total = total if name == session else total.plus(other, self.other_sessions)
        return total


@stored("response/model")
@dataclass(frozen=True, eq=False)
class ResponseModel:
    """Trials as a known stimulus, passed through a person's response, in correlated noise.

    A trial's features are its samples, (n_channels · n_times), for any n_times. A trial has zeros
    at the times that it does not cover. Labels are class codes, with NaN for none.
    Before `fit`, the model decodes from the stimuli alone. Covariates are accepted and not used.
    """

    design: StimulusDesign
    class_frequencies_: NDArray
    temperature: LengthTemperature
    prior: ResponsePrior | None = None  # for someone new
    subjects: tuple[Subject, ...] = ()
    is_personal: bool = False
    converged_: bool = True
    forecast_: Forecast | None = None

    @classmethod
    def unfitted(cls, design: StimulusDesign) -> Self:
        """A model that knows only the stimuli, all of which are equally likely."""
        n_classes = len(design.stimuli)
        return cls(design, np.full(n_classes, 1 / n_classes), LengthTemperature.untrained())

    @one_blas_thread()
    def fit(
        self, X: NDArray, y: NDArray, subjects: NDArray, sessions: NDArray, **covariates: Any
    ) -> Self:
        """The model of a cohort, whose `subjects` (n_trials,) count from 0."""
        vague, X = ResponsePrior(self.design), self._trials(X)

        def alone(rows: NDArray) -> tuple[Subject, Estimate | None]:
            member = self._with_trials(Subject(vague), X[rows], y[rows], sessions[rows])
            if not (sums := member.sums(next(reversed(member.sessions)))).by_window:
                return member, None
            return member, Estimate.of(rule_of(member, None).likeliest, sums.spectra)

        def among_others(index: int, member: Subject) -> Subject:
            """A member's prior leaves them out, or their own trials would count twice."""
            others = [each for i, each in estimates.items() if i != index]
            return replace(member, prior=pool(vague, others)) if others else member

        people = [np.flatnonzero(subjects == index) for index in range(subjects.max() + 1)]
        members, own = zip(*in_threads(alone, people), strict=True)
        estimates = {index: each for index, each in enumerate(own) if each}
        teachers = [people[index][~np.isnan(y[people[index]])] for index in estimates]
        if not estimates:
            raise InputError("No labelled trial holds any signal.")
        held_out = held_out_scores(vague, list(estimates.values()), X, y, teachers)
        found = measurements(held_out, X.shape[2] / self.design.sfreq)
        measured = {index: found.get(place, []) for place, index in enumerate(estimates)}
        return replace(
            self,
            forecast_=Forecast.fit(measured, len(members), len(self.class_frequencies_)),
            temperature=LengthTemperature.fit(held_out, weight=0.5),
            prior=pool(vague, list(estimates.values())),
            subjects=tuple(in_threads(among_others, range(len(members)), members)),
        )

    @one_blas_thread()
    def adapt(
        self,
        X: NDArray | None = None,
        y: NDArray | None = None,
        sessions: NDArray | None = None,
        subject: int | None = None,
        **covariates: Any,
    ) -> Self:
        """The model of someone new, of a `subject` of `fit`, or of its own person with more trials.

        y may also hold each trial's class probabilities, (n_trials, n_classes).
        """
        if self.is_personal or subject is not None:
            person = self.subjects[subject or 0]
        else:
            person = Subject(self.prior or ResponsePrior(self.design))
        if X is not None:
            y = np.full(len(X), np.nan) if y is None else y
            sessions = np.full(len(X), "1") if sessions is None else sessions
            person = self._with_trials(person, self._trials(X), y, sessions)
        forecast = self.forecast_ and self.forecast_.of(None if self.is_personal else subject)
        return replace(self, subjects=(person,), is_personal=True, forecast_=forecast)

    @one_blas_thread()
    def predict_proba(
        self, X: NDArray, subjects: NDArray | None = None, sessions: NDArray | None = None
    ) -> NDArray:
        """(n_trials, n_classes). Each trial is decoded alone."""
        X, logits = self._trials(X), np.empty((len(X), len(self.class_frequencies_)))
        subjects = np.zeros(len(X), dtype=int) if subjects is None else subjects
        sessions = np.full(len(X), "") if sessions is None else sessions
        people = self.subjects or self.adapt().subjects
        for index, session in set(zip(subjects.tolist(), sessions.tolist(), strict=True)):
            rows = (subjects == index) & (sessions == session)
            rule = rule_of(people[index], session)
            logits[rows] = self.temperature.logits(*rule.scores(X[rows]), rule.calibration)
        return softmax(logits + np.log(self.class_frequencies_), axis=1)

    def with_class_frequencies(self, frequencies: NDArray) -> Self:
        """A copy that expects the classes with these shares (n_classes,)."""
        return replace(self, class_frequencies_=frequencies)

    def restricted(self, picks: NDArray[np.intp]) -> Self:
        """The model of only these channels."""
        design = replace(self.design, channel_weights=self.design.channel_weights[picks])
        subjects = tuple(
            replace(
                each,
                prior=each.prior.restricted(picks, design),
                sessions={name: sums.restricted(picks) for name, sums in each.sessions.items()},
            )
            for each in self.subjects
        )
        prior = self.prior and self.prior.restricted(picks, design)
        return replace(self, design=design, prior=prior, subjects=subjects)

    @property
    def common_effects_(self) -> Response:
        """The members' mean response, at their usual latency and in their usual noise."""
        assert self.prior is not None
        response = _stranger_rule(self.prior).likeliest
        assert self.prior.covariance is not None
        root = power(self.prior.covariance, 0.5) / GAIN
        sources = tuple(replace(s, topography=root @ s.topography) for s in response.sources)
        return replace(response, sources=sources)

    @property
    def effects_(self) -> list[Response]:
        """Each subject's response, in their latest session; without labels, the common one."""
        rules = (rule_of(each, None) for each in self.subjects)
        return [rule.likeliest if rule.calibration else self.common_effects_ for rule in rules]

    def _trials(self, X: NDArray) -> NDArray:
        n_channels = len(self.design.channel_weights)
        return X.reshape(len(X), n_channels, X.shape[1] // n_channels)

    def _with_trials(self, person: Subject, X: NDArray, y: NDArray, sessions: NDArray) -> Subject:
        memberships = (
            y if y.ndim == 2 else 1.0 * (y[:, None] == np.arange(len(self.design.stimuli)))
        )
        known = dict(person.sessions)
        for name in dict.fromkeys(sessions.tolist()):
            added = TrialSums.of(self.design, X[sessions == name], memberships[sessions == name])
            known[name] = known[name].plus(added) if name in known else added
        return replace(person, sessions=known)


def rule_of(person: Subject, session: str | None) -> Rule:
    """The rule for a person's session; an unknown session is taken for their latest."""
    if not person.sessions:
        return _stranger_rule(person.prior)
    return _rule(person, session if session in person.sessions else next(reversed(person.sessions)))


# Rules follow from the sums and the prior, so they are cached and not stored.
_stranger_rule = lru_cache(maxsize=4)(Rule.before_trials)


@lru_cache(maxsize=64)
def _rule(person: Subject, session: str) -> Rule:
    return Rule.of(person.prior, person.sums(session))
