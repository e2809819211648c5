"""Batched matrix products, through whichever of Torch's libraries is faster at their size."""

import torch
from torch import Tensor

LARGE = 4_000_000
"""From this many multiplications in one product, oneDNN repays its cost per call. On AMD
processors it is twice as fast as MKL, which leaves their widest instructions unused."""


def multiply(left: Tensor, right: Tensor, out: Tensor, gain: float = 1) -> None:
    """Write `gain` times the products of (n, i, j) and (n, j, k) to `out`, (n, i, k)."""
    if left.shape[1] * left.shape[2] * right.shape[2] >= LARGE and _suits_onednn(out):
        for a, b, product in zip(left, right.mT, out, strict=True):
            result = torch.ops.mkldnn._linear_pointwise(a, b, None, "none", [], "")
            torch.mul(result, gain, out=product)
    else:
        out.baddbmm_(left, right, beta=0, alpha=gain)


def _suits_onednn(out: Tensor) -> bool:
    return out.is_cpu and out.dtype == torch.float32 and torch.backends.mkldnn.is_available()
