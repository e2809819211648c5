"""`fit`, `adapt`, `predict` and `replay`. Each writes one file, and returns the lines to print."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import clone

from bcimtl.commands import graded
from bcimtl.commands.outputs import check_output, one_writer
from bcimtl.commands.replay import ReplayOptions, describe_decisions
from bcimtl.commands.selection import TrialSelection
from bcimtl.data import Cohort, Signals, Trials
from bcimtl.data.cohort import select_subjects
from bcimtl.data.duplicates import Copies
from bcimtl.data.names import find_id
from bcimtl.data.tables.spreadsheet import to_csv
from bcimtl.decoding import PARADIGMS, Decoder, GradedDecoder
from bcimtl.decoding.expectation import describe_accuracy
from bcimtl.decoding.pretrained import PRETRAINED
from bcimtl.decoding.read_settings import NO_LABEL, ReadSettings, describe_trials, labels_of
from bcimtl.decoding.replay.arguments import target_class
from bcimtl.errors import InputError, listing, within
from bcimtl.models.frequencies import ClassFrequencies
from bcimtl.models.subjects import SOLE_SUBJECT
from bcimtl.storage import is_model_file, load, replacing

if TYPE_CHECKING:
    from bcimtl.evaluation.study_file import Study

AnyDecoder = Decoder | GradedDecoder

_MOST_COUNTED = 8  # classes


def fit(
    path: Path,
    out: Path,
    paradigm: str | None = None,
    rates: Sequence[float] | None = None,
    exclude: Sequence[str] = (),
    class_frequencies: Sequence[str] = (),
) -> list[str]:
    """Fit a Decoder on the subjects of a study file, and write it to a model file."""
    from bcimtl.commands.kept_epochs import KeptEpochs  # The other commands start without it.

    check_output(out, [path], is_model_file)
    study, cohort = _read_study(path)
    if cohort.task == "regression":
        graded.refuse_for_numbers({"--frequency": rates, "--class-frequencies": class_frequencies})
        decoder: AnyDecoder = graded.unfitted(study, paradigm)
        decoder.check_settings()
    else:
        decoder = _unfitted(study, paradigm, rates)
    if class_frequencies:
        decoder.set_params(class_frequencies=_frequencies(class_frequencies)).check_settings()
    left_out = select_subjects(exclude, cohort.subjects)
    subjects = [subject for subject in cohort.subjects if subject not in left_out]
    if not subjects:
        raise InputError("--exclude leaves no subject to fit on.")

    settings, copies = ReadSettings.of_study(study.tables), Copies()
    tables, axes, notes = [], [], list(cohort.notes)
    with TemporaryDirectory("-bcimtl") as folder:
        parts = KeptEpochs(cohort, Path(folder))
        for subject in subjects:
            part = cohort.load(subject)
            copies.refuse(subject, part.fingerprints)
            settings = settings.after(part)
            tables.append(part.table)
            axes.append(part.axes())
            notes += part.notes
            parts.add(subject, part)
        cohort.check_classes({s: t["label"] for s, t in zip(subjects, tables, strict=True)})
        traits = _traits(cohort, subjects)
        decoder.fit(parts, labels_of(tables), subjects, sessions=_sessions(tables), **traits)
    with one_writer(out):
        decoder.with_read_settings(settings).save(out)
    sizes = f"{len(subjects)} subjects, {len(decoder.ch_names_)} channels and {_counts(tables)}"
    return [
        *_as_notes(notes),
        *_channel_lines(decoder, axes),
        f"Fitted on {sizes}.",
        f"Wrote {out}",
    ]


def adapt(
    path: Path, chosen: TrialSelection, out: Path, class_frequencies: Sequence[str] = ()
) -> list[str]:
    """Calibrate a model file on one person's trials, and write their personal model file."""
    check_output(out, chosen.paths, is_model_file)
    # `out` may be the model itself, so it is read only once earlier writers have finished.
    with one_writer(out):
        decoder = _load(path)
        if not decoder.is_personal_:
            check_output(out, [path], is_model_file)
        person, lines = _adapted(decoder, path, chosen, _frequencies(class_frequencies))
        person.save(out)
    return [*lines, f"Wrote {out}"]


