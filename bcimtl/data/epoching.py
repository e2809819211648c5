"""From continuous recordings to trials. Each recording is filtered on its own."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import mne
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from bcimtl.data.channels import pick_channels
from bcimtl.data.trials import Trials, join_trials, trial_table
from bcimtl.errors import InputError, listing, suggest
from bcimtl.settings import Names, Settings

_RESAMPLING_REACH = 11  # samples at the lower rate: SciPy's polyphase filter takes 10 each way


class Epoching(Settings):
    """How recordings become trials. Times are in seconds and frequencies in Hz.

    Give `tmin` and `tmax` (both included, as in MNE) for trials around events, or `length` for
    back-to-back trials of a recording that holds one class.
    """

    channels: Names | None = Field(default=None, min_length=1)  # default: the good EEG channels
    l_freq: PositiveFloat | None = None  # passband edges of MNE's default zero-phase FIR
    h_freq: PositiveFloat | None = None
    sfreq: PositiveFloat | None = None  # resample to this rate
    tmin: float = 0.0
    tmax: float | None = None
    length: PositiveFloat | None = None
    crop: tuple[NonNegativeFloat, PositiveFloat] | None = None  # the part of each recording to use

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.tmax is None) == (self.length is None) or (self.length and self.tmin):
            raise InputError(
                "Set either tmin and tmax, for trials around events, or length, for recordings "
                "that hold one class each."
            )
        if self.tmax is not None and self.tmax <= self.tmin:
            raise InputError(f"tmax ({self.tmax:g}) must be after tmin ({self.tmin:g}).")
        if self.l_freq and self.h_freq and self.h_freq <= self.l_freq:
            raise InputError(f"h_freq ({self.h_freq:g}) must be above l_freq ({self.l_freq:g}).")
        if self.crop and self.crop[1] <= self.crop[0]:
            raise InputError(f"crop must end after it starts, unlike {list(self.crop)}.")
        return self


@dataclass(frozen=True)
class Recording:
    """A continuous recording, and what its trials are called."""

    raw: mne.io.BaseRaw
    name: str
    labels: Mapping[str, str] | str  # annotation -> class, or the class of the whole recording
    run: str = "1"
    session: str = "1"
    notes: tuple[str, ...] = ()


def epoch_subject(recordings: Iterable[Recording], epoching: Epoching) -> Trials:
    """The trials of one subject's recordings, which are left unchanged."""
    parts = []
    wanted: dict[str, str] = {}
    present: set[str] = set()
    for recording in recordings:
        try:
            parts.append(_epoch(recording, epoching))
        except InputError as error:
            raise InputError(f"{recording.name}: {error}") from None
        if not isinstance(recording.labels, str):
            wanted |= recording.labels
            present.update(recording.raw.annotations.description)
    if not parts:
        raise InputError("There are no recordings.")
    for event in wanted:
        if event not in present:
            raise InputError(f"No recording has event {event!r}. {suggest(event, sorted(present))}")
    return join_trials(parts)


def filter_reach(sfreq: float, l_freq: float | None, h_freq: float | None) -> float:
    """How far MNE's default FIR filter looks to each side, in seconds."""
    taps = mne.filter.create_filter(None, sfreq, l_freq, h_freq, verbose="error")
    return len(taps) // 2 / sfreq


def _epoch(recording: Recording, epoching: Epoching) -> Trials:
    picks, ch_names = pick_channels(recording.raw.info, epoching.channels)
    raw, reach = _preprocess(recording.raw, picks, epoching)
    sfreq = raw.info["sfreq"]
    events, classes, tmax = _find_trials(raw, recording.labels, epoching)
    epochs = mne.Epochs(
        raw,
        events,
        tmin=epoching.tmin,
        tmax=tmax,
        baseline=None,
        proj=False,
        preload=True,
        verbose="error",
    )
    if not len(epochs):
        raise InputError("Every trial runs past the recording or meets a bad annotation.")

    notes = list(recording.notes)
    if epoching.channels is None and len(picks) < len(recording.raw.ch_names):
        others = [name for name in recording.raw.ch_names if name not in raw.ch_names]
        notes.append(f"Left out as bad or not EEG: {listing(others)}.")
    if sfreq != recording.raw.info["sfreq"]:
        notes.append(f"Resampled from {recording.raw.info['sfreq']:g} to {sfreq:g} Hz.")
    if dropped := len(events) - len(epochs):
        notes.append(
            f"{recording.name}: {dropped} of {len(events)} trials were left out, as they run "
            "past the recording or meet a bad annotation."
        )
    onsets = epochs.events[:, 0] / sfreq
    table = trial_table(
        len(epochs),
        np.array(classes)[epochs.events[:, 2]],
        runs=recording.run,
        sessions=recording.session,
        recordings=recording.name,
        start=onsets + epochs.tmin - reach,
        stop=onsets + epochs.tmax + reach,
    )
    return Trials(epochs.get_data(copy=False), sfreq, ch_names, epochs.tmin, table, tuple(notes))


