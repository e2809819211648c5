"""One random stream for each fit of a batch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Streams:
    """Random tensors of shape (n_fits, *shape), whose row i comes from seed i alone."""

    def __init__(
        self, seeds: Sequence[np.random.SeedSequence], dtype: torch.dtype, device: str = "cpu"
    ) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        # Torch draws normals three times as fast as NumPy.
        self._normals = [
            torch.Generator().manual_seed(int(rng.integers(2**32))) for rng in self._generators
        ]
        self.dtype, self.device = dtype, torch.device(device)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal draws."""
        out = torch.empty(len(self._generators), *shape, dtype=self.dtype, device="cpu")
        for generator, row in zip(self._normals, out, strict=True):
            row.normal_(generator=generator)
        return out.to(self.device)

    def uniform(self, *shape: int) -> Tensor:
        """Uniform draws in double precision, so that their logs reach far into the tail."""
        return torch.from_numpy(self.host_uniform(*shape)).to(self.device)

    def host_uniform(self, *shape: int) -> NDArray:
        """The same as an array."""
        return np.array([generator.random(shape) for generator in self._generators])

    def log_gamma(self, shapes: Tensor) -> Tensor:
        """Logs of unit-rate Gamma draws with the given shapes, (n_fits, ...)."""
        rows = zip(self._generators, shapes.cpu().numpy(), strict=True)
        draws = np.stack([generator.standard_gamma(row) for generator, row in rows])
        return torch.from_numpy(draws).clamp_(min=1e-30).log_().to(self.device, self.dtype)
