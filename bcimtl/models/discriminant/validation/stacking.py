"""A score for every trial from a rule that has not seen its label, as a second stage needs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.base import UNLABELLED
from bcimtl.models.discriminant.basis import sketch
from bcimtl.models.discriminant.cohort import Member, ProjectedCohort, Structure, informed
from bcimtl.models.discriminant.prior import CohortPrior, SufficientStatistics
from bcimtl.models.discriminant.statistics import Sample
from bcimtl.models.discriminant.validation.folds import blocks, subject_folds, without

Calibrate = Callable[[NDArray, float, SufficientStatistics], NDArray]
"""From a subject's raw scores and the size of their calibration to log likelihood ratios."""


def score_cohort(
    members: Sequence[Member], structure: Structure, calibrate: Calibrate, rng: np.random.Generator
) -> Iterator[tuple[int, NDArray]]:
    """Subjects' indices, with a held-out score (n_trials, n_classes) for each of their trials.

    Trials that cannot be spared, and subjects without two classes in a session, score zero.
    """
    for held in (folds := subject_folds(members)):
        prior, _ = CohortPrior.fit(ProjectedCohort.of(without(held, members), structure, rng))
        for index in held:
            sample, _, design = members[index]
            yield index, score_calibration(prior, sample, design, calibrate)
    if folds:
        return
    # One subject taught the prior, so it is learned again without each block of their trials.
    (index,) = informed(members)
    member = members[index]
    logits = np.zeros((len(member.sample.codes), structure.n_classes))
    for block, masked in _masked_blocks(member.sample):
        if (part := sketch(masked, structure.n_classes, rng)).error:
            alone = ProjectedCohort.of([Member(masked, part, member.design)], structure, rng)
            prior, (own,) = CohortPrior.fit(alone)
            logits[block] = _logits(prior, own, member.design, masked.take(block), calibrate)
    yield index, logits


def score_calibration(
    prior: CohortPrior,
    sample: Sample,
    design: NDArray,
    calibrate: Calibrate,
    earlier: SufficientStatistics | None = None,
    expected: NDArray | None = None,
) -> NDArray:
    """Score each block of a subject's labelled trials with the labels of the other blocks."""
    logits = np.zeros((len(sample.codes), len(prior.frequencies)))
    for block, masked in _masked_blocks(sample):
        own = prior.summarise(masked, design, earlier, expected)
        logits[block] = _logits(prior, own, design, masked.take(block), calibrate, expected)
    return logits


def _masked_blocks(sample: Sample) -> Iterator[tuple[NDArray[np.bool_], Sample]]:
    """Each block's mask, and the sample in which that block has lost its labels."""
    numbers = blocks(sample.codes)
    for number in np.unique(numbers[numbers >= 0]):
        block = numbers == number
        yield block, sample._replace(codes=np.where(block, UNLABELLED, sample.codes))


def _logits(
    prior: CohortPrior,
    own: SufficientStatistics,
    design: NDArray,
    test: Sample,
    calibrate: Calibrate,
    expected: NDArray | None = None,
) -> NDArray:
    rules, test = prior.rules(own, design, expected), test._replace(X=prior.basis.project(test.X))
    logits = np.empty((len(test.X), len(prior.frequencies)))
    for rows, scores, size in rules.by_session(test, prior.frequencies):
        logits[rows] = calibrate(scores, size, own)
    return logits
