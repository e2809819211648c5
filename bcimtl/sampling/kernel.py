"""One iteration of the sampler: a short trajectory, and now and then the Gibbs updates."""

import numpy as np
from scipy.constants import golden

from bcimtl.sampling import hmc
from bcimtl.sampling.hierarchy import Hierarchy
from bcimtl.sampling.streams import Streams

FIRST_STEP_SIZE = 0.3


class Kernel:
    """A batch of chains. Each fit has a step size, a mean trajectory length and a persistence.

    Predictions forget their past within a few steps, while sigmas take many. So trajectories are
    short, and each keeps a share, the persistence, of the last one's momentum (Horowitz 1991).

    After each `step`, the model holds the new draw and its outputs. What steers the loops
    stays in NumPy, so that a trajectory never waits for a GPU.
    """

    def __init__(self, hierarchy: Hierarchy, streams: Streams, max_steps: int) -> None:
        self.hierarchy, self.streams, self.max_steps = hierarchy, streams, max_steps
        n_fits, *shape = hierarchy.position.shape
        self.step_size = np.full(n_fits, FIRST_STEP_SIZE)
        self.length = np.ones(n_fits)
        self.persistence = hierarchy.position.new_zeros(n_fits, 1, 1)
        self.gibbs_spacing = 1
        self.running = np.ones(n_fits, dtype=bool)
        self.n_gradients = np.zeros(n_fits, dtype=int)
        self._momentum, self._iteration = streams.normal(*shape), 0
        self._jitter = 1 / 3
        hierarchy.enter()

    def roam(self) -> None:
        """Suit posteriors with several modes or long tails: longer trajectories, more varied steps.

        Their slow coordinates gain nothing from frequent draws, and their stiffness varies widely.
        """
        self.length, self._jitter = 3 * self.length, 1

    def step(self) -> hmc.Transition:
        """Advance every running fit by one draw."""
        self._iteration += 1
        # Lengths vary so that no direction resonates. All fits follow one fixed sequence, so
        # their long trajectories coincide and few steps of the batch are wasted.
        stretch = 0.6 + 0.8 * (self._iteration * golden % 1)
        wanted = np.rint(stretch * self.length / self.step_size).clip(1, self.max_steps)
        n_steps = np.where(self.running, wanted, 1).astype(int)
        # An occasional small step frees a chain from a region stiffer than warm-up saw.
        shrink = self.streams.host_uniform(self._momentum.shape[1]) ** self._jitter
        step_sizes = self.step_size[:, None] * shrink
        hmc.refresh(self._momentum, self.persistence, self.streams)
        result = hmc.transition(self.hierarchy, self._momentum, step_sizes, n_steps, self.streams)
        if self._iteration % self.gibbs_spacing == 0:
            self.hierarchy.gibbs(self.streams)
            self.hierarchy.enter()
        self.n_gradients += len(hmc.DRIFTS) * n_steps
        return result
