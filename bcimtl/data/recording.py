"""What a file holds, and what its trials are called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import mne
import pandas as pd
from numpy.typing import NDArray

from bcimtl.data.tables import Table

LINE = "line"
"""The key, among an annotation's extras, of its row in the events table."""


@dataclass(frozen=True, eq=False)
class StoredEpochs:
    """Epochs that were cut before they were saved."""

    data: NDArray  # (n_trials, n_channels, n_times)
    info: mne.Info
    tmin: float
    events: Sequence[str] | None  # each epoch's event, if the file says
    onsets: NDArray  # (n_trials,) the events' times in the original recording, NaN if unknown
    reach: float = 0.0  # seconds that the filters applied so far look to each side
    details: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for `trial_table`
    metadata: pd.DataFrame | None = None  # a row for each epoch


class Contents(NamedTuple):
    """A loaded recording, and what was noticed or changed while reading it."""

    signal: mne.io.BaseRaw | StoredEpochs
    notes: tuple[str, ...] = ()
    unit_factor: float = 1.0  # what implausible amplitudes were multiplied by
    event_table: Table | None = None  # if the annotations came from one
    event_file: str | None = None  # that table's name


@dataclass(frozen=True)
class Recording:
    """A recording that is read on demand."""

    read: Callable[[], Contents]
    name: str
    # Event -> class; or the class of the whole recording; or None, to keep stored epochs' events.
    labels: Mapping[str, str] | str | None
    run: str = "1"
    session: str = "1"
    fields: Mapping[str, str] = field(default_factory=dict)  # more that event maps can go by
    delay: float = 0.0  # seconds from each annotation to time zero
    path: Path | None = None  # if it is read from a file

    @property
    def all_fields(self) -> dict[str, str]:
        """What the conditions of an event map are compared with."""
        return {"run": self.run, "session": self.session, **self.fields}


def samples_of(signal: mne.io.BaseRaw | StoredEpochs) -> NDArray:
    """All samples (n_channels, n_samples), stored epochs end to end. Do not write to them."""
    if isinstance(signal, StoredEpochs):
        return signal.data.swapaxes(0, 1).reshape(signal.data.shape[1], -1)
    # `get_data` would copy the whole recording.
    return signal._data if signal.preload else signal.get_data()


def in_memory(raw: mne.io.BaseRaw) -> Callable[[], Contents]:
    """The `read` of a recording that is at hand, and whose events are all annotations."""
    return lambda: Contents(raw)