def _preprocess(
    raw: mne.io.BaseRaw, picks: list[int], epoching: Epoching
) -> tuple[mne.io.BaseRaw, float]:
    """A cropped, resampled and filtered copy, and how far (s) a sample's influence has spread."""
    raw = raw.copy().pick(picks)
    if epoching.crop:
        start, stop = epoching.crop
        if start >= raw.times[-1]:
            raise InputError(f"crop starts at {start:g} s, after the end at {raw.times[-1]:g} s.")
        raw.crop(start, min(stop, raw.times[-1]), verbose="error")
    finite = np.isfinite(raw.load_data(verbose="error").get_data())
    if not finite.all():
        channel, sample = np.argwhere(~finite)[0]
        raise InputError(
            f"Channel {raw.ch_names[channel]!r} has NaN or infinite values, first at "
            f"{raw.times[sample]:g} s."
        )
    sfreq = epoching.sfreq or raw.info["sfreq"]
    lower_rate = min(sfreq, raw.info["sfreq"])
    reach = 0.0
    if sfreq != raw.info["sfreq"]:
        # The default, by FFT, would spread every sample over the whole recording.
        raw.resample(sfreq, method="polyphase", verbose="error")
        reach += _RESAMPLING_REACH / lower_rate
    if highest := epoching.h_freq or epoching.l_freq:
        if highest >= lower_rate / 2:
            raise InputError(
                f"A filter edge at {highest:g} Hz needs a sampling rate above {2 * highest:g} Hz, "
                f"not {lower_rate:g}."
            )
        raw.filter(epoching.l_freq, epoching.h_freq, picks="all", verbose="error")
        reach += filter_reach(sfreq, epoching.l_freq, epoching.h_freq)
    return raw, reach


def _find_trials(
    raw: mne.io.BaseRaw, labels: Mapping[str, str] | str, epoching: Epoching
) -> tuple[NDArray, list[str], float]:
    """MNE events whose codes index the returned class names, and the epochs' last time."""
    if isinstance(labels, str):
        if epoching.length is None:
            raise InputError("The whole recording has one label, so set length instead of tmax.")
        n_samples = round(epoching.length * raw.info["sfreq"])
        if not 2 <= n_samples <= raw.n_times:
            raise InputError(
                f"length must be from two samples to the recording's {raw.duration:g} s, "
                f"not {epoching.length:g} s."
            )
        starts = raw.first_samp + n_samples * np.arange(raw.n_times // n_samples)
        return np.outer(starts, [1, 0, 0]), [labels], (n_samples - 1) / raw.info["sfreq"]

    if epoching.tmax is None:
        raise InputError("Labels come from events, so set tmin and tmax instead of length.")
    present = sorted(set(raw.annotations.description))
    if not any(event in present for event in labels):
        found = f"it has {listing(present)}" if present else "it has no annotations"
        raise InputError(f"None of the events {listing(labels)} occurs; {found}.")
    codes = {event: code for code, event in enumerate(labels)}
    events, _ = mne.events_from_annotations(raw, codes, regexp=None, verbose="error")
    if (repeated := np.diff(events[:, 0]) == 0).any():
        time = (events[repeated.argmax(), 0] - raw.first_samp) / raw.info["sfreq"]
        raise InputError(f"Two events fall on the same sample, at {time:g} s.")
    return events, list(labels.values()), epoching.tmax
