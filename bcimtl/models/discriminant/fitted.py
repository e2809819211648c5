"""A fitted cohort, and the linear rules that it gives each person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from bcimtl.models.discriminant.matrices import power
from bcimtl.models.discriminant.noise import Scatter, cohort_noise, gram
from bcimtl.models.discriminant.person import Evidence, Inference, Template, Variation
from bcimtl.models.discriminant.population import Belief, Message, learn_population
from bcimtl.models.discriminant.sample import Cells, Sample, flat, outlier_weights, weigh
from bcimtl.models.discriminant.structure import Basis, Sketch, learn_basis

_SESSION_SHARE = 0.5  # of the variance between subjects' centres, between one person's sessions


class Layout(NamedTuple):
    """What a fit must know besides the trials."""

    n_classes: int
    symmetric: bool
    max_shift: float
    kernel: NDArray  # (n_views, n_views) how alike the views' effects are expected to be


class Member(NamedTuple):
    """One subject of a cohort."""

    sample: Sample
    sketch: Sketch
    design: NDArray  # (1 + n_traits,)


@dataclass(frozen=True)
class Record:
    """All that is kept of a person's trials."""

    cells: Cells
    scatter: Scatter
    typical: float  # the mean square of a usual trial around its class
    message: Message | None = None  # their part in the cohort's belief


@dataclass(frozen=True)
class Rules:
    """A person's linear scores. The last session is one that is yet to come."""

    posterior: Inference
    centres: NDArray  # (n_sessions + 1, n_coordinates)
    weights: NDArray  # (n_sessions + 1, n_classes, n_coordinates)
    typical: NDArray  # (n_sessions + 1,) mean square of a usual trial around its class's mean
    sizes: NDArray  # (n_sessions + 1,) the trials behind each rule; 0 without a centre

    def scores(self, Z: NDArray, session: int, frequencies: NDArray) -> NDArray:
        """The two terms of each class's log likelihood ratio, (2, n_trials, n_classes).

        The first is linear in the trial and the second is a threshold. Both fade for artefacts.
        """
        centred, effects = Z - self.centres[session], self.posterior.effects
        nearest = np.max(2 * centred @ effects.T - np.sum(effects**2, axis=1), axis=1)
        squares = (np.sum(centred**2, axis=1) - nearest) / Z.shape[1]
        weights = self.weights[session] - frequencies @ self.weights[session]
        linear = (centred - frequencies @ effects) @ weights.T
        threshold = np.sum(weights * (effects - frequencies @ effects), axis=1) / 2
        terms = np.stack([linear, np.broadcast_to(-threshold, linear.shape)])
        return terms * outlier_weights(squares, self.typical[session], Z.shape[1])[:, None]


