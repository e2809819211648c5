"""One Hamiltonian Monte Carlo transition, for every chain of every fit."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bcimtl.sampling.records import to_array
from bcimtl.sampling.streams import Streams

DIVERGENCE = 1000.0
"""An energy error above this means that the integrator lost the trajectory."""
_KICK = 0.37
_DRIFT = _KICK / (6 * _KICK - 1)  # any other value makes long steps unstable
KICKS, DRIFTS = (0.5 - _KICK, _KICK, _KICK, 0.5 - _KICK), (_DRIFT, 1 - 2 * _DRIFT, _DRIFT)
"""Their shares of one step."""


class Density(Protocol):
    """A log density in coordinates of roughly unit scale, evaluated in place."""

    position: Tensor  # (n_fits, n_chains, n_coordinates)
    gradient: Tensor

    def differentiate(self) -> None:
        """Fill `gradient` at `position`."""

    def log_density(self) -> Tensor:
        """The value where it was last differentiated, (n_fits, n_chains), in double precision."""


class Transition(NamedTuple):
    """What happened to each chain, (n_fits, n_chains)."""

    acceptance: NDArray
    diverged: NDArray


def refresh(momentum: Tensor, persistence: Tensor, streams: Streams) -> None:
    """Redraw the momentum in place, so that it has the correlation `persistence` with the old."""
    fresh = streams.normal(*momentum.shape[1:])
    momentum.mul_(persistence).addcmul_(fresh, (1 - persistence.square()).sqrt_())


def transition(
    density: Density, momentum: Tensor, step_sizes: NDArray, n_steps: NDArray, streams: Streams
) -> Transition:
    """Move `density.position` and `momentum`. The gradient is current before and after.

    A chain whose move is rejected turns back. `step_sizes` is (n_fits, n_chains) and below 4;
    `n_steps` is (n_fits,).
    """
    start, backwards = density.position.clone(), -momentum
    before = _kinetic_energy(momentum) - density.log_density()
    integrate(density, momentum, step_sizes, n_steps)
    after = _kinetic_energy(momentum) - density.log_density()

    error = to_array((after - before).nan_to_num_(nan=torch.inf, neginf=torch.inf))
    acceptance = np.exp(-np.maximum(error, 0))
    if not (accepted := accept(acceptance, streams)).all():
        moved = torch.from_numpy(accepted[..., None]).to(momentum.device)
        torch.where(moved, density.position, start, out=density.position)
        torch.where(moved, momentum, backwards, out=momentum)
        density.differentiate()
    return Transition(acceptance, error > DIVERGENCE)


def accept(probability: NDArray, streams: Streams) -> NDArray:
    """The Metropolis decision of each chain."""
    return streams.host_uniform(probability.shape[1]) < probability


def integrate(density: Density, momentum: Tensor, step_sizes: NDArray, n_steps: NDArray) -> None:
    """Follow a trajectory in place. A fit that has taken its steps waits for the others.

    A step is three uneven leapfrog steps, whose errors largely cancel (Blanes, Casas and Sanz-Serna
    2014). Kicks are stretched and drifts shrunk by one factor, at which a standard normal keeps
    its energy exactly. Coordinates that the data hardly touch then add no error, however many.
    """
    sizes = step_sizes * (np.arange(n_steps.max())[:, None] < n_steps)[..., None]
    balance = _balance(step_sizes)
    plan = torch.from_numpy(np.array([sizes * balance, sizes / balance])[..., None]).to(momentum)
    for kick_sizes, drift_sizes in zip(*plan.unbind(), strict=True):
        momentum.addcmul_(kick_sizes, density.gradient, value=KICKS[0])
        for drift, kick in zip(DRIFTS, KICKS[1:], strict=True):
            density.position.addcmul_(drift_sizes, momentum, value=drift)
            density.differentiate()
            momentum.addcmul_(kick_sizes, density.gradient, value=kick)


def _balance(step_sizes: NDArray) -> NDArray:
    """√(−B/C), for the matrix [[A, B], [C, A]] by which a plain step maps a standard normal."""
    (outer, inner, *_), (drift, middle, _), squares = KICKS, DRIFTS, step_sizes**2
    return np.sqrt(
        (1 - middle * drift * inner * squares)
        / (1 - middle * outer / 2 * squares)
        / (1 - 2 * drift * inner * outer * squares)
    )


def _kinetic_energy(momentum: Tensor) -> Tensor:
    return momentum.square().sum(-1, dtype=torch.float64) / 2
