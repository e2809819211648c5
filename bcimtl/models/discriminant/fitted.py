"""A fitted cohort, and the linear rules that it gives each person."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from bcimtl.models.discriminant.matrices import mean_diagonal, power
from bcimtl.models.discriminant.noise import Scatter, cohort_noise, gram
from bcimtl.models.discriminant.person import (
    Evidence,
    Inference,
    Template,
    Variation,
    shift,
)
from bcimtl.models.discriminant.population import Belief, Message, learn_population
from bcimtl.models.discriminant.sample import Cells, Sample, flat, outlier_weights, weigh
from bcimtl.models.discriminant.structure import Basis, Sketch, learn_basis

_SESSION_SHARE = 0.5  # of the variance between subjects' centres, between one person's sessions
# Features that a subject lacks are constant, which must not pass for a quiet subject.
_LEAST_LEVEL = 0.8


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

    @property
    def taught_the_cohort(self) -> bool:
        """Whether their class effects helped to shape the prior."""
        return self.message is not None and self.message.pull.size > 0


@dataclass(frozen=True)
class Rules:
    """A person's linear scores. The last session is one that is yet to come."""

    posterior: Inference
    centres: NDArray  # (n_sessions + 1, n_coordinates)
    weights: NDArray  # (n_sessions + 1, n_classes, n_coordinates)
    typical: NDArray  # (n_sessions + 1,) mean square of a usual trial around its class's mean
    sizes: NDArray  # (n_sessions + 1,) the labelled trials behind each rule; 0 without a centre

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
            *(_summary(each, n_classes, middle) for each in samples), strict=True
        )
        noise = cohort_noise(residuals, freedoms) if any(freedoms) else _whole_spread(samples)
        root = power(noise, 0.5)
        whitener = np.linalg.inv(root)
        scatters = [
            Scatter.of(r @ whitener, size) for r, size in zip(residuals, freedoms, strict=True)
        ]
        noises = [root @ each.covariance(basis.shape, _LEAST_LEVEL) @ root for each in scatters]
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
        by_subject = []
        for own, design in zip(cells, designs, strict=True):
            totals, means, shares = own.means(frequencies)
            by_subject.append((means - shares @ belief.template(design).mean)[totals > 0])
        centres = np.concatenate(by_subject)
        centre = centres.mean(axis=0)
        scatter = Scatter.of((centres - centre) @ whitener, len(centres) - 1)
        between, typical = root @ scatter.covariance(basis.shape) @ root, float(np.median(typicals))
        cohort = cls(basis, root, typical, centre, between, frequencies, belief, variation)
        return cohort, list(map(Record, cells, scatters, typicals, messages))

    def record(self, sample: Sample, design: NDArray, earlier: Record | None = None) -> Record:
        """A person's trials, added to any earlier ones."""
        sample = sample._replace(X=self.basis.project(sample.X))
        usual = earlier.typical if earlier else self.typical
        weights, typical = weigh(sample, self.centre, usual)
        cells = Cells.of(sample, weights, len(self.frequencies))
        residuals, freedom = cells.residuals(sample, weights)
        scatter = Scatter.of(self._whitened(flat(residuals)), freedom)
        residuals, freedom = cells.residuals(sample, weights, labelled=False)
        if freedom:  # their spread is partly that of the classes, which is taken out
            effects = self.belief.template(design).mean
            classes = self._whitened(
                np.sqrt(self.frequencies)[:, None] * (effects - self.frequencies @ effects)
            )
            narrower = power(np.eye(len(self.centre)) + gram(classes), -0.5)
            scatter += Scatter.of(self._whitened(flat(residuals)) @ narrower, freedom)
        if earlier is None:
            return Record(cells, scatter, typical)
        return Record(earlier.cells + cells, earlier.scatter + scatter, typical, earlier.message)

    def _whitened(self, rows: NDArray) -> NDArray:
        return np.linalg.solve(self.noise_root, rows.T).T

    def _template(self, record: Record, design: NDArray) -> Template:
        """What the other subjects lead one to expect of this person."""
        own = record.message
        return (self.belief if own is None else self.belief - own.belief()).template(design)

    def rules(self, record: Record, design: NDArray) -> Rules:
        """The person's posterior effects, and the rule for each of their sessions."""
        noise = (
            self.noise_root
            @ record.scatter.covariance(self.basis.shape, _LEAST_LEVEL)
            @ self.noise_root
        )
        contrasts, template = record.cells.contrasts(), self._template(record, design)
        posterior = Evidence(contrasts, noise, self.basis.prior).infer(template, self.variation)
        effects, n_classes = posterior.effects, len(self.frequencies)
        unmeasured = np.eye(n_classes) - 1 / n_classes - contrasts.axes @ contrasts.axes.T
        # If only one class has a response, the centre departs as the effect does.
        centre, between = self.centre, self.centre_covariance + gram(effects - template.mean)
        size = max(1, contrasts.sizes.sum() / (1 - self.frequencies @ self.frequencies))

        sessions = []
        for count, mean, shares in zip(*record.cells.means(self.frequencies), strict=True):
            doubt = between
            if count:
                # The mean of one class tells the centre only as well as its effect is known.
                unknown = self._effect_covariance(unmeasured @ shares, template, posterior)
                centre, doubt = _update(
                    centre, between, mean - shares @ effects, noise / count + unknown
                )
                between = _SESSION_SHARE * self.centre_covariance
            sessions.append((centre, doubt, size if count else 0))
        centres, doubts, sizes = map(np.array, zip(*sessions, (centre, between, 0), strict=True))
        weights = np.linalg.solve(noise + doubts, effects.T[None]).mT.copy()
        typical = record.typical + mean_diagonal(doubts)
        return Rules(posterior, centres, weights, typical, sizes)

    def _effect_covariance(self, mix: NDArray, template: Template, posterior: Inference) -> NDArray:
        """Of a mix (n_classes,) of effects that no contrast has measured."""
        own = self.variation.own * posterior.spread * self.basis.prior
        shifted = mix @ shift(template.mean, self.variation.shifts)
        usual = posterior.shift_weights @ shifted
        squares = posterior.gain_square * (posterior.shift_weights * shifted.T) @ shifted
        varying = squares - posterior.gain**2 * np.outer(usual, usual)
        return varying + mix @ mix * np.diag(own + template.variance)


def _summary(sample: Sample, n_classes: int, centre: NDArray) -> tuple[Cells, NDArray, int, float]:
    weights, typical = weigh(sample, centre, None)
    cells = Cells.of(sample, weights, n_classes)
    residuals, freedom = cells.residuals(sample, weights)
    return cells, flat(residuals), freedom, typical


def _whole_spread(samples: Sequence[Sample]) -> NDArray:
    """The noise if nobody has two trials of a class: all that is seen may be noise."""
    centred = [flat(each.X - each.X.mean(axis=0)) for each in samples]
    return cohort_noise(centred, [len(each) - 1 for each in centred])


def _update(
    mean: NDArray, covariance: NDArray, seen: NDArray, noise: NDArray
) -> tuple[NDArray, NDArray]:
    """A centre's posterior. The prior widens for someone who is unlike the cohort."""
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
