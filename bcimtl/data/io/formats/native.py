"""The formats that MNE reads, with damaged files refused."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import mne
import numpy as np

from bcimtl.data.io.formats import brainvision, edf, eeglab
from bcimtl.data.io.formats.building import PAUSE, unrecorded_notes
from bcimtl.data.io.mne_epochs import as_stored
from bcimtl.data.limits import check_dimensions, check_file
from bcimtl.data.recording import Contents, StoredEpochs
from bcimtl.errors import InputError

# MNE reads what is left of a short EDF, BDF or FIF file, and only warns.
_SIGNS_OF_TRUNCATION = ("does not match the file size", "Invalid tag with only")
# Warnings about what is dealt with here or does not bear on the trials.
_HARMLESS = (
    r"(?s).*(naming conventions|'boundary' events|coordinate information|MISC channel|montage"
    r"|[Ff]iducial|head radius|multiple events|expanding outside)"
)

_GDF_NEW_SEGMENT = "32766"  # event 0x7FFE: the start of a new segment, after a break

Loaded = TypeVar("Loaded")


def read_native(path: Path) -> Contents:
    """A continuous recording or stored epochs, and whatever else MNE had to say of the file."""
    check_file(path)
    if path.suffix.lower() in (".edf", ".bdf"):
        (raw, n_unrecorded), notes = through_mne(lambda: edf.read_edf(path))
        return Contents(raw, (*notes, *unrecorded_notes(path, n_unrecorded)))
    return Contents(*through_mne(lambda: _read(path)))


def through_mne(read: Callable[[], Loaded]) -> tuple[Loaded, tuple[str, ...]]:
    """What a reader returns, with its warnings as notes and its failures as input errors."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RuntimeWarning)
        warnings.filterwarnings("ignore", message=_HARMLESS)
        try:
            loaded = read()
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"A companion file is missing: {error}") from error
        except Exception as error:  # each format's reader fails in its own way
            cause = " ".join(str(error).split()) or type(error).__name__
            raise InputError(
                f"The file may be truncated or in another format. Its reader says: {cause}"
            ) from error
    remarks = [" ".join(str(warning.message).split()) for warning in caught]
    if any(sign in remark for remark in remarks for sign in _SIGNS_OF_TRUNCATION):
        raise InputError("The file is truncated: its size is not what its header states.")
    return loaded, tuple(f"MNE, reading the files: {remark}" for remark in remarks)


def _read(path: Path) -> mne.io.BaseRaw | StoredEpochs:
    suffix = path.suffix.lower()
    if suffix == ".vhdr":
        return _loaded(brainvision.open_triplet(path))
    try:
        # `read_raw` imports the reader of every format.
        read = mne.io.read_raw_fif if suffix == ".fif" else mne.io.read_raw
        raw = read(path, verbose="warning")
    except (TypeError, ValueError) as error:
        # A file's name need not say that it holds epochs.
        if suffix == ".set" and "read_epochs_eeglab" in str(error):
            stored = as_stored(mne.read_epochs_eeglab(path, verbose="warning"))
            events, onsets = eeglab.time_locking_events(path)
            return replace(stored, events=events, onsets=onsets)
        if "No raw data" in str(error):
            return as_stored(_loaded(mne.read_epochs(path, False, False, verbose="warning")))
        raise
    if suffix == ".gdf":
        resumed = raw.annotations.onset[raw.annotations.description == _GDF_NEW_SEGMENT]
        raw.annotations.append(resumed, np.zeros(len(resumed)), [PAUSE] * len(resumed))
    return _loaded(raw)


def _loaded(signal: Any) -> Any:
    if isinstance(signal, mne.BaseEpochs):
        check_dimensions(signal.info["nchan"], len(signal.events) * len(signal.times))
        return signal
    check_dimensions(signal.info["nchan"], signal.n_times)
    with np.errstate(all="ignore"):
        return signal.load_data(verbose="warning")
