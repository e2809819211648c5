"""Groups of settings, checked alike whether they come from a study file or from Python."""

import datetime
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from bcimtl.errors import InputError, Problems, suggest

AnyCase = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
"""Marks a keyword that may be typed in any letter case."""


def _as_name(value: Any) -> Any:
    if isinstance(value, Mapping) and value:
        raise InputError('Put a name that holds a point in quotes, as in "8.5" = "slow".')
    is_typed = isinstance(value, Real | datetime.date) and not isinstance(value, bool)
    return str(value) if is_typed else value


Name = Annotated[str, BeforeValidator(_as_name)]
"""A name, which may be given as a number or a date."""

Names = Annotated[
    list[Name],
    BeforeValidator(lambda one: [one] if isinstance(one, str | Real | datetime.date) else one),
]
"""A list of names, of which a single one needs no brackets."""

Classes = dict[Name, Name]
"""Events or labels, each with the name of its class."""


class Settings(BaseModel):
    """Named values. An unknown name or an unfit value raises `InputError`."""

    model_config = ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        extra="forbid",
        defer_build=True,  # A command uses few of these classes.
    )

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            by_setting = {problem["loc"][:1]: problem for problem in reversed(error.errors())}
            causes = [cause for each in reversed(by_setting.values()) for cause in _explain(each)]
            raise InputError(*causes) from None

    @classmethod
    def of(cls, values: Self | Mapping[str, Any]) -> Self:
        """These settings, from a mapping or as they are."""
        if isinstance(values, cls):
            return values
        if not isinstance(values, Mapping):
            raise InputError(f"Expected a table of settings, not {values!r}.")
        return cls(**values)

    @model_validator(mode="before")
    @classmethod
    def _match_names(cls, values: Any) -> Any:
        return match_names(values, cls.model_fields) if isinstance(values, Mapping) else values


def match_names(values: Mapping[str, Any], known: Iterable[str]) -> dict[str, Any]:
    """`values` under their `known` names, which may have been typed in any letter case."""
    known = list(known)
    matched, problems = {}, Problems()
    for typed, value in values.items():
        name = str(typed).strip().lower()
        if name not in known:
            hint = suggest(name, known) if known else "There are none to set here."
            problems.found.append(f"Unknown setting {typed!r}. {hint}")
        elif name in matched:
            problems.found.append(f"{name} is set twice.")
        matched[name] = value
    problems.raise_any()
    return matched


def _explain(problem: Mapping[str, Any]) -> list[str]:
    name = problem["loc"][0] if problem["loc"] else None
    if problem["type"] == "value_error":
        error = problem["ctx"]["error"]
        causes = getattr(error, "problems", [str(error)])
        return [cause if name is None else f"{name}: {cause}" for cause in causes]
    if problem["type"] == "missing":
        return [f"{name} is missing." if len(problem["loc"]) == 1 else f"{name} needs more values."]
    expected = problem["msg"].replace("Input should", "should")
    return [f"{name}: {expected[0].lower()}{expected[1:]} (got {problem['input']!r})."]