def predict(
    path: Path,
    chosen: TrialSelection,
    out: Path,
    seconds: float | None = None,
    replay: ReplayOptions | None = None,
) -> list[str]:
    """Write each chosen trial's class probabilities under a model file to a table.

    With `seconds`, only the start of each SSVEP or c-VEP trial is decoded. With `replay`, the
    trials are decoded in order, and each is then learned from.
    """
    check_output(out, [path, *chosen.paths], _is_our_table)
    decoder, cohort = _load(path), _cohort_of(chosen)
    if isinstance(decoder, GradedDecoder):
        graded.refuse_for_numbers({"replay": replay, "--seconds": seconds is not None})
    subjects = chosen.subjects(cohort)
    if len(subjects) > 1 and decoder.is_personal_:
        raise InputError(
            f"{path} is one person's model. Give --subject, one of {listing(subjects)}."
        )
    tables, lines = [], []
    for subject in subjects:
        parts = chosen.read(decoder, cohort, subject)
        table, remarks = _predicted(decoder, subject, parts, seconds, replay)
        tables.append(table)
        lines += remarks
    table = pd.concat(tables, ignore_index=True)
    with replacing(out) as file:
        file.write(to_csv(table))
    lines = [*dict.fromkeys(lines), f"Wrote {len(table)} trials to {out}"]
    if isinstance(decoder, GradedDecoder):
        return lines + graded.scores(table)
    if replay is None:
        return lines + _scores(table, _columns(decoder))
    if "selection" in table:
        target = decoder.classes_[target_class(decoder.classes_, decoder.class_frequencies_)]
        return lines + describe_decisions(table, str(target))
    later = table[~table["is_calibration"]]
    return lines + _scores(later, _columns(decoder)) + describe_decisions(table, None)


def _unfitted(study: "Study", paradigm: str | None, rates: Sequence[float] | None) -> Decoder:
    """The Decoder of this paradigm, or else the study's main model, or else its first Decoder."""
    models = [study.models.get(study.protocol.main_model or ""), *study.models.values()]
    decoder = next((clone(m) for m in models if isinstance(m, Decoder)), None)
    if paradigm is not None:
        decoder = Decoder(paradigm.strip().lower(), random_state=0)
    # A Decoder of the study itself has been given the stimuli already.
    is_new = decoder is None or (paradigm and decoder.paradigm == study.stimuli.get("paradigm"))
    if is_new and study.stimuli and not rates:
        decoder = Decoder(**study.stimuli, random_state=0)
    if decoder is None:
        raise InputError(f"Give --paradigm, one of {listing(PARADIGMS)}.")
    if decoder.paradigm == "ssvep" and not rates:
        stated = [decoder, *study.models.values(), *study.features]
        rates = next(filter(None, (getattr(each, "frequencies", None) for each in stated)), None)
        if not rates:
            raise InputError("Give each flicker rate in Hz, as in --frequency 13 --frequency 17.")
    if decoder.paradigm == "cvep" and decoder.codes is None:
        raise InputError("Give the codes and their frame_rate under [stimuli] in the study file.")
    if rates and not isinstance(rates, Mapping):  # Rates without labels replace all the stimuli.
        decoder.set_params(phases=None, frame_rate=None)
    decoder.set_params(frequencies=rates).check_settings()
    return decoder


def _frequencies(options: Sequence[str]) -> ClassFrequencies:
    """The setting that `--class-frequencies` gives, once or repeated."""
    text = ",".join(options).strip()
    if not options or text.lower() == "balanced":
        return text.lower() or None
    # A comma ends an item only after a number, since a label may hold one too.
    item = r"\s*(.+?)\s*=\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(?:,|$)"
    pairs = re.findall(item, text)
    if not pairs or re.sub(item, "", text) or len(dict(pairs)) < len(pairs):
        raise InputError(
            "--class-frequencies must be balanced, or give each class one number, as in "
            f"target=1,other=5; not {text!r}."
        )
    return {label: float(number) for label, number in pairs}


