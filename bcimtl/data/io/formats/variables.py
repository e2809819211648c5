"""The variables of a MATLAB or NumPy file, however they are nested, and the runs among them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.io.formats.options import FileOptions, NotARecording
from bcimtl.data.io.formats.traces import kind_of
from bcimtl.data.limits import check_dimensions
from bcimtl.data.names import id_text
from bcimtl.errors import InputError, listing

LABELS_ENDING = "_labels.npy"
RATE_NAMES = (
    *("sfreq", "fs", "srate", "sr", "fsample", "sampling_rate", "samplingrate", "sample_rate"),
    *("samplerate", "samplingfrequency", "sampling_frequency"),
)
CHANNEL_NAMES = ("ch_names", "channels", "channel_names", "chan_names", "channelnames", "clab")
FEWEST_SAMPLES = 64
_SIGNAL_NAMES = ("x", "data", "eeg", "signal", "signals", "samples", "cnt", "y")
_NO_SIGNAL_NAMES = ("flash", "events", "event", "feature", "features")
_RUN_WORDS = re.compile(r"train|test|run|sess|block|calib|online|offline|eval|part|pre|post|\d")


class Matrix(NamedTuple):
    """A 2-D array that may hold a continuous signal, and the variables that describe it."""

    name: str  # its place in the file, such as `s6.train` or `data.2.x`
    values: NDArray
    beside: dict[str, Any]


def read_variables(path: Path) -> dict[str, Any]:
    """A file's variables; structures are mappings, and cell arrays are lists."""
    suffix = path.suffix.lower()
    if suffix == ".mat":
        from pymatreader import read_mat  # It is slow to import.

        return read_mat(path)
    try:
        if suffix == ".npz":
            with np.load(path, allow_pickle=False) as archive:
                return dict(archive)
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


