"""From one subject's recordings to their trials."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import mne
import numpy as np
from numpy.typing import NDArray

from bcimtl.data.channels import channel_key, mirrored, unused_artefact_channels
from bcimtl.data.duplicates import Fingerprint
from bcimtl.data.events import (
    EventMap,
    OtherEvents,
    check_names,
    choose_map,
    event_names,
    match_events,
    need_events,
)
from bcimtl.data.layout import SignalLayout, common_layout
from bcimtl.data.positions import Positions, montage_of
from bcimtl.data.preprocessing.channel_map import ChannelMap, with_channels
from bcimtl.data.preprocessing.cutting import Cut, Labels, cut_continuous, trim_stored
from bcimtl.data.preprocessing.epoching import Epoching
from bcimtl.data.preprocessing.filtering import Filtering
from bcimtl.data.preprocessing.projectors import projected, projection_notes
from bcimtl.data.preprocessing.targets import column_targets, label_targets, trial_events
from bcimtl.data.recording import Contents, Recording, StoredEpochs, samples_of
from bcimtl.data.trials import Signals, Trials, join_trials, trial_table
from bcimtl.errors import InputError, Problems, listing, suggest, within

# Amplitudes that differ by more are in different units; docs/recordings.md lists the other tests.
_DECADES_OF_A_UNIT = 2.5


@dataclass(frozen=True)
class Treatment:
    """What the rest of a study asks of one subject's recordings."""

    layout: SignalLayout | None = None
    mirror: bool = False
    delay: float = 0.0  # seconds, on top of the epoching's
    event_maps: Sequence[EventMap] = ()  # with conditions on recordings only
    mapped_only: bool = False  # whether to leave out recordings that have no classes
    artefacts: bool = False  # whether to cut the unused eye and muscle channels too
    graded: bool = False  # whether the labels are numbers
    target: str | None = None  # the column of the events or metadata that holds those
    labelled_only: bool = False  # whether to leave out the trials that have no number


@dataclass(frozen=True)
class RecordingLoader:
    """Reads and epochs one subject's recordings, which are left unchanged."""

    recordings: Sequence[Recording] | Callable[[], Iterable[Recording]]
    epoching: Epoching
    on_disk: bool = False  # whether every recording has a `path`

    def each(self) -> Iterable[Recording]:
        """The recordings, in their order."""
        return self.recordings() if callable(self.recordings) else self.recordings

    def __call__(self, treatment: Treatment | None = None) -> Trials:
        treatment = treatment or Treatment()
        parts, notes = self._epoch_each(treatment)
        interpolate = self.epoching.missing_channels == "interpolate"
        if layout := common_layout([part.layout for part in parts], interpolate):
            parts.clear()  # The two passes need not be in memory together.
            parts, notes = self._epoch_each(replace(treatment, layout=layout))
        trials = join_trials(_in_one_unit(parts))
        return replace(trials, notes=(*trials.notes, *notes)) if notes else trials

    def _epoch_each(self, treatment: Treatment) -> tuple[list[Trials], list[str]]:
        parts: list[Trials] = []
        unmapped, of_other_tasks, problems = [], {}, Problems()
        wanted: dict[str, str] = {}
        present: set[str] = set()
        for recording in self.each():
            with problems.gather(recording.name):
                if chosen := choose_map(treatment.event_maps, recording.all_fields):
                    recording = replace(recording, labels=chosen)
                if recording.labels is None and treatment.mapped_only:
                    unmapped.append(recording.name)
                    continue
                try:
                    n_held = sum(part.data.size for part in parts)
                    trials, events = _epoch(recording, self.epoching, treatment, n_held)
                except OtherEvents as error:
                    of_other_tasks[recording.name] = str(error)
                    continue
                parts.append(trials)
                present.update(events)
                if isinstance(recording.labels, Mapping):
                    wanted |= recording.labels
        if not parts:
            problems.found += [f"{name}: {cause}" for name, cause in of_other_tasks.items()]
        problems.raise_any()
        if not parts:
            raise InputError(
                f"No event map applies to {listing(unmapped)}." if unmapped else "No recordings."
            )
        for event in wanted:
            if not match_events(present, [event]):
                hint = suggest(event, sorted(present))
                problems.found.append(f"No recording has event {event!r}. {hint}")
        problems.raise_any()
        notes = [f"{name} was left out, as no event map applies." for name in unmapped]
        notes += [f"{name} was left out. {cause}" for name, cause in of_other_tasks.items()]
        return parts, notes


