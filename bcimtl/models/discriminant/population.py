"""The cohort's common effects, and how its subjects vary around them.

The common effects D have the prior N(0, a B), and B is diagonal in the basis. Each subject sends a
Gaussian message about them. For a contrast v of size n, with the subject's posterior gain g and
shift T, and their noise variances σ²:

    precision = 1 / (b B + σ² / n)        pull = ± precision · E[T⁻¹] v

The sign is negative for someone whose gain shows that their classes are swapped.
The belief is the prior plus all messages, so taking one message away leaves that subject out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls
from scipy.special import softmax

from bcimtl.models.discriminant.statistics import Contrasts
from bcimtl.models.discriminant.subject import (
    NoiseAxes,
    SubjectLikelihood,
    SubjectPosterior,
    Template,
    Variation,
    mixed,
    shift,
)
from bcimtl.storage import stored

_N_ROUNDS = 4
_FEWEST_GROUPS = 4
_LARGEST_GROUP = 16
_SPREADS = np.array([0.25, 1.0, 4.0])
_PRIOR_SUBJECTS = 3  # what the starting values of the variation are worth
_GAIN_VARIANCE = 0.3
_COMMON_SHARES = (0.3, 0.8)  # bounds on the common share of the effects' variance
_SWAPPED = -0.1  # A gain nearer zero shows no effect in common, rather than swapped classes.
_AMPLE = 0.02  # of a trial's noise; a subject who is measured better counts no more for it


@stored("discriminant/belief")
@dataclass(frozen=True)
class Belief:
    """A Gaussian over the common effects in information form, for each coordinate apart.

    The unknowns of a coordinate are each class's effect, for each column of the design.
    """

    precision: NDArray  # (n_coordinates, n_unknowns, n_unknowns)
    pull: NDArray  # (n_coordinates, n_unknowns): the precision times the mean

    def __add__(self, other: "Belief") -> "Belief":
        return Belief(self.precision + other.precision, self.pull + other.pull)

    def __sub__(self, other: "Belief") -> "Belief":
        return Belief(self.precision - other.precision, self.pull - other.pull)

    def template(self, design: NDArray) -> Template:
        """The effects expected of subjects with these rows (..., n_columns) of the design."""
        shape = len(self.pull), design.shape[-1], self.pull.shape[1] // design.shape[-1]
        covariance, n_classes = np.linalg.inv(self.precision), shape[2]
        means = np.einsum("duv,dv->du", covariance, self.pull).reshape(shape)
        centring = np.eye(n_classes) - 1 / n_classes
        blocks = np.einsum("dpaqb,ab->dpq", covariance.reshape(*shape, *shape[1:]), centring)
        return Template(
            centring @ np.einsum("...p,dpc->...cd", design, means),
            np.einsum("...p,dpq,...q->...d", design, blocks, design) / (n_classes - 1),
        )


@stored("discriminant/message")
@dataclass(frozen=True)
class Message:
    """One subject's contribution to a `Belief`, in a form that is small to store."""

    axes: NDArray  # (n_unknowns, n_contrasts)
    precision: NDArray  # (n_contrasts, n_coordinates)
    pull: NDArray  # (n_contrasts, n_coordinates)

    def belief(self) -> Belief:
        """Expand the message to a belief about every unknown."""
        return Belief(
            (self.axes * self.precision.T[:, None]) @ self.axes.T, self.pull.T @ self.axes.T
        )


