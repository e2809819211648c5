"""Hierarchies of Gamma precisions, and their Gibbs updates.

A precision τ ~ G(α, parent) is its parent times an independent factor g ~ G(α, 1). So every
leaf of a hierarchy has the precision exp(log_base) · Π g, over the factors on its path. The
state is the logs of the factors, (n_fits, n_chains, n_factors). Factor 0 is always 1: it fills
the tiers that a path skips.
"""

from functools import cache, cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bcimtl.sampling.streams import Streams


class PrecisionTree:
    """Precisions of zero-mean Gaussian values.

    Parameters
    ----------
    alphas : (n_factors,) twice each factor's Gamma shape; the first is not used.
    paths : (n_tiers, n_leaves) each leaf's factor in each tier, from the root down.
    log_base : the leaves' fixed log precisions; broadcasts to (n_fits, n_chains, n_leaves).
    counts : (n_fits or 1, 1, n_leaves) how many values each leaf governs.
    """

    def __init__(self, alphas: NDArray, paths: NDArray, log_base: Tensor, counts: Tensor) -> None:
        used = paths.any(axis=1)
        paths = paths[used] if used.any() else paths[:1]
        self.n_factors, self.n_leaves = len(alphas), paths.shape[1]
        self.log_base, self.counts = log_base, counts
        self.free = (torch.arange(self.n_factors) > 0).to(counts.dtype)
        self.half_alphas = torch.as_tensor(alphas / 2, dtype=counts.dtype)
        self.half_alphas[0] = 1
        self._paths = by_tier = torch.as_tensor(paths)
        self._tiers = cache(lambda batch: [path.expand(*batch, -1) for path in by_tier])

        tiers, parents = np.full(self.n_factors, -1), np.zeros(self.n_factors, dtype=np.int64)
        above = np.zeros(self.n_leaves, dtype=np.int64)
        for tier, factors in enumerate(paths):
            tiers[factors], parents[factors] = tier, above
            above = np.where(factors > 0, factors, above)
        tiers[0], parents[0] = -1, 0
        has_children = np.isin(np.arange(self.n_factors), parents)
        in_tier = tiers == np.arange(len(paths))[:, None]
        self._in_tier = torch.as_tensor(in_tier)
        self._parents_by_tier = [torch.as_tensor(m) for m in in_tier & has_children if m.any()]
        self._parents = torch.as_tensor(parents)

    def log_precisions(self, log_factors: Tensor) -> Tensor:
        """The leaves' log precisions, (n_fits, n_chains, n_leaves)."""
        total = self.log_base
        for factors in self._tiers(log_factors.shape[:2]):
            total = log_factors.gather(2, factors).add_(total)
        return total

    def add_leaves(self, sums: Tensor, values: Tensor) -> Tensor:
        """Add to each factor's entry of `sums` the `values` of all the leaves below it."""
        for factors in self._tiers(values.shape[:2]):
            sums.scatter_add_(2, factors, values)
        return sums

    def log_prior(self, log_factors: Tensor) -> Tensor:
        """The log density of the log factors up to a constant, (n_fits, n_chains)."""
        return (self.half_alphas * (log_factors - log_factors.exp())).sum(-1, dtype=torch.float64)

    def draw_prior(self, n_fits: int, n_chains: int, streams: Streams) -> Tensor:
        """Log factors drawn from their prior."""
        draws = streams.log_gamma(self.half_alphas.expand(n_fits, n_chains, -1))
        return (draws - self.half_alphas.log()) * self.free

    def gibbs(self, log_factors: Tensor, squares: Tensor, streams: Streams) -> Tensor:
        """New log factors, given each leaf's sum of squared values (n_fits, n_chains, n_leaves)."""
        if self.n_factors == 1:
            return log_factors
        gammas = streams.log_gamma(self.conditional_shapes.expand_as(log_factors))
        for tier in reversed(range(len(self._paths))):
            energies = self.log_precisions(log_factors).exp_().mul_(squares)
            below = torch.zeros_like(log_factors).index_add_(-1, self._paths[tier], energies)
            rates = torch.addcmul(self.half_alphas, below, (-log_factors).exp_(), value=0.5)
            log_factors = torch.where(self._in_tier[tier], gammas - rates.log_(), log_factors)
        for movers in reversed(self._parents_by_tier):
            log_factors = self._move_parents(log_factors, movers, streams)
        return log_factors

    @cached_property
    def conditional_shapes(self) -> Tensor:
        """Each factor's Gamma shape given the values below it and all other factors."""
        return self.add_leaves(self.half_alphas.repeat(len(self.counts), 1, 1), self.counts / 2)

    def _move_parents(self, log_factors: Tensor, movers: Tensor, streams: Streams) -> Tensor:
        """Update one tier's precisions while their children's precisions stay as they are."""

        def over_children(values: Tensor) -> Tensor:
            return torch.zeros_like(values).index_add_(-1, self._parents, values)

        half_alphas, logs = self.half_alphas.double(), log_factors.double()
        shifts = _gig_step(
            power=half_alphas - over_children(half_alphas),
            rising=half_alphas * logs.exp(),
            falling=over_children(half_alphas * logs.exp()),
            uniforms=streams.uniform(2, *log_factors.shape[1:]),
        )
        shifts = torch.where(movers, shifts, 0).to(log_factors.dtype)
        return log_factors + shifts - shifts[..., self._parents]


def _gig_step(power: Tensor, rising: Tensor, falling: Tensor, uniforms: Tensor) -> Tensor:
    """One step from x = 0 that keeps the density exp(power·x − rising·eˣ − falling·e⁻ˣ).

    eˣ is generalised inverse Gaussian, for which no library draws many parameter sets at once.
    A logistic proposal fitted at the mode is accepted about nine times in ten. The target is
    log-concave and the proposal does not depend on where x lies in it.
    """
    curvature = (power**2 + 4 * rising * falling).sqrt()
    mode = torch.where(
        power > 0, (power + curvature) / (2 * rising), 2 * falling / (curvature - power)
    ).log()
    width = 0.65 * curvature.rsqrt().clamp(max=4)

    def log_importance(x: Tensor) -> Tensor:
        distance = ((x - mode) / width).abs()
        log_proposal = -distance - 2 * (-distance).exp().log1p()
        return power * x - rising * x.exp() - falling * (-x).exp() - log_proposal

    proposal = mode + width * uniforms[:, 0].logit()
    log_ratio = log_importance(proposal) - log_importance(torch.zeros_like(proposal))
    return torch.where(uniforms[:, 1].log() < log_ratio, proposal, 0)
