"""One iteration of the sampler: a trajectory, then the Gibbs updates."""

import torch
from scipy.constants import golden

from bcimtl.sampling import hmc
from bcimtl.sampling.hierarchy import Hierarchy
from bcimtl.sampling.streams import Streams

FIRST_STEP_SIZE = 0.1


class Kernel:
    """A batch of chains, with a step size and a mean trajectory length for each fit.

    After each `step`, the model holds the new draw and its outputs. What steers the loops
    stays on the CPU, so that a trajectory never waits for a GPU.
    """

    def __init__(self, hierarchy: Hierarchy, streams: Streams, max_steps: int) -> None:
        self.hierarchy, self.streams, self.max_steps = hierarchy, streams, max_steps
        n_fits = len(hierarchy.position)
        self.step_size = torch.full((n_fits,), FIRST_STEP_SIZE, dtype=torch.float64)
        self.length = torch.full((n_fits,), 1.0, dtype=torch.float64)
        self.running = torch.ones(n_fits, dtype=torch.bool)
        self.n_gradients = torch.zeros(n_fits, dtype=torch.int64)
        self._iteration = 0
        hierarchy.enter()

    def step(self) -> hmc.Transition:
        """Advance every running fit by one draw."""
        self._iteration += 1
        # Lengths vary so that no direction resonates. All fits follow one fixed sequence, so
        # their long trajectories coincide and few steps of the batch are wasted.
        stretch = 0.25 + 0.75 * (self._iteration * golden % 1)
        longest = (1.6 * self.length / self.step_size).clamp(max=self.max_steps)
        n_steps = torch.where(self.running, (stretch * longest).ceil().long(), 1)
        # An occasional small step frees a chain from a region stiffer than warm-up saw.
        shrink = self.streams.uniform(self.hierarchy.position.shape[1]).sqrt()
        step_sizes = self.step_size.to(shrink.device)[:, None] * shrink
        result = hmc.transition(self.hierarchy, step_sizes, n_steps, self.streams)
        self.hierarchy.leave()
        self.hierarchy.gibbs(self.streams)
        self.hierarchy.enter()
        self.n_gradients += n_steps + 1
        return result
