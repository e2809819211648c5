"""Finished work on disk, as plain arrays. Nothing in a cache is ever unpickled."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bcimtl.errors import InputError
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.software import code_digest, versions
from bcimtl.storage.atomic import replacing

Entry = Mapping[str, NDArray]


class CacheWriteError(InputError):
    """An entry could not be kept. The study must stop, and can resume later."""


class Cache:
    """Entries by key, for this version of the software. Without a folder, it keeps nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = None if folder is None else Path(folder)

    def __bool__(self) -> bool:
        return self.folder is not None

    def get(self, key: str) -> Entry | None:
        """The entry, or None if it is absent or damaged."""
        if not self:
            return None
        try:
            with open(self._path(key), "rb") as file, np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        except Exception:  # a damaged archive fails in many ways, and is simply computed again
            return None

    def put(self, key: str, entry: Entry) -> None:
        """Keep an entry. A reader sees all of it or none."""
        if not self:
            return
        try:
            with replacing(self._path(key)) as file:
                np.savez(file, **entry)  # type: ignore[arg-type]
        except InputError as error:
            raise CacheWriteError(
                f"{str(error).rstrip('.')}. What was finished is kept, and the study resumes from "
                "there when it is run again."
            ) from None

    def _path(self, key: str) -> Path:
        assert self.folder is not None
        return self.folder / f"{digest(key, code_digest(), versions())[:40]}.npz"
