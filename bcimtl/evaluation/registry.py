"""The features and models that a study can name, built from tables of settings."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from sklearn.base import clone, is_regressor

from bcimtl.data.cohort import Task
from bcimtl.data.stimuli import flicker_rates
from bcimtl.decoding import PARADIGMS, Decoder, GradedDecoder, ParadigmFeatures
from bcimtl.errors import InputError, Problems, listing, suggest, within
from bcimtl.evaluation.alone import Alone
from bcimtl.evaluation.baselines import BASELINES, REGRESSION_BASELINES, Baseline
from bcimtl.evaluation.study_data import StudyData
from bcimtl.features import CanonicalCorrelations, EpochFeatures, TangentSpace
from bcimtl.features.base import AXES
from bcimtl.models.base import MultitaskEstimator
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
    "fbcca": "bcimtl.features:FilterBankCorrelations",
}
MODEL_KINDS = {
    "overlay": "bcimtl.models.overlay:Overlay",
    "subspace-mixture": "bcimtl.models.mixture:SubspaceMixture",
    "random-coefficients": "bcimtl.models.mixture:RandomCoefficients",
}
"""To add a model, give the dotted name that its `Classifier` and `Regressor` begin with.
Their parameters become its settings."""

DEFAULT_MODELS = ("stl", "pooled", "mtl")
_CLASSIFIERS: dict[str, Any] = {
    "decoder": "bcimtl.decoding:Decoder",
    "discriminant": "bcimtl.models.discriminant:MultitaskDiscriminant",
}
_REGRESSORS: dict[str, Any] = {"decoder": "bcimtl.decoding:GradedDecoder"}
NOT_IN_TABLES = ("random_state", *AXES)
Stimuli = Mapping[str, Any]
"""The settings of a Decoder that knows a speller's stimuli, with its `paradigm`."""

_SLOWEST_RHYTHM = 4.0  # Hz
_IF_NUMBERS = ' If the labels are numbers, give the data task="regression".'
_PARTS = ("sharing", "features", "model")  # These settings are read before a model is made.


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


def build_feature(table: Mapping[str, Any], stimuli: Stimuli | None = None) -> EpochFeatures:
    """The transformer that a table with a `kind` describes, which may take from the `stimuli`."""
    paradigms = {name: name for name in PARADIGMS}
    home, settings = split_kind(table, "kind", FEATURE_KINDS | paradigms)
    if any(name.lower() == "frequencies" and value == [] for name, value in settings.items()):
        raise InputError(
            "frequencies is empty. Give the flicker rates in Hz, as in frequencies = [13, 17, 21]. "
            "The models take them from here."
        )
    implied = _listed_stimuli(stimuli or {})
    if home not in paradigms:
        make = resolve_name(home)
        return _construct(
            make, settings, AXES, implied if issubclass(make, CanonicalCorrelations) else {}
        )
    implied = (implied if implied.get("paradigm") == home else {}) | {"paradigm": home}
    feature = _construct(ParadigmFeatures, settings, (*AXES, "paradigm", "graded"), implied)
    feature.check_settings()
    return feature


def default_features(data: StudyData) -> list[EpochFeatures]:
    """The features of a study that names none.

    A number is harder to learn than a class, and gains much from rhythms in narrow bands.
    """
    if not (data.has_epochs and data.is_regression):
        return [TangentSpace()] * data.has_epochs
    low, high = (data.epoching.l_freq, data.epoching.h_freq) if data.epoching else (None, None)
    band = (max(low, _SLOWEST_RHYTHM), high) if low and high and high > _SLOWEST_RHYTHM else None
    return [ParadigmFeatures("mental-task", band=band, graded=True)]


