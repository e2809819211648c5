"""One batched matrix product of a layer: sum the overlaid blocks, multiply, and the reverse."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bcimtl.models.overlay.layout import Slab


class SlabView:
    """A slab's weights and gradient, as (n_fits, n_blocks, n_chains, n_targets, n_sources).

    `blocks` (n_fits, n_tiles) says which block each tile uses. With `accumulate`, another
    product has already written this gradient.
    """

    def __init__(
        self,
        slab: Slab,
        weights: Tensor,
        gradient: Tensor | None,
        blocks: Tensor,
        accumulate: bool,
        fixed: bool,
    ) -> None:
        self.slab, self.fixed, self._accumulate = slab, fixed, accumulate
        self.weights = weights.movedim(3, 1)
        self.gradient = None if gradient is None else gradient.movedim(3, 1)
        n_fits, n_blocks = self.weights.shape[:2]
        self.shared = n_blocks == 1
        in_order = blocks.shape[1] == n_blocks and bool((blocks == torch.arange(n_blocks)).all())
        self._index = None if self.shared or in_order else (torch.arange(n_fits)[:, None], blocks)
        self._flat_index = (blocks + n_blocks * torch.arange(n_fits)[:, None]).flatten()

    def by_tile(self) -> Tensor:
        """The weights that each tile uses; a shared block is not repeated."""
        return self.weights if self._index is None else self.weights[self._index]

    def collect(self, by_tile: Tensor) -> None:
        """Sum the tiles' gradients into their blocks."""
        if self.gradient is None:
            return
        if self._index is not None:
            sums = by_tile.new_zeros(self.gradient.shape)
            sums.flatten(0, 1).index_add_(0, self._flat_index, by_tile.flatten(0, 1))
        elif self.shared and by_tile.shape[1] > 1:
            sums = by_tile.sum(1, keepdim=True)
        else:
            sums = by_tile
        if self._accumulate:
            self.gradient.add_(sums)
        else:
            self.gradient.copy_(sums)


class Product:
    """The summed weights of some slabs, times their sources.

    Inputs, (n_fits, n_tiles, n_sources, length), are the same for all chains, so chains and
    target units share one matrix axis. If the weights are also the same for all tiles, the whole
    fit is one product. Hidden units, (n_fits, n_tiles, n_chains, n_sources, length), take one
    product for each chain.
    """

    def __init__(self, views: Sequence[SlabView], sources: Tensor) -> None:
        self._views = views
        n_fits, _, n_chains, n_targets, n_sources = views[0].weights.shape
        n_tiles, length = sources.shape[1], sources.shape[-1]
        reads_inputs = sources.ndim == 4
        self._merged = reads_inputs and n_tiles > 1 and all(view.shared for view in views)
        self._constant = reads_inputs and all(view.fixed for view in views)
        self._trained = any(view.gradient is not None for view in views)

        if self._merged:
            self._sources = sources.transpose(1, 2).flatten(2)
        else:
            self._sources = sources.view(-1, n_sources, length)
        shape = (n_fits, 1 if self._merged else n_tiles, n_chains, n_targets, n_sources)
        self._sum = sources.new_empty(shape)
        self._matrices = self._sum.view(len(self._sources), -1, n_sources)
        self._flat_out = sources.new_empty(*self._matrices.shape[:2], self._sources.shape[2])
        if self._merged:
            self.out = self._flat_out.view(n_fits, n_chains, n_targets, n_tiles, length)
            self.out = self.out.movedim(3, 1)
        else:
            self.out = self._flat_out.view(n_fits, n_tiles, n_chains, n_targets, length)
        if self._trained:
            self._transposed_sources = self._sources.mT
            self._gradient = torch.empty_like(self._sum)
            self._flat_gradient = self._gradient.view_as(self._matrices)
        if self._constant:
            self._multiply()

    def forward(self) -> Tensor:
        """The sums into the target units, in a buffer that the caller must not change."""
        if not self._constant:
            self._multiply()
        return self.out

    def backward(self, slopes: Tensor) -> None:
        """Write the slabs' gradients, given the slopes in the target units' sums."""
        if not self._trained:
            return
        flat = (slopes.movedim(1, 3) if self._merged else slopes).reshape(self._flat_out.shape)
        torch.bmm(flat, self._transposed_sources, out=self._flat_gradient)
        for view in self._views:
            view.collect(self._gradient)

    def source_slopes(self, slopes: Tensor, n_units: int) -> Tensor:
        """The slopes in the first `n_units` sources."""
        transposed = self._sum[..., :n_units].mT
        return transposed * slopes if slopes.shape[3] == 1 else transposed @ slopes

    def _multiply(self) -> None:
        first, *others = (view.by_tile() for view in self._views)
        if others:
            torch.add(first.expand_as(self._sum), others[0], out=self._sum)
        else:
            self._sum.copy_(first)
        for other in others[1:]:
            self._sum.add_(other)
        torch.bmm(self._matrices, self._sources, out=self._flat_out)
