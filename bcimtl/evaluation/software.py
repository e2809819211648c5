"""Which code produced a result. This needs no scientific library, so it is quick to ask."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

import bcimtl

_LIBRARIES = ("mne", "numpy", "pandas", "pyriemann", "scikit-learn", "scipy", "torch")


@cache
def versions() -> dict[str, str]:
    """The version of bcimtl, and of each library that its numbers depend on."""
    return {"bcimtl": bcimtl.__version__} | {name: version(name) for name in _LIBRARIES}


@cache
def code_digest() -> str:
    """A digest of bcimtl's own source, which can change while its version does not."""
    root, total = Path(bcimtl.__file__).parent, hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.rglob("*.html")], key=Path.as_posix):
        total.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return total.hexdigest()


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
