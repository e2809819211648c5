"""The synthetic tasks of chapter 5 of Kovac (2005). Each thesis task is a subject here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Task = Callable[[Generator, int], tuple[NDArray, NDArray]]
"""Draws n points: X (n, n_inputs) and y (n,)."""

LINES = {  # slope and intercept; equations 5.1, 5.2 and 5.16 to 5.27
    "two": [(1.40, 2.30), (1.34, 2.80)],
    "set 1": [(1.50, 4.00), (1.44, 4.40), (1.38, 5.00), (1.56, 3.50)],
    "set 2": [(1.52, 5.50), (1.47, 3.80), (1.51, 1.60), (1.55, 4.20)],
    "set 3": [(1.50, 4.00), (0.68, 7.50), (-0.81, 14.30), (-1.62, 16.00)],
}


@dataclass(frozen=True)
class Curve:
    """A function on [0, x_max], observed with Gaussian noise."""

    function: Callable[[NDArray], NDArray]
    x_max: float
    noise: float

    def __call__(self, rng: Generator, n: int) -> tuple[NDArray, NDArray]:
        x = rng.uniform(0, self.x_max, n)
        return x[:, None], self.function(x) + self.noise * rng.normal(size=n)


@dataclass(frozen=True)
class Ellipses:
    """Class 0 on an elliptical ring, class 1 in a small ellipse near its centre."""

    outer: NDArray
    inner: NDArray
    angle: float
    core: NDArray
    core_angle: float
    centre: NDArray

    def __call__(self, rng: Generator, n: int) -> tuple[NDArray, NDArray]:
        n_ring = (n + rng.integers(2)) // 2
        ring = np.empty((0, 2))
        while len(ring) < n_ring:
            points = _in_ellipse(rng, 4 * n_ring, self.outer)
            ring = np.vstack([ring, points[((points / self.inner) ** 2).sum(axis=1) >= 1]])
        core = _rotate(_in_ellipse(rng, n - n_ring, self.core), self.core_angle) + self.centre
        X = np.vstack([_rotate(ring[:n_ring], self.angle), core]) + 0.25 * rng.normal(size=(n, 2))
        return X, np.repeat([0, 1], [n_ring, n - n_ring])


def lines(name: str, rng: Generator) -> list[Task]:
    """The fixed lines of one data set."""
    return [Curve(partial(np.polyval, line), x_max=10, noise=0.5) for line in LINES[name]]


def sines(rng: Generator) -> list[Task]:
    """Ten fresh sine tasks (equation 5.28)."""
    parameters = rng.normal([0, 1, 1, 0.5], [0.1, 0.1, 0.1, 1], size=(10, 4))
    return [Curve(partial(_sine, *row), x_max=7, noise=0.2) for row in parameters]


def ellipses(rng: Generator) -> list[Task]:
    """Eight fresh ellipse tasks. Impossible axes are drawn again."""
    tasks: list[Task] = []
    while len(tasks) < 8:
        outer, inner = rng.normal([5, 2], [1, 0.6]), rng.normal([3, 1.5], [0.5, 0.3])
        core = rng.normal([2, 2 * np.diff(inner)[0] / np.diff(outer)[0]], [0.6, 0.36])
        angle = rng.uniform(0, np.pi / 2)
        core_angle, centre = angle + 0.05 * rng.normal(), rng.uniform(-1.5, 1.5, 2)
        ordered = all(major >= minor > 0 for major, minor in (outer, inner, core))
        if ordered and (inner < outer).all():
            tasks.append(Ellipses(outer, inner, angle, core, core_angle, centre))
    return tasks


def draw(tasks: list[Task], rng: Generator, n: int) -> tuple[NDArray, NDArray, NDArray]:
    """X, y and subject ids for `n` points of every task."""
    X, y = zip(*(task(rng, n) for task in tasks), strict=True)
    return np.vstack(X), np.concatenate(y), np.repeat(np.arange(len(tasks)), n)


def _sine(offset: float, amplitude: float, rate: float, phase: float, x: NDArray) -> NDArray:
    return offset + amplitude * np.sin(rate * x + phase)


def _in_ellipse(rng: Generator, n: int, axes: NDArray) -> NDArray:
    radius, angle = np.sqrt(rng.uniform(size=n)), rng.uniform(0, 2 * np.pi, n)
    return axes * radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def _rotate(points: NDArray, angle: float) -> NDArray:
    return points @ np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