def build_models(
    specs: Mapping[str, Any] | Sequence[str],
    features: Sequence[EpochFeatures],
    task: Task = "classification",
    defaults: Mapping[str, Any] | None = None,
    stimuli: Stimuli | None = None,
) -> dict[str, Any]:
    """Checked estimators, from names, estimators or tables of settings.

    In a table, `kind` defaults to the model's name if that is a kind, and else to "overlay";
    `standardize` to what suits the features; and `sharing` to the model's name if that is stl,
    pooled or mtl. An overlay network under another name must state it. A Decoder with
    `sharing` = "stl" is fitted on each subject alone, and its `features` and `model` may be tables.
    Each of the `defaults` goes to the models that have such a setting, and the `stimuli` to those
    that need them and state none.
    """
    if isinstance(specs, list | tuple) and all(isinstance(name, str) for name in specs):
        specs = {name: {} for name in specs}
    if not isinstance(specs, Mapping) or not specs or not all(isinstance(n, str) for n in specs):
        raise InputError("models must list names, or map names to estimators or their settings.")
    models, problems, known = {}, Problems(), {"kind"}
    defaults = {name.strip().lower(): value for name, value in (defaults or {}).items()}
    for name, model in specs.items():
        with problems.gather(f"Model {name!r}"):
            if isinstance(model, Mapping):
                make, settings = _maker(name, model, task, defaults)
                known |= signature(make).parameters.keys() - {"random_state"}
                model = _from_table(name, make, settings, features, defaults, stimuli or {})
            models[name] = _checked(model, task)
    problems.raise_any()
    with within("model_defaults"):
        match_names(defaults, sorted(known))
    return models


def model_kinds(task: Task) -> dict[str, Any]:
    """What makes each kind of model: a function, or the dotted name of a class."""
    ending = "Regressor" if task == "regression" else "Classifier"
    others = (
        _REGRESSORS | REGRESSION_BASELINES if task == "regression" else _CLASSIFIERS | BASELINES
    )
    return {kind: home + ending for kind, home in MODEL_KINDS.items()} | others


def kind_of(model: Any) -> str | None:
    """The `kind` of one of the package's own models; None for any other object."""
    for kind, home in [*(MODEL_KINDS | _CLASSIFIERS).items(), *_REGRESSORS.items()]:
        package, _, start = home.partition(":")
        for each in type(model).__mro__:
            if each.__module__.startswith(package) and each.__name__.startswith(start):
                return kind
    return None


def on_device(models: dict[str, Any], device: str | None) -> dict[str, Any]:
    """The models, with those that have a `device` moved to this one."""
    if device is None:
        return models
    moved = {}
    for name, model in models.items():
        if places := [key for key in model.get_params() if key.rpartition("__")[2] == "device"]:
            moved[name] = clone(model).set_params(**dict.fromkeys(places, device))
            with within(f"Model {name!r}"):
                moved[name].check_settings()
    if not moved and device != "cpu":
        raise InputError(f"None of the models can use device {device!r}; the overlay network can.")
    return models | moved


def _checked(model: Any, task: Task) -> Any:
    if not isinstance(model, MultitaskEstimator):
        model = Baseline(model)
    model.check_settings()
    if is_regressor(model) != (task == "regression"):
        hint = _IF_NUMBERS * (task == "classification")
        raise InputError(f"Expected a model for {task}, not {model!r}.{hint}")
    return model


def _maker(
    name: str, table: Mapping[str, Any], task: Task, defaults: Mapping[str, Any]
) -> tuple[Callable[..., Any], dict[str, Any]]:
    """What makes the table's kind of model, and the table's other settings."""
    kinds = model_kinds(task)
    default = name.lower() if name.lower() in kinds else str(defaults.get("kind", "overlay"))
    stated = next((str(value) for key, value in table.items() if key.lower() == "kind"), name)
    other: Task = "classification" if task == "regression" else "regression"
    if stated.strip().lower() in model_kinds(other).keys() - kinds.keys():
        hint = _IF_NUMBERS if task == "classification" else f" Choose from {listing(kinds)}."
        raise InputError(f"Expected a model for {task}, but {stated!r} is for {other}.{hint}")
    make, settings = split_kind(table, "kind", kinds, default=default)
    return resolve_name(make) if isinstance(make, str) else make, settings


