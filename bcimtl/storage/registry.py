"""The classes that a model file can hold, each under a tag that never changes.

A tag is `family/name`. A class keeps its tag when it is renamed or moved, and a file names no
Python module, so opening one imports only the packages that are listed here.
"""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from inspect import signature
from numbers import Real
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from bcimtl.errors import InputError, listing

_FAMILIES = {
    "decoder": "bcimtl.decoding",
    "discriminant": "bcimtl.models.discriminant",
    "effects": "bcimtl.effects.maps",
    "features": "bcimtl.features",
    "forecast": "bcimtl.models.forecast",
    "mixture": "bcimtl.models.mixture",
    "models": "bcimtl.models.traits",
    "overlay": "bcimtl.models.overlay",
    "paradigms": "bcimtl.paradigms",
    "response": "bcimtl.models.response",
    "sampler": "bcimtl.sampling.run",
}
"""The package whose import registers each family's tags."""

_Class = TypeVar("_Class", bound=type)


@dataclasses.dataclass(frozen=True)
class Schema:
    """What a model file holds of one class."""

    tag: str
    kind: type
    fitted: tuple[str, ...]
    optional: tuple[str, ...]

    @cached_property
    def attributes(self) -> dict[str, str]:
        """The attribute behind each stored field. Fields have no leading underscore."""
        if dataclasses.is_dataclass(self.kind):
            given = [field.name for field in dataclasses.fields(self.kind)]
        else:
            given = list(signature(self.kind).parameters)
        return {name.lstrip("_"): name for name in (*given, *self.fitted, *self.optional)}

    def fields_of(self, value: Any) -> dict[str, Any]:
        """What to store of an instance."""
        return {
            field: getattr(value, name)
            for field, name in self.attributes.items()
            if hasattr(value, name)
        }

    def build(self, fields: dict[str, Any]) -> Any:
        """An instance from stored fields, which are checked first. No constructor runs."""
        self._check(fields)
        if issubclass(self.kind, tuple):
            return self.kind(**fields)
        value: Any = object.__new__(self.kind)
        for field, content in fields.items():
            object.__setattr__(value, self.attributes[field], content)
        return value

    def _check(self, fields: dict[str, Any]) -> None:
        if unknown := fields.keys() - self.attributes.keys():
            raise ValueError(f"its {self.tag} has the unknown field {listing(sorted(unknown))}")
        present = {self.attributes[field] for field in fields}
        # An estimator that is another's parameter is stored unfitted.
        needless = self.optional + (() if present & set(self.fitted) else self.fitted)
        if absent := [n for n in self.attributes.values() if n not in (*present, *needless)]:
            names = listing(name.lstrip("_") for name in absent)
            raise ValueError(f"its {self.tag} lacks the field {names}")
        for field, content in fields.items():
            if not _suits(content, self._annotations.get(self.attributes[field])):
                raise ValueError(f"the {field} of its {self.tag} is a {type(content).__name__}")

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        is_record = dataclasses.is_dataclass(self.kind) or issubclass(self.kind, tuple)
        return get_type_hints(self.kind) if is_record else {}


_BY_TAG: dict[str, Schema] = {}
_BY_CLASS: dict[type, Schema] = {}


def stored(tag: str, fitted: str = "", optional: str = "") -> Callable[[_Class], _Class]:
    """Let model files hold a class.

    Its fields are those of the dataclass or named tuple, or else its constructor's parameters.
    An estimator also lists the attributes that `fit` always sets, and those that it may set.
    """

    def register(kind: _Class) -> _Class:
        schema = Schema(tag, kind, tuple(fitted.split()), tuple(optional.split()))
        _BY_TAG[tag] = _BY_CLASS[kind] = schema
        return kind

    return register


def schema_of(kind: type) -> Schema | None:
    """The schema of exactly this class, if a model file can hold it."""
    return _BY_CLASS.get(kind)


def find_schema(tag: str) -> Schema:
    """The schema that a file's tag names."""
    if package := _FAMILIES.get(tag.partition("/")[0]):
        import_module(package)
    if tag not in _BY_TAG:
        raise InputError(f"The file holds a {tag!r}, which is no part of a bcimtl model.")
    return _BY_TAG[tag]


def all_schemas() -> list[Schema]:
    """The schemas of every family, sorted by tag."""
    for package in _FAMILIES.values():
        import_module(package)
    return [_BY_TAG[tag] for tag in sorted(_BY_TAG)]


def _suits(value: Any, annotation: Any) -> bool:
    """Whether arrays, numbers and stored classes stand where the annotation asks for them."""
    annotation = getattr(annotation, "__value__", annotation)  # NumPy's NDArray is an alias
    kind = get_origin(annotation) or annotation
    if kind in (Union, UnionType):
        return any(_suits(value, each) for each in get_args(annotation))
    if kind in (int, float):
        return isinstance(value, Real)
    if kind in (np.ndarray, type(None)) or (isinstance(kind, type) and kind in _BY_CLASS):
        return isinstance(value, kind)
    return True
