"""What a run keeps of its draws: whole traces of small things, a thinned sample of large ones."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


def to_array(values: Tensor) -> NDArray:
    """A copy that the sampler will not overwrite."""
    return values.to("cpu", copy=True).numpy()


class Trace:
    """Every draw of a tensor (n_fits, n_chains, ...)."""

    def __init__(self) -> None:
        self._draws: list[NDArray] = []

    def add(self, values: Tensor) -> None:
        """Record one draw."""
        self._draws.append(to_array(values))

    def of(self, fit: int) -> NDArray:
        """One fit's draws so far, (n_chains, n_draws, ...)."""
        return np.array([draw[fit] for draw in self._draws]).swapaxes(0, 1)


class ThinnedSample:
    """Evenly spaced draws of named tensors (n_fits, n_chains, ...), at most `capacity` a chain.

    When it is full, every second draw is dropped and the spacing doubles.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity, self._spacing, self._n_seen = capacity, 1, 0
        self._draws: list[dict[str, NDArray]] = []

    def add(self, tensors: dict[str, Tensor]) -> None:
        """Offer one draw."""
        if self._n_seen % self._spacing == 0 and len(self._draws) == self._capacity:
            del self._draws[1::2]
            self._spacing *= 2
        if self._n_seen % self._spacing == 0:
            self._draws.append({name: to_array(value) for name, value in tensors.items()})
        self._n_seen += 1

    def of(self, fit: int) -> dict[str, NDArray]:
        """One fit's kept draws with the chains interleaved, each (n_kept, ...)."""
        return {
            name: np.concatenate([draw[name][fit] for draw in self._draws])
            for name in self._draws[0]
        }