def treat(trials: Trials, treatment: Treatment) -> Trials:
    """Apply a treatment to trials that were cut elsewhere, as far as that can be done."""
    if treatment.delay:
        raise InputError("These trials are cut already, so a delay cannot be corrected.")
    notes = list(trials.notes)
    if treatment.mirror:
        trials = replace(trials, ch_names=mirrored(trials.ch_names))
        notes.append("Left and right channels were swapped.")
    if treatment.event_maps:
        trials = replace(trials, table=trials.table.assign(label=_renamed(trials, treatment)))
    if treatment.target:
        raise InputError("These trials are cut already, and have no columns for target to name.")
    if treatment.graded:
        labels = label_targets(trials.table["label"])
        trials = replace(trials, table=trials.table.assign(label=labels))
    if layout := treatment.layout:
        picked = with_channels(replace(trials, notes=tuple(notes)), layout)
        notes = list(picked.notes)
        filtering = Filtering(trials.sfreq, layout.sfreq)
        trials = replace(picked, data=filtering.apply(picked.data), sfreq=layout.sfreq)
        if extra := trials.extra:
            resampled = replace(extra, data=filtering.apply(extra.data), sfreq=layout.sfreq)
            trials = replace(trials, extra=resampled)
        notes += filtering.notes
    return replace(trials, notes=tuple(notes)) if notes != list(trials.notes) else trials


def _in_one_unit(parts: list[Trials]) -> list[Trials]:
    """Features ignore a subject's unit, but not a change of unit between their recordings."""
    spreads = [float(np.median(part.data[:5].std(axis=2))) for part in parts]
    scaled = []
    for part, spread in zip(parts, spreads, strict=True):
        decades = np.log10(spreads[0] / spread) if spread and spreads[0] else 0
        if abs(decades) > _DECADES_OF_A_UNIT:
            factor = 1000.0 ** round(decades / 3)
            name = part.table["recording"].iloc[0]
            note = f"{name} was multiplied by {factor:g}, to match the first recording's unit."
            extra = part.extra and replace(part.extra, data=factor * part.extra.data)
            part = replace(part, data=factor * part.data, extra=extra, notes=(*part.notes, note))
        scaled.append(part)
    return scaled


def _renamed(trials: Trials, treatment: Treatment) -> list[str]:
    labels = trials.table["label"].copy()
    for (session, run), own in trials.table.groupby(["session", "run"])["label"]:
        if classes := choose_map(treatment.event_maps, {"run": run, "session": session}):
            matches = need_events(own.tolist(), classes)
            labels[own.index] = [classes[matches[e]] if e in matches else e for e in own]
    return labels.tolist()


