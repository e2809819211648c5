"""The cohort's common effects, and how its subjects vary around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bcimtl.models.discriminant.person import (
    SPREADS,
    Evidence,
    Inference,
    Template,
    Variation,
    shift,
)
from bcimtl.models.discriminant.sample import Contrasts

_N_ROUNDS = 4
_PRIOR_SUBJECTS = 3  # what the starting values of the variation are worth
_GAIN_VARIANCE = 0.3
_COMMON_SHARES = (0.3, 0.8)  # bounds on the common share of the effects' variance
_TRAIT_SHARES = (0.0, 0.1, 0.3, 1.0, 3.0)  # a trait's effect, as a multiple of the common variance
_AMPLE = 0.02  # of a trial's noise; a subject who is measured better counts no more for it


@dataclass(frozen=True)
class Belief:
    """Gaussian evidence on the common effects, for each coordinate apart.

    The unknowns of a coordinate are each class's effect, for each column of the design.
    """

    precision: NDArray  # (n_coordinates, n_unknowns, n_unknowns)
    pull: NDArray  # (n_coordinates, n_unknowns): the precision times the mean

    def __add__(self, other: "Belief") -> "Belief":
        return Belief(self.precision + other.precision, self.pull + other.pull)

    def __sub__(self, other: "Belief") -> "Belief":
        return Belief(self.precision - other.precision, self.pull - other.pull)

    def template(self, design: NDArray) -> Template:
        """The effects expected of a subject with this row of the design."""
        n_classes = self.pull.shape[1] // len(design)
        reader = np.kron(design[:, None], np.eye(n_classes) - 1 / n_classes)
        solved = np.linalg.solve(self.precision, reader[None])
        variance = np.einsum("uc,duc->d", reader, solved) / (n_classes - 1)
        return Template(np.einsum("du,duc->cd", self.pull, solved), variance)

    def log_normaliser(self) -> float:
        """Up to a constant."""
        mean = np.linalg.solve(self.precision, self.pull[..., None])[..., 0]
        return (np.sum(mean * self.pull) - np.linalg.slogdet(self.precision)[1].sum()) / 2


@dataclass(frozen=True)
class Message:
    """One subject's contribution to a `Belief`, in a form that is small to store."""

    axes: NDArray  # (n_unknowns, n_contrasts)
    precision: NDArray  # (n_contrasts, n_coordinates)
    pull: NDArray  # (n_contrasts, n_coordinates)

    def belief(self) -> Belief:
        """In full."""
        return Belief(
            (self.axes * self.precision.T[:, None]) @ self.axes.T, self.pull.T @ self.axes.T
        )


def learn_population(
    contrasts: Sequence[Contrasts],
    noises: Sequence[NDArray],
    designs: NDArray,
    prior: NDArray,
    shifts: NDArray,
) -> tuple[Belief, Variation, list[Message]]:
    """The common effects, the variation, and each subject's message.

    Each subject is compared with the others' template, so that none confirms their own noise.
    """
    variances = [np.diagonal(noise) for noise in noises]
    common, own = _amplitudes(contrasts, variances, prior)
    steps = np.linspace(-2.5, 2.5, len(shifts))
    start = Variation(
        own,
        _GAIN_VARIANCE,
        shifts,
        softmax(-(steps**2) / 2),
        softmax(-(np.log(SPREADS) ** 2) / 2),
    )
    unshifted = np.eye(len(shifts))[len(shifts) // 2]
    posteriors = [Inference(np.empty(0), 1, 1, unshifted, start.spread_weights) for _ in contrasts]
    evidence = [Evidence(c, noise, prior) for c, noise in zip(contrasts, noises, strict=True)]
    informed = [i for i, each in enumerate(contrasts) if len(each.sizes)]
    variation = start

    def message(subject: int) -> Message:
        (axes, sizes, values), posterior = contrasts[subject], posteriors[subject]
        spread = own * (posterior.spread_weights @ SPREADS)
        precision = 1 / (spread * prior + variances[subject] / sizes[:, None])
        aligned = np.tensordot(posterior.shift_weights[::-1], shift(values, shifts), 1)
        pull = posterior.gain * precision * aligned
        return Message(
            np.kron(designs[subject, :, None], axes), posterior.gain_square * precision, pull
        )

    def combined() -> Belief:
        beliefs = (message(subject).belief() for subject in informed)
        return _with_prior(reduce(add, beliefs), common * prior, designs.shape[1])

    for _ in range(_N_ROUNDS):
        belief = combined()
        # One at a time: two subjects who both move towards each other would trade places.
        for subject in informed:
            others = belief - message(subject).belief()
            posteriors[subject] = evidence[subject].infer(
                others.template(designs[subject]), variation
            )
            belief = others + message(subject).belief()
        variation = _updated(start, [posteriors[subject] for subject in informed])
    return combined(), variation, [message(subject) for subject in range(len(contrasts))]


def _amplitudes(
    contrasts: Sequence[Contrasts], variances: Sequence[NDArray], prior: NDArray
) -> tuple[float, float]:
    """The multiples of `prior` that are the variances of the common and of the own effects."""
    n_classes = len(contrasts[0].axes)
    excess = size = error = pairs = overlap = 0.0
    sums, shares = np.zeros((n_classes, len(prior))), np.zeros((n_classes, n_classes))
    for (axes, sizes, values), variance in zip(contrasts, variances, strict=True):
        if not len(sizes):
            continue
        noise = variance / sizes[:, None]
        weight = 1 / (noise.mean() + _AMPLE)
        excess += weight * np.sum((values**2 - noise) @ prior)
        size += weight * len(sizes) * prior @ prior
        error += weight**2 * 2 * np.sum((noise * prior) ** 2)
        # Only what is common survives in the products of two subjects' effects.
        effects, share = weight * axes @ values, weight * axes @ axes.T
        pairs += np.sum(sums * effects * prior)
        overlap += np.sum(shares * share) * prior @ prior
        sums, shares = sums + effects, shares + share
    total = (max(excess, 0) + np.sqrt(error)) / size
    share = np.clip(pairs / overlap / total, *_COMMON_SHARES) if overlap > 0 else 0.5
    return share * total, (1 - share) * total


def _with_prior(evidence: Belief, variances: NDArray, n_columns: int) -> Belief:
    """The posterior, under that variance of the traits' effects which explains the most."""
    n_classes = evidence.pull.shape[1] // n_columns
    candidates = []
    for share in _TRAIT_SHARES if n_columns > 1 else [0.0]:
        scales = np.repeat([1.0] + [share + 1e-9] * (n_columns - 1), n_classes)
        prior = Belief(np.diag(1 / scales) / variances[:, None, None], np.zeros_like(evidence.pull))
        candidates.append((prior + evidence, prior))
    if len(candidates) == 1:
        return candidates[0][0]
    return max(candidates, key=lambda pair: pair[0].log_normaliser() - pair[1].log_normaliser())[0]


def _updated(start: Variation, posteriors: Sequence[Inference]) -> Variation:
    def mean(first: NDArray | float, values: Sequence[Any]) -> NDArray:
        return (_PRIOR_SUBJECTS * first + np.sum(values, axis=0)) / (_PRIOR_SUBJECTS + len(values))

    return replace(
        start,
        gain_variance=float(
            mean(start.gain_variance, [p.gain_square - 2 * p.gain + 1 for p in posteriors])
        ),
        shift_weights=mean(start.shift_weights, [p.shift_weights for p in posteriors]),
        spread_weights=mean(start.spread_weights, [p.spread_weights for p in posteriors]),
    )
