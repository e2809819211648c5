"""What a run keeps of its draws: whole traces of small things, a thinned sample of large ones."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor


def to_array(values: Tensor) -> NDArray:
    """A copy that the sampler will not overwrite."""
    return values.to("cpu", copy=True).numpy()


class Trace:
    """Every draw of an array (n_fits, n_chains, ...).

    They share one buffer: thousands of small ones would keep the heap from reusing large gaps.
    """

    def __init__(self) -> None:
        self._buffer, self._n = np.empty(0), 0

    def __len__(self) -> int:
        return self._n

    def add(self, values: NDArray) -> None:
        """Record one draw."""
        if self._n == len(self._buffer):
            past = self._buffer
            self._buffer = np.empty((2 * self._n + 1, *values.shape), values.dtype)
            if self._n:
                self._buffer[: self._n] = past
        self._buffer[self._n] = values
        self._n += 1

    def since(self, draw: int) -> NDArray:
        """All fits' draws from this one on, (n_draws, n_fits, n_chains, ...)."""
        return self._buffer[draw : self._n]

    def of(self, fit: int) -> NDArray:
        """A copy of one fit's draws so far, (n_chains, n_draws, ...)."""
        return self.since(0)[:, fit].swapaxes(0, 1).copy()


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
