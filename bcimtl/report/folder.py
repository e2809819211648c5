"""An output folder: one run has it at a time, and its files are replaced together."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from bcimtl.errors import InputError, reason

STATE = ".bcimtl"
"""The subfolder for the lock, the cache and files on their way in."""


@contextmanager
def claimed(folder: str | os.PathLike[str], names: Iterable[str] = ()) -> Iterator[Path]:
    """Lock a folder that is to take files of these `names`, and give its subfolder for state.

    The system frees the lock when its process ends, however it ends.
    """
    folder = Path(folder).resolve()
    state = folder / STATE
    for name in names:
        if os.path.isdir(folder / name):
            raise InputError(f"Cannot write {folder / name}: it is a folder.")
    new = [path for path in (state, *state.parents) if not os.path.lexists(path)]
    try:
        state.mkdir(parents=True, exist_ok=True)
        lock = FileLock(state / "lock", timeout=0, is_singleton=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    unused = []
    try:
        yield state
    except InputError:
        with suppress(OSError):  # bad input leaves no empty folders behind
            if new and os.listdir(state) == ["lock"]:
                unused = new
                (state / "lock").unlink()
        raise
    finally:
        lock.release()
        with suppress(OSError):  # only now, as Windows keeps a file while it is open
            for path in unused:
                path.rmdir()


def replace_together(folder: Path, contents: Mapping[str, bytes | None]) -> None:
    """Put each content under its relative name, or remove that file if it is None.

    Everything is on disk before the first file is replaced, each by one rename: so a kill leaves
    no file missing or cut short. After an error, the old files are put back.
    """
    with claimed(folder, contents) as state:
        staging = state / "staging"
        shutil.rmtree(staging, ignore_errors=True)  # of a run that was killed
        try:
            staging.mkdir()
            _switch(folder, staging, contents)
        except OSError as error:
            raise InputError(f"Cannot write the outputs to {folder}: {reason(error)}") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _switch(folder: Path, staging: Path, contents: Mapping[str, bytes | None]) -> None:
    moves = []
    for number, (name, content) in enumerate(contents.items()):
        new, old, target = staging / f"new{number}", staging / f"old{number}", folder / name
        if target.exists():
            shutil.copy2(target, old)
        if content is not None:
            target.parent.mkdir(exist_ok=True)
            with open(new, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        moves.append((new, old, target))
    started = []
    try:
        for new, old, target in moves:
            started.append((old, target))
            _move_or_remove(new, target)
    except BaseException:
        for old, target in started:
            with suppress(OSError):  # what could not be replaced needs no putting back
                _move_or_remove(old, target)
        raise


def _move_or_remove(source: Path, target: Path) -> None:
    if source.exists():
        os.replace(source, target)
    else:
        target.unlink(missing_ok=True)
