"""How a study splits, trains and scores."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

from bcimtl.errors import InputError, Problems, suggest
from bcimtl.settings import AnyCase, Names, Settings
from bcimtl.settings import Name as ModelName

Size = int | Literal["all"]
Name = Literal[
    "within-subject",
    "cross-session",
    "leave-subjects-out",
    "leave-groups-out",
    "source-target",
    "calibration",
    "replay",
]
SIZE_NAMES = ("n_per_class", "n_train", "n_selections")
_DEFAULT_SIZES: dict[str, tuple[Size, ...]] = {
    "within-subject": ("all",),
    "calibration": (0, 2, 5, "all"),
}
_ONLY_WITH = {
    "sessions": ("cross-session", "replay"),
    "confidence": ("replay",),
    "subject_folds": ("leave-subjects-out", "calibration", "replay"),
    "n_sources": ("leave-subjects-out", "calibration", "replay"),
    "group": ("leave-groups-out",),
    "sources": ("source-target",),
    "targets": ("source-target",),
}


class Protocol(Settings):
    """The `[evaluation]` table of a study file, and the keywords of `run_study`."""

    protocol: Annotated[Name, AnyCase] = "within-subject"
    n_per_class: tuple[Size, ...] | None = None  # a subject's own training trials
    n_train: tuple[Size, ...] | None = None  # the same, but of all classes together
    n_selections: tuple[Size, ...] | None = None  # the same, in a speller's whole selections
    prefix: bool | None = None  # whether n_per_class keeps the ratio; default: if a class is rare
    whole_selections: bool = True  # a speller's sizes are rounded up to whole selections
    # Default: runs, or blocks for a feature table that names no runs.
    split_by: Annotated[Literal["run", "block", "random", "fixed"] | None, AnyCase] = None
    folds: int | None = Field(default=None, ge=2, le=1000)  # default: each run, or five blocks
    by_class: bool = False  # each class is cut into blocks of its own, whatever their order
    repeats: int | None = Field(default=None, ge=1, le=1000)  # of random or fixed splits
    sessions: Names | None = None  # from the earliest; default: by their numbers
    subject_folds: int | None = Field(default=None, ge=2)  # default: six
    n_sources: int | None = Field(default=None, ge=1)  # default: all the other folds' subjects
    group: str | None = None  # the level of groups to leave out; default: the outermost
    sources: Names | dict[str, Names] | None = None  # default: all but the targets
    targets: Names | dict[str, Names] | None = None  # ids, or values of groups or covariates
    confidence: float | None = Field(default=None, gt=0, lt=1)  # at which a replay stops early
    window: PositiveFloat | None = None  # seconds; cut each trial into windows
    step: PositiveFloat | None = None  # seconds between windows; default: half a window
    score_by: Annotated[Literal["trial", "window"], AnyCase] = "trial"
    # Times for information transfer rates; by default they are measured from the events.
    trial_seconds: PositiveFloat | None = None  # from one trial, or flash, to the next
    pause_seconds: NonNegativeFloat | None = None  # between a speller's selections or trials
    trial_lengths: list[PositiveFloat] | None = None  # seconds of SSVEP or c-VEP test trials
    stimulus_groups: list[Names] | None = None  # such as the rows, and the columns
    main_model: ModelName | None = None  # the model that the report leads with
    references: Names | None = None  # the models that it is held against
    controls: bool = True
    describe: bool = True  # whether the cohort is described too: its effects, people and groups
    shuffle_labels: bool = False
    seed: NonNegativeInt = 0

    @field_validator(*SIZE_NAMES, mode="before")
    @classmethod
    def _rising_sizes(cls, sizes: Any) -> list[Size] | None:
        if sizes is None:
            return None
        words = [str(size).strip().lower() for size in _as_list(sizes)]
        numbers = sorted({int(word) for word in words if word.isdecimal()})
        rising: list[Size] = [*numbers, "all"] if "all" in words else [*numbers]
        if not words or len(rising) < len(words):
            raise InputError(f'list distinct whole numbers, or "all" (got {sizes!r}).')
        return rising

    @field_validator("trial_lengths", mode="before")
    @classmethod
    def _listed(cls, lengths: Any) -> list[Any] | None:
        return None if lengths is None else _as_list(lengths)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window is None and (self.step or self.score_by == "window"):
            raise InputError('step and score_by = "window" need a window length: set window.')
        if sum(getattr(self, name) is not None for name in SIZE_NAMES) > 1:
            raise InputError("Set only one of n_per_class, n_train and n_selections.")
        for name, protocols in _ONLY_WITH.items():
            if getattr(self, name) is not None and self.protocol not in protocols:
                raise InputError(f'{name} goes with protocol = "{protocols[0]}".')
        if self.protocol == "source-target" and not self.targets:
            raise InputError('protocol = "source-target" needs targets, the subjects to test.')
        if self.is_replay and (self.window or set(self.n_per_class or ()) - {0, "all"}):
            raise InputError(
                "A replay takes whole trials as they come, so it has no window or n_per_class. "
                "Count the first labelled ones with n_train or n_selections."
            )
        self._check_splits()
        return self

    def _check_splits(self) -> None:
        is_repeated = self.split_by in ("random", "fixed")
        if self.protocol == "within-subject" and 0 in self.sizes:
            raise InputError(
                "Within subjects, sizes are whole numbers from 1. For none of a subject's own "
                'trials, set protocol = "calibration".'
            )
        if self.protocol == "cross-session" and (self.split_by or self.folds):
            raise InputError("Across sessions, each session is a fold: remove split_by and folds.")
        if self.by_class and self.split_by != "block":
            raise InputError('by_class goes with split_by = "block".')
        if self.protocol != "within-subject" and is_repeated:
            raise InputError(f'split_by = "{self.split_by}" goes with "within-subject".')
        if "all" in self.sizes and (self.split_by == "random" or self.protocol == "cross-session"):
            raise InputError("Sizes must be numbers here, as the remaining trials are the test.")
        if (self.repeats and not is_repeated) or (self.folds and is_repeated):
            raise InputError(
                'repeats goes with "random" and "fixed" splits, and folds with others.'
            )

    def naming(self, models: Collection[str]) -> Self:
        """A copy whose `main_model` and `references` are checked, and spelt as in `models`."""
        problems, spellings = Problems(), {name.lower(): name for name in models}

        def find(setting: str, name: str) -> str:
            found = name if name in models else spellings.get(name.strip().lower())
            if found is None:
                problems.found.append(
                    f"{setting}: the study has no model {name!r}. {suggest(name, models)}"
                )
            return found or name

        main = None if self.main_model is None else find("main_model", self.main_model)
        references = [find("references", name) for name in self.references or ()]
        if len({main, *references}) <= len(references):
            problems.found.append("references must differ from each other and from main_model.")
        elif main is None and set(references) >= set(models):
            problems.found.append("references lists every model, which leaves no main model.")
        problems.raise_any()
        return self.model_copy(update={"main_model": main, "references": references or None})

    @property
    def size_name(self) -> str:
        """The setting that gives the training sizes, and the tables' column for them."""
        return next((name for name in SIZE_NAMES if getattr(self, name)), "n_per_class")

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The training sizes, rising."""
        return getattr(self, self.size_name) or _DEFAULT_SIZES.get(self.protocol, (0,))

    @property
    def is_replay(self) -> bool:
        """Whether each tested subject's trials are decoded and then learned from, in order."""
        return self.protocol == "replay"

    @property
    def across_subjects(self) -> bool:
        """Whether models are fitted on other subjects, and then adapted to each tested one."""
        return self.protocol not in ("within-subject", "cross-session")


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
