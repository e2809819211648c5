"""The joint density of Gaussian weights and their precisions, in coordinates that suit HMC.

A weight w with prior precision τ, about which the data hold the information c, is moved as
u = w·√(mτ + c). That is Neal's step-size rule turned into a change of variables, so τ may move
along the same trajectory. Where the data say little (c ≪ mτ) it is the non-centred form, which
has no funnel; where they say much it is the centred form, which has no ridge. The fixed mass m
slows a weight without centring it.
"""

from collections.abc import Sequence
from math import prod
from typing import Protocol

import torch
from torch import Tensor

from bcimtl.sampling.devices import record
from bcimtl.sampling.precisions import PrecisionTree
from bcimtl.sampling.streams import Streams


class Model(Protocol):
    """A likelihood over weight matrices that the sampler writes in place."""

    weights: list[Tensor]  # each (n_fits, n_chains, n_targets, n_sources)
    gradients: list[Tensor]

    def enter(self, precisions: list[Tensor]) -> None:
        """Rewrite `weights` in coordinates of the model's choice, by a map that keeps volume."""

    def differentiate(self) -> None:
        """Undo `enter`, and fill `gradients` with the log likelihood's, in those coordinates."""

    def log_likelihood(self) -> Tensor:
        """The value where it was last differentiated, (n_fits, n_chains), in double precision."""

    def probe_information(self, streams: Streams) -> None:
        """Fill `gradients` with a draw whose mean square is the Fisher information per `gain`."""

    def gain(self) -> Tensor | float:
        """A factor on the information that stays fixed along a trajectory (a noise precision)."""

    def gibbs(self, precisions: list[Tensor], streams: Streams) -> None:
        """Make the model's own exact conditional updates."""