def _adapted(
    decoder: AnyDecoder, path: Path, chosen: TrialSelection, frequencies: ClassFrequencies
) -> tuple[AnyDecoder, list[str]]:
    cohort = _cohort_of(chosen)
    subject, *others = subjects = chosen.subjects(cohort)
    if others:
        raise InputError(
            f"A model is adapted to one person. Give --subject, one of {listing(subjects)}."
        )
    known = _known(decoder, subject)
    parts, settings = chosen.read(decoder, cohort, subject), decoder.read_settings_
    if repeats := [name for part in parts for name in settings.repeats(part)]:
        raise InputError(
            f"{path} has learned from {listing(repeats)} and would count those trials twice."
        )
    copies = Copies()
    for part in parts:
        copies.refuse(subject, {n: part.fingerprints.get(n) for n in part.table["recording"]})
        if repeats := settings.repeats(part):  # A short recording has no fingerprint.
            raise InputError(f"The same recording is there twice: {listing(repeats)}.")
        settings = settings.after(part, every_trial=True)

    tables = [part.table for part in parts]
    traits = {} if cohort is None else _traits(cohort, [subject])
    options = {"subject": known, "class_frequencies": frequencies}
    if isinstance(decoder, GradedDecoder):  # It meets everyone as a newcomer.
        graded.refuse_for_numbers({"--class-frequencies": frequencies})
        options, known = {}, None
        settings = replace(settings, target=chosen.target or settings.target)
    with within(path):
        person = decoder.adapt(
            parts,
            _as_classes(decoder, labels_of(tables)),
            sessions=_sessions(tables),
            **options,
            **{name: rows for name, rows in traits.items() if name in decoder.traits_},
        )
    named = {event: name for event, name in chosen.event_map.items() if name != NO_LABEL}
    settings = replace(settings, events=settings.events | named)
    who = f"subject {subject} of the cohort" if known is not None else "a new person"
    done = f"{'Added' if decoder.is_personal_ else f'Adapted to {who} with'} {_counts(tables)}."
    lines = [*_as_notes([note for part in parts for note in part.notes])]
    lines += [*_channel_lines(decoder, parts), done]
    if isinstance(person, Decoder):
        with suppress(InputError):  # A file of an earlier release may hold nothing to go by.
            lines += describe_accuracy(person.expected_accuracy())
    return person.with_read_settings(settings, subject if known is None else None), lines


def _predicted(
    decoder: AnyDecoder,
    subject: str | None,
    parts: list[Trials],
    seconds: float | None,
    replay: ReplayOptions | None,
) -> tuple[pd.DataFrame, list[str]]:
    """One subject's rows of the table, and what a reader should know about them."""
    tables, known = [part.table for part in parts], _known(decoder, subject)
    classes = _as_classes(decoder, labels_of(tables))
    lines, model = _as_notes([note for part in parts for note in part.notes]), decoder
    if known is None and not decoder.is_personal_ and (subject or len(decoder.subjects_) != 1):
        who = f"Subject {subject}" if subject else "The person"
        lines += [] if replay else [f"{who} is decoded without calibration; see `bcimtl adapt`."]
        model = decoder.adapt()
    if repeats := [name for part in parts for name in decoder.read_settings_.repeats(part)]:
        lines.append(f"The model has learned from {listing(repeats)}, so it does too well there.")
    with within(subject and f"Subject {subject}"):
        sessions, added = _sessions(tables), pd.DataFrame()
        if isinstance(model, GradedDecoder):
            mean, std = model.predict(parts, known, return_std=True, sessions=sessions)
        elif replay is None:
            probabilities = model.predict_proba(_shortened(parts, seconds), known, sessions)
        else:
            person = model if known is None or model.is_personal_ else model.adapt(subject=known)
            probabilities, added = replay.run(person, parts, classes, sessions)
    lines += _channel_lines(decoder, parts)
    table = pd.concat(map(describe_trials, parts), ignore_index=True).fillna({"session": ""})
    table.insert(0, "subject", subject or "")
    if isinstance(decoder, GradedDecoder):
        return table.rename(columns={"label": "target"}).assign(predicted=mean, sd=std), lines
    table["label"] = ["" if each is None else str(each) for each in classes]
    table["predicted"] = decoder.classes_[probabilities.argmax(axis=1)].astype(str)
    table[_columns(decoder)] = probabilities
    return table.join(added), lines


def _shortened(parts: list[Trials], seconds: float | None) -> list[Trials]:
    if seconds is None:
        return parts
    shortest = min(parts, key=lambda part: part.seconds)
    if not 0 < seconds <= shortest.seconds + 1 / shortest.sfreq:
        raise InputError(
            f"--seconds must be above 0 and within the trials' {shortest.seconds:.4g} s, not "
            f"{seconds:g}."
        )
    return [part.first_seconds(seconds) for part in parts]


def _columns(decoder: Decoder) -> list[str]:
    return [f"p_{name}" for name in decoder.classes_]


def _read_study(path: Path, with_models: bool = True) -> tuple["Study", Cohort]:
    # Lone recordings need nothing of studies, which are slow to import.
    from bcimtl.evaluation.study_file import read_study

    study = read_study(path, with_models=with_models)
    if not isinstance(study.cohort, Cohort):
        raise InputError(f"{path} describes a feature table, but a Decoder needs recordings.")
    return study, study.cohort


