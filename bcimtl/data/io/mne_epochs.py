"""Trials from a user's `mne.Epochs`, and a check that their event codes mean the same in all."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.channels import pick_channels, unused_artefact_channels
from bcimtl.data.positions import montage_of
from bcimtl.data.preprocessing.epoching import filter_reach
from bcimtl.data.preprocessing.projectors import projected, projection_notes
from bcimtl.data.preprocessing.targets import column_targets
from bcimtl.data.recording import Contents, StoredEpochs
from bcimtl.data.trials import DETAILS, SPELLER_COLUMNS, Signals, Trials, trial_table
from bcimtl.errors import InputError

Meaning = tuple[str, int, Any]
"""An event's name and code, and the label that its trials were given."""


def signals_of(epochs: mne.BaseEpochs, channels: Sequence[str] | None = None) -> Signals:
    """The given channels of `epochs`, or else their good EEG channels."""
    picks, ch_names = pick_channels(epochs.info, channels)
    data = (
        epochs.get_data(picks, verbose="error")
        if _is_projected(epochs)
        else _data(epochs)[:, picks]
    )
    positions = montage_of(epochs.info, picks, ch_names)
    return Signals(data, epochs.info["sfreq"], ch_names, epochs.tmin, positions=positions)


def trials_of(
    epochs: mne.BaseEpochs,
    name: str,
    channels: Sequence[str] | None,
    reach: float | None,
    target: str | None = None,
) -> Trials:
    """Trials labelled by event name, or by the numbers in the metadata's column `target`.

    `name` is their recording and, by default, their run.
    """
    if not epochs.preload:
        epochs = epochs.copy().drop_bad(verbose="error")
    signals, stored = signals_of(epochs, channels), as_stored(epochs)
    reach = stored.reach if reach is None else reach
    details: dict[str, Any] = {"runs": name, **stored.details}
    table = trial_table(
        len(epochs),
        stored.events or [],
        recordings=name,
        start=stored.onsets + epochs.tmin - reach,
        stop=stored.onsets + epochs.tmax + reach,
        **details,
    )
    if target is not None:
        table["label"] = column_targets(Contents(stored), target, np.arange(len(table)))
    unused = unused_artefact_channels(epochs.info, epochs.ch_names, signals.ch_names)
    unused = {name: i for name, i in unused.items() if np.isfinite(stored.data[:, i]).all()}
    extra = None
    if unused:
        extra = replace(signals, data=stored.data[:, list(unused.values())], ch_names=list(unused))
    described = signals.sfreq, signals.ch_names, signals.tmin, table
    notes = tuple(projection_notes(epochs.info))
    return Trials(signals.data, *described, notes, extra=extra, positions=signals.positions)


def as_stored(epochs: mne.BaseEpochs) -> StoredEpochs:
    """The epochs with their events' names and times, and the reach of MNE's default filter."""
    data = _data(epochs)
    high, low, sfreq = (epochs.info[key] for key in ("highpass", "lowpass", "sfreq"))
    reach = filter_reach(sfreq, high or None, low if low < sfreq / 2 else None)
    # Events keep counting samples at the recording's rate after epochs are resampled.
    onsets = epochs.events[:, 0] / epochs._raw_sfreq
    if np.array_equal(epochs.events[:, 0], epochs.selection):
        onsets[:] = np.nan  # an EpochsArray without events only numbers its trials
    names = {code: event for event, code in epochs.event_id.items()}
    events = [names[code] for code in epochs.events[:, 2]]
    metadata = {} if epochs.metadata is None else epochs.metadata
    unwanted = () if all(name in metadata for name in SPELLER_COLUMNS) else SPELLER_COLUMNS
    columns = [name for name in DETAILS if name in metadata and name not in unwanted]
    details = {DETAILS[name]: metadata[name].tolist() for name in columns}
    return StoredEpochs(
        data, epochs.info, epochs.tmin, events, onsets, reach, details, epochs.metadata
    )


def _is_projected(epochs: mne.BaseEpochs) -> bool:
    return all(projector["active"] for projector in epochs.info["projs"])


def _data(epochs: mne.BaseEpochs) -> NDArray:
    """The data of all channels, after any projectors that are still to be applied."""
    data = epochs.get_data(copy=False, verbose="error")
    return data if _is_projected(epochs) else projected(data, epochs.info)


def meanings_of(epochs: mne.BaseEpochs, labels: ArrayLike) -> list[Meaning]:
    """Each named event with its label; nothing unless the events decide the labels."""
    table = pd.DataFrame({"code": epochs.events[:, 2], "label": labels}).dropna().drop_duplicates()
    if table["code"].duplicated().any():
        return []
    label_of = dict(zip(table["code"].tolist(), table["label"].tolist(), strict=True))
    # MNE names an event by its code if it was given no name, which tells nothing.
    return [
        (name, int(code), label_of[code])
        for name, code in epochs.event_id.items()
        if code in label_of and name != str(code)
    ]


def check_meanings(meanings: Iterable[Meaning]) -> list[Meaning]:
    """Refuse labels that go by the codes where the codes' names disagree.

    Labels that do not follow the codes were mapped by the user, and are taken as they are.
    """
    distinct = list(dict.fromkeys(meanings))
    if len({(code, label) for _, code, label in distinct}) > len({each[1] for each in distinct}):
        return distinct
    for (name, code, label), (other, other_code, other_label) in product(distinct, repeat=2):
        same_name = name.casefold() == other.casefold()
        if same_name and label != other_label:
            found = f"{name!r} is {code} in some epochs and {other_code} in others"
        elif not same_name and label == code == other_code:
            found = f"{code} is {name!r} in some epochs and {other!r} in others"
        else:
            continue
        raise InputError(
            f"The labels follow the event codes, but the epochs' event_id disagree: {found}. "
            "Label each trial by its event's name instead, for example with "
            "pd.Series(epochs.events[:, 2]).map({v: k for k, v in epochs.event_id.items()})."
        )
    return distinct
