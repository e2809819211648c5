"""From the events of a recording to classes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any

import mne
from pydantic import BeforeValidator, Field

from bcimtl.data.names import as_text, folded, id_key, id_text
from bcimtl.data.tables import Table
from bcimtl.errors import InputError, listing
from bcimtl.settings import Classes, Names, Settings

NAME_COLUMNS = (
    *("trial_type", "label", "class", "condition", "event", "description", "type", "event_type"),
    *("stim_type", "marker", "trigger", "code", "event_id", "value", "marker_value"),
)
"""The columns of an events table that may name its events."""
_BRAINVISION = re.compile(
    r"^(?:Stimulus/S\s*|S\s+|S(?=\d{3}$))(?=\d+$)|^(?:Comment|Stimulus)/", re.I
)
_PAUSE = re.compile(
    r"(?:Comment/)?(?:edge\b|bad[_ ](?:acq_skip|boundary)|boundary$|new segment)", re.I
)


def as_event_map(events: Any) -> Any:
    """Events that are listed, or named singly, as a mapping from each to itself."""
    events = [events] if isinstance(events, str) else events
    return {id_text(e): e for e in events} if isinstance(events, list | tuple) else events


EventClasses = Annotated[Classes, BeforeValidator(as_event_map)]
"""Events, each with the name of its class; or only listed, to keep their own names."""


class EventMap(Settings):
    """The classes of events in those recordings that meet every condition of `when`.

    A condition names `subject`, `session`, `run`, `task` or a column of the subject table.
    """

    when: dict[str, Names]
    events: Classes = Field(min_length=1)


class OtherEvents(InputError):
    """A recording has events, but none of the wanted ones, as in a run of another task."""


@lru_cache(maxsize=4096, typed=True)
def event_key(event: object) -> str:
    """What one event has in common across formats: `Stimulus/S  1`, `1.0` and `1` are alike."""
    return id_key(_BRAINVISION.sub("", as_text(event).strip()))


def is_pause(event: str) -> bool:
    """Whether an annotation marks a break in the recording."""
    return bool(_PAUSE.match(event))


def is_bad(event: str) -> bool:
    """Whether an annotation marks samples that no trial may hold."""
    return event_key(event).startswith("bad")


def check_names(table: Table) -> None:
    """Refuse an events table with further columns, none of which is known to name its events."""
    if set(table.columns) - {"onset", "duration", "sample"}:
        table.need(*NAME_COLUMNS)


def event_names(annotations: mne.Annotations, wanted: Iterable[str]) -> list[str]:
    """Each annotation's description, or another name of it that is `wanted`.

    A row of an events table with a `trial_type` and a `value` answers to either of them and to
    `trial_type/value`. The fullest wanted name wins.
    """
    names = [str(name) for name in annotations.description]
    wanted = list(wanted)
    keys = set(map(event_key, wanted))
    parts = {
        i: (str(extra["trial_type"]), str(extra["value"]))
        for i, extra in enumerate(annotations.extras)
        if "trial_type" in extra and "value" in extra
    }
    # Where a stimulus and a response share a value, the value alone means the stimulus.
    spoken_for = set(map(event_key, [*names, *map("/".join, parts.values())]))
    values = {event_key(name) for name in wanted if "/" not in str(name)} - spoken_for
    by_value: dict[str, set[str]] = {}
    for i, (kind, value) in parts.items():
        if event_key(full := f"{kind}/{value}") in keys:
            names[i] = full
        elif event_key(value) in values:
            names[i] = value
            by_value.setdefault(event_key(value), set()).add(f"{folded(kind)}/{value}")
        elif event_key(kind) in keys:
            names[i] = kind
    for value, meanings in by_value.items():
        if len(meanings) > 1:
            raise InputError(f"Event {value!r} could be {listing(sorted(meanings))}. Name which.")
    return names


def match_events(present: Iterable[str], mapped: Iterable[str]) -> dict[str, str]:
    """For each present event that is mapped, its name in the map; an exact spelling wins."""
    mapped = list(mapped)
    by_key = {event_key(event): event for event in mapped}
    matches = {e: e if e in mapped else by_key.get(event_key(e)) for e in dict.fromkeys(present)}
    return {event: name for event, name in matches.items() if name is not None}


def need_events(present: Sequence[str], labels: Mapping[str, str]) -> dict[str, str]:
    """As `match_events`, but a recording must have one of the events."""
    if matches := match_events(present, labels):
        return matches
    absent = f"None of the events {listing(labels)} occurs"
    found = f"it has {listing(sorted(set(present)))}"
    if not len(present):
        found = "it has no annotations, triggers or markers, and no events file lies beside it"
    has_others = any(not is_pause(event) and not is_bad(event) for event in present)
    raise (OtherEvents if has_others else InputError)(f"{absent}; {found}.")


def choose_map(maps: Sequence[EventMap], fields: Mapping[str, str]) -> dict[str, str] | None:
    """The events of the one map that applies to a recording with these fields, if any does."""
    applying = [
        each.events
        for each in maps
        if all(id_key(fields.get(n, "")) in map(id_key, values) for n, values in each.when.items())
    ]
    if any(events != applying[0] for events in applying):
        raise InputError(f"{len(applying)} event maps apply to it. Narrow their conditions.")
    return applying[0] if applying else None
