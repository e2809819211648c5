"""Scoring held-out trials, at several lengths and after several amounts of calibration."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.forecast import Measurement
from bcimtl.models.response.population import Estimate, pool
from bcimtl.models.response.rule import Rule
from bcimtl.models.response.statistics import TrialSums
from bcimtl.models.response.subject import ResponsePrior
from bcimtl.models.response.temperature import HeldOut
from bcimtl.threads import in_threads

_MOST_PEOPLE = 5
_MOST_TRIALS = 80  # scored after each calibration
_SHARES = (1, 0.5, 0.25)  # of the trial's length
_SHORTEST, _LONGEST = 0.25, 2.5  # seconds; longer trials are rarely in doubt
_N_FOLDS = 5


def held_out_scores(
    vague: ResponsePrior,
    estimates: Sequence[Estimate],
    trials: NDArray,
    y: NDArray,
    people: Sequence[NDArray],
) -> list[HeldOut]:
    """Treat some members as newcomers to the others; a lone person's trials are split in folds.

    `people` holds the rows of each member's labelled trials, in the order of recording.
    """
    if len(people) == 1:
        return _alone(vague, trials[people[0]], y[people[0]].astype(np.intp))

    def as_newcomer(turn: int, index: int) -> list[HeldOut]:
        X, codes = trials[people[index]], y[people[index]].astype(np.intp)
        prior = pool(vague, [*estimates[:index], *estimates[index + 1 :]])
        sizes = {0, min(2 + 2 * (turn % 3), len(X) // 2), len(X) // (2 + 4 * (turn % 2))}
        return [
            each._replace(subject=index)
            for size in sorted(sizes)
            for each in _scored(prior, X, codes, np.arange(size), np.arange(size, len(X)))
        ]

    chosen = np.unique(np.linspace(0, len(people) - 1, _MOST_PEOPLE).round().astype(int))
    return list(chain(*in_threads(as_newcomer, range(len(chosen)), chosen.tolist())))


def _alone(vague: ResponsePrior, X: NDArray, codes: NDArray) -> list[HeldOut]:
    # Dealing each class's trials in turn keeps the classes of every fold alike.
    order = np.lexsort((np.arange(len(X)), codes))
    is_flicker = vague.design.stimuli.codes is None
    # A flicker's only trial would test an untrained target, which is another task.
    spare = order[np.bincount(codes)[codes[order]] > 1] if is_flicker else order

    def without(fold: int) -> list[HeldOut]:
        test = spare[fold::_N_FOLDS]
        return list(_scored(vague, X, codes, np.setdiff1d(order, test), test))

    n_folds = min(_N_FOLDS, len(spare)) if len(spare) > 1 else 0
    held_out = list(chain(*in_threads(without, range(n_folds))))
    # A held-out flicker has a trial fewer than the others, which a later trial's has not. It
    # competes only with the classes that share this handicap.
    for each in held_out if is_flicker else ():
        each.scores[:, ~np.isin(np.arange(each.scores.shape[1]), each.codes)] -= 1e3
    return held_out


def measurements(held_out: Sequence[HeldOut], seconds: float) -> dict[int, list[Measurement]]:
    """Each subject's accuracy after each calibration, for trials of so many `seconds`."""
    longest = max((each.seconds for each in held_out), default=0)
    groups: dict[tuple[int, int], list[HeldOut]] = {}
    for each in held_out:
        if each.seconds > _SHARES[1] * 1.5 * longest:  # These are of the whole length.
            groups.setdefault((each.subject, round(np.log1p(each.size))), []).append(each)
    found: dict[int, list[Measurement]] = {}
    for (subject, _), own in groups.items():
        scores, codes = (np.concatenate([each[part] for each in own]) for part in (0, 1))
        measured = Measurement.of(scores, codes, float(np.mean([each.size for each in own])))
        measured = measured.lengthened(max(1, seconds / longest), scores.shape[1])
        found.setdefault(subject, []).append(measured)
    return found


def _scored(
    prior: ResponsePrior, X: NDArray, codes: NDArray, train: NDArray, test: NDArray
) -> Iterator[HeldOut]:
    design, test = prior.design, test[:: -(-len(test) // _MOST_TRIALS)]
    memberships = np.eye(len(design.stimuli))[codes[train]]
    rule = Rule.of(prior, TrialSums.of(design, X[train], memberships))
    # Samples from before the stimulus tell nothing, and do not count towards a length.
    first = max(0, round(-design.tmin * design.sfreq))
    longest = min(X.shape[2] - first, _LONGEST * design.sfreq)
    for share in _SHARES:
        if share == 1 or share * longest >= _SHORTEST * design.sfreq:
            scores, seconds = rule.scores(X[test, :, : first + round(share * longest)])
            yield HeldOut(scores, codes[test], seconds.max(), rule.calibration, size=len(train))
