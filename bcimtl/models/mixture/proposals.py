"""Changes of structure that EM cannot make on its own. The objective judges them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from bcimtl.models.mixture.em import State
from bcimtl.models.mixture.partitions import partition, principal_scores

DOUBT = 8.0  # a lead of fewer nats than this may be a subject's own doing


@dataclass(frozen=True)
class Move:
    """Replace some components by new ones with the given members."""

    kind: str
    removed: tuple[int, ...]
    members: tuple[NDArray[np.bool_], ...]
    n_factors: int  # how many each new component starts with

    @property
    def key(self) -> tuple[object, ...]:
        """The same for moves that propose the same."""
        return (self.kind, self.n_factors, *sorted(mask.tobytes() for mask in self.members))


def moves(state: State, points: NDArray, rng: np.random.RandomState) -> Iterator[Move]:
    """Changes worth trying, given rough weights `points` (n_subjects, n_dimensions)."""
    outlying = state.shares.sum(axis=1) < 0.5
    evidence = np.column_stack([component.log_evidence for component in state.components])
    nearest = evidence.argmax(axis=1)
    owner = np.where(outlying, -1, state.shares.argmax(axis=1))
    groups = [owner == index for index in range(len(state.components))]
    ranks = [component.subspace.n_factors for component in state.components]
    if len(groups) > 1:
        for index in np.argsort(state.shares.sum(axis=0))[:2]:
            yield Move(f"dissolve {np.flatnonzero(groups[index])}", (index,), (), 0)
        for first, second in _nearest_pairs(groups, points):
            union = groups[first] | groups[second]
            yield Move("merge", (first, second), (union,), ranks[first] + ranks[second] + 1)
        # A component bends towards its members, which then stay. Refit without the doubtful ones.
        runner_up, best = np.sort(evidence, axis=1)[:, -2:].T
        sure = best - runner_up > DOUBT
        if not sure[~outlying].all() and all((group & sure).sum() > 1 for group in groups):
            cores = tuple(group & sure for group in groups)
            yield Move("reconsider", tuple(range(len(groups))), cores, max(ranks) + 1)
    for index, (group, rank) in enumerate(zip(groups, ranks, strict=True)):
        if group.sum() < 2:
            continue
        yield Move("regrow", (index,), (group,), rank + 2)
        # A subject may look like an outlier only because the component never learned from it.
        if (strays := outlying & (nearest == index)).any():
            yield Move("adopt", (index,), (group | strays,), rank + 1)
        # A factor that serves one subject hides an outlier.
        moments = np.tensordot(state.shares[:, index], state.components[index].moments, 1)
        scores = state.components[index].scores
        ordinary = group & (np.vecdot(scores @ np.linalg.pinv(moments), scores) < 0.6)
        if 1 < ordinary.sum() < group.sum():
            yield Move("evict", (index,), (ordinary,), rank)
        if group.sum() < 4:
            continue
        half = np.zeros_like(group)
        half[group] = partition(points[group], 2, 5, rng)
        if 0 < half.sum() < group.sum():
            yield Move("split", (index,), (half, group & ~half), rank + 1)
    if outlying.sum() > 1:
        yield Move("gather", (), (outlying,), 2)


def _nearest_pairs(groups: list[NDArray[np.bool_]], points: NDArray) -> list[tuple[int, int]]:
    """Each group with the one that its members' lines, and its centre, come closest to."""
    filled = [index for index, group in enumerate(groups) if group.any()]
    if len(filled) < 2:
        return []
    reduced = principal_scores(points, 20)
    scatter = np.array([(reduced[groups[i]].T @ reduced[groups[i]]).ravel() for i in filled])
    centres = np.array([reduced[groups[i]].mean(axis=0) for i in filled])
    pairs = set()
    for summary in (_unit(scatter), centres):
        nearest = NearestNeighbors(n_neighbors=1).fit(summary).kneighbors()[1][:, 0]
        pairs |= {(filled[min(i, j)], filled[max(i, j)]) for i, j in enumerate(nearest)}
    return sorted(pairs)


def _unit(rows: NDArray) -> NDArray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-100)
