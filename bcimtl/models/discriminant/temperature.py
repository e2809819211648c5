"""Calibrating probabilities on subjects whom the model has not seen.

Real features are not Gaussian and trials are not independent, so likelihood ratios overstate.
Part of the cohort is therefore held out and calibrated afresh, with few and with many trials.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant.fitted import Cohort, Layout, Member, Record
from bcimtl.models.discriminant.sample import Sample, flat
from bcimtl.models.discriminant.structure import sketch

_N_FOLDS = 4
_N_REHEARSALS = 24  # of a subject at every size, over all folds
_SURE_TRIALS = 20  # with this many to spare, the prior factor is half of a large cohort's
_MOST_TRIALS = 600  # calibration, and as many to test
# Rows: the factor on both terms, and a further one on the threshold.
# Columns: a constant, the change with log(trials), and the change without calibration.
_PRIOR_MEAN = np.array([[-0.5, 0, 0], [0, 0, 0]])
_PRIOR_SD = np.array([[1, 0.2, 1], [0.3, 0.1, 0.3]])


class Rehearsal(NamedTuple):
    """Held-out trials, scored after a calibration of `size` trials."""

    scores: NDArray  # (2, n_trials, n_classes)
    codes: NDArray
    size: float
    subject: int


@dataclass(frozen=True)
class Temperature:
    """Factors on the two terms of a score, which depend on the amount of calibration."""

    coefficients: NDArray  # (2, 3), as the prior's
    sizes: tuple[float, float]  # the range that was rehearsed

    @classmethod
    def fit(cls, rehearsals: Sequence[Rehearsal], frequencies: NDArray, n_trials: int) -> Self:
        """The most probable factors, for a model that was fitted on `n_trials` labelled ones."""
        # A handful of trials cannot show their own noise, and leave few to hold out.
        spare = max(0.5, n_trials - len(frequencies))
        mean = _PRIOR_MEAN + np.outer([np.log(spare / (spare + _SURE_TRIALS)), 0], [1, 0, 0])
        sizes = [each.size for each in rehearsals if each.size] or [1]
        start = cls(mean, (min(sizes), max(sizes)))
        if not rehearsals:
            return start
        lengths = [len(each.codes) for each in rehearsals]
        inputs = np.repeat([start._inputs(each.size) for each in rehearsals], lengths, axis=0)
        scores = np.concatenate([each.scores for each in rehearsals], axis=1)
        truth = np.eye(len(frequencies))[np.concatenate([each.codes for each in rehearsals])]
        # Rehearsals reuse trials, which must not outweigh the prior for that.
        most = {
            each.subject: len(each.codes) for each in sorted(rehearsals, key=lambda r: len(r.codes))
        }
        weight = min(1, 2 * sum(most.values()) / len(truth)) if len(most) > 1 else 1

        def loss(departures: NDArray) -> tuple[float, NDArray]:
            coefficients = mean + _PRIOR_SD * departures.reshape(2, 3)
            terms = np.exp(np.cumsum(coefficients @ inputs.T, axis=0))[..., None] * scores
            logs = log_softmax(terms.sum(axis=0) + np.log(frequencies), axis=1)
            slopes = np.sum(terms * (np.exp(logs) - truth), axis=2)
            gradient = np.cumsum(slopes[::-1], axis=0)[::-1] @ inputs * _PRIOR_SD
            value = departures @ departures / 2 - weight * np.sum(logs * truth)
            return value, departures + weight * gradient.ravel()

        best = minimize(
            loss,
            np.zeros(6),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-6, 6)] * 6,
            options={"ftol": 1e-14, "gtol": 1e-8},
        )
        return cls(mean + _PRIOR_SD * best.x.reshape(2, 3), start.sizes)

    def logits(self, scores: NDArray, size: float) -> NDArray:
        """Calibrated log likelihood ratios (n_trials, n_classes), from `Rules.scores`."""
        return np.tensordot(np.exp(np.cumsum(self.coefficients @ self._inputs(size))), scores, 1)

    def _inputs(self, size: float) -> list[float]:
        logs = np.log(self.sizes)
        return [1, np.log(np.clip(size, *self.sizes)) - logs.mean(), float(not size)]


def rehearse(
    members: Sequence[Member], layout: Layout, rng: np.random.Generator
) -> list[Rehearsal]:
    """Hold out subjects or, if only one has several classes, blocks of that one's trials."""
    informed = [i for i, each in enumerate(members) if each.sketch.error]
    if len(informed) == 1:
        return list(_within(members[informed[0]], layout, rng))
    rehearsals: list[Rehearsal] = []
    n_folds = min(_N_FOLDS, len(informed))
    for fold in range(n_folds):
        held = informed[fold::n_folds]
        cohort, _ = Cohort.fit([m for i, m in enumerate(members) if i not in held], layout, rng)
        n_turns = min(_N_REHEARSALS // n_folds, 3 * len(held))
        for turn in range(n_turns):
            subject = held[turn % len(held)]
            rehearsals += _calibrations(cohort, members[subject], subject, turn // len(held))
    return rehearsals


def _calibrations(cohort: Cohort, member: Member, subject: int, turn: int) -> Iterator[Rehearsal]:
    """Calibrate on ever more of one session, starting `turn` thirds into it."""
    sample = member.sample.take(member.sample.codes != UNLABELLED)
    sessions = np.unique(sample.sessions)
    sample = sample.take(sample.sessions == sessions[turn % len(sessions)])
    sample = sample._replace(sessions=np.zeros_like(sample.sessions))
    places, n_trials = (_places(sample.codes) + turn / 3) % 1, len(sample.codes)
    size, most = min(2 * n_trials / 3, _MOST_TRIALS), len(cohort.frequencies)
    for share in (
        np.array([size / 3**step for step in range(4) if size / 3**step >= most] + [0]) / n_trials
    ):
        tested = (places >= share) & (places >= 1 - _MOST_TRIALS / n_trials)
        if tested.any():
            record = cohort.record(sample.take(places < share), member.design)
            yield from _scored(cohort, record, member.design, sample.take(tested), subject)


def _within(member: Member, layout: Layout, rng: np.random.Generator) -> Iterator[Rehearsal]:
    sample = member.sample
    blocks = np.where(sample.codes == UNLABELLED, -1, _N_FOLDS * _places(sample.codes) // 1)
    for block in np.unique(blocks[blocks >= 0]):
        rest = sample.take(blocks != block)
        if len(rest.codes) > 1 and (part := sketch(rest, layout.n_classes, rng)).error:
            cohort, (record,) = Cohort.fit([Member(rest, part, member.design)], layout, rng)
            yield from _scored(cohort, record, member.design, sample.take(blocks == block), 0)


def _scored(
    cohort: Cohort, record: Record, design: NDArray, test: Sample, subject: int
) -> Iterator[Rehearsal]:
    rules = cohort.rules(record, design)
    sessions = np.minimum(test.sessions, len(rules.sizes) - 1)
    for session in np.unique(sessions):
        X, codes, _ = test.take(sessions == session)
        scores = rules.scores(flat(cohort.basis.project(X)), session, cohort.frequencies)
        yield Rehearsal(scores, codes, rules.sizes[session], subject)


def _places(codes: NDArray) -> NDArray:
    """How far into its class's trials each trial comes, between 0 and 1."""
    places = np.empty(len(codes))
    for code in np.unique(codes):
        n_trials = np.count_nonzero(codes == code)
        places[codes == code] = (np.arange(n_trials) + 0.5) / n_trials
    return places
