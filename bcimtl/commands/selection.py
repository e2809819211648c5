"""The trials that the arguments of `adapt` and `predict` name."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bcimtl.data import Cohort, Trials
from bcimtl.data.cohort import select_subjects
from bcimtl.data.names import find_id
from bcimtl.decoding import Decoder, GradedDecoder
from bcimtl.decoding.learned import numbered
from bcimtl.decoding.read_settings import NO_LABEL
from bcimtl.errors import InputError, listing, suggest, within


@dataclass(frozen=True)
class TrialSelection:
    """Recordings or one study file, and the options that choose among their trials."""

    paths: Sequence[Path] = ()
    subject: str | None = None
    session: str | None = None
    runs: Sequence[str] = ()
    events: Sequence[str] = ()  # each is EVENT=CLASS, or EVENT if the class is not known
    label: str | None = None
    target: str | None = None  # a column of numbers

    def __post_init__(self) -> None:
        if self.events and self.label is not None:
            raise InputError("Give --event for trials at events, or --label for whole recordings.")
        if self.is_study and (len(self.paths) > 1 or self.events or self.label is not None):
            raise InputError("A study file comes alone: without other files, --event or --label.")
        if self.target is not None and (self.is_study or self.label is not None):
            raise InputError(
                "--target names a column of lone recordings, and goes without --label."
            )
        if self.target is not None and any("=" in event for event in self.events):
            raise InputError("--target gives the numbers, so name events without =NUMBER.")
        if self.runs and not self.is_study:
            raise InputError(
                "--run chooses among a study file's runs; name the recordings instead."
            )
        for option in "subject", "session", "label", "target":
            if (value := getattr(self, option)) is not None and not value.strip():
                raise InputError(f"--{option} is empty.")

    @property
    def is_study(self) -> bool:
        """Whether the trials come from a study file."""
        return any(path.suffix.lower() == ".toml" for path in self.paths)

    @property
    def event_map(self) -> dict[str, str]:
        """From each event to its class."""
        classes: dict[str, str] = {}
        for text in self.events:
            event, _, name = map(str.strip, text.partition("="))
            if classes.setdefault(event, name or NO_LABEL) != (name or NO_LABEL):
                both = listing([classes[event], name or NO_LABEL])
                raise InputError(f"--event gives {event!r} two classes: {both}.")
        return classes

    def subjects(self, cohort: Cohort | None) -> Sequence[str | None]:
        """Whose trials are chosen. The person of lone recordings may have no name."""
        if cohort is None:
            return [self.subject]
        return select_subjects([self.subject] if self.subject else None, cohort.subjects)

    def read(
        self, decoder: Decoder | GradedDecoder, cohort: Cohort | None, subject: str | None
    ) -> list[Trials]:
        """One subject's trials: from the study's `cohort`, or else from the recordings."""
        graded = isinstance(decoder, GradedDecoder)
        if self.target if cohort is None else cohort.task == "regression":
            if not graded:
                raise InputError("These trials have numbers, but the model decodes classes.")
        elif graded and cohort is not None:
            raise InputError(
                'The model predicts numbers. Set target, or task = "regression", in [data].'
            )
        if cohort is not None and subject is not None:
            trials = cohort.load(subject)
            with within(f"Subject {subject}"):
                return [self._narrowed(trials)]
        own = decoder.read_settings_
        classes = {} if graded else {str(c): str(c) for c in decoder.classes_}
        settings = replace(own, events=classes | own.events, target=self.target or own.target)
        parts = [
            settings.read(p, decoder.span_, self.event_map, self.label, graded) for p in self.paths
        ]
        for path, part in zip(self.paths, parts, strict=True):
            if self.target and part.table["label"].isna().all():
                raise InputError(f"{path} has no column {self.target!r}, or no numbers in it.")
        return [replace(part, table=part.table.assign(session=self.session)) for part in parts]

    def _narrowed(self, trials: Trials) -> Trials:
        table, rows = numbered(trials.table), np.ones(len(trials.data), dtype=bool)
        sessions = [self.session] if self.session else []
        for column, wanted in {"session": sessions, "run": self.runs}.items():
            known = table[column][rows].unique().tolist()
            for typed in wanted:
                if find_id(typed, known) is None:
                    raise InputError(f"There is no {column} {typed!r}. {suggest(typed, known)}")
            if wanted:
                rows &= table[column].isin([find_id(typed, known) for typed in wanted])
        return replace(trials, data=trials.data[rows], table=table[rows].reset_index(drop=True))
