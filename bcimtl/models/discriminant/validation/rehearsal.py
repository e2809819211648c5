"""Calibrating subjects without some of their trials, to see how far their scores can be trusted.

Each fold learns its prior afresh, from the basis on, so nothing of a trial reaches the rule that
scores it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant.basis import sketch
from bcimtl.models.discriminant.cohort import Member, ProjectedCohort, Structure, informed
from bcimtl.models.discriminant.statistics import Sample, Summary
from bcimtl.models.discriminant.subject import Template
from bcimtl.models.discriminant.validation.diagonal import DiagonalPrior
from bcimtl.models.discriminant.validation.folds import (
    N_FOLDS,
    blocks,
    places,
    subject_folds,
    without,
)
from bcimtl.models.forecast import Measurement

_N_TURNS = 24  # how often, over all folds, a held-out subject is calibrated at every size
_MOST_SUBJECTS = 48  # A prior from more is hardly better, and each refit holds them all.
_MOST_TRIALS = 600  # to calibrate a held-out subject with, and as many to test
_ENOUGH_TRIALS = 200  # of the members, whose temperature starts from the newcomers'


class HeldOutScores(NamedTuple):
    """Held-out trials, scored after a calibration of `size` trials."""

    scores: NDArray  # (2, n_trials, n_classes)
    codes: NDArray
    size: float
    subject: int


Rehearsal = Callable[[], list[HeldOutScores]]


def rehearsals(
    members: Sequence[Member], structure: Structure, rng: np.random.Generator
) -> tuple[list[Rehearsal], list[Rehearsal]]:
    """The folds that hold out subjects as newcomers, and those that hold out members' trials.

    Only members who show a class contrast take part; of a large cohort, evenly spaced ones. Each
    fold has its own random numbers, so they may run in any order.
    """
    chosen = informed(members)
    n_chosen = min(len(chosen), _MOST_SUBJECTS)
    chosen = [chosen[i * len(chosen) // n_chosen] for i in range(n_chosen)]
    members = [members[i] for i in chosen]

    def fold(score: Callable[..., list[HeldOutScores]], *held: Any) -> Rehearsal:
        run = partial(score, *held, members, structure, *rng.spawn(1))
        return lambda: [each._replace(subject=chosen[each.subject]) for each in run()]

    folds = subject_folds(members)
    return (
        [fold(_as_newcomers, held, _N_TURNS // len(folds)) for held in folds],
        [fold(_as_members, held) for held in _member_folds(members)],
    )


def measurements(held_out: Sequence[HeldOutScores]) -> dict[int, list[Measurement]]:
    """Each subject's accuracy after each calibration; those of about one size are joined."""
    groups: dict[tuple[int, int], list[HeldOutScores]] = {}
    for each in held_out:
        groups.setdefault((each.subject, round(np.log1p(each.size))), []).append(each)
    found: dict[int, list[Measurement]] = {}
    for (subject, _), own in groups.items():
        scores = np.concatenate([each.scores.sum(axis=0) for each in own])
        codes, size = np.concatenate([e.codes for e in own]), np.mean([e.size for e in own])
        found.setdefault(subject, []).append(Measurement.of(scores, codes, float(size)))
    return found


def _as_newcomers(
    held: list[int],
    n_turns: int,
    members: Sequence[Member],
    structure: Structure,
    rng: np.random.Generator,
) -> list[HeldOutScores]:
    """Hold out subjects, and calibrate each afresh with few and with many trials."""
    prior = DiagonalPrior.fit(ProjectedCohort.of(without(held, members), structure, rng))
    runs = []
    for turn in range(min(n_turns, 3 * len(held))):
        subject = held[turn % len(held)]
        session = _session(members[subject].sample, turn // len(held))
        session = session._replace(X=prior.cohort.basis.project(session.X))
        for given, test in _calibrations(session, structure.n_classes, turn // len(held)):
            runs.append((subject, prior.summarise(given), test))
    if not runs:
        return []
    subjects, summaries, tests = zip(*runs, strict=True)
    templates = prior.cohort.belief.template(np.array([members[i].design for i in subjects]))
    return _scored(prior, summaries, templates, tests, subjects)


def _session(sample: Sample, turn: int) -> Sample:
    """The labelled trials of one session, taken in turn, as if there were no other."""
    labelled = sample.codes != UNLABELLED
    sessions = np.unique(sample.sessions[labelled])
    sample = sample.take(labelled & (sample.sessions == sessions[turn % len(sessions)]))
    return sample._replace(sessions=np.zeros_like(sample.sessions))


def _calibrations(session: Sample, n_classes: int, turn: int) -> Iterator[tuple[Sample, Sample]]:
    """Ever less of a session, starting `turn` thirds into it, and the trials left to test."""
    order, n_trials = (places(session.codes) + turn / 3) % 1, len(session.codes)
    sizes = min(2 * n_trials / 3, _MOST_TRIALS) / 3 ** np.arange(4)
    for share in np.append(sizes[sizes >= n_classes], 0) / n_trials:
        tested = (order >= share) & (order >= 1 - _MOST_TRIALS / n_trials)
        if tested.any():
            yield session.take(order < share), session.take(tested)


def _member_folds(members: Sequence[Member]) -> Iterator[list[NDArray[np.bool_]]]:
    """For each fold, the block of trials that each member holds out."""
    numbers, n_trials = [blocks(each.sample.codes) for each in members], 0
    for fold in range(N_FOLDS):
        # The blocks are staggered, so that every fold tests early and late trials.
        held = [own == (fold + i) % N_FOLDS for i, own in enumerate(numbers)]
        yield held
        n_trials += sum(map(np.count_nonzero, held))
        # A lone subject's folds serve newcomers too, so twice as many trials are wanted.
        if n_trials >= _ENOUGH_TRIALS * (2 if len(members) == 1 else 1):
            return


def _as_members(
    held: list[NDArray[np.bool_]],
    members: Sequence[Member],
    structure: Structure,
    rng: np.random.Generator,
) -> list[HeldOutScores]:
    """Hold out a block of each subject's trials, while the rest of them stay in the cohort."""
    members, tests = list(members), {}
    for i, (block, (sample, _, design)) in enumerate(zip(held, members, strict=True)):
        rest = sample.take(~block)
        can_spare = block.any() and len(rest.codes) > 1
        if can_spare and (part := sketch(rest, structure.n_classes, rng)).error:
            members[i], tests[i] = Member(rest, part, design), sample.take(block)
    if not tests:
        return []
    cohort = ProjectedCohort.of(members, structure, rng)
    prior = DiagonalPrior.fit(cohort)
    belief, messages = cohort.belief, cohort.messages
    own = [(belief - messages[i].belief()).template(members[i].design) for i in tests]
    templates = Template(*map(np.array, zip(*own, strict=True)))
    projected = [each._replace(X=cohort.basis.project(each.X)) for each in tests.values()]
    return _scored(prior, [cohort.summaries[i] for i in tests], templates, projected, list(tests))


def _scored(
    prior: DiagonalPrior,
    summaries: Sequence[Summary],
    templates: Template,
    tests: Sequence[Sample],
    subjects: Sequence[int],
) -> list[HeldOutScores]:
    return [
        HeldOutScores(scores, test.codes[rows], size, subject)
        for rules, test, subject in zip(
            prior.rules(summaries, templates), tests, subjects, strict=True
        )
        for rows, scores, size in rules.by_session(test, prior.cohort.frequencies)
    ]