def _epoch(
    recording: Recording, epoching: Epoching, treatment: Treatment, n_held: int
) -> tuple[Trials, Iterable[str]]:
    """A recording's trials, and the names of all its events."""
    contents = recording.read()
    signal, labels = contents.signal, _labels(recording, contents, treatment.target)
    info, samples = signal.info, samples_of(signal)
    fingerprints = {recording.name: Fingerprint.of(samples, info)}
    if not isinstance(signal, StoredEpochs):
        samples = projected(samples, info)
    channels = ChannelMap.plan(samples, info, epoching, treatment.layout, treatment.mirror)
    sfreq = treatment.layout.sfreq if treatment.layout else epoching.sfreq or info["sfreq"]
    filtering = Filtering(info["sfreq"], sfreq, epoching.l_freq, epoching.h_freq)
    delay = epoching.delay + treatment.delay
    settings = labels, epoching, filtering, recording.delay + delay
    unused = _unused_artefacts(samples, info, channels.ch_names, treatment)
    rows, n_channels = list(unused.values()), len(channels.ch_names)
    if isinstance(signal, StoredEpochs):
        picked = channels.apply(signal.data[:, channels.picks].astype(float, copy=False))
        picked = np.concatenate([picked, signal.data[:, rows]], axis=1)
        cut, events = trim_stored(signal, picked, *settings), signal.events or ()
    else:
        picked = samples[channels.picks].astype(float, copy=False)
        _refuse_nans(picked, [info["ch_names"][i] for i in channels.picks], info["sfreq"])
        picked = np.vstack([channels.apply(picked), samples[rows]])
        cut = cut_continuous(signal, picked, *settings, n_held)
        wanted = labels if isinstance(labels, Mapping) else ()
        events = event_names(signal.annotations, wanted)
        if "runs" in cut.details:  # Runs within a file stay apart from those of other files.
            runs = np.array([f"{recording.run}/{run}" for run in cut.details["runs"]])
            cut = replace(cut, details={**cut.details, "runs": runs})
    if epoching.reject:
        too_large = np.ptp(cut.data[:, :n_channels], axis=2).max(axis=1) > epoching.reject * 1e-6
        cut = cut.without(too_large, f"above {epoching.reject:g} µV")

    notes = [*contents.notes, *projection_notes(info), *channels.notes, *filtering.notes]
    notes += _losses(recording.name, cut)
    notes += [f"Events were moved by {delay:+g} s, for the trigger delay."] if delay else []
    # Epochs that were saved class by class may overlap those of the other files.
    is_one_class_of_a_run = isinstance(signal, StoredEpochs) and isinstance(recording.labels, str)
    run = recording.fields.get("run", "1") if "label" in recording.fields else recording.run
    details: dict[str, Any] = {"runs": recording.run, "sessions": recording.session, **cut.details}
    if "session" in recording.fields:
        details["sessions"] = recording.session
    table = trial_table(
        len(cut.data),
        cut.labels,
        recordings=recording.name,
        timelines=f"{recording.session}/{run}" if is_one_class_of_a_run else None,
        start=cut.onsets + cut.tmin - cut.reach,
        stop=cut.onsets + cut.tmin + (cut.data.shape[2] - 1) / sfreq + cut.reach,
        **details,
    )
    if treatment.target:
        table["label"] = column_targets(contents, treatment.target, cut.events)
    elif treatment.graded:
        table["label"] = label_targets(cut.labels)
    elif isinstance(signal, StoredEpochs) and labels is None and "nan" in cut.labels:
        raise InputError('Classes must have no NaN. For numbers, set task = "regression".')
    data, rest = np.split(cut.data, [n_channels], axis=1)
    extra = Signals(rest, sfreq, list(unused), cut.tmin) if unused else None
    described = table, tuple(notes), channels.reference, fingerprints, extra
    positions = _positions(info, channels.ch_names)
    return Trials(data, sfreq, channels.ch_names, cut.tmin, *described, positions=positions), events


def _labels(recording: Recording, contents: Contents, target: str | None) -> Labels:
    """The recording's labels. With a `target`, they only say which events start a trial."""
    if target and not isinstance(recording.labels, Mapping):
        is_cut = isinstance(contents.signal, StoredEpochs)
        return target if is_cut else trial_events(contents, target)
    if not target and contents.event_table and not isinstance(recording.labels, str):
        with within(contents.event_file):
            check_names(contents.event_table)
    return recording.labels


def _positions(info: mne.Info, names: Sequence[str]) -> Positions | None:
    """Where the recording's montage puts these channels. They go by name, so mirroring holds."""
    rows = {channel_key(name): row for row, name in enumerate(info["ch_names"])}
    found = {name: rows[key] for name in names if (key := channel_key(name)) in rows}
    return montage_of(info, list(found.values()), list(found))


def _unused_artefacts(
    samples: NDArray, info: mne.Info, used: Sequence[str], treatment: Treatment
) -> dict[str, int]:
    if not treatment.artefacts:
        return {}
    names = mirrored(info["ch_names"]) if treatment.mirror else info["ch_names"]
    unused = unused_artefact_channels(info, names, used)
    return {name: row for name, row in unused.items() if 0 < np.ptp(samples[row]) < np.inf}


def _refuse_nans(samples: NDArray, names: list[str], sfreq: float) -> None:
    if not np.isfinite(samples.sum()):
        channel, sample = np.argwhere(~np.isfinite(samples))[0]
        raise InputError(
            f"Channel {names[channel]!r} has NaN or infinite values, first at {sample / sfreq:g} s."
        )


def _losses(name: str, cut: Cut) -> list[str]:
    causes = ", ".join(f"{count} {cause}" for cause, count in cut.dropped.items())
    if not len(cut.data):
        raise InputError(f"No trial is left: {causes or 'no stretch is long enough'}.")
    lost = sum(cut.dropped.values())
    note = f"{name}: {lost} of {lost + len(cut.data)} trials were left out: {causes}."
    return [note] if lost else []
