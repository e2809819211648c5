"""One Hamiltonian Monte Carlo transition, for every chain of every fit."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from bcimtl.sampling.streams import Streams

DIVERGENCE = 1000.0
"""An energy error above this means that the integrator lost the trajectory."""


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

    acceptance: Tensor
    diverged: Tensor


def transition(
    density: Density, step_sizes: Tensor, n_steps: Tensor, streams: Streams
) -> Transition:
    """Move `density.position`, whose gradient must be current.

    `step_sizes` is (n_fits, n_chains) and below π; `n_steps` is (n_fits,), on the CPU.
    """
    start = density.position.clone()
    momentum = streams.normal(*start.shape[1:])
    before = _kinetic_energy(momentum) - density.log_density()
    leapfrog(density, momentum, step_sizes, n_steps)
    after = _kinetic_energy(momentum) - density.log_density()

    error = (after - before).nan_to_num_(nan=torch.inf, neginf=torch.inf)
    acceptance = (-error).exp_().clamp_(max=1)
    accepted = accept(acceptance, streams)
    torch.where(accepted[..., None], density.position, start, out=density.position)
    return Transition(acceptance, error > DIVERGENCE)


def accept(probability: Tensor, streams: Streams) -> Tensor:
    """The Metropolis decision of each chain."""
    return streams.uniform(probability.shape[1]) < probability


def leapfrog(density: Density, momentum: Tensor, step_sizes: Tensor, n_steps: Tensor) -> None:
    """Integrate in place. A fit that has taken its steps stands still while the others finish.

    With drifts of sin ε and half kicks of tan(ε/2), a step is an exact rotation under a standard
    normal. Coordinates that the data hardly touch then add no energy error, however many they are.
    """
    moving = torch.arange(int(n_steps.max()) + 1)[:, None] < n_steps
    angles = (moving.to(momentum.device)[..., None] * step_sizes)[..., None].to(momentum.dtype)
    half_kicks = (angles / 2).tan()
    momentum.addcmul_(half_kicks[0], density.gradient)
    for drift, kick in zip(angles[:-1].sin(), half_kicks[:-1] + half_kicks[1:], strict=True):
        density.position.addcmul_(drift, momentum)
        density.differentiate()
        momentum.addcmul_(kick, density.gradient)


def _kinetic_energy(momentum: Tensor) -> Tensor:
    return momentum.square().sum(-1, dtype=torch.float64) / 2
