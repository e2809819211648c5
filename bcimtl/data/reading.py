"""Reading one recording through MNE, with damaged files refused."""

import warnings
from pathlib import Path

import mne

from bcimtl.errors import InputError

# MNE reads what is left of a short EDF, BDF or FIF file, and only warns.
_SIGNS_OF_TRUNCATION = ("does not match the file size", "Invalid tag with only")


def read_recording(path: Path) -> tuple[mne.io.BaseRaw, tuple[str, ...]]:
    """The loaded recording, and whatever else MNE had to say about the file."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RuntimeWarning)
        warnings.filterwarnings("ignore", message=".*naming conventions")
        try:
            raw = mne.io.read_raw(path, preload=True, verbose="warning")
        except Exception as error:  # each format's reader fails in its own way
            raise InputError(
                f"Cannot read {path}; it may be truncated or in another format. "
                f"MNE says: {error or type(error).__name__}"
            ) from error
    remarks = [str(warning.message) for warning in caught]
    if any(sign in remark for remark in remarks for sign in _SIGNS_OF_TRUNCATION):
        raise InputError(f"{path} is truncated: its size is not what its header states.")
    return raw, tuple(f"MNE, reading the files: {remark}" for remark in remarks)
