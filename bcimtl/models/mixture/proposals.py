"""Guesses at which subjects belong together. The objective judges them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from bcimtl.models.mixture.em import State

Likeness = Literal["position", "direction"]
LIKENESSES: tuple[Likeness, ...] = ("position", "direction")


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


def principal_scores(points: NDArray, n_axes: int) -> NDArray:
    """Coordinates (n_points, at most n_axes) along the main axes of the centred points."""
    n_axes = min(n_axes, *points.shape)
    if not n_axes:
        return points[:, :0]
    left, singular, _ = randomized_svd(points - points.mean(axis=0), n_axes, random_state=0)
    return left * singular


def partition(
    points: NDArray, n_groups: int, likeness: Likeness, rng: np.random.RandomState
) -> NDArray[np.intp]:
    """A group for each of the points (n_points, n_dimensions).

    By "position" finds clusters. By "direction" finds subspaces that cross at the centre,
    where clustering fails: points of one subspace lie along the same lines through it.
    """
    if likeness == "direction":
        points = _line_embedding(points - points.mean(axis=0), n_groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical subjects are fine
        return KMeans(n_groups, n_init=3, random_state=rng).fit_predict(points)


def moves(state: State, points: NDArray, rng: np.random.RandomState) -> Iterator[Move]:
    """Changes worth trying, given rough weights `points` (n_subjects, n_dimensions)."""
    outlying = state.shares.sum(axis=1) < 0.5
    owner = np.where(outlying, -1, state.shares.argmax(axis=1))
    groups = [owner == index for index in range(len(state.components))]
    ranks = [component.subspace.n_factors for component in state.components]
    if len(groups) > 1:
        for index in np.argsort(state.shares.sum(axis=0))[:2]:
            yield Move(f"dissolve {np.flatnonzero(groups[index])}", (index,), (), 0)
        for first, second in _nearest_pairs(groups, points):
            union = groups[first] | groups[second]
            yield Move("merge", (first, second), (union,), ranks[first] + ranks[second] + 1)
    for index, (group, rank) in enumerate(zip(groups, ranks, strict=True)):
        if group.sum() < 2:
            continue
        yield Move("regrow", (index,), (group,), rank + 2)
        # A factor that serves one subject hides an outlier.
        moments = np.tensordot(state.shares[:, index], state.components[index].moments, 1)
        scores = state.components[index].scores
        ordinary = group & (np.vecdot(scores @ np.linalg.pinv(moments), scores) < 0.6)
        if 1 < ordinary.sum() < group.sum():
            yield Move("evict", (index,), (ordinary,), rank)
        if group.sum() < 4:
            continue
        for likeness in LIKENESSES:
            half = np.zeros_like(group)
            half[group] = partition(principal_scores(points[group], 10), 2, likeness, rng)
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


def _line_embedding(points: NDArray, n_groups: int) -> NDArray:
    """Spectral coordinates of the graph that links each point to the nearest lines."""
    n_points, lines = len(points), _unit(points)
    n_neighbours = min(n_points, max(6, int(2 * np.log(n_points))))
    search = NearestNeighbors(n_neighbors=n_neighbours).fit(np.vstack([lines, -lines]))
    distance, neighbour = search.kneighbors(lines)
    closeness = (1 - distance.ravel() ** 2 / 2) ** 4 + 1e-12
    rows = np.arange(n_points).repeat(n_neighbours)
    graph = sparse.csr_array((closeness, (rows, neighbour.ravel() % n_points)), (n_points,) * 2)
    graph = graph + graph.T
    balance = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    walk = balance @ graph @ balance + sparse.eye_array(n_points)
    return _unit(randomized_svd(walk, n_groups, n_iter=30, random_state=0)[0])


def _unit(rows: NDArray) -> NDArray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-100)
