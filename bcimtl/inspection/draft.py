"""A commented study file for the recordings in a folder."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from textwrap import wrap
from typing import Any

from bcimtl.data import SubjectTable
from bcimtl.data.io.path_patterns import fixed_root
from bcimtl.data.names import find_id, natural
from bcimtl.data.stimuli import StimulusSettings
from bcimtl.data.tables.numerals import is_number
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.baselines.speller_baselines import LIBRARIES, is_installed
from bcimtl.inspection.locating import Files, Location, find_subject_table, locate
from bcimtl.inspection.suggestions import class_events, suggest_analysis, suggest_speller
from bcimtl.inspection.survey import FileSummary, Survey, survey_of
from bcimtl.inspection.text import counted, headcount, omissions, overview, printable, problem_lines
from bcimtl.paradigms import PARADIGMS
from bcimtl.paradigms.graded import GRADED_PARADIGMS

_MANY_CHANNELS = 16  # with fewer, an average reference removes much of the signal
_MOST_CLASSES = 50
_MANY_CLASSES = 6  # Few experiments but spellers have this many.
_SPECIALISTS = {"ssvep": "etrca", "cvep": "rcca"}
_MOST_PROBLEMS = 10
_FLASHES = {"0": "non-target", "1": "target"}


def write_draft(folder: str | os.PathLike[str], study: str | os.PathLike[str]) -> Survey:
    """Write the study file for a folder's recordings. An existing file is never replaced."""
    study = Path(os.path.expanduser(study))
    if study.is_dir():
        raise InputError(f"{study} is a folder. Name the new file, such as {study / 'study.toml'}.")
    if os.path.lexists(study):
        raise InputError(f"{study} exists already. Remove it, or choose another name with --out.")
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file. Give the folder that holds the recordings.")
    if not Path(folder).is_dir():
        raise InputError(f"There is no folder {folder}.")
    survey = survey_of(folder)
    text = draft_study(survey, study.parent)
    try:
        study.parent.mkdir(parents=True, exist_ok=True)
        with open(study, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(f"Cannot write {study}: {error.strerror}.") from None
    return survey


def draft_study(survey: Survey, home: Path) -> str:
    """The text of a study file that will be kept in the folder `home`."""
    if not survey.recordings:
        raise InputError(*problem_lines(survey))
    root = Path(os.path.abspath(survey.root))
    events, other_events = class_events(survey.recordings, survey.targets)
    has_events = len(events) > 1
    location = locate(survey)
    files = location.files
    used = [e for e in survey.recordings if e.path.relative_to(survey.root).as_posix() in files]
    used = used or survey.recordings
    paradigm, stimuli = _stimuli(survey, root, home, list(events))
    numbers = _numbers(used)
    is_graded = bool(numbers) and not (has_events or paradigm or _file_labels(location)[1:])
    if is_graded:
        events, has_events = dict.fromkeys(next(iter(numbers.values())), 0), True
    suggestion = suggest_analysis(used, list(events) if has_events else [])
    if paradigm:
        suggestion = suggest_speller(used, list(events), paradigm)

    lines = [
        *_comment("Drafted by `bcimtl init`. Check the lines under DECIDE, then `bcimtl run` it."),
        *_comment(" ".join(overview(survey))),
        *(line for each in problem_lines(survey)[:_MOST_PROBLEMS] for line in _comment(each, 3)),
        *_settings({"title": root.name}),
        "\n[data]",
        *_comment(headcount(location)),
        *(line for each in omissions(location) for line in _comment(f"DECIDE: {each}")),
        *_path(location, root, home),
    ]
    if is_graded:
        lines += _target(numbers)
    else:
        lines += _classes(
            events if has_events else {}, other_events, location, used, survey.targets
        )
        lines += (
            []
            if paradigm
            else _numbers_instead(numbers, [] if has_events else _file_labels(location))
        )
    if any(each.sfreq is None for each in used):
        lines += [*_comment("DECIDE: the files do not tell their rate, in Hz."), "# sfreq = 250"]
    lines += _channel_names(used)
    lines += _listed_files(location, root)
    lines += _subject_table(survey, root, home, location.subjects)
    lines += ["\n[epochs]", *_comment(suggestion.reason), *_settings(suggestion.epochs)]
    lines += _cleaning(used, keeps_reference=bool(paradigm))
    lines += stimuli
    if paradigm:
        lines += ["\n[evaluation]", *_evaluation(files, survey, has_events)]
        lines += _speller_models(paradigm, len(location.subjects))
        return "\n".join(lines) + "\n"
    if is_graded:
        lines += ["\n[evaluation]", *_evaluation(files, survey, has_events, is_graded)]
        return "\n".join([*lines, *_decoders(suggestion.paradigm, is_graded)]) + "\n"
    lines += ["\n[features]", *_comment("For stl, pooled and mtl; the others make their own.")]
    lines += [*_comment(suggestion.hint and f"DECIDE: {suggestion.hint}")]
    lines += _settings({"kind": suggestion.kind} | suggestion.features)
    lines += ["\n[evaluation]", *_evaluation(files, survey, has_events)]
    lines += _models(suggestion.paradigm)
    return "\n".join(lines) + "\n"


def _path(location: Location, root: Path, home: Path) -> Iterator[str]:
    """The settings that find the recordings. With a question open, the study does not run."""
    if location.pattern is None:
        yield from _settings({"source": "bids", "path": _portable(root, home)})
        return

    def settings(pattern: str) -> list[str]:
        if "{subject}" in pattern:
            return _settings({"path": f"{_portable(root, home)}/{pattern}"})
        path = f"{_portable(root.parent, home)}/{{subject}}/{pattern}"  # It is one person's folder.
        return _settings({"path": path, "subjects": [root.name]})

    if location.questions:
        yield from _comment(
            "DECIDE: the names can be read in several ways. Correct `path` or [data.files] where "
            "this guess is wrong, and then delete the line `undecided`."
        )
        yield from _settings({"undecided": printable(" ".join(location.questions))})
    yield from settings(location.pattern)
    for pattern, subjects in location.alternatives.items():
        who = f"{len(subjects)} subjects, {listing(subjects, 6)}" if subjects[1:] else "one subject"
        yield from _comment(f"Or, for {who}:")
        yield from (f"# {line}" for line in settings(pattern))


def _listed_files(location: Location, root: Path) -> Iterator[str]:
    if not location.pattern:
        return
    # Listed files are named from the pattern's last fixed folder.
    has_id = "{subject}" in location.pattern
    start = root / fixed_root(location.pattern) if has_id else root.parent

    def line(name: str, value: object) -> str:
        return f"{_toml(Path(os.path.relpath(root / name, start)).as_posix())} = {_toml(value)}"

    lines = [line(name, location.files[name]) for name in location.exceptions]
    lines += [f"{line(name, False)}  # not a recording" for name in location.left_out]
    lines += [f"# {line(n, False)}" for n in location.copies if n not in location.exceptions]
    if lines or location.questions:
        yield "\n[data.files]"
        yield from _comment("Files that the pattern does not fit. `false` leaves a file out.")
        yield from lines or ['# "odd name.edf" = { subject = "03", run = "2" }']


def _channel_names(recordings: list[FileSummary]) -> Iterator[str]:
    names = recordings[0].channels
    if names and all(re.fullmatch(r"(ch|EXG Channel )\d+", name) for name in names):
        yield from _comment(
            "DECIDE: scalp maps and the eye control need the channels' 10-05 names."
        )
        yield from (f"# {line}" for line in _settings({"ch_names": names}))


def _portable(path: Path, home: Path) -> str:
    """A path that still holds when the data folder, or the study with its data, has moved."""
    data = Path(os.path.abspath(os.environ.get("BCIMTL_DATA") or os.devnull))
    if path.is_relative_to(data):
        return ("$BCIMTL_DATA" / path.relative_to(data)).as_posix()
    home = home.resolve()
    # Beside the study's folder counts as near, except at the top of a disk.
    nearby = home.parent if len(home.parents) > 1 else home
    if path.resolve().is_relative_to(nearby) and nearby.parents:
        relative = Path(os.path.relpath(path.resolve(), home)).as_posix()
        return f"./{relative}" if relative[0] in "~$" else relative
    return path.as_posix()


def _classes(
    events: dict[str, int],
    others: dict[str, int],
    location: Location,
    used: list[FileSummary],
    targets: list[str],
) -> Iterator[str]:
    files, is_bids = location.files, location.pattern is None
    tasks = sorted({fields["task"] for fields in files.values() if "task" in fields})
    if events:
        yield from _comment(
            f"DECIDE: name the classes, and remove other events. {counted(events)}."
        )
        yield from _comment(others and f"Taken for no classes: {counted(others)}.")
        classes = {name: find_id(name, targets) or name for name in events}
        classes = dict(list(classes.items())[: max(_MOST_CLASSES, len(targets))])
        if all(each.is_speller for each in used) and events.keys() >= _FLASHES.keys():
            classes = _FLASHES
        yield from _settings({"events": classes})
        if len(tasks) > 1 and is_bids:
            yield from _comment("DECIDE: keep the tasks in which these events mean the same.")
            yield from _settings({"tasks": tasks})
        return
    counts = Counter(fields.get("task" if is_bids else "label") for fields in files.values())
    labels = _file_labels(location)
    if len(labels) < 2:
        yield from _comment(
            "DECIDE: no two classes were found in the events or the file names. Map events here, "
            f"or put {{label}} in the path. Events: {counted(others) or 'none'}."
        )
        yield '# events = { "1" = "left", "2" = "right" }'
        return
    found = counted({label: counts[label] for label in labels})
    yield from _comment(f"DECIDE: name the classes in the file names. Files: {found}.")
    yield from _settings({"labels": {label: label for label in labels}})


def _file_labels(location: Location) -> list[str]:
    field = "task" if location.pattern is None else "label"
    return sorted({each[field] for each in location.files.values() if each.get(field)}, key=natural)


def _numbers(recordings: list[FileSummary]) -> dict[str, list[str]]:
    """The columns of numbers, the commonest first, each with the events that have one."""
    counts = Counter(column for each in recordings for column in each.numbers)
    return {
        column: sorted({name for each in recordings for name in each.numbers.get(column, ())})
        for column, _ in counts.most_common()
    }


def _target(numbers: dict[str, list[str]]) -> Iterator[str]:
    column, events = next(iter(numbers.items()))
    yield from _comment(
        f"DECIDE: the events have no two classes, but numbers to predict: {listing(numbers)}. "
        "Choose the column, and keep the events that start a trial."
    )
    yield from _settings({"target": column, "events": events})


def _numbers_instead(numbers: dict[str, list[str]], labels: list[str]) -> Iterator[str]:
    """A setting to uncomment, if a number of each trial could take the place of its class."""
    if numbers:
        column, events = next(iter(numbers.items()))
        what = f"The events {listing(events)} have numbers, {listing(numbers)}"
        setting = {"target": column}
    elif len(labels) > 2 and all(map(is_number, labels)):
        what, setting = "These labels may be amounts", {"task": "regression"}
    else:
        return
    yield from _comment(
        f"{what}. To predict them in place of classes, use the next line, remove [features], "
        f"{'keep only the events that start a trial, ' * bool(numbers)}"
        "and make tangent-ridge the baseline."
    )
    yield f"# {_settings(setting)[0]}"


def _subject_table(survey: Survey, root: Path, home: Path, subjects: list[str]) -> Iterator[str]:
    if (path := find_subject_table(survey.other_files, subjects)) is None:
        return
    table = SubjectTable.read(path, subjects)
    try:
        traits = {"covariates": table.covariates, "groups": table.groups}
    except InputError:  # Some cells cannot be used, so the user chooses the columns.
        traits = {"covariates": None, "groups": None}
    yield "\n[subjects]"
    yield from _comment(f"DECIDE: what the models are told, of {listing(table.columns, 30)}.")
    yield from _settings({"table": _portable(root / path.relative_to(survey.root), home)})
    yield from _settings({role: [] if t is None else list(t) for role, t in traits.items()})


def _stimuli(survey: Survey, root: Path, home: Path, events: list[str]) -> tuple[str, list[str]]:
    """A speller's paradigm and its `[stimuli]`; or else no paradigm, and perhaps a hint."""
    if not survey.stimulus_tables:
        hint = (
            "DECIDE: are these the targets of an SSVEP or c-VEP speller? Then put a table beside "
            "the recordings, with the columns label, frequency and phase, or label and code, and "
            "draft the study again."
        )
        return "", ["", *_comment(hint)] if len(events) >= _MANY_CLASSES else []
    path, *others = survey.stimulus_tables
    lines = ["\n[stimuli]", *_comment("What each class shows. Every model takes it from here.")]
    for each in path, *others:
        table = _settings({"table": _portable(root / each.relative_to(survey.root), home)})
        lines += table if each is path else [f"# DECIDE: or {table[0]}"]
    if unknown := [name for name in events if not find_id(name, survey.targets)]:
        lines += _comment(
            f"DECIDE: the table has no row for the events {listing(unknown)}. Under [data], name "
            f"their classes as it does: {listing(survey.targets)}."
        )
    found = StimulusSettings(table=path.name).with_table(path)
    if found.codes is not None:
        lines += _comment("DECIDE: the table does not tell how many bits are shown in a second.")
        return "cvep", [*lines, "# frame_rate = 60"]
    if found.lacks_phase_unit:
        lines += _comment('DECIDE: the unit of the phases: "radians", "degrees" or "pi".')
        lines += ['# phase_unit = "pi"']
    return "ssvep", lines


def _cleaning(recordings: list[FileSummary], keeps_reference: bool) -> Iterator[str]:
    channel_sets = {frozenset(each.channels) for each in recordings}
    is_dense = min(map(len, channel_sets)) >= _MANY_CHANNELS
    if (is_dense and not keeps_reference) or len(channel_sets) > 1:
        yield from _comment('One reference for all: "average", channel names, or "recorded".')
        yield from _settings({"reference": "average"})
    else:
        yield '# reference = "average"  # or channel names; set it if amplifiers differ'
    yield "# reject = 150  # leave out trials above this many µV from peak to peak"
    yield '# missing_channels = "interpolate"  # also those that only half have'


def _evaluation(
    files: Files, survey: Survey, has_events: bool, is_graded: bool = False
) -> Iterator[str]:
    stated = {each.path: each.runs for each in survey.recordings}
    runs: dict[str, set[object]] = {}
    for name, fields in files.items():
        run = fields.get("run", name if has_events else None)
        for part in stated.get(survey.root / name) or [""]:
            runs.setdefault(fields["subject"], set()).add((fields.get("session"), run, part))
    yield (
        '# protocol = "calibration"  # for a new subject; or "cross-session", "leave-subjects-out"'
    )
    if single := [subject for subject, own in runs.items() if len(own) < 2]:
        who = "Each subject" if len(single) == len(runs) else f"Subject {listing(single)}"
        yield from _comment(f"{who} has one run, so blocks of each recording are held out.")
    yield from _settings({"split_by": "block" if single else "run"})
    unit, size = ("", "n_train") if is_graded else (" of each class", "n_per_class")
    yield from _comment(f"Training trials{unit}; add sizes for a learning curve.")
    yield from _settings({size: ["all"]})


def _decoders(paradigm: str, is_graded: bool = False) -> Iterator[str]:
    """The last lines of `[evaluation]`, the Decoders, and their baseline."""
    baseline = "tangent-ridge" if is_graded else PARADIGMS[paradigm].baseline
    choices = GRADED_PARADIGMS if is_graded else tuple(PARADIGMS)
    paradigm = paradigm if paradigm in choices else choices[0]
    yield from _comment("The report leads with these comparisons.")
    yield from _settings({"main_model": "decoder", "references": ["decoder-alone", baseline]})
    yield ""
    yield from _comment("The Decoder learns from the whole cohort, and `bcimtl fit` saves it.")
    yield from _comment(f"DECIDE: the paradigm, here and below: {listing(choices)}.")
    yield from ["[models.decoder]", *_settings({"paradigm": paradigm}), ""]
    yield from _comment("The same Decoder on each person's own trials alone.")
    yield "[models.decoder-alone]"
    yield from _settings({"kind": "decoder", "paradigm": paradigm, "sharing": "stl"})
    yield from ["", *_comment("The strongest baseline for this paradigm."), f"[models.{baseline}]"]


def _models(paradigm: str) -> Iterator[str]:
    """As `_decoders`, with the overlay networks."""
    yield from _decoders(paradigm)
    yield ""
    yield from _comment(
        "The overlay network on each subject alone, on everyone as one, and shared."
    )
    yield from _comment("These take most of the time. Hidden units, such as 8, take far longer.")
    for name in "stl", "pooled", "mtl":
        yield from [f"[models.{name}]", *_settings({"hidden": 0})]


def _speller_models(paradigm: str, n_subjects: int) -> Iterator[str]:
    """As `_models`, for stimuli that are known. One person has no cohort to gain from."""
    peer = _SPECIALISTS[paradigm]
    models: dict[str, tuple[str, dict[str, str]]] = {}
    if n_subjects > 1:
        alone = {"kind": "decoder", "sharing": "stl"}
        models["decoder-alone"] = "The same Decoder on each person's own trials alone.", alone
    if is_installed(peer):
        models[peer] = f"The specialists' method, from {LIBRARIES[peer]}.", {}
    else:
        usual = PARADIGMS[paradigm].baseline
        models[usual] = (
            f'A baseline. For {peer}, a stronger one: pip install "bcimtl[spellers]"',
            {},
        )
    yield from _comment("DECIDE: for bits a minute, the seconds from a trial's end to the next.")
    yield "# pause_seconds = 1  # default: measured from the events, if their times are known"
    yield from _comment("The report leads with these comparisons.")
    yield from _settings({"main_model": "decoder", "references": list(models)})
    yield from ["", *_comment("`bcimtl fit` saves this Decoder."), "[models.decoder]"]
    for name, (words, settings) in models.items():
        yield from ["", *_comment(words), f"[models.{name}]", *_settings(settings)]


def _comment(text: object, most_lines: int | None = None) -> list[str]:
    return wrap(
        printable(str(text or "")),
        100,
        initial_indent="# ",
        subsequent_indent="# ",
        break_on_hyphens=False,
        max_lines=most_lines,
    )


def _settings(values: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {_toml(value)}" for name, value in values.items()]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{_toml(key)} = {_toml(each)}' for key, each in value.items())} }}"
    # JSON's strings, numbers and lists are TOML's too, except for DEL.
    return re.sub("\x7f", r"\\u007f", json.dumps(value, ensure_ascii=False))
