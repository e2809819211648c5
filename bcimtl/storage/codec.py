"""Fitted objects as a JSON tree and a list of arrays.

A node is a JSON scalar, a list, or an object whose first key names its kind. Instances are
rebuilt from their attributes, and only for the classes that `_is_storable` admits.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bcimtl.errors import InputError

_PACKAGES = ("data", "features", "sampling", "models", "decoding")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


class Writer:
    """Turns objects into nodes. What is referred to twice is written once."""

    def __init__(self) -> None:
        self.arrays: list[NDArray] = []
        self._seen: dict[int, tuple[object, Any]] = {}  # holds the object, so its id stays its own

    def write(self, value: Any) -> Any:
        """The node of a value."""
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if kind is float:
            return {"float": str(value)}
        if kind is list:
            return [self.write(each) for each in value]
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self.write(list(value))}
        if kind in (range, slice):
            return {kind.__name__: self.write([value.start, value.stop, value.step])}
        if isinstance(value, type) and _is_storable(value):
            return {"class": _name(value)}
        if _is_storable(kind):
            return self._instance(value)
        if isinstance(value, Mapping):
            return {"dict": [[self.write(key), self.write(each)] for key, each in value.items()]}
        if isinstance(value, np.generic):
            return {"scalar": self.write(np.array(value))}
        if isinstance(value, np.ndarray):
            return self._array(value)
        return self._foreign(value)

    def _instance(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return {"member": [_name(type(value)), value.name]}
        state = {name: self.write(each) for name, each in _state(value).items()}
        number = len(self._seen)
        self._seen[id(value)] = value, {"same": number}
        return {"instance": [_name(type(value)), number, state]}

    def _array(self, value: NDArray) -> Any:
        if value.dtype.hasobject:
            return {"objects": [list(value.shape), self.write(list(value.flat))]}
        self._seen[id(value)] = value, {"array": len(self.arrays)}
        self.arrays.append(value)
        return self._seen[id(value)][1]

    def _foreign(self, value: Any) -> Any:
        import pandas as pd

        if isinstance(value, pd.DataFrame):
            columns = [column.to_numpy() for _, column in value.items()]
            return {"frame": self.write([columns, list(value.index), list(value.columns)])}
        if isinstance(value, pd.Series):
            return {"series": self.write([value.to_numpy(), list(value.index), value.name])}
        if isinstance(value, pd.Index):
            return {"index": self.write(list(value))}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self.write(value.get_state())}
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return {"tensor": self.write(value.detach().cpu().numpy())}
        raise InputError(
            f"A {type(value).__module__}.{type(value).__name__} cannot be saved: a model file "
            "holds only bcimtl's own features and models, so that opening it runs no other code."
        )


class Reader:
    """Turns nodes back into objects."""

    def __init__(self, array: Callable[[int], NDArray]) -> None:
        self._array = array
        self._instances: dict[int, Any] = {}

    def read(self, node: Any) -> Any:
        """The value of a node."""
        if isinstance(node, list):
            return [self.read(each) for each in node]
        if not isinstance(node, dict):
            return node
        ((kind, content),) = node.items()
        if kind == "instance":
            name, number, state = content
            attributes = {key: self.read(each) for key, each in state.items()}
            self._instances[number] = _build(_find(name), attributes)
            return self._instances[number]
        return self._plain(kind, self.read(content))

    def _plain(self, kind: str, content: Any) -> Any:
        import pandas as pd

        match kind:
            case "same":
                return self._instances[content]
            case "array":
                return self._array(content)
            case "float":
                return float(content)
            case "dict":
                return dict(content)
            case "range":
                return range(*content)
            case "slice":
                return slice(*content)
            case "class":
                return _find(content)
            case "member":
                return _find(content[0])[content[1]]
            case "scalar":
                return content[()]
            case "objects":
                return np.fromiter(content[1], dtype=object).reshape(content[0])
            case "frame":
                columns, index, names = content
                return pd.DataFrame(dict(enumerate(columns)), index=index).set_axis(names, axis=1)
            case "series":
                return pd.Series(content[0], index=content[1], name=content[2])
            case "index":
                return pd.Index(content)
            case "random_state":
                generator = np.random.RandomState()
                generator.set_state(content)
                return generator
            case "tensor":
                return import_module("torch").from_numpy(content)
        return _COLLECTIONS[kind](content)


def _is_ours(module: str) -> bool:
    return module.split(".")[:2] in [["bcimtl", package] for package in _PACKAGES]


def _is_storable(kind: type) -> bool:
    return _is_ours(kind.__module__)


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _find(name: str) -> Any:
    module, _, attribute = name.partition(":")
    try:
        kind = getattr(import_module(module), attribute, None) if _is_ours(module) else None
    except ModuleNotFoundError:
        kind = None
    if not (isinstance(kind, type) and _is_storable(kind)):
        raise InputError(f"The file holds a {name!r}, which is no part of a bcimtl model.")
    return kind


def _state(value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        return value._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(value):  # without what cached properties have added
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return vars(value)


def _build(kind: Any, state: dict[str, Any]) -> Any:
    if issubclass(kind, tuple):
        return kind(**state)
    if hasattr(kind, "model_construct"):
        return kind.model_construct(**state)
    value = object.__new__(kind)
    if dataclasses.is_dataclass(value) and set(state) != {
        f.name for f in dataclasses.fields(value)
    }:
        raise ValueError(f"its {_name(kind)} has other fields than this version's")
    for name, attribute in state.items():
        object.__setattr__(value, name, attribute)
    return value
