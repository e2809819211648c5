"""A cohort's trials, and what every prior first makes of them: basis, noise and effects."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.linalg import median
from bcimtl.models.discriminant.basis import Basis, Sketch, learn_basis
from bcimtl.models.discriminant.noise import Shrinkage, cohort_noise
from bcimtl.models.discriminant.population import Belief, Message, learn_population
from bcimtl.models.discriminant.statistics import Sample, Summary, flat
from bcimtl.models.discriminant.subject import NoiseAxes, Variation


class Structure(NamedTuple):
    """What a fit must know besides the trials."""

    n_classes: int
    symmetric: bool
    max_shift: float
    kernel: NDArray  # (n_views, n_views) how alike the views' effects are expected to be


class Member(NamedTuple):
    """One subject of a cohort."""

    sample: Sample
    sketch: Sketch
    design: NDArray  # (1 + n_covariates,)


def informed(members: Sequence[Member]) -> list[int]:
    """The members who have two classes within a session, and so show a contrast."""
    return [i for i, each in enumerate(members) if each.sketch.error]


class ProjectedCohort(NamedTuple):
    """The members' trials in the basis that they teach, and the common effects that they show.

    The cohort's noise Σ is decomposed once, against the effects' prior. Here a member's noise
    differs from Σ only by its variances along those axes.
    """

    members: Sequence[Member]
    basis: Basis
    summaries: list[Summary]
    noise: NDArray  # Σ: (n_coordinates, n_coordinates) of a usual subject
    noise_axes: NoiseAxes
    typical: float
    frequencies: NDArray  # (n_classes,)
    belief: Belief
    variation: Variation
    messages: dict[int, Message]  # of the `informed` members

    @classmethod
    def of(cls, members: Sequence[Member], structure: Structure, rng: np.random.Generator) -> Self:
        """Learn the basis, and then the noise and the effects in it."""
        n_classes, symmetric, max_shift, kernel = structure
        basis = learn_basis([each.sketch for each in members], symmetric, kernel, rng)
        samples = [each.sample._replace(X=basis.project(each.sample.X)) for each in members]
        middle = median(np.array([flat(each.X).mean(axis=0) for each in samples]))
        summaries = [Summary.of(each, n_classes, middle) for each in samples]
        _, residuals, freedoms, typicals, _ = zip(*summaries, strict=True)
        if not any(freedoms):  # Nobody has two trials of a class, so all may be noise.
            residuals = tuple(flat(each.X - each.X.mean(axis=0)) for each in samples)
            freedoms = tuple(len(each) - 1 for each in residuals)
        codes = np.concatenate([each.codes for each in samples])
        counts = 1 + np.bincount(codes[codes >= 0], minlength=n_classes)
        noise, typical = cohort_noise(residuals, freedoms), float(median(np.array(typicals)))
        axes, chosen = NoiseAxes.of(noise, basis.prior), informed(members)
        own = [summaries[i] for i in chosen]
        ratios = noise_ratios(own, axes)
        belief, variation, messages = learn_population(
            [each.cells.contrasts() for each in own],
            np.diagonal(noise)
            * noise_ratios(own, NoiseAxes(np.diagonal(noise), np.eye(len(noise)))),
            axes.scaled(ratios),
            np.array([members[i].design for i in chosen]),
            basis.prior,
            _shifts(basis, max_shift),
        )
        learned = counts / counts.sum(), belief, variation, dict(zip(chosen, messages, strict=True))
        return cls(members, basis, summaries, noise, axes, typical, *learned)

    def centres(self) -> NDArray:
        """Each session's mean less the effects of its classes, (n_sessions, n_coordinates)."""
        expected, found = self.belief.template(np.array([m.design for m in self.members])).mean, []
        for own, effects in zip(self.summaries, expected, strict=True):
            totals, means, shares = own.cells.means(self.frequencies)
            found.append((means - shares @ effects)[totals > 0])
        return np.concatenate(found)


def noise_ratios(summaries: Sequence[Summary], axes: NoiseAxes) -> NDArray:
    """Each subject's variances along the axes over the cohort's, (n_subjects, n_axes)."""
    whitener = (axes.forward / np.sqrt(axes.variances)).astype(np.float32)
    ratios = np.ones((len(summaries), len(whitener)))
    for own, (_, residuals, freedom, *_) in zip(ratios, summaries, strict=True):
        if freedom:
            whitened = residuals.astype(np.float32) @ whitener
            own[:] = Shrinkage().variances(np.square(whitened).sum(axis=0) / freedom, freedom)
    return ratios


def _shifts(basis: Basis, max_shift: float) -> NDArray:
    """Delays of up to `max_shift` views, in half steps, as maps between coordinates."""
    views = np.arange(len(basis.views))
    delays = np.arange(-int(2 * max_shift), int(2 * max_shift) + 1) / 2
    moves = np.sinc(views[:, None] - views - delays[:, None, None])
    return basis.views.T @ moves @ basis.view_patterns