def learn_population(
    contrasts: Sequence[Contrasts],
    variances: NDArray,
    noise: NoiseAxes,
    designs: NDArray,
    prior: NDArray,
    shifts: NDArray,
) -> tuple[Belief, Variation, list[Message]]:
    """The common effects, the variation, and each subject's message.

    Every subject has a contrast, and a row of `variances`, the diagonal of their noise.

    Each group of subjects is compared with the others' template, so that nobody confirms their own
    noise. The groups are updated in turn, or two who move towards each other would trade places.
    """
    common, trait, own = _amplitudes(contrasts, variances, designs, prior)
    scales = np.repeat(
        [common] + [trait + 1e-9 * common] * (designs.shape[1] - 1), len(contrasts[0].axes)
    )
    belief = Belief(np.diag(1 / scales) / prior[:, None, None], np.zeros((len(prior), len(scales))))
    steps = np.linspace(-2.5, 2.5, len(shifts))
    variation = start = Variation(
        own,
        _GAIN_VARIANCE,
        shifts,
        softmax(-(steps**2) / 2),
        _SPREADS,
        softmax(-(np.log(_SPREADS) ** 2) / 2),
    )

    axes, sizes, values = Contrasts.stack(contrasts)
    unknowns = (designs[:, :, None, None] * axes[:, None]).reshape(len(axes), len(scales), -1)
    # Weighting by the spread would discount the strongest subjects, who show the effects best,
    # and dividing by the gain would let the template grow while every gain shrinks.
    precision = sizes[..., None] / (own * prior * sizes[..., None] + variances[:, None])
    pull = precision * values

    def message(group: slice) -> Belief:
        parts = unknowns[group].mT, precision[group], pull[group]
        rows, *rest = (each.reshape(-1, each.shape[-1]) for each in parts)
        return Message(rows.T, *rest).belief()

    n_groups = min(len(axes), max(_FEWEST_GROUPS, -(-len(axes) // _LARGEST_GROUP)))
    groups = [slice(first, None, n_groups) for first in range(n_groups)]
    likelihoods = [
        SubjectLikelihood(
            Contrasts(axes[group], sizes[group], values[group]),
            noise._replace(variances=noise.variances[group]),
            prior,
        )
        for group in groups
    ]
    belief = sum(map(message, groups), belief)
    for _ in range(_N_ROUNDS):
        posteriors = []
        for group, likelihood in zip(groups, likelihoods, strict=True):
            others = belief - message(group)
            posteriors.append(likelihood.posterior(others.template(designs[group]), variation))
            _, gains, _, shift_weights, _ = posteriors[-1]
            aligned = shift(values[group], mixed(shift_weights[:, ::-1], shifts))
            pull[group] = (
                np.where(gains < _SWAPPED, -1, 1)[:, None, None] * precision[group] * aligned
            )
            belief = others + message(group)
        variation = _updated(start, posteriors)
    messages = [
        Message(unknowns[i, :, :n].copy(), precision[i, :n], pull[i, :n])
        for i, n in enumerate(len(each.sizes) for each in contrasts)
    ]
    return belief, variation, messages


def _amplitudes(
    contrasts: Sequence[Contrasts], variances: NDArray, designs: NDArray, prior: NDArray
) -> tuple[float, float, float]:
    """Moment estimates of the variances a, a covariate's and b, as multiples of `prior`.

    Their total is E[v² − σ² / n], weighted by the prior and raised by one standard error. The
    product of two subjects' effects has expectation a, plus the covariates' variance times the
    product of their covariates. Non-negative least squares over all pairs separates the two.
    """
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


def _updated(start: Variation, posteriors: Sequence[SubjectPosterior]) -> Variation:
    """The M step: average the groups' posteriors, with the start as a few more subjects."""
    gains, squares, shift_weights, spread_weights = map(
        np.concatenate, zip(*(each[1:] for each in posteriors), strict=True)
    )

    def mean(first: NDArray | float, values: NDArray) -> NDArray:
        return (_PRIOR_SUBJECTS * first + values.sum(axis=0)) / (_PRIOR_SUBJECTS + len(values))

    return replace(
        start,
        gain_variance=float(mean(start.gain_variance, squares - 2 * np.abs(gains) + 1)),
        shift_weights=mean(start.shift_weights, shift_weights),
        spread_weights=mean(start.spread_weights, spread_weights),
    )
