"""Cutting epochs from a continuous signal, or trimming stored ones."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Self

import mne
import numpy as np
from numpy.typing import NDArray

from bcimtl.data.events import event_names, is_bad, is_pause, need_events
from bcimtl.data.limits import check_epochs
from bcimtl.data.preprocessing.epoching import Epoching
from bcimtl.data.preprocessing.filtering import Filtering
from bcimtl.data.recording import StoredEpochs
from bcimtl.data.trials import DETAILS, SPELLER_COLUMNS
from bcimtl.errors import InputError, listing

Labels = Mapping[str, str] | str | None

# These pauses join two stretches. The duration of EEGLAB's is that of what was already removed.
_JOIN = re.compile(r"boundary$|new segment", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Cut:
    """Epochs, and a count by cause of the trials that were left out."""

    data: NDArray  # (n_trials, n_channels, n_times)
    tmin: float
    labels: NDArray  # (n_trials,)
    onsets: NDArray  # (n_trials,) seconds, NaN if unknown
    reach: float
    events: NDArray  # (n_trials,) the index of each one's annotation or stored epoch, or -1
    details: Mapping[str, NDArray] = field(default_factory=dict)  # keywords of `trial_table`
    dropped: Mapping[str, int] = field(default_factory=dict)

    def without(self, unwanted: NDArray[np.bool_], cause: str) -> Self:
        """The other epochs."""
        if not unwanted.any():
            return self
        return replace(
            self,
            data=self.data[~unwanted],
            labels=self.labels[~unwanted],
            onsets=self.onsets[~unwanted],
            events=self.events[~unwanted],
            details={name: values[~unwanted] for name, values in self.details.items()},
            dropped=Counter(self.dropped) + Counter({cause: int(unwanted.sum())}),
        )


def cut_continuous(
    raw: mne.io.BaseRaw,
    samples: NDArray,
    labels: Labels,
    epoching: Epoching,
    filtering: Filtering,
    delay: float,
    n_held: int = 0,
) -> Cut:
    """Epochs of samples (n_channels, n_times) of `raw`; each unbroken stretch is filtered alone.

    `n_held` counts the values of the subject's epochs that are in memory already.
    """
    recorded, sfreq = filtering.recorded, filtering.sfreq
    names = event_names(raw.annotations, labels if isinstance(labels, Mapping) else ())
    starts = raw.annotations.onset - raw.first_time
    spans = np.column_stack([starts, starts + np.nan_to_num(raw.annotations.duration)])
    pauses = _pauses(list(raw.annotations.description), spans, recorded)
    stretches = _stretches(samples.shape[1], pauses, recorded, epoching)
    if isinstance(labels, str):
        first, last = 0, _samples_in_length(epoching, raw.duration, sfreq) - 1
        times = _back_to_back(stretches / recorded, last + 1, sfreq)
        classes, events = np.full(len(times), labels), np.full(len(times), -1)
        details, markers, window = {}, times, f"length = {epoching.length:g} s"
    else:
        if epoching.tmax is None:
            raise InputError("Labels come from events, so set tmin and tmax, and not length.")
        first, last = round(epoching.tmin * sfreq), round(epoching.tmax * sfreq)
        mapped, classes = _mapped_events(names, starts, labels, recorded)
        events = np.flatnonzero(mapped)
        markers, details = starts[mapped], _trial_details(raw.annotations.extras, mapped)
        times, window = markers + delay, f"tmin = {epoching.tmin:g} s to tmax = {epoching.tmax:g} s"

    # An unknown time passed at a join, so a marker on one side cannot time an epoch on the other.
    joins = pauses[pauses[:, 0] == pauses[:, 1], 0]
    sides = np.searchsorted(joins, np.round(markers * recorded), "right")
    stretch_of, origins = np.full(len(times), -1), np.zeros(len(times), dtype=int)
    for index, (start, stop) in enumerate(stretches):
        within = np.round((times - start / recorded) * sfreq).astype(int)
        inside = (within + first >= 0) & (within + last < round((stop - start) * sfreq / recorded))
        inside &= sides == np.searchsorted(joins, start, "right")
        stretch_of[inside], origins[inside] = index, within[inside]
    kept = stretch_of >= 0
    stretch_of, origins = stretch_of[kept], origins[kept]

    shape = len(origins), len(samples), last - first + 1
    check_epochs(shape, f"With {window}, the epochs of {len(times):,} trials", n_held)
    data = np.empty(shape)
    for index in np.unique(stretch_of):
        stretch = filtering.apply(samples[:, slice(*stretches[index])])
        for trial in np.flatnonzero(stretch_of == index):
            data[trial] = stretch[:, origins[trial] + first : origins[trial] + last + 1]
    onsets = stretches[stretch_of, 0] / recorded + origins / sfreq
    details = {name: values[kept] for name, values in details.items()}
    dropped = +Counter({"outside the recording or across a pause": int(np.sum(~kept))})
    cut = Cut(
        data, first / sfreq, classes[kept], onsets, filtering.reach, events[kept], details, dropped
    )
    bad = spans[[is_bad(name) and not is_pause(name) for name in raw.annotations.description]]
    begin, end = onsets + first / sfreq, onsets + (last + 1) / sfreq
    n_met = np.searchsorted(np.sort(bad[:, 0]), end)
    n_met -= np.searchsorted(np.sort(bad[:, 1]), begin, "right")
    return cut.without(n_met > 0, "annotated as bad")


def clean_stretches(raw: mne.io.BaseRaw) -> NDArray:
    """The starts and stops (n_stretches, 2), in samples, between pauses and bad annotations."""
    names, sfreq = list(raw.annotations.description), raw.info["sfreq"]
    starts = raw.annotations.onset - raw.first_time
    spans = np.column_stack([starts, starts + np.nan_to_num(raw.annotations.duration)])
    bad = np.round(spans[[is_bad(name) and not is_pause(name) for name in names]] * sfreq)
    breaks = np.vstack([_pauses(names, spans, sfreq), bad.astype(int)])
    return _stretches(raw.n_times, breaks[np.argsort(breaks[:, 0])], sfreq, None)


def trim_stored(
    stored: StoredEpochs,
    data: NDArray,
    labels: Labels,
    epoching: Epoching,
    filtering: Filtering,
    delay: float,
) -> Cut:
    """Stored epochs' data (n_trials, n_channels, n_times), each filtered alone and trimmed."""
    if epoching.length or epoching.crop:
        raise InputError("The file holds epochs, so length and crop do not apply; use tmax.")
    classes = _stored_classes(stored, labels)
    data, sfreq, tmin = filtering.apply(data), filtering.sfreq, stored.tmin - delay
    # What lies outside the trimmed epoch has reached it through the filters.
    reach = stored.reach + filtering.reach
    first = round((epoching.tmin - tmin) * sfreq) if "tmin" in epoching.model_fields_set else 0
    last = data.shape[2] - 1
    if epoching.tmax is not None:
        first, last = (round((time - tmin) * sfreq) for time in (epoching.tmin, epoching.tmax))
    if not 0 <= first < last < data.shape[2]:
        raise InputError(
            f"tmin and tmax must lie within the stored epochs, {tmin:g} to "
            f"{tmin + (data.shape[2] - 1) / sfreq:g} s."
        )
    details = {name: np.array(values, dtype=object) for name, values in stored.details.items()}
    data, events = data[..., first : last + 1], np.arange(len(data))
    cut = Cut(data, tmin + first / sfreq, classes, stored.onsets + delay, reach, events, details)
    return cut.without(classes == "", "of other events")


