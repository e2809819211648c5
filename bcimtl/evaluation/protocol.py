"""How a study splits, trains and scores."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from bcimtl.errors import InputError
from bcimtl.settings import AnyCase, Settings

Size = int | Literal["all"]


class Protocol(Settings):
    """The `[evaluation]` table of a study file, and the keywords of `run_study`."""

    n_per_class: tuple[Size, ...] = ("all",)  # training trials of each subject
    n_train: tuple[Size, ...] | None = None  # the same, but of all classes together
    # Default: runs, or blocks for a feature table that names no runs.
    split_by: Annotated[Literal["run", "block", "random", "fixed"] | None, AnyCase] = None
    folds: int | None = Field(default=None, ge=2, le=1000)  # default: one a run, or five blocks
    repeats: int | None = Field(default=None, ge=1, le=1000)  # of random or fixed splits
    window: PositiveFloat | None = None  # seconds; cut each trial into windows
    step: PositiveFloat | None = None  # seconds between windows; default: half a window
    score_by: Annotated[Literal["trial", "window"], AnyCase] = "trial"
    shuffle_labels: bool = False
    seed: NonNegativeInt = 0

    @field_validator("n_per_class", "n_train", mode="before")
    @classmethod
    def _rising_sizes(cls, sizes: Any) -> list[Size] | None:
        if sizes is None:
            return None
        words = [str(size).strip().lower() for size in _as_list(sizes)]
        numbers = sorted({int(word) for word in words if word.isdecimal()} - {0})
        rising: list[Size] = [*numbers, "all"] if "all" in words else [*numbers]
        if not words or len(rising) < len(words):
            raise InputError(f'list distinct whole numbers from 1, or "all" (got {sizes!r}).')
        return rising

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window is None and (self.step or self.score_by == "window"):
            raise InputError('step and score_by = "window" need a window length: set window.')
        if self.n_train and self.n_per_class != ("all",):
            raise InputError("Set either n_per_class or n_train.")
        if self.split_by == "random" and "all" in self.sizes:
            raise InputError('With split_by = "random", sizes are numbers: the rest is the test.')
        is_repeated = self.split_by in ("random", "fixed")
        if (self.repeats and not is_repeated) or (self.folds and is_repeated):
            raise InputError(
                'repeats goes with "random" and "fixed" splits, and folds with others.'
            )
        return self

    @property
    def size_name(self) -> str:
        """The setting that gives the training sizes, and the tables' column for them."""
        return "n_train" if self.n_train else "n_per_class"

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The training sizes, rising."""
        return self.n_train or self.n_per_class


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
