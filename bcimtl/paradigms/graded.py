"""How a paradigm's features serve a number for each trial, in place of a class."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bcimtl.checks import check_choice
from bcimtl.features.base import Session
from bcimtl.linalg import mean_diagonal, of_eigenvalues
from bcimtl.paradigms.base import Paradigm
from bcimtl.paradigms.rhythms import MotorImagery, Rhythms, RhythmsReference
from bcimtl.storage import stored

GRADED_PARADIGMS = ("mental-task", "motor-imagery", "erp")
_LEAST_RELEVANCE = 0.02  # of the strongest source or band; the others still help to cancel noise


class _Lesson(NamedTuple):
    logarithm: NDArray  # (n_bands, n, n), of the session's mean covariances
    level: float  # its mean target
    energy: NDArray  # (n_bands, n, n)


@stored("paradigms/graded-rhythms")
@dataclass(frozen=True)
class GradedRhythms(Rhythms):
    """Rhythms of whole trials, scaled by how much each source and band follows the target.

    In a session, let A_b be the covariance between the standardised target and the trials'
    whitened log covariances in band b. The energy E_b sums A_b² over the sessions, less what noise
    alone would give. Squaring keeps what people share although their exact patterns, and even
    their signs, differ. A band's relevance r_b is the largest eigenvalue of E_b, and the sources
    are the eigenvectors of ∑ r_b E_b, with eigenvalues λ_i. The feature (b, i, j) is multiplied by
    r_b^½ (λ_i λ_j)^¼, so a regressor's prior variance for it is in proportion to r_b √(λ_i λ_j).
    This is automatic relevance determination, with moments in place of the evidence.
    """

    scales: NDArray = field(default_factory=lambda: np.ones(1))  # (n_features,)
    targets: NDArray | None = None  # only while fitting: the number of each trial's code

    def lesson(self, summaries: NDArray, codes: NDArray, n_classes: int, n_sessions: int) -> Any:
        assert self.targets is not None
        mean, _ = self._mean(summaries, self.mean, 0)
        known = ~np.isnan(targets := self.targets[codes])
        everywhere = replace(self, sources=np.eye(len(self.sources)))
        whitened = everywhere._whitened(summaries, mean)[known, :, 0]
        logs = of_eigenvalues(whitened, lambda values: np.log(values.clip(min=0) + self.floor))
        level = targets[known].mean() if known.any() else np.nan
        logarithm = of_eigenvalues(mean / mean_diagonal(mean).mean(), np.log)
        return _Lesson(logarithm, level, _energy(logs, targets[known]))

    def with_lessons(self, lessons: Sequence[Any]) -> Self:
        logarithms, levels, energies = map(np.array, zip(*lessons, strict=True))
        if not (energy := energies.sum(axis=0)).any():  # Each session has one number.
            energy = _energy(logarithms[~np.isnan(levels)], levels[~np.isnan(levels)])
        bands = _relevance(np.linalg.eigvalsh(energy)[:, -1])
        values, vectors = np.linalg.eigh(np.tensordot(bands, energy, 1))
        strongest = np.argsort(-values)[: self.sources.shape[1]]
        sources = _relevance(values)[strongest]
        pairs = np.outer(sources, sources)[np.triu_indices(len(sources))]
        return replace(
            self,
            mean=of_eigenvalues(logarithms.mean(axis=0), np.exp),
            sources=vectors[:, strongest],
            scales=np.outer(bands**0.5, pairs**0.25).ravel(),
            targets=None,
        )

    def _logarithms(self, whitened: NDArray, reference: RhythmsReference) -> NDArray:
        offset = 0 if reference.offset is None else reference.offset  # It is scaled already.
        return (super()._logarithms(whitened, reference) - offset) * self.scales + offset


@dataclass(frozen=True)
class _GradedRhythmsParadigm(MotorImagery):
    description = (
        "Its features were logarithms of each whole trial's spatial covariances in half-octave "
        "bands, whitened by each session's mean, and scaled by how much each source and band "
        "followed the target in the training trials."
    )

    targets: NDArray | None = None

    def fit_features(self, sessions: Sequence[Session]) -> Rhythms:
        # A regressor cannot share weights between time windows, so a trial is one window.
        return replace(GradedRhythms.plan(sessions, self.band), n_windows=1, targets=self.targets)


def check_graded(name: Any) -> None:
    """Refuse the paradigms that tell stimuli apart, which are classes."""
    check_choice("For numbers, the paradigm", name, GRADED_PARADIGMS)


def for_graded_targets(paradigm: Paradigm, targets: NDArray | None = None) -> Paradigm:
    """The paradigm whose features a regressor gets.

    To fit them, give each trial its index into `targets` in place of a class code.
    """
    check_graded(paradigm.name)
    is_rhythmic = isinstance(paradigm, MotorImagery)
    return _GradedRhythmsParadigm(paradigm.band, targets=targets) if is_rhythmic else paradigm


def _energy(matrices: NDArray, targets: NDArray) -> NDArray:
    """n times A², without each trial's product with itself, for matrices (n, n_bands, k, k)."""
    if len(np.unique(targets)) < 2:
        return np.zeros(matrices.shape[1:])
    scores = (targets - targets.mean()) / targets.std()
    terms = (matrices - matrices.mean(axis=0)) * scores[:, None, None, None]
    total = terms.sum(axis=0)
    return (total @ total - np.sum(terms @ terms, axis=0)) / len(targets)


def _relevance(energies: NDArray) -> NDArray:
    """Energies as shares of the largest. Those below zero show how much of them is noise."""
    floor = max(_LEAST_RELEVANCE * energies.max(), -energies.min())
    shares = energies.clip(min=0) + floor
    return shares / shares.max() if floor > 0 else np.ones(len(energies))
