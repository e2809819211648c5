"""What MNE does not pass on from EEGLAB's epoched files."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.names import as_text


def time_locking_events(path: Path) -> tuple[list[str] | None, NDArray[np.float64]]:
    """The event at each epoch's time zero, and its time (s) in the recording, NaN if unknown.

    MNE joins the names of all events within an epoch, and places the epochs end to end, which
    would hide that they overlapped.
    """
    from pymatreader import read_mat  # It is slow to import.

    fields = read_mat(path)
    fields = fields.get("EEG", fields)
    n_trials, n_times, sfreq = int(fields["trials"]), int(fields["pnts"]), float(fields["srate"])
    onsets = np.full(n_trials, np.nan)
    if not isinstance(fields.get("event"), dict):
        return None, onsets
    names = [name for name in ("type", "latency", "epoch", "urevent") if name in fields["event"]]
    events = pd.DataFrame({name: list(fields["event"][name]) for name in names})
    zero = (events["epoch"] - 1) * n_times + 1 - fields["xmin"] * sfreq
    locking = events.loc[(events["latency"] - zero).abs().groupby(events["epoch"]).idxmin()]
    if len(locking) < n_trials:
        return None, onsets
    if "urevent" in locking and isinstance(fields.get("urevent"), dict):
        original = np.asarray(fields["urevent"]["latency"], dtype=float)
        numbers = [int(number) if np.size(number) == 1 else 0 for number in locking["urevent"]]
        if min(numbers) >= 1 and max(numbers) <= len(original):
            onsets = (original[np.array(numbers) - 1] - 1) / sfreq
    return list(map(as_text, locking["type"])), onsets