def _cohort_of(chosen: TrialSelection) -> Cohort | None:
    return _read_study(chosen.paths[0], with_models=False)[1] if chosen.is_study else None


def _load(path: Path) -> AnyDecoder:
    """A model file, or else the pretrained Decoder of that name."""
    is_name = not path.exists() and str(path).lower().replace("_", "-") in PRETRAINED
    model = Decoder.pretrained(str(path)) if is_name else load(path)
    if not isinstance(model, AnyDecoder):
        raise InputError(
            f"{path} holds a {type(model).__name__}, which takes features, not recordings."
        )
    return model


def _is_our_table(path: Path) -> bool:
    """Whether `predict` wrote this file. A recording may well be a CSV file too."""
    with suppress(OSError), open(path, "rb") as file:
        return b'"subject","session","recording","trial","onset"' in file.readline(100)
    return False


def _known(decoder: AnyDecoder, subject: str | None) -> Any:
    """The model's id of this subject, if it has one. A personal model serves nobody else."""
    if subject is None:
        return None
    ids = {str(each): each for each in decoder.subjects_.tolist()}
    known = ids.get(find_id(subject, ids) or "")
    if known is None and decoder.is_personal_ and SOLE_SUBJECT not in ids:
        raise InputError(
            f"This is the personal model of subject {listing(ids)}, not of {subject!r}. For "
            "someone else, start from the cohort's model."
        )
    return known


def _as_classes(decoder: AnyDecoder, labels: list[str | None]) -> list[Any]:
    """Labels are text on a command line, but a model from Python may know them as numbers."""
    if isinstance(decoder, GradedDecoder):
        return labels
    classes = {str(each): each for each in decoder.classes_.tolist()}
    found = {label: find_id(label, classes) for label in set(labels) if label is not None}
    if unknown := sorted(label for label, name in found.items() if name is None):
        raise InputError(f"Unknown label {listing(unknown)}; this model knows {listing(classes)}.")
    return [None if label is None else classes[found[label] or ""] for label in labels]


def _sessions(tables: Sequence[pd.DataFrame]) -> list[str] | None:
    sessions = [session for table in tables for session in table["session"]]
    return None if pd.isna(sessions).all() else sessions


def _traits(cohort: Cohort, subjects: Sequence[str | None]) -> dict[str, Any]:
    tables = {"subject_groups": cohort.groups, "covariates": cohort.covariates}
    return {name: t.loc[subjects].to_dict("index") for name, t in tables.items() if t is not None}


def _counts(tables: Sequence[pd.DataFrame]) -> str:
    if tables and pd.api.types.is_float_dtype(tables[0]["label"]):
        return graded.counts(tables)
    counts = Counter(label for table in tables for label in table["label"])
    each = ", ".join(f"{label!r} × {count}" for label, count in sorted(counts.items()))
    if len(counts) > _MOST_COUNTED:
        each = f"of {len(counts)} classes"
    return f"{counts.total()} trials ({each})" if counts else "no trials"


def _channel_lines(decoder: AnyDecoder, parts: Sequence[Signals]) -> list[str]:
    """A sentence for each different way in which these trials' channels serve the model."""
    return list(dict.fromkeys(str(decoder.match_channels(part.axes())) for part in parts))


def _as_notes(notes: Sequence[str]) -> list[str]:
    return [f"Note: {note}" for note in dict.fromkeys(notes)]


def _scores(table: pd.DataFrame, columns: list[str]) -> list[str]:
    """A line on the labelled trials, if every class is among them or the classes are many."""
    table = table[table["label"] != ""]
    if len(columns) > table["label"].nunique() > 1 and len(columns) > _MOST_COUNTED:
        right = (table["label"] == table["predicted"]).mean()
        return [f"On the {len(table)} labelled trials: accuracy {right:.1%}."]
    if table["label"].nunique() < len(columns):
        return []
    from sklearn.metrics import balanced_accuracy_score, roc_auc_score  # It is slow to import.

    scores = f"balanced accuracy {balanced_accuracy_score(table['label'], table['predicted']):.1%}"
    if len(columns) == 2:
        auc = roc_auc_score("p_" + table["label"] == columns[1], table[columns[1]])
        scores += f", AUC {auc:.3f}"
    return [f"On the {len(table)} labelled trials: {scores}."]
