"""How a study splits, trains and scores."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator, model_validator

from bcimtl.errors import InputError
from bcimtl.settings import AnyCase, Settings

Size = int | Literal["all"]


class Protocol(Settings):
    """The `[evaluation]` table of a study file, and the keywords of `run_study`."""

    n_per_class: tuple[Size, ...] = ("all",)  # training trials of each subject
    split_by: Annotated[Literal["run", "block"], AnyCase] = "run"
    folds: int | None = Field(default=None, ge=2)  # default: one a run, or five blocks
    window: PositiveFloat | None = None  # seconds; cut each trial into windows
    step: PositiveFloat | None = None  # seconds between windows; default: half a window
    score_by: Annotated[Literal["trial", "window"], AnyCase] = "trial"
    shuffle_labels: bool = False
    seed: NonNegativeInt = 0

    @field_validator("n_per_class", mode="before")
    @classmethod
    def _rising_sizes(cls, sizes: Any) -> list[Size]:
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
        return self


def _as_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not hasattr(values, "__iter__") else list(values)
