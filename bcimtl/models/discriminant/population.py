"""The cohort's common effects, and how its subjects vary around them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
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
    informed = [i for i, each in enumerate(contrasts) if len(each.sizes)]
    common, trait, own = _amplitudes(
        [contrasts[i] for i in informed], [variances[i] for i in informed], designs[informed], prior
    )
    scales = np.repeat(
        [common] + [trait + 1e-9 * common] * (designs.shape[1] - 1), len(contrasts[0].axes)
    )
    before = Belief(np.diag(1 / scales) / prior[:, None, None], np.zeros((len(prior), len(scales))))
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
    variation = start

    def message(subject: int) -> Message:
        (axes, sizes, values), posterior = contrasts[subject], posteriors[subject]
        spread = own * posterior.spread
        precision = 1 / (spread * prior + variances[subject] / sizes[:, None])
        aligned = np.tensordot(posterior.shift_weights[::-1], shift(values, shifts), 1)
        pull = posterior.gain * precision * aligned
        return Message(
            np.kron(designs[subject, :, None], axes), posterior.gain_square * precision, pull
        )

    def combined() -> Belief:
        return sum((message(subject).belief() for subject in informed), before)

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
    contrasts: Sequence[Contrasts], variances: Sequence[NDArray], designs: NDArray, prior: NDArray
) -> tuple[float, float, float]:
    """The variances of the common effects, a trait's and the own, as multiples of `prior`."""
    excess = size = error = 0.0
    effects, projectors = [], []
    for (axes, sizes, values), variance in zip(contrasts, variances, strict=True):
        noise = variance / sizes[:, None]
        weight = 1 / (noise.mean() + _AMPLE)
        excess += weight * np.sum((values**2 - noise) @ prior)
        size += weight * len(sizes) * prior @ prior
        error += weight**2 * 2 * np.sum((noise * prior) ** 2)
        effects.append(np.ravel(weight * axes @ values * np.sqrt(prior)))
        projectors.append(np.ravel(weight * axes @ axes.T))
    total = (max(excess, 0) + np.sqrt(error)) / size
    if len(effects) == 1:
        return total / 2, 0, total / 2

    # Only what two subjects share survives in the product of their effects.
    pairs = np.triu_indices(len(effects), 1)
    products, overlaps, kinships = (
        np.inner(each, each)[pairs] for each in (effects, projectors, designs[:, 1:])
    )
    inputs = np.column_stack([overlaps, overlaps * kinships]) * (prior @ prior)
    common, trait = nnls(inputs, products)[0]
    reach = np.mean(np.sum(designs[:, 1:] ** 2, axis=1))
    least, most = _COMMON_SHARES
    trait = min(trait, most * total / reach) if reach else 0
    rest = total - trait * reach
    common = np.clip(common, least * rest, most * rest)
    return common, trait, rest - common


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
