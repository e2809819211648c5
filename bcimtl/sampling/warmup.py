"""Warm-up: each fit learns its metric, steps and persistence from its own chains."""

from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bcimtl.sampling.kernel import FIRST_STEP_SIZE, Kernel
from bcimtl.sampling.records import to_array

TARGET_ACCEPTANCE = 0.9
"""Higher than usual: a rejection turns a chain back, and a step that suits the bulk would stick
where the sigmas are large."""
TOLERATED_SHORTFALL = 0.05
GAIN = 1.5
"""The change in the log step size that makes up for a unit of acceptance."""
WINDOW_ENDS = (0.0, 0.15, 0.22, 0.35, 0.65)
"""Shares of the warm-up after which the metric is renewed. The rest settles the step size."""
CENTRING = 0.03
"""The share of the Fisher information that centres a weight; the rest becomes mass. Information
lies in few directions, so its diagonal overstates what the data know of most weights, and
needless centring slows the precisions."""
QUARTER_TURN = 1.5
"""A trajectory this long decorrelates a standard normal. No step is longer, and no trajectory
shorter."""
MEMORY, MAX_MEMORY = 2.0, 36.0
"""Momentum fades over this many times the widest coordinate's SD, so that chains cross it."""
TRAJECTORIES_REMEMBERED = 12
"""Rejections would cut a longer memory short, so trajectories grow instead."""
GIBBS_SPACING = 4
"""Iterations from one round of Gibbs updates to the next, once the chains have descended."""


def warm_up(kernel: Kernel, n_iterations: int) -> None:
    """Run `kernel` for `n_iterations` and leave it tuned."""
    ends = sorted({round(share * n_iterations) for share in WINDOW_ENDS})
    for window, (start, end) in enumerate(pairwise(ends)):
        moments, descending = _RunningMoments(kernel), window == 0
        if window == 1:
            # On many trials the weights are still far from the posterior, and their pull would
            # fling the sigmas so high that the units saturate. So those take Gibbs updates only.
            kernel.hierarchy.factor_scales.zero_()
            kernel.hierarchy.enter()
        for iteration in range(end - start):
            if descending:
                # Chains start far above the posterior. A long trajectory would turn that height
                # into speed, and fling weights to where their units saturate and never return.
                kernel.length = kernel.step_size
            _step_and_steer(kernel, iteration)
            if iteration >= (end - start) // (2 if descending else 4):
                moments.add()
        moments.tune()
        if descending:
            kernel.step_size.fill(FIRST_STEP_SIZE)  # the coordinates now have unit scale
            kernel.gibbs_spacing = GIBBS_SPACING
    log_steps = [_step_and_steer(kernel, i) for i in range(n_iterations - ends[-1])]
    if log_steps:
        kernel.step_size = np.exp(np.mean(log_steps[len(log_steps) // 3 :], axis=0))


def review_steps(kernel: Kernel, acceptance: NDArray) -> None:
    """Shorten the steps of fits whose mean `acceptance`, (n_fits,), has fallen well short.

    Their chains have found a stiffer region than warm-up saw, and would stick in it.
    """
    excess = acceptance - TARGET_ACCEPTANCE
    kernel.step_size = kernel.step_size * np.exp(GAIN * excess * (excess < -TOLERATED_SHORTFALL))


def _step_and_steer(kernel: Kernel, iteration: int) -> NDArray:
    """One iteration, then a Robbins–Monro correction; returns the new log step sizes."""
    excess = kernel.step().acceptance.mean(1) - TARGET_ACCEPTANCE
    correction = np.exp(GAIN * excess / (iteration + 1) ** 0.6)
    kernel.step_size = (kernel.step_size * correction).clip(1e-5, QUARTER_TURN)
    return np.log(kernel.step_size)


class _RunningMoments:
    """Averages over one window's iterations and each fit's chains."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._sums: dict[str, Tensor] = {}
        self._n = 0

    def add(self) -> None:
        hierarchy = self._kernel.hierarchy
        model, counts = hierarchy.model, hierarchy.tree.counts
        model.probe_information(self._kernel.streams)
        gain = torch.ones_like(hierarchy.log_factors[..., :1]) * model.gain()
        centred = hierarchy.leaf_precisions() + gain * hierarchy.information / hierarchy.mass
        values = {
            "information": hierarchy.leaf_squares(model.gradients) / counts,
            "looseness²": (gain / centred).double() ** 2,
            "position": hierarchy.position,
            "position²": hierarchy.position**2,
            "log_factor": hierarchy.log_factors,
            "log_factor²": hierarchy.log_factors.double() ** 2,
            "slope²": hierarchy.factor_slopes**2,
        }
        self._n += 1
        for name, value in values.items():
            self._sums[name] = self._sums.get(name, 0) + value.double().mean(1, keepdim=True)

    def tune(self) -> None:
        hierarchy, tree = self._kernel.hierarchy, self._kernel.hierarchy.tree
        mean = {name: total / self._n for name, total in self._sums.items()}
        # A factor's scale lies between its conditional and its marginal standard deviation.
        conditional = mean["slope²"].clamp(min=tree.half_alphas).rsqrt()
        marginal = (mean["log_factor²"] - mean["log_factor"] ** 2).clamp(min=conditional**2).sqrt()
        hierarchy.factor_scales.copy_((conditional * marginal).sqrt() * hierarchy.moving)
        # A root mean square leans towards the large sigmas, at which a weight is stiffest.
        mass = 1 + (1 - CENTRING) * mean["information"] * mean["looseness²"].sqrt()
        hierarchy.mass.copy_(mass)
        hierarchy.information.copy_(CENTRING * mean["information"] * mass)
        widest = (mean["position²"] - mean["position"] ** 2).amax(dim=(1, 2)).clamp(min=0).sqrt()
        memory = (MEMORY * widest).clamp(1, MAX_MEMORY)
        length = (memory / TRAJECTORIES_REMEMBERED).clamp(min=QUARTER_TURN)
        self._kernel.length = to_array(length)
        self._kernel.persistence.copy_((-length / memory).exp()[:, None, None])
        hierarchy.enter()