def _from_table(
    name: str,
    make: Callable[..., Any],
    settings: dict[str, Any],
    features: Sequence[EpochFeatures],
    defaults: Mapping[str, Any],
    stimuli: Stimuli,
) -> Any:
    parameters = signature(make).parameters
    settings = {
        key.strip().lower() if key.strip().lower() in _PARTS else key: v
        for key, v in settings.items()
    }
    unset = parameters.keys() - map(str.lower, settings)
    settings |= {key: value for key, value in defaults.items() if key in unset}
    implied = _implied_by(features)
    if make is not Decoder:
        implied = {k: v for k, v in _listed_stimuli(stimuli).items() if k != "paradigm"} | implied
    if name.lower() in DEFAULT_MODELS:
        implied["sharing"] = name.lower()
    if make is GradedDecoder:
        settings |= _decoder_parts(settings, "regression")
    if make is Decoder:
        settings |= _decoder_parts(settings, "classification")
        paradigm = next((v for key, v in settings.items() if key.lower() == "paradigm"), None)
        if "frequencies" not in getattr(PARADIGMS.get(str(paradigm)), "stimulus_settings", ()):
            implied.pop("frequencies", None)
        states_own = {"frequencies", "codes"} & set(map(str.lower, settings))
        if paradigm in (None, stimuli.get("paradigm")) and not states_own:
            has_own_parts = settings.keys() & {"features", "model"}
            implied |= _listed_stimuli(stimuli) if has_own_parts else stimuli
    # A model that has no such setting shares among subjects, unless it is fitted on each alone.
    can_be_alone = "sharing" not in parameters and make not in BASELINES.values()
    chosen = settings.pop("sharing", implied.get("sharing", "mtl")) if can_be_alone else "mtl"
    if chosen not in ("stl", "mtl") and chosen != implied.get("sharing"):
        raise InputError(f'sharing must be "mtl" or "stl" for this kind, not {chosen!r}.')
    model = _seedless(make, settings, implied)
    model = Alone(model) if chosen == "stl" else model
    model.check_settings()
    # Results are reported under the name, so "stl_small" must not turn out to be the default, mtl.
    if implied.get("sharing", sharing := model.multitask_tags().sharing) != sharing:
        raise InputError(f"Its name contradicts sharing = {sharing!r}; rename it.")
    is_stated = "sharing" in implied or "sharing" in map(str.lower, settings)
    if "sharing" in parameters and not isinstance(model, Baseline) and not is_stated:
        raise InputError(
            f"Set sharing, which only the names {listing(DEFAULT_MODELS)} imply, or another kind: "
            f"{listing([*MODEL_KINDS, *_CLASSIFIERS, *BASELINES][1:])}."
        )
    return model


def _listed_stimuli(stimuli: Stimuli) -> dict[str, Any]:
    """The stimuli for whatever takes flicker rates as a list, and knows nothing of phases."""
    rates = flicker_rates(stimuli)
    return {"paradigm": "ssvep", "frequencies": rates} if rates else dict(stimuli)


def _implied_by(features: Sequence[EpochFeatures]) -> dict[str, Any]:
    """The settings that a model takes from its features, unless it states them."""
    implied: dict[str, Any] = {"standardize": len(features) != 1 or features[0].standardize}
    for feature in features:
        if (
            isinstance(feature, CanonicalCorrelations | ParadigmFeatures)
            and feature.frequencies is not None
        ):
            implied["frequencies"] = feature.frequencies
    return implied


def _decoder_parts(settings: Mapping[str, Any], task: Task) -> dict[str, Any]:
    """A Decoder's `features` and `model`, where they are tables or the names of kinds."""
    parts: dict[str, Any] = {}
    tables = {k: {"kind": v} if isinstance(v, str) else v for k, v in settings.items()}
    if isinstance(table := tables.get("features"), Mapping):
        with within("features"):
            parts["features"] = build_feature(table)
            if isinstance(parts["features"], ParadigmFeatures):
                raise InputError("A Decoder has its paradigm's features already; leave this out.")
    if isinstance(table := tables.get("model"), Mapping):
        kinds = {k: v for k, v in model_kinds(task).items() if k in (*MODEL_KINDS, "discriminant")}
        with within("model"):
            home, own = split_kind(table, "kind", kinds)
            implied = _implied_by([parts["features"]]) if "features" in parts else {}
            if task == "regression" and not implied:  # It gets the paradigm's features themselves.
                implied = {"standardize": ParadigmFeatures.standardize}
            parts["model"] = _seedless(resolve_name(home), own, implied)
    return parts


def _seedless(
    make: Callable[..., Any], settings: Mapping[str, Any], implied: Mapping[str, Any]
) -> Any:
    if "random_state" in settings:
        raise InputError("A study seeds each fit itself: set its seed, not random_state.")
    return _construct(make, settings, reserved=NOT_IN_TABLES, implied=implied)


def _construct(
    cls: Callable[..., Any],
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
