"""The features and models that a study can name, built from tables of settings."""

from collections.abc import Mapping, Sequence
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from bcimtl.data.feature_table import Task
from bcimtl.errors import InputError, Problems, listing, suggest, within
from bcimtl.features import EpochFeatures
from bcimtl.features.base import AXES
from bcimtl.models.base import MultitaskClassifier, MultitaskEstimator, MultitaskRegressor
from bcimtl.settings import match_names

FEATURE_KINDS = {
    "tangent": "bcimtl.features:TangentSpace",
    "band-power": "bcimtl.features:BandPower",
    "ar": "bcimtl.features:ARCoefficients",
    "burg-power": "bcimtl.features:BurgPower",
    "slow-potentials": "bcimtl.features:SlowPotentials",
    "filter-bank": "bcimtl.features:FilterBank",
    "csp": "bcimtl.features:CSP",
    "xdawn": "bcimtl.features:XdawnCovariances",
    "waveforms": "bcimtl.features:Waveforms",
    "cca": "bcimtl.features:CanonicalCorrelations",
}
MODEL_KINDS = {
    "overlay": "bcimtl.models.overlay:Overlay",
    "subspace-mixture": "bcimtl.models.mixture:SubspaceMixture",
    "random-coefficients": "bcimtl.models.mixture:RandomCoefficients",
}
"""A model joins with one line here: the name that its `Classifier` and `Regressor` begin with.
Their parameters become its settings."""

DEFAULT_MODELS = ("stl", "pooled", "mtl")

ModelSpec = MultitaskEstimator | Mapping[str, Any]
_ESTIMATORS = {"classification": MultitaskClassifier, "regression": MultitaskRegressor}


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
        raise InputError(f"Unknown {key} {kind!r}. {suggest(kind, kinds)}")
    return kinds[kind], {k: v for k, v in table.items() if k.lower() != key}


def build_feature(table: Mapping[str, Any]) -> EpochFeatures:
    """The transformer that a table with a `kind` describes."""
    home, settings = split_kind(table, "kind", FEATURE_KINDS)
    return _construct(resolve_name(home), settings, reserved=AXES)


def build_models(
    specs: Mapping[str, ModelSpec],
    features: Sequence[EpochFeatures],
    task: Task = "classification",
    defaults: Mapping[str, Any] | None = None,
) -> dict[str, MultitaskEstimator]:
    """Checked estimators, from estimators or tables of settings.

    In a table, `kind` defaults to "overlay", `standardize` to what suits the features, and
    `sharing` to the model's name if that is stl, pooled or mtl; under other names it is required.
    Each of the `defaults` goes to the models that have such a setting.
    """
    if not isinstance(specs, Mapping) or not specs:
        raise InputError("models must map at least one name to an estimator or its settings.")
    models: dict[str, MultitaskEstimator] = {}
    problems = Problems()
    defaults = {name.strip().lower(): value for name, value in (defaults or {}).items()}
    for name, spec in specs.items():
        with problems.gather(f"Model {name!r}"):
            model = spec
            if isinstance(spec, Mapping):
                model = _from_table(name, spec, features, task, defaults)
            if not isinstance(model, _ESTIMATORS[task]):
                raise InputError(f"Expected a bcimtl model for {task}, not {model!r}.")
            if hasattr(model, "check_settings"):
                model.check_settings()
            models[name] = model
    problems.raise_any()
    with within("model_defaults"):
        known = {name for model in models.values() for name in model.get_params()}
        match_names(defaults, sorted(known - {"random_state"} | {"kind"}))
    return models


def _from_table(
    name: str,
    table: Mapping[str, Any],
    features: Sequence[EpochFeatures],
    task: Task,
    defaults: Mapping[str, Any],
) -> MultitaskEstimator:
    default_kind = str(defaults.get("kind", "overlay"))
    home, settings = split_kind(table, "kind", MODEL_KINDS, default=default_kind)
    cls = resolve_name(home + _ESTIMATORS[task].__name__.removeprefix("Multitask"))
    unset = signature(cls).parameters.keys() - map(str.lower, settings)
    settings |= {key: value for key, value in defaults.items() if key in unset}
    implied: dict[str, Any] = {"standardize": len(features) != 1 or features[0].standardize}
    if name.lower() in DEFAULT_MODELS:
        implied["sharing"] = name.lower()
    if "random_state" in settings:
        raise InputError("A study seeds each fit itself: set its seed, not random_state.")
    model = _construct(cls, settings, reserved=["random_state"], implied=implied)
    if implied.get("sharing", "mtl") != "mtl" and not hasattr(model, "sharing"):
        raise InputError("This kind of model always shares among subjects; rename it.")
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
