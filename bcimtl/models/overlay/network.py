"""The overlay network's forward pass and hand-derived backward pass, over tiles of trials.

Activations are (n_fits, n_tiles, n_chains, n_units, tile length). Buffers and views are made
once, so that a pass is a short list of matrix products and in-place operations.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from bcimtl.models.overlay.layout import COMMON, Layout, Slab
from bcimtl.models.overlay.products import Product, SlabView
from bcimtl.models.overlay.tiles import Tiles


class Network:
    """A network bound to tensors (n_fits, n_chains, n_targets, n_blocks, n_sources) by slab key.

    Slabs in `fixed` never change, and slabs without an entry in `gradients` get no gradient.
    """

    def __init__(
        self,
        layout: Layout,
        tiles: Tiles,
        weights: Mapping[str, Tensor],
        gradients: Mapping[str, Tensor] | None = None,
        fixed: frozenset[str] = frozenset(),
    ) -> None:
        written: set[str] = set()

        def bind(slabs: Sequence[Slab], common: bool, others: bool) -> list[SlabView]:
            views = []
            for slab in slabs:
                if common if slab.level.name == COMMON else others:
                    key, blocks = slab.key, tiles.blocks[slab.level.name]
                    gradient = (gradients or {}).get(key)
                    views.append(
                        SlabView(slab, weights[key], gradient, blocks, key in written, key in fixed)
                    )
                    written.add(key)
            return views

        subjects = [bind(slabs, layout.overlay, True) for slabs in layout.layers]
        self._paths = [_Path(layout, tiles, subjects, output_bias=True)]
        if layout.common_output:
            # An overlaid common output bias is already in the subject's network.
            common = [bind(slabs, True, False) for slabs in layout.layers]
            self._paths.append(_Path(layout, tiles, common, output_bias=not layout.overlay))

    def forward(self) -> Tensor:
        """The outputs, (n_fits, n_tiles, n_chains, n_outputs, tile length)."""
        outputs = self._paths[0].forward()
        for path in self._paths[1:]:
            outputs = outputs + path.forward()
        return outputs

    def backward(self, slopes: Tensor) -> None:
        """Fill the gradients, given a function's slopes in the outputs of the last `forward`."""
        for path in self._paths:
            path.backward(slopes)


class _Path:
    """One stack of layers from the inputs to the output."""

    def __init__(
        self, layout: Layout, tiles: Tiles, layers: list[list[SlabView]], output_bias: bool
    ) -> None:
        architecture = layout.architecture
        self._tanh = architecture.tanh
        self._minus_one = torch.tensor(-1, dtype=tiles.dtype)
        n_fits, n_chains = layers[0][0].weights.shape[0], layers[0][0].weights.shape[2]

        inputs = tiles.inputs
        if not architecture.hidden and not output_bias:
            inputs = inputs.clone()
            inputs[:, :, -1] = 0
        in_span = [view for view in layers[0] if view.slab.in_span]
        in_full = [view for view in layers[0] if not view.slab.in_span]
        self._first = [
            Product(views, sources)
            for views, sources in [(in_span, tiles.span_inputs), (in_full, inputs)]
            if views and sources is not None
        ]

        self._later: list[tuple[Tensor, Product]] = []
        for width, views in zip(architecture.hidden, layers[1:], strict=True):
            direct = tiles.inputs if architecture.skip_connections else tiles.present
            sources = inputs.new_empty(
                n_fits, tiles.n_tiles, n_chains, width + direct.shape[2], tiles.length
            )
            sources[:, :, :, width:] = direct[:, :, None]
            if views is layers[-1] and not output_bias:
                sources[:, :, :, -1] = 0
            self._later.append((sources[:, :, :, :width], Product(views, sources)))
        self._sums = torch.empty_like(self._first[0].out, memory_format=torch.contiguous_format)

    def forward(self) -> Tensor:
        if len(self._first) == 2:
            sums = torch.add(self._first[0].forward(), self._first[1].forward(), out=self._sums)
        else:
            sums = self._first[0].forward()
        for units, product in self._later:
            if self._tanh:
                # tanh x = 2·sigmoid(2x) − 1, and Torch's sigmoid is four times as fast.
                torch.add(self._minus_one, (sums + sums).sigmoid_(), alpha=2, out=units)
            else:
                units.copy_(sums)
            sums = product.forward()
        return sums

    def backward(self, slopes: Tensor) -> None:
        for units, product in reversed(self._later):
            product.backward(slopes)
            slopes = product.source_slopes(slopes, units.shape[3])
            if self._tanh:
                slopes.addcmul_(slopes * units, units, value=-1)
        for product in self._first:
            product.backward(slopes)
