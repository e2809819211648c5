"""Changes of structure that EM cannot make on its own. The objective judges them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.neighbors import NearestNeighbors

from bcimtl.models.mixture.em import State
from bcimtl.models.mixture.partitions import partition, principal_scores

DOUBT = 8.0  # a lead of fewer nats than this may be a subject's own doing
LEVERAGE = 0.6  # the share of a factor's variance that one subject may account for


@dataclass(frozen=True)
class Move:
    """Replace some components by new ones with the given members."""

    kind: str
    removed: tuple[int, ...]
    members: tuple[NDArray[np.bool_], ...]
    n_factors: int  # how many each new component starts with

    def identity(self, state: State) -> tuple[object, ...]:
        """The same for moves that take the same subjects to the same groups."""
        before = [(state.shares[:, index] > 0.5).tobytes() for index in self.removed]
        after = [mask.tobytes() for mask in self.members]
        return self.kind, self.n_factors, frozenset(before), frozenset(after)


def moves(
    state: State, points: NDArray, traits: NDArray, may_add: bool, rng: np.random.RandomState
) -> Iterator[Move]:
    """Changes worth trying, given rough weights `points` (n_subjects, n_dimensions) and the
    gate's covariates `traits` (n_subjects, n_traits)."""
    outlying = state.shares.sum(axis=1) < 0.5
    owner = np.where(outlying, -1, state.shares.argmax(axis=1))
    groups = [owner == index for index in range(len(state.components))]
    if len(groups) > 1:
        yield from _between_components(state, groups, points)
    for index, group in enumerate(groups):
        if group.sum() > 1:
            yield from _within_component(state, index, group, outlying)
        if may_add and group.sum() > 3:
            yield from _splits(state, index, group, [points, traits], rng)
    if may_add and outlying.sum() > 1:
        yield Move("gather", (), (outlying,), 2)


def _between_components(
    state: State, groups: list[NDArray[np.bool_]], points: NDArray
) -> Iterator[Move]:
    ranks = [component.subspace.n_factors for component in state.components]
    for index in np.argsort(state.shares.sum(axis=0))[:2]:
        yield Move("dissolve", (index,), (), 0)
    for first, second in _nearest_pairs(groups, points):
        union = groups[first] | groups[second]
        yield Move("merge", (first, second), (union,), ranks[first] + ranks[second] + 1)
    # A component bends towards its members, which then stay. Refit without the doubtful ones.
    runner_up, best = np.sort(state.log_evidence, axis=1)[:, -2:].T
    cores = tuple(group & (best - runner_up > DOUBT) for group in groups)
    if np.sum(cores) < np.sum(groups) and all(core.sum() > 1 for core in cores):
        yield Move("reconsider", tuple(range(len(groups))), cores, max(ranks) + 1)


def _within_component(
    state: State, index: int, group: NDArray[np.bool_], outlying: NDArray[np.bool_]
) -> Iterator[Move]:
    component = state.components[index]
    rank, scores = component.subspace.n_factors, component.scores
    yield Move("regrow", (index,), (group,), rank + 2)
    # A subject may look like an outlier only because the component never learned from it.
    if (strays := outlying & (state.log_evidence.argmax(axis=1) == index)).any():
        yield Move("adopt", (index,), (group | strays,), rank + 1)
    # A factor that serves one subject hides an outlier.
    moments = np.tensordot(state.shares[:, index], component.moments, 1)
    ordinary = group & (np.vecdot(scores @ np.linalg.pinv(moments), scores) < LEVERAGE)
    if 1 < ordinary.sum() < group.sum():
        yield Move("evict", (index,), (ordinary,), rank)


def _splits(
    state: State,
    index: int,
    group: NDArray[np.bool_],
    views: list[NDArray],
    rng: np.random.RandomState,
) -> Iterator[Move]:
    rank, scores = state.components[index].subspace.n_factors, state.components[index].scores
    # Scores are far less noisy than rough weights, but show only what the factors caught.
    for view in [*views, scores[:, -rank:]] if rank > 1 else views:
        if not view.size:
            continue
        half = np.zeros_like(group)
        half[group] = partition(view[group], 2, max(rank, 5), rng)
        if 0 < half.sum() < group.sum():
            yield Move("split", (index,), (half, group & ~half), rank + 1)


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
