"""Fitting batches on an existing Dask cluster, which needs no access to the study's files."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bcimtl.errors import InputError, import_extra
from bcimtl.evaluation.batches import Batch, Finished, fit_batch, longest_first
from bcimtl.evaluation.software import code_digest, versions
from bcimtl.models.base import FoldPrediction


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """A client of the scheduler at this address."""
    distributed = import_extra("distributed", "dask")
    try:
        distributed.comm.resolve_address(address)  # a client hangs on a malformed one
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}") from None
    with client:
        yield client


def fit_on_cluster(batches: Sequence[Batch], client: Any) -> Finished:
    """The scheduler holds every batch, so that one whose worker is lost goes to another."""
    # Not through joblib, whose Dask backend waits for ever on a batch that keeps losing its worker.
    from distributed import KilledWorker, as_completed

    software = code_digest(), versions()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = [
            client.submit(
                _fit, index, _Opaque(batches[index]), software, pure=False, priority=-rank
            )
            for rank, index in enumerate(longest_first(batches))
        ]
    try:
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
    except KilledWorker:
        raise InputError("One fit keeps losing its worker. Do the workers lack memory?") from None
    except (OSError, import_extra("distributed", "dask").client.FutureCancelledError) as error:
        raise InputError(f"The connection to the Dask scheduler was lost: {error}") from None


class _Opaque:
    """Dask searches dataclasses and lists for its own objects, and would rebuild a batch."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


def _fit(index: int, wrapped: _Opaque, software: object) -> tuple[int, list[FoldPrediction]]:
    if software != (code_digest(), versions()):
        raise InputError(
            f"A worker has other code or libraries than this machine: {versions()}. Start the "
            "workers from the same environment."
        )
    return fit_batch(index, wrapped.batch)
