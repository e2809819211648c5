"""Scoring parts of a cohort by fits that were made without them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant.fitted import Cohort, Layout, Member, Record
from bcimtl.models.discriminant.sample import Sample, flat
from bcimtl.models.discriminant.structure import sketch

_N_FOLDS = 4
_N_TURNS = 24  # of a newcomer at every size, over all folds
_MOST_TRIALS = 600  # of a newcomer's calibration, and as many to test
_ENOUGH_TRIALS = 400  # of the members; more would hardly change a temperature


class Rehearsal(NamedTuple):
    """Held-out trials, scored after a calibration of `size` trials."""

    scores: NDArray  # (2, n_trials, n_classes)
    codes: NDArray
    size: float
    subject: int


def as_newcomers(
    members: Sequence[Member], layout: Layout, rng: np.random.Generator
) -> list[Rehearsal]:
    """Hold out subjects, and calibrate each afresh with few and with many trials."""
    informed = [i for i, each in enumerate(members) if each.sketch.error]
    if len(informed) == 1:
        return []
    rehearsals: list[Rehearsal] = []
    n_folds = min(_N_FOLDS, len(informed))
    for fold in range(n_folds):
        held = informed[fold::n_folds]
        cohort, _ = Cohort.fit([m for i, m in enumerate(members) if i not in held], layout, rng)
        n_turns = min(_N_TURNS // n_folds, 3 * len(held))
        for turn in range(n_turns):
            subject = held[turn % len(held)]
            rehearsals += _calibrations(cohort, members[subject], subject, turn // len(held))
    return rehearsals


def as_members(
    members: Sequence[Member], layout: Layout, rng: np.random.Generator
) -> list[Rehearsal]:
    """Hold out a block of each subject's trials, while the rest of them stay in the cohort."""
    informed = [each for each in members if each.sketch.error]
    rehearsals: list[Rehearsal] = []
    for fold in range(_N_FOLDS):
        # Staggered, so that every fold tests early and late trials.
        parts = [
            _split(each, (fold + i) % _N_FOLDS, layout, rng) for i, each in enumerate(informed)
        ]
        if not any(len(test.codes) for _, test in parts):
            continue
        cohort, records = Cohort.fit([rest for rest, _ in parts], layout, rng)
        for subject, ((rest, test), record) in enumerate(zip(parts, records, strict=True)):
            rehearsals += _scored(cohort, record, rest.design, test, subject)
        if sum(len(each.codes) for each in rehearsals) >= _ENOUGH_TRIALS:
            break
    return rehearsals


def _split(
    member: Member, block: int, layout: Layout, rng: np.random.Generator
) -> tuple[Member, Sample]:
    """A member without one block of trials, and that block. It is empty if none can be spared."""
    sample = member.sample
    held = (sample.codes != UNLABELLED) & (_N_FOLDS * _places(sample.codes) // 1 == block)
    rest = sample.take(~held)
    if held.any() and len(rest.codes) > 1 and (part := sketch(rest, layout.n_classes, rng)).error:
        return Member(rest, part, member.design), sample.take(held)
    return member, sample.take(np.zeros_like(held))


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


def _scored(
    cohort: Cohort, record: Record, design: NDArray, test: Sample, subject: int
) -> Iterator[Rehearsal]:
    if not len(test.codes):
        return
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
