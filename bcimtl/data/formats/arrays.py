"""Epochs saved as NumPy or MATLAB arrays."""

from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray
from pymatreader import read_mat

from bcimtl.data.formats.native import through_mne
from bcimtl.data.formats.options import FileOptions, NotARecording, UnknownRate
from bcimtl.data.limits import check_dimensions, check_file
from bcimtl.data.recording import Contents, StoredEpochs
from bcimtl.data.trials import DETAILS
from bcimtl.errors import InputError, listing

_AXES = ("trials", "channels", "times")
_VARIABLES = {
    "data": ("x", "data", "epochs", "eeg", "trials"),
    "labels": ("y", "labels", "label", "classes", "targets", "target"),
    "sfreq": ("sfreq", "fs", "srate", "fsample", "sampling_rate"),
    "names": ("ch_names", "channels", "channel_names", "chan_names"),
    "tmin": ("tmin",),
    **{plural: (plural, name) for name, plural in DETAILS.items()},
}
LABELS_ENDING = "_labels.npy"


def read_arrays(path: Path, options: FileOptions) -> Contents:
    """Epochs from a `.npz`, `.npy` or `.mat` file, taken to be in volts."""
    check_file(path)
    variables, _ = through_mne(lambda: _variables(path))
    found = {
        role: next((variables[name] for name in names if name in variables), None)
        for role, names in _VARIABLES.items()
    }
    cubes = [value for value in variables.values() if _is_cube(value)]
    if not _is_cube(found["data"]) and len(cubes) != 1:
        error = InputError if cubes else NotARecording
        raise error(f"Expected epochs as one 3-D array, X; the file has {listing(variables)}.")
    cube: Any = found["data"] if _is_cube(found["data"]) else cubes[0]
    labels, names = (_texts(found[role], role) for role in ("labels", "names"))
    names = options.ch_names or names
    data = cube.transpose(_axis_order(cube.shape, labels, names, options))
    check_dimensions(data.shape[1], data.shape[0] * data.shape[2])
    sfreq = options.sfreq or _number(found["sfreq"], "sfreq")
    if not sfreq or sfreq < 0:
        raise UnknownRate
    names = options.named(names or [f"ch{number}" for number in range(1, data.shape[1] + 1)])
    tmin = _number(found["tmin"], "tmin") if options.tmin is None else options.tmin
    details = {}
    for role in DETAILS.values():
        values = _texts(found[role], role) or []
        if len(values) == len(data):
            details[role] = values
        elif len(values) > 1:  # a single value describes the file, which its name does too
            raise InputError(f"There are {len(values)} {role} for {len(data)} trials.")
    info, onsets = mne.create_info(names, sfreq, "eeg"), np.full(len(data), np.nan)
    return Contents(StoredEpochs(data.astype(float), info, tmin, labels, onsets, details=details))


def _variables(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".mat":
        return _flattened(read_mat(path))
    try:
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return _flattened(archive)
        labels = path.with_name(path.stem + LABELS_ENDING)
        beside = {"y": np.load(labels, allow_pickle=False)} if labels.is_file() else {}
        return {"x": np.load(path, mmap_mode="r", allow_pickle=False), **beside}
    except ValueError as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                "The file is damaged or holds Python objects, which are not loaded as they can "
                "run code. Save plain arrays: text with np.array(names, dtype=str)."
            ) from None
        raise


def _flattened(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Variables by their names in lower case, the fields of structures included."""
    own = {name.lower(): value for name, value in variables.items() if not name.startswith("__")}
    inner = [_flattened(value) for value in own.values() if isinstance(value, Mapping)]
    plain = {name: value for name, value in own.items() if not isinstance(value, Mapping)}
    return {name: value for fields in (*inner, plain) for name, value in fields.items()}


def _is_cube(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 3 and value.dtype.kind in "fiu"


def _texts(values: Any, role: str) -> list[str] | None:
    if values is None:
        return None
    array = np.atleast_1d(np.squeeze(values))
    if array.ndim > 1 or (array.dtype.kind == "f" and np.isnan(array).any()):
        raise InputError(f"The {role} must be one list with no NaN, not of shape {array.shape}.")
    if array.dtype.kind == "f":
        return [f"{value:g}" for value in array]
    return [text.strip() for text in array.astype(str).tolist()]


def _number(value: Any, name: str) -> float:
    array = np.ravel(0.0 if value is None else value)
    if array.size != 1 or array.dtype.kind not in "fiu" or not np.isfinite(array[0]):
        raise InputError(f"{name} in the file must be one number.")
    return float(array[0])


def _axis_order(
    shape: tuple[int, ...], labels: list[str] | None, names: list[str] | None, options: FileOptions
) -> NDArray[np.intp]:
    """Where trials, channels and times are, by the numbers of labels and names."""
    if options.axes and set(options.axes) != set(_AXES):
        raise InputError(f"axes must name {listing(_AXES)} once each.")
    orders = [tuple(map(options.axes.index, _AXES))] if options.axes else permutations(range(3))
    fitting = [
        order
        for order in orders
        if (not labels or shape[order[0]] == len(labels))
        and (not names or shape[order[1]] == len(names))
    ]
    if not fitting:
        counts = f"{len(labels or ())} labels and {len(names or ())} channel names"
        raise InputError(f"An array of shape {shape} does not fit {counts}.")
    if len(fitting) > 1:
        fitting = [
            order for order in fitting if shape[order[2]] == max(shape[i] for i in order[1:])
        ]
    if not labels and not options.axes and (0, 1, 2) in fitting and shape[2] == max(shape):
        fitting = [(0, 1, 2)]  # as in MNE
    if len(fitting) != 1:
        raise InputError(
            f"The axes of an array of shape {shape} are ambiguous. Set axes, such as "
            '["channels", "times", "trials"].'
        )
    return np.array(fitting[0])