def _stored_classes(stored: StoredEpochs, labels: Labels) -> NDArray:
    if isinstance(labels, str):
        return np.full(len(stored.data), labels)
    if stored.events is None:
        raise InputError("The file holds no labels. Save them as y, or put {label} in the pattern.")
    if labels is None:
        return np.array(stored.events)
    matches = need_events(stored.events, labels)
    return np.array([labels[matches[e]] if e in matches else "" for e in stored.events])


def _pauses(names: Sequence[str], spans: NDArray, sfreq: float) -> NDArray:
    """The starts and stops (n_pauses, 2), in samples, of the annotations that are pauses."""
    rows = [row for row, name in enumerate(names) if is_pause(name)]
    # EEGLAB puts a boundary halfway between two samples, and the later one follows the pause.
    pauses = np.round(spans[rows] * sfreq + 0.25).astype(int)
    for pause, row in zip(pauses, rows, strict=True):
        if _JOIN.match(names[row].rpartition("Comment/")[2]):
            pause[1] = pause[0]
    return pauses


def _stretches(n_times: int, pauses: NDArray, sfreq: float, epoching: Epoching | None) -> NDArray:
    """The starts and stops (n_stretches, 2), in samples, of what lies between the pauses."""
    start, stop = 0, n_times
    if epoching and epoching.crop:
        start, last = (round(time * sfreq) for time in epoching.crop)
        if start >= n_times - 1:
            end = (n_times - 1) / sfreq
            raise InputError(f"crop starts at {epoching.crop[0]:g} s, after the end at {end:g} s.")
        stop = min(last + 1, n_times)
    stretches = []
    for begin, end in [*pauses, (stop, stop)]:
        if start < min(begin, stop):
            stretches.append((start, min(begin, stop)))
        start = max(start, end)
    return np.array(stretches, dtype=int).reshape(-1, 2)


def _samples_in_length(epoching: Epoching, duration: float, sfreq: float) -> int:
    if epoching.length is None:
        raise InputError("The whole recording has one label, so set length instead of tmax.")
    if not 2 <= round(epoching.length * sfreq) <= round(duration * sfreq):
        raise InputError(
            f"length must be from two samples to the recording's {duration:g} s, "
            f"not {epoching.length:g} s."
        )
    return round(epoching.length * sfreq)


def _back_to_back(stretches: NDArray, n_samples: int, sfreq: float) -> NDArray:
    times = [
        start + np.arange(round((stop - start) * sfreq) // n_samples) * n_samples / sfreq
        for start, stop in stretches
    ]
    return np.concatenate([[], *times])


def _mapped_events(
    names: Sequence[str], starts: NDArray, labels: Mapping[str, str] | None, sfreq: float
) -> tuple[list[bool], NDArray]:
    """Which events are mapped, and the classes of those."""
    if labels is None:
        found = f"its events are {listing(sorted(set(names)))}" if names else "it has no events"
        raise InputError(
            "Take the classes either from annotations, by setting events, or from the file name, "
            f"by putting {{label}} in the pattern; {found}."
        )
    matches = need_events(names, labels)
    mapped = [name in matches for name in names]
    times, classes = starts[mapped], np.array([labels[matches[n]] for n in compress(names, mapped)])
    if (repeated := np.diff(np.round(times * sfreq)) == 0).any():
        raise InputError(f"Two events fall on the same sample, at {times[repeated.argmax()]:g} s.")
    return mapped, classes


def _trial_details(extras: Sequence[Mapping[str, Any]], mapped: list[bool]) -> dict[str, NDArray]:
    """The mapped events' runs, and a speller's selections and stimuli, where they have them."""
    own = list(compress(extras, mapped))
    names = ["run"] if all("run" in each for each in own) else []
    if any(each.keys() >= set(SPELLER_COLUMNS) for each in own):
        names += SPELLER_COLUMNS
    return {
        DETAILS[name]: np.array([each.get(name) for each in own], dtype=object) for name in names
    }