def flattened(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Variables by their names in lower case, the fields of structures included."""
    own = _in_lower_case(variables)
    inner = [flattened(value) for value in own.values() if isinstance(value, Mapping)]
    plain = {name: value for name, value in own.items() if not isinstance(value, Mapping)}
    return {name: value for fields in (*inner, plain) for name, value in fields.items()}


def first_of(variables: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The value of the first of these variables that exists, or else None."""
    return next((variables[name] for name in names if name in variables), None)


def as_texts(values: Any, role: str) -> list[str] | None:
    """A variable as a list of labels or names. Only labels, which may be numbers, may be NaN."""
    if values is None:
        return None
    array = np.atleast_1d(np.squeeze(values))
    if array.ndim > 1 or (role != "labels" and array.dtype.kind == "f" and np.isnan(array).any()):
        raise InputError(f"The {role} must be one list with no NaN, not of shape {array.shape}.")
    if array.dtype.kind == "f":
        return [id_text(value) for value in array]
    return [text.strip() for text in array.astype(str).tolist()]


def as_number(value: Any, name: str) -> float:
    """A variable as one number, which is 0 if the file lacks it."""
    array = np.ravel(0.0 if value is None else value)
    if array.size != 1 or array.dtype.kind not in "fiu" or not np.isfinite(array[0]):
        raise InputError(f"{name} in the file must be one number.")
    return float(array[0])


def find_matrices(variables: Mapping[str, Any], every: bool = False) -> list[Matrix]:
    """The matrices that are long enough to be signals, in the order of the file.

    Where a structure has a matrix with a usual name, such as `X`, its other matrices are passed
    over, unless `every` one is asked for.
    """
    return list(_matrices(variables, "", {}, every))


def _matrices(
    structure: Mapping[str, Any], place: str, outer: dict[str, Any], every: bool
) -> Iterator[Matrix]:
    own = _in_lower_case(structure)
    cells = {name: value for name, value in own.items() if isinstance(value, list) and value}
    if lengths := [len(value) for value in cells.values() if all(map(_is_matrix, value))]:
        # A structure array, or cell arrays side by side, hold one run in each position.
        by_run = {name: value for name, value in cells.items() if len(value) == lengths[0]}
        by_run = {name: value for name, value in by_run.items() if not _are_names(name, value)}
        for index in range(lengths[0]):
            run = own | {name: value[index] for name, value in by_run.items()}
            yield from _matrices(run, f"{place}{index + 1}.", outer, every)
        return
    inner = {name: value for name, value in own.items() if isinstance(value, Mapping)}
    for name, value in cells.items():
        if all(isinstance(each, Mapping) for each in value):
            inner |= {f"{name}.{number}": each for number, each in enumerate(value, 1)}
    # A structure without a signal, such as a header, describes the signals beside and below it.
    with_signals = {name: each for name, each in inner.items() if find_matrices(each, every)}
    known = outer | flattened({name: own[name] for name in own if name not in with_signals})
    names = [name for name in own if _is_matrix(own[name]) and name not in _NO_SIGNAL_NAMES]
    usual = [name for name in _SIGNAL_NAMES if name in names]
    for name in usual[:1] if usual and not every else names:
        yield Matrix(place + name, own[name], _about(name, names, known))
    for name, each in with_signals.items():
        yield from _matrices(each, f"{place}{name}.", known, every)


def _about(name: str, matrices: list[str], variables: dict[str, Any]) -> dict[str, Any]:
    """The variables of one of several matrices: `y_train` is the `y` of `X_train`."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"[a-z]+|\d+", text))

    shared = set.intersection(*map(words, matrices))
    mine = words(name) - shared
    theirs = set.union(*map(words, matrices)) - shared - mine
    plain = {key: value for key, value in variables.items() if not words(key) & theirs}
    marked = {
        "_".join(word for word in re.findall(r"[a-z]+|\d+", key) if word not in mine): value
        for key, value in plain.items()
        if words(key) & mine
    }
    return {key: value for key, value in plain.items() if not words(key) & mine} | marked


def _in_lower_case(variables: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in variables.items() if not name.startswith("__")}


def _are_names(name: str, cell: list[Any]) -> bool:
    return name in CHANNEL_NAMES and all(isinstance(each, str) for each in cell)


def _is_matrix(value: Any) -> bool:
    is_numeric = isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "fiu"
    return is_numeric and min(value.shape) > 1 and max(value.shape) >= FEWEST_SAMPLES


@dataclass(frozen=True, eq=False)
class RunMatrix:
    """One matrix, with time along its rows."""

    name: str
    rows: NDArray  # (n_rows, n_samples)
    vectors: dict[str, NDArray]  # the variables with a value for each sample
    beside: dict[str, Any]

    def trace(self, name: str) -> NDArray:
        """A vector by its name, or a row by its number from 1; missing values are 0."""
        trace = self.rows[int(name) - 1] if name.isdecimal() else self.vectors.get(name)
        return np.zeros(self.rows.shape[1]) if trace is None else np.nan_to_num(trace.astype(float))


def find_runs(variables: Mapping[str, Any], options: FileOptions) -> list[RunMatrix]:
    """The runs that the settings choose, or else all matrices, if they can be runs."""
    matrices = find_matrices(variables, every=bool(options.variables))
    if not matrices:
        raise NotARecording(
            "Expected epochs as one 3-D array, X, or a matrix of samples; the file has "
            f"{listing(flattened(variables))}."
        )
    # The parts that all names share, such as a structure called after the subject, say nothing.
    paths = [matrix.name.split(".") for matrix in matrices]
    shared = set.intersection(*map(set, paths))
    names = [".".join(part for part in path if part not in shared) or path[-1] for path in paths]
    runs = [_run(name, matrix, options) for name, matrix in zip(names, matrices, strict=True)]
    if options.variables:
        wanted = [set(name.lower().split(".")) for name in options.variables]
        for name, parts in zip(options.variables, wanted, strict=True):
            if not any(parts <= set(path) for path in paths):
                raise InputError(f"variables: there is no {name!r}; the file has {listing(names)}.")
        runs = [r for r, path in zip(runs, paths, strict=True) if any(w <= {*path} for w in wanted)]
    for one, other in combinations(runs, 2):
        # A raw and a filtered copy of one run would put each trial into training and test.
        are_runs = options.variables or all(_RUN_WORDS.search(run.name) for run in (one, other))
        if len(one.rows) != len(other.rows) or (
            one.rows.shape == other.rows.shape and not are_runs
        ):
            is_timed = options.sfreq or first_of(one.beside, RATE_NAMES) is not None
            has_clock = "clock" in (kind_of(run.rows[0]) for run in (one, other))
            raise (InputError if is_timed or has_clock else NotARecording)(
                f"The matrices {one.name} and {other.name} may not be runs of one recording. Set "
                f'variables to those that are, such as ["{one.name}"].'
            )
    return runs


def _run(name: str, matrix: Matrix, options: FileOptions) -> RunMatrix:
    values = matrix.values
    if options.axes and sorted(options.axes) != ["channels", "times"]:
        raise InputError(f'{name} is continuous, so axes must name "channels" and "times".')
    if not options.axes and max(values.shape) < 2 * min(values.shape):
        raise NotARecording(
            f"The axes of {name}, of shape {values.shape}, are ambiguous. If it is a recording, "
            'set axes, such as ["channels", "times"].'
        )
    times_first = options.axes[0] == "times" if options.axes else len(values) > values.shape[1]
    rows = values.T if times_first else values
    check_dimensions(*rows.shape)
    arrays = {key: v for key, v in matrix.beside.items() if isinstance(v, np.ndarray)}
    vectors = {
        key: array.ravel()
        for key, array in arrays.items()
        if array.dtype.kind in "fiub" and array.size == rows.shape[1] == max(array.shape, default=0)
    }
    # BNCI lists each flash as its sample from 1, duration, stimulus, and 2 for a target or else 1.
    listed = arrays.get("flash", np.empty(0))
    if listed.shape[1:] == (4,) and "y_stim" not in vectors:
        at = samples_within(listed[:, 0] - 1, rows.shape[1], "flash")
        for key, column in ("y_stim", 2), ("y", 3):
            vectors[key] = np.zeros(rows.shape[1])
            vectors[key][at] = listed[:, column]
    return RunMatrix(name, rows, vectors, matrix.beside)


def samples_within(samples: NDArray, n_samples: int, name: str) -> NDArray[np.intp]:
    """The samples of listed events as indices, which must lie within the run."""
    if not ((samples == np.round(samples)) & (samples >= 0) & (samples < n_samples)).all():
        raise InputError(f"The events of {name} are not all among its {n_samples} samples.")
    return samples.astype(np.intp)