class Hierarchy:
    """A model's weights under a tree of precisions: a `Density` for HMC, with Gibbs updates.

    Each weight matrix has a grid of leaves, (1, n_sources) or (n_targets, n_sources). The
    tree's leaves are these grids, flattened and joined. Between trajectories the state is
    `model.weights` and `log_factors`. `enter` converts it to `position`, and `differentiate` back.
    Precisions of the leaves that `held` marks move by Gibbs updates alone.
    """

    def __init__(
        self,
        model: Model,
        tree: PrecisionTree,
        grids: Sequence[tuple[int, int]],
        log_factors: Tensor,
        held: Sequence[Tensor],
    ) -> None:
        self.model, self.tree, self.log_factors = model, tree, log_factors
        self._grids = list(grids)
        batch, new = log_factors.shape[:2], log_factors.new_zeros
        shapes = [*(weights.shape[2:] for weights in model.weights), (tree.n_factors,)]
        self.position = new(*batch, sum(map(prod, shapes)))
        self.gradient = torch.zeros_like(self.position)
        *self._units, self._factor_position = _split(self.position, shapes)
        *self._unit_gradients, self._factor_gradient = _split(self.gradient, shapes)

        # The metric, which warm-up learns.
        self.information = new(batch[0], 1, tree.n_leaves)
        self.mass = self.information + 1
        leaves = torch.cat([new(1, 1, 0), *(grid.flatten(2) for grid in held)], dim=2)
        self.moving = tree.free * (tree.add_leaves(new(1, 1, tree.n_factors), leaves) == 0)
        self.factor_scales = 0.3 * self.moving.expand(batch[0], 1, -1)
        self._origin = log_factors.clone()
        self.factor_slopes = torch.zeros_like(log_factors)  # in the log factors themselves

        self._half_counts, self._masses = tree.counts / 2, _split(self.mass, grids)
        self._curvature, self._scale, self._prior_share, self._work = new(4, *batch, tree.n_leaves)
        self._scales = _split(self._scale, grids)
        self._prior_shares = _split(self._prior_share, grids)
        self._works = _split(self._work, grids)
        self._replay = record(self._differentiate, self.position.device)

    def draw_weights(self, streams: Streams) -> None:
        """Draw the weights from their prior, given the factors."""
        for weights, precision in zip(self.model.weights, self.precisions(), strict=True):
            torch.mul(streams.normal(*weights.shape[1:]), precision.rsqrt(), out=weights)

    def precisions(self) -> list[Tensor]:
        """The prior precisions, each broadcasting against its weight matrix."""
        return _split(self.leaf_precisions(), self._grids)

    def enter(self) -> None:
        """Set `position` from the state, and differentiate there."""
        self.model.enter(self.precisions())
        self._curvature.copy_(self.information * self.model.gain())
        self._update_scales()
        for units, weights, scale in zip(
            self._units, self.model.weights, self._scales, strict=True
        ):
            torch.div(weights, scale, out=units)
        self._origin.copy_(self.log_factors)
        self._factor_position.zero_()
        self.differentiate()

    def differentiate(self) -> None:
        """Set the state from `position`, and fill `gradient` there."""
        (self._replay or self._differentiate)()

    def _differentiate(self) -> None:
        """Reads and writes the same tensors on every call.

        With s = (mτ + c)^-½ and r = τ s², the log density is L(s u) − r u²/2 + log(r)/2 for each
        weight. Its derivative in u is g = s L′ − r u, and in log τ, (1 − r m − r u (m g + u))/2.
        """
        torch.addcmul(self._origin, self._factor_position, self.factor_scales, out=self.log_factors)
        self._update_scales()
        for units, weights, scale in zip(
            self._units, self.model.weights, self._scales, strict=True
        ):
            torch.mul(units, scale, out=weights)
        self.model.differentiate()
        for units, gradient, pull, scale, share, mass, work in zip(
            self._units,
            self._unit_gradients,
            self.model.gradients,
            self._scales,
            self._prior_shares,
            self._masses,
            self._works,
            strict=True,
        ):
            torch.addcmul(pull.mul_(scale), share, units, value=-1, out=gradient)
            _sum_to_grid(torch.addcmul(units, gradient, mass, out=pull).mul_(units), work)
        halves, half_alphas = self._half_counts, self.tree.half_alphas
        by_leaf = self._work.addcmul_(self.tree.counts, self.mass)
        torch.addcmul(halves, self._prior_share, by_leaf, value=-0.5, out=by_leaf)
        slopes = self.factor_slopes
        torch.addcmul(half_alphas, half_alphas, self.log_factors.exp(), value=-1, out=slopes)
        self.tree.add_leaves(slopes, by_leaf)
        torch.mul(slopes, self.factor_scales, out=self._factor_gradient)

    def log_density(self) -> Tensor:
        """The value where it was last differentiated, (n_fits, n_chains)."""
        share = self._prior_share
        by_leaf = self.tree.counts * share.log() - share * self.leaf_squares(self._units)
        return (
            self.model.log_likelihood()
            + by_leaf.sum(-1, dtype=torch.float64) / 2
            + self.tree.log_prior(self.log_factors)
        )

    def gibbs(self, streams: Streams) -> None:
        """Update the precisions given the weights, then whatever the model can draw exactly."""
        squares = self.leaf_squares(self.model.weights)
        self.log_factors.copy_(self.tree.gibbs(self.log_factors, squares, streams))
        self.model.gibbs(self.precisions(), streams)

    def leaf_squares(self, matrices: Sequence[Tensor]) -> Tensor:
        """Each leaf's sum of squares, (n_fits, n_chains, n_leaves), in a buffer that is reused."""
        for matrix, work in zip(matrices, self._works, strict=True):
            _sum_to_grid(matrix.square(), work)
        return self._work

    def leaf_precisions(self) -> Tensor:
        """The prior precisions, (n_fits, n_chains, n_leaves)."""
        return self.tree.log_precisions(self.log_factors).exp_()

    def _update_scales(self) -> None:
        precision = self.leaf_precisions()
        torch.addcmul(self._curvature, precision, self.mass, out=self._scale)
        torch.div(precision, self._scale, out=self._prior_share)
        self._scale.rsqrt_()


def _split(flat: Tensor, shapes: Sequence[Sequence[int]]) -> list[Tensor]:
    parts = flat.split([prod(shape) for shape in shapes], dim=-1)
    return [part.unflatten(-1, tuple(shape)) for part, shape in zip(parts, shapes, strict=True)]


def _sum_to_grid(values: Tensor, out: Tensor) -> None:
    if out.shape == values.shape:
        out.copy_(values)
    else:
        torch.sum(values, dim=2, keepdim=True, out=out)
