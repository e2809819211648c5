"""Where the sampler runs: checking a device, its memory and threads, and replaying on a GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil
import torch

from bcimtl.errors import InputError

PER_THREAD = 1 << 16
"""The fewest numbers that repay a thread. Threads wait for each other after every operation, so on
a busy machine needless ones slow a fit many times over."""


def check_device(name: object) -> str:
    """The name of a device that this machine has: "cpu", "cuda" or "cuda:N"."""
    device = str(name).lower()
    match = re.fullmatch(r"cpu|cuda(?::(\d+))?", device)
    if match is None:
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    if device != "cpu" and int(match[1] or 0) >= (n_gpus := torch.cuda.device_count()):
        cause = f"finds {n_gpus or 'no'} GPU" if torch.version.cuda else "was built without CUDA"
        raise InputError(
            f"device is {name!r}, but PyTorch {torch.__version__} {cause}. Use device 'cpu'."
        )
    return device


def total_memory(device: str) -> int:
    """The device's memory in bytes."""
    if device == "cpu":
        return psutil.virtual_memory().total
    # On Torch 2.4.0, `mem_get_info` refuses a device without an index.
    return torch.cuda.get_device_properties(device).total_memory


@contextmanager
def threads_for(size: int) -> Iterator[None]:
    """Use no more of Torch's threads than suit operations on `size` numbers."""
    allowed = torch.get_num_threads()
    torch.set_num_threads(min(allowed, max(1, size // PER_THREAD)))
    try:
        yield
    finally:
        torch.set_num_threads(allowed)


def record(work: Callable[[], None], device: torch.device) -> Callable[[], None] | None:
    """On a GPU, the same work as one launch. It must keep to the same tensors on every call."""
    if device.type != "cuda":
        return None
    with torch.cuda.device(device):
        work()  # libraries set themselves up on first use, which a graph may not record
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            work()
    return graph.replay
