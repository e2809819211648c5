"""A survey as lines for the terminal."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bcimtl.errors import InputError, listing
from bcimtl.inspection.locating import Location, locate
from bcimtl.inspection.survey import FileSummary, Survey, survey_of

_MOST_EVENTS = 12


class DescribedSurvey(Survey):
    """A survey that shows itself as `bcimtl inspect` prints it."""

    def __repr__(self) -> str:
        return describe(self)


def inspect(path: str | os.PathLike[str], **options: Any) -> Survey:
    """Read a recording, or all those under a folder. Keywords are those of `FileOptions`."""
    return DescribedSurvey(**vars(survey_of(path, **options)))


def describe(survey: Survey) -> str:
    """Each recording's channels, rate, units, duration and events, and then the problems."""
    lines: list[str] = []
    previous = None
    for each in survey.recordings:
        channels = _channels(each)
        lines += [_name(each.path, survey), f"  {_dimensions(each)}"]
        lines += [f"  Channels: {'as above' if channels == previous else channels}"]
        lines += [f"  Events: {counted(each.event_counts) or 'none'}"]
        lines += [f"  Numbers: {listing(each.numbers)}"] if each.numbers else []
        lines += [f"  Note: {note}" for note in each.notes]
        previous = channels
    lines += ["", *overview(survey)]
    if columns := list(dict.fromkeys(name for each in survey.recordings for name in each.numbers)):
        lines.append(f"To predict a trial's number, set target in [data] to {listing(columns)}.")
    lines += subject_lines(survey)
    if survey.other_files:
        lines.append(f"No recordings: {listing(_name(p, survey) for p in survey.other_files)}.")
    problems = problem_lines(survey)
    lines += ["Problems:" if problems else "No problems found.", *(f"- {p}" for p in problems)]
    return "\n".join(map(printable, lines))


def overview(survey: Survey) -> list[str]:
    """How many recordings there are, and in what they differ."""
    recordings = survey.recordings
    lines = [f"{len(recordings)} recording{'s' * (len(recordings) != 1)} read."]
    rates = sorted({each.sfreq for each in recordings if each.sfreq})
    if len(rates) > 1:
        lines.append(f"Rates differ: {', '.join(f'{rate:g}' for rate in rates)} Hz.")
    channel_sets = [set(each.channels) for each in recordings]
    if channel_sets and (some := set.union(*channel_sets) - set.intersection(*channel_sets)):
        lines.append(f"Only some recordings have {listing(sorted(some))}.")
    if len(references := {each.reference or "unknown" for each in recordings}) > 1:
        lines.append(f"References differ: {listing(sorted(references))}.")
    return lines


def headcount(location: Location) -> str:
    """Such as `4 files of 2 subjects: '01', '02'.`"""
    n_files, subjects = len(location.files), location.subjects
    return (
        f"{n_files} file{'s' * (n_files != 1)} of {len(subjects)} "
        f"subject{'s' * (len(subjects) != 1)}: {listing(subjects)}."
    )


def subject_lines(survey: Survey) -> list[str]:
    """Whose the recordings are, as a draft of their study has it, and what is left to decide."""
    if len(survey.recordings) < 2:
        return []
    try:
        location = locate(survey)
    except InputError as error:  # A BIDS folder may hold no EEG.
        return list(error.problems)
    lines = [f"{'Perhaps ' if location.questions else ''}{headcount(location)}"]
    lines += [f"To decide: {question}" for question in location.questions]
    return list(map(printable, [*lines, *omissions(location)]))


def omissions(location: Location) -> list[str]:
    """The files that are named like recordings, and that a study does not use."""
    cause = "they hold no recording" if location.pattern else "BIDS does not list them as EEG"
    causes = {cause: location.left_out, "their format is unknown": location.unknown_formats}
    return [f"Left out, as {why}: {listing(names)}." for why, names in causes.items() if names]


def problem_lines(survey: Survey) -> list[str]:
    """Each problem once, after the files that have it."""
    files = defaultdict(list)
    for path, cause in survey.unreadable.items():
        files[f"Cannot be read. {cause}"].append(_name(path, survey))
    for each in survey.recordings:
        for problem in each.problems:
            files[problem].append(_name(each.path, survey))
    n_files = len(survey.recordings) + len(survey.unreadable)
    return [
        f"{f'All {n_files} files' if len(names) == n_files > 2 else ', '.join(names)}: {problem}"
        for problem, names in files.items()
    ]


def counted(counts: dict[str, int]) -> str:
    """Such as `'T1' × 8, 'T2' × 7`."""
    shown = [f"{name[:40]!r} × {count}" for name, count in counts.items()]
    rest = f" and {len(shown) - _MOST_EVENTS} more" if len(shown) > _MOST_EVENTS else ""
    return ", ".join(shown[:_MOST_EVENTS]) + rest


def printable(text: str) -> str:
    """Text that a terminal or a comment shows as it is, on one line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]", "?", text)


def _name(path: Path, survey: Survey) -> str:
    return path.relative_to(survey.root).as_posix()


def _dimensions(each: FileSummary) -> str:
    rate = f"{each.sfreq:g} Hz" if each.sfreq else "an unknown rate"
    length = f"{each.n_samples / each.sfreq:.1f} s" if each.sfreq else f"{each.n_samples} samples"
    length = length if each.n_epochs is None else f"{each.n_epochs} epochs of {length}"
    reference = f", reference {each.reference}" if each.reference else ""
    return (
        f"{len(each.channels)} EEG channels at {rate}, {length}, "
        f"typically {each.amplitude:.3g} µV{reference}"
    )


def _channels(each: FileSummary) -> str:
    others = f"; not EEG: {_joined(each.other_channels)}" if each.other_channels else ""
    return _joined(each.channels) + others


def _joined(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