@dataclass(frozen=True)
class Cohort:
    """The prior for a new person, in the coordinates of a basis."""

    basis: Basis
    noise_root: NDArray  # (n_coordinates, n_coordinates)
    typical: float
    centre: NDArray  # (n_coordinates,)
    centre_covariance: NDArray  # between subjects
    frequencies: NDArray  # (n_classes,)
    belief: Belief
    variation: Variation

    @classmethod
    def fit(
        cls, members: Sequence[Member], layout: Layout, rng: np.random.Generator
    ) -> tuple[Self, list[Record]]:
        """The cohort, and the record of each of its subjects."""
        basis = learn_basis([each.sketch for each in members], layout.symmetric, layout.kernel, rng)
        samples = [each.sample._replace(X=basis.project(each.sample.X)) for each in members]
        designs, n_classes = np.array([each.design for each in members]), layout.n_classes
        middle = np.median([np.median(flat(each.X), axis=0) for each in samples], axis=0)
        cells, residuals, freedoms, typicals = zip(
            *(_summary(each, n_classes, middle, None) for each in samples), strict=True
        )
        root = power(cohort_noise(residuals, freedoms), 0.5)
        whitener = np.linalg.inv(root)
        scatters = [
            Scatter.of(r @ whitener, size) for r, size in zip(residuals, freedoms, strict=True)
        ]
        noises = [root @ each.covariance(basis.shape) @ root for each in scatters]
        belief, variation, messages = learn_population(
            [each.contrasts() for each in cells],
            noises,
            designs,
            basis.prior,
            _shifts(basis, layout.max_shift),
        )

        labelled = np.concatenate([each.codes for each in samples])
        counts = 1 + np.bincount(labelled[labelled >= 0], minlength=n_classes)
        frequencies = counts / counts.sum()
        centres = np.concatenate(
            [
                _centres(each, belief.template(design).mean, frequencies)[each.counts.any(axis=1)]
                for each, design in zip(cells, designs, strict=True)
            ]
        )
        centre = centres.mean(axis=0)
        scatter = Scatter.of((centres - centre) @ whitener, len(centres) - 1)
        between, typical = root @ scatter.covariance(basis.shape) @ root, float(np.median(typicals))
        cohort = cls(basis, root, typical, centre, between, frequencies, belief, variation)
        return cohort, list(map(Record, cells, scatters, typicals, messages))

    def record(self, sample: Sample, earlier: Record | None = None) -> Record:
        """A person's trials, added to any earlier ones."""
        sample = sample._replace(X=self.basis.project(sample.X))
        usual = earlier.typical if earlier else self.typical
        cells, residuals, freedom, typical = _summary(
            sample, len(self.frequencies), self.centre, usual
        )
        scatter = Scatter.of(np.linalg.solve(self.noise_root, residuals.T).T, freedom)
        if earlier is None:
            return Record(cells, scatter, typical)
        return Record(earlier.cells + cells, earlier.scatter + scatter, typical, earlier.message)

    def _template(self, record: Record, design: NDArray) -> Template:
        """What the other subjects lead one to expect of this person."""
        own = record.message
        return (self.belief if own is None else self.belief - own.belief()).template(design)

    def rules(self, record: Record, design: NDArray) -> Rules:
        """The person's posterior effects, and the rule for each of their sessions."""
        noise = self.noise_root @ record.scatter.covariance(self.basis.shape) @ self.noise_root
        evidence = Evidence(record.cells.contrasts(), noise, self.basis.prior)
        template = self._template(record, design)
        posterior = evidence.infer(template, self.variation)
        measured = _centres(record.cells, posterior.effects, self.frequencies)
        counts = record.cells.counts.sum(axis=1)
        # If only one class has a response, the centre departs as the effect does.
        centre, between = (
            self.centre,
            self.centre_covariance + gram(posterior.effects - template.mean),
        )
        rules = []
        for seen, count in zip([*measured, centre], [*counts, 0], strict=True):
            doubt = between
            if count:
                centre, doubt = _update(centre, between, seen, noise / count)
                between = _SESSION_SHARE * self.centre_covariance
            weights = np.linalg.solve(noise + doubt, posterior.effects.T).T
            typical = record.typical + np.trace(doubt) / len(doubt)
            rules.append((centre, weights, typical, counts.sum() if count else 0))
        return Rules(posterior, *map(np.array, zip(*rules, strict=True)))


def _summary(
    sample: Sample, n_classes: int, centre: NDArray, usual: float | None
) -> tuple[Cells, NDArray, int, float]:
    weights, typical = weigh(sample, centre, usual)
    cells = Cells.of(sample, weights, n_classes)
    residuals, freedom = cells.residuals(sample, weights)
    return cells, flat(residuals), freedom, typical


def _centres(cells: Cells, effects: NDArray, frequencies: NDArray) -> NDArray:
    """Each session's mean less its classes' effects, so that skewed classes do not move it."""
    due = cells.counts @ np.vstack([effects, frequencies @ effects])
    return (cells.sums.sum(axis=1) - due) / cells.counts.sum(axis=1, keepdims=True).clip(min=1e-300)


def _update(
    mean: NDArray, covariance: NDArray, seen: NDArray, noise: NDArray
) -> tuple[NDArray, NDArray]:
    """A centre's posterior. The prior widens for one who is unlike the cohort."""
    offset = seen - mean
    surprise = offset @ np.linalg.solve(covariance + noise, offset) / len(offset)
    covariance = max(1, surprise) * covariance
    gain = cho_solve(cho_factor(covariance + noise), covariance).T
    return mean + gain @ offset, gain @ noise


def _shifts(basis: Basis, max_shift: float) -> NDArray:
    """Delays of up to `max_shift` views, in half steps, as maps between coordinates."""
    views = np.arange(len(basis.views))
    delays = np.arange(-int(2 * max_shift), int(2 * max_shift) + 1) / 2
    moves = np.sinc(views[:, None] - views - delays[:, None, None])
    return basis.views.T @ moves @ basis.view_patterns
