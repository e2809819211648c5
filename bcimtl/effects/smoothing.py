"""Gaussian windows of several sizes over a map's channels, frequencies and times."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

_SCALP_WIDTHS = (0.0, 0.3, 0.7)  # standard deviations, in head radii
_ORDER_WIDTHS = (0.0, 1.2, 4.0)  # in places, for channels whose sites are unknown
_STEP_WIDTHS = (0.0, 1.5, 4.5, 13.5)  # in steps of frequency or time
_SPECTROGRAM_WIDTHS = ((0.0, 0.0), (0.8, 1.5), (0.8, 6.0), (4.0, 1.5), (4.0, 6.0))


class Windows(NamedTuple):
    """Windows along one axis."""

    weights: NDArray  # (n, n) a row for the window around each position
    centres: NDArray[np.intp]  # positions about one width apart, which stand for all
    width: float


class Scale(NamedTuple):
    """One size of window, which is a product over the three axes."""

    channels: Windows
    frequencies: Windows
    times: Windows

    @property
    def centres(self) -> tuple[NDArray, ...]:
        """The index of the windows that stand for all."""
        return np.ix_(*(axis.centres for axis in self))

    @property
    def variances(self) -> NDArray:
        """How the windows' variances compare, as those at a map's edges cover fewer cells.

        Noise is taken to lie halfway between independent cells and cells that move together.
        """
        axes = (
            np.linalg.norm(each.weights, axis=1) * np.abs(each.weights).sum(axis=1) for each in self
        )
        return np.einsum("c,f,t->cft", *axes)

    @property
    def is_local(self) -> bool:
        """Whether a window is zero wherever its own cells are, whatever the other channels hold."""
        return bool(self.channels.weights.min() >= 0)

    def smooth(self, maps: NDArray, everywhere: bool = False) -> NDArray:
        """The windows' sums over maps (n_channels, n_frequencies, n_times, n), at their centres."""
        for index, axis in enumerate(self):
            if axis.width:
                weights = axis.weights if everywhere else axis.weights[axis.centres]
                before, after = maps.shape[:index], maps.shape[index + 1 :]
                maps = weights @ maps.reshape(*before, maps.shape[index], -1)
                maps = maps.reshape(*before, len(weights), *after)
        return maps


def plan_scales(
    directions: NDArray, n_frequencies: int, n_times: int, is_power: bool
) -> list[Scale]:
    """The scales from single cells up, for electrodes in these `directions` (n_channels, 3).

    Power rises and falls over the whole scalp together, which hides a difference between regions,
    such as the hemispheres. So its last scales compare each region with the mean of the channels.
    """
    is_placed = np.isfinite(directions).all(axis=1)
    if 2 * is_placed.sum() > len(directions):
        distances = np.nan_to_num(cdist(directions, directions), nan=np.inf)
        np.fill_diagonal(distances, 0)
        spatial = [_windows(distances, width) for width in _SCALP_WIDTHS]
    else:
        spatial = [_along(len(directions), width) for width in _ORDER_WIDTHS]
    if n_frequencies > 1 and n_times > 1:
        widths = list(_SPECTROGRAM_WIDTHS)
    else:
        widths = [(step, step) for step in _STEP_WIDTHS if step < max(n_frequencies, n_times)]
    others = [(_along(n_frequencies, f), _along(n_times, t)) for f, t in widths]
    regions = spatial[1].weights / spatial[1].weights.sum(axis=1, keepdims=True)
    relative = spatial[1]._replace(weights=regions - 1 / len(regions), width=1)
    spatial = [each for index, each in enumerate(spatial) if each.width or not index]
    scales = [Scale(channels, *rest) for channels, rest in product(spatial, others)]
    scales.sort(key=lambda scale: scale.variances.mean())
    if is_power and relative.weights.any(axis=1).all():
        scales += [Scale(relative, *rest) for rest in others]
    return scales


def _along(n: int, width: float) -> Windows:
    return _windows(np.abs(np.arange(n) - np.arange(n)[:, None]), width)


def _windows(distances: NDArray, width: float) -> Windows:
    n = len(distances)
    weights = np.exp(-0.5 * (distances / width) ** 2) if width else np.eye(n)
    weights[weights < 0.01] = 0
    if np.count_nonzero(weights) == n:
        return Windows(np.eye(n, dtype=np.float32), np.arange(n), 0)
    centres, is_free = [], np.ones(n, bool)
    while is_free.any():
        centres.append(int(is_free.argmax()))
        is_free &= distances[centres[-1]] > 0.8 * width
    return Windows(weights.astype(np.float32), np.array(centres), width)
