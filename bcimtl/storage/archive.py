"""The layout of a model file, and the checks on reading one."""

import json
import os
import zipfile
import zlib
from contextlib import suppress
from typing import Any

import numpy as np

from bcimtl import __version__
from bcimtl.errors import InputError, within
from bcimtl.storage.atomic import replacing
from bcimtl.storage.codec import Reader, Writer

FORMAT = 1
"""Raised whenever a stored class changes; `load` must go on reading the earlier formats."""

_HEADER = "model.json"
_KIND = "bcimtl model"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, MemoryError)
_NONSENSE = (ValueError, LookupError, TypeError, AttributeError)


def save(model: object, path: str | os.PathLike[str]) -> None:
    """Write a fitted Decoder or estimator. An earlier file stays until the new one is whole."""
    writer = Writer()
    header = {"kind": _KIND, "format": FORMAT, "bcimtl": __version__, "model": writer.write(model)}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for number, array in enumerate(writer.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """The Decoder or estimator that its `save` wrote to `path`."""
    with within(path):
        try:
            with open(path, "rb") as file:
                if file.read(2) != b"PK":
                    raise InputError("This is not a bcimtl model file.")
        except OSError as error:
            raise InputError(f"Cannot read the file: {error.strerror}.") from None
        try:
            with zipfile.ZipFile(path) as archive:
                model = _read(archive)
        except InputError:
            raise
        except (*_DAMAGE, *_NONSENSE) as error:
            raise InputError(f"The model file is corrupt or incomplete ({error}).") from None
    return model


def is_model_file(path: str | os.PathLike[str]) -> bool:
    """Whether `path` has the layout of a model file, of whatever format."""
    with suppress(*_DAMAGE), zipfile.ZipFile(path) as archive:
        return _HEADER in archive.namelist()
    return False


def _read(archive: zipfile.ZipFile) -> Any:
    header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else {}
    if header.get("kind") != _KIND:
        raise InputError("This is not a bcimtl model file.")
    if header["format"] > FORMAT:
        raise InputError(
            f"The file has format {header['format']}, from bcimtl {header['bcimtl']}, and is newer "
            f"than the format {FORMAT} that bcimtl {__version__} reads. Upgrade bcimtl."
        )
    if damaged := archive.testzip():
        raise zipfile.BadZipFile(f"{damaged} fails its checksum")

    def array(number: int) -> np.ndarray:
        with archive.open(f"{number}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    model = Reader(array).read(header["model"])
    if not hasattr(model, "predict"):
        raise ValueError("it holds no model")
    return model
