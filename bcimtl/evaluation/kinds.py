"""The features and models that a study can name, built from tables of settings."""

from collections.abc import Mapping, Sequence
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from bcimtl.errors import InputError, listing, suggest
from bcimtl.features import EpochFeatures
from bcimtl.features.base import AXES
from bcimtl.models.base import MultitaskClassifier
from bcimtl.settings import match_names

FEATURE_KINDS = {
    "tangent": "bcimtl.features:TangentSpace",
    "band-power": "bcimtl.features:BandPower",
    "ar": "bcimtl.features:ARCoefficients",
    "burg-power": "bcimtl.features:BurgPower",
    "slow-potentials": "bcimtl.features:SlowPotentials",
}
MODEL_KINDS = {
    "overlay": "bcimtl.models.overlay:OverlayClassifier",
    "subspace-mixture": "bcimtl.models.mixture:SubspaceMixtureClassifier",
    "random-coefficients": "bcimtl.models.mixture:RandomCoefficientsClassifier",
}
"""A `MultitaskClassifier` joins with one line here; its parameters become its settings."""

DEFAULT_MODELS = ("stl", "pooled", "mtl")

ModelSpec = MultitaskClassifier | Mapping[str, Any]


def split_kind(
    table: Mapping[str, Any], key: str, kinds: Mapping[str, Any], default: str | None = None
) -> tuple[Any, dict[str, Any]]:
    """The entry of `kinds` that the table's `key` names, and the table's other settings."""
    if not isinstance(table, Mapping):
        raise InputError(f"Expected a table of settings, not {table!r}.")
    named = match_names({k: v for k, v in table.items() if k.lower() == key}, [key])
    if key not in named and default is None:
        raise InputError(f"{key} is missing. {suggest('', kinds)}")
    kind = str(named.get(key, default)).strip().lower()
    if kind not in kinds:
        raise InputError(f"Unknown {key} {named[key]!r}. {suggest(kind, kinds)}")
    return kinds[kind], {k: v for k, v in table.items() if k.lower() != key}


def build_feature(table: Mapping[str, Any]) -> EpochFeatures:
    """The transformer that a table with a `kind` describes."""
    home, settings = split_kind(table, "kind", FEATURE_KINDS)
    return _construct(resolve_name(home), settings, reserved=AXES)


def build_models(
    specs: Mapping[str, ModelSpec], features: Sequence[EpochFeatures]
) -> dict[str, MultitaskClassifier]:
    """Checked estimators, from estimators or tables of settings.

    In a table, `kind` defaults to "overlay", `standardize` to what suits the features, and
    `sharing` to the model's name if that is stl, pooled or mtl; under other names it is required.
    """
    if not isinstance(specs, Mapping) or not specs:
        raise InputError("models must map at least one name to an estimator or its settings.")
    models = {}
    for name, spec in specs.items():
        try:
            model = _from_table(name, spec, features) if isinstance(spec, Mapping) else spec
            if not isinstance(model, MultitaskClassifier):
                raise InputError(f"Expected a bcimtl classifier or its settings, not {model!r}.")
            if hasattr(model, "check_settings"):
                model.check_settings()
        except InputError as error:
            raise InputError(f"Model {name!r}: {error}") from None
        models[name] = model
    return models


def _from_table(
    name: str, table: Mapping[str, Any], features: Sequence[EpochFeatures]
) -> MultitaskClassifier:
    home, settings = split_kind(table, "kind", MODEL_KINDS, default="overlay")
    implied: dict[str, Any] = {"standardize": len(features) > 1 or features[0].standardize}
    if name.lower() in DEFAULT_MODELS:
        implied["sharing"] = name.lower()
    if "random_state" in settings:
        raise InputError("A study seeds each fit itself: set its seed, not random_state.")
    model = _construct(resolve_name(home), settings, reserved=["random_state"], implied=implied)
    # Results go by the name, so "stl_small" must not turn out to be the default, mtl.
    if hasattr(model, "sharing"):
        if "sharing" not in implied and "sharing" not in map(str.lower, settings):
            raise InputError(f"Set sharing, which only the names {listing(DEFAULT_MODELS)} imply.")
        if implied.get("sharing", model.sharing) != model.sharing:
            raise InputError(f"Its name contradicts sharing = {model.sharing!r}; rename it.")
    return model


def _construct(
    cls: type,
    settings: Mapping[str, Any],
    reserved: Sequence[str],
    implied: Mapping[str, Any] | None = None,
) -> Any:
    parameters = signature(cls).parameters
    given = match_names(settings, (name for name in parameters if name not in reserved))
    for name, value in given.items():
        # The text "false" would count as true.
        if parameters[name].annotation is bool and not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, without quotes, not {value!r}.")
    return cls(**{k: v for k, v in (implied or {}).items() if k in parameters} | given)
