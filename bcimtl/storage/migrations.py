"""Reading the files of earlier formats.

A migration turns each stored object's name and fields into those of the next format, before the
object is built. Values that an earlier release kept in its code are filled in here, so its files
predict as they did whatever the present defaults are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from bcimtl.errors import InputError
from bcimtl.storage.codec import Builder
from bcimtl.storage.registry import find_schema

Fields = dict[str, Any]

# Format 1 named each class by its Python path.
_TAGS_OF_FORMAT_1 = {
    "data.trials:Signals": "features/signals",
    "decoding.decoder:Decoder": "decoder/decoder",
    "decoding.fitted:Fitted": "decoder/pipeline",
    "decoding.fronts.evoked:Evoked": "paradigms/evoked",
    "decoding.fronts.evoked:Reference": "paradigms/evoked-reference",
    "decoding.fronts.flicker:Flicker": "paradigms/flicker",
    "decoding.fronts.flicker:Reference": "paradigms/flicker-reference",
    "decoding.fronts.rhythms:Reference": "paradigms/rhythms-reference",
    "decoding.fronts.rhythms:Rhythms": "paradigms/rhythms",
    "decoding.intake:Intake": "decoder/read-settings",
    "decoding.people:Calibrated": "decoder/session",
    "decoding.people:Kept": "decoder/kept-trials",
    "decoding.people:Person": "decoder/subject",
    "decoding.preparation:Preparation": "features/alignment",
    "decoding.substitute:Substitute": "decoder/adapter",
    "features.autoregressive:ARCoefficients": "features/ar",
    "features.canonical:CanonicalCorrelations": "features/cca",
    "features.filter_bank:FilterBank": "features/filter-bank",
    "features.power:BandPower": "features/band-power",
    "features.power:BurgPower": "features/burg-power",
    "features.slow_potentials:SlowPotentials": "features/slow-potentials",
    "features.spatial_filters:CSP": "features/csp",
    "features.spatial_filters:XdawnCovariances": "features/xdawn",
    "features.tangent:TangentSpace": "features/tangent",
    "features.waveforms:Waveforms": "features/waveforms",
    "models.discriminant.estimator:Calibration": "discriminant/calibration",
    "models.discriminant.estimator:MultitaskDiscriminant": "discriminant/classifier",
    "models.discriminant.estimator:Person": "discriminant/subject",
    "models.discriminant.fitted:Cohort": "discriminant/prior",
    "models.discriminant.fitted:Record": "discriminant/statistics",
    "models.discriminant.fitted:Rules": "discriminant/rules",
    "models.discriminant.noise:Scatter": "discriminant/scatter",
    "models.discriminant.person:Inference": "discriminant/posterior",
    "models.discriminant.person:Variation": "discriminant/variation",
    "models.discriminant.population:Belief": "discriminant/belief",
    "models.discriminant.population:Message": "discriminant/message",
    "models.discriminant.sample:Cells": "discriminant/cells",
    "models.discriminant.sample:Sample": "discriminant/sample",
    "models.discriminant.structure:Basis": "discriminant/basis",
    "models.discriminant.temperature:Temperature": "discriminant/temperature",
    "models.discriminant.temperature:Temperatures": "discriminant/temperatures",
    "models.mixture.estimators:RandomCoefficientsClassifier": "mixture/coefficients-classifier",
    "models.mixture.estimators:RandomCoefficientsRegressor": "mixture/coefficients-regressor",
    "models.mixture.estimators:SubspaceMixtureClassifier": "mixture/classifier",
    "models.mixture.estimators:SubspaceMixtureRegressor": "mixture/regressor",
    "models.mixture.inputs:Imputer": "mixture/imputer",
    "models.mixture.inputs:Inputs": "mixture/inputs",
    "models.mixture.likelihoods:Gaussian": "mixture/gaussian",
    "models.mixture.likelihoods:Logistic": "mixture/logistic",
    "models.mixture.likelihoods:Softmax": "mixture/softmax",
    "models.mixture.population:Population": "mixture/population",
    "models.mixture.population:Prior": "mixture/prior",
    "models.mixture.posterior:Posterior": "mixture/posterior",
    "models.mixture.search:Plan": "mixture/settings",
    "models.mixture.subspace:Subspace": "mixture/subspace",
    "models.mixture.variances:Variances": "mixture/variances",
    "models.overlay.classifier:OverlayClassifier": "overlay/classifier",
    "models.overlay.fitted:Calibration": "overlay/calibration",
    "models.overlay.fitted:Fitted": "overlay/network",
    "models.overlay.fitting:Chains": "overlay/chains",
    "models.overlay.groups:Groups": "overlay/groups",
    "models.overlay.inputs:InputMap": "overlay/input-map",
    "models.overlay.layout:Architecture": "overlay/architecture",
    "models.overlay.layout:Layout": "overlay/layout",
    "models.overlay.layout:Level": "overlay/level",
    "models.overlay.likelihoods:Gaussian": "overlay/gaussian",
    "models.overlay.likelihoods:Logistic": "overlay/logistic",
    "models.overlay.likelihoods:Softmax": "overlay/softmax",
    "models.overlay.plan:Plan": "overlay/plan",
    "models.overlay.posterior:Encoding": "overlay/encoding",
    "models.overlay.posterior:Posterior": "overlay/posterior",
    "models.overlay.priors:Prior": "overlay/prior",
    "models.overlay.regressor:OverlayRegressor": "overlay/regressor",
    "models.overlay.roster:Roster": "overlay/roster",
    "models.overlay.settings:Settings": "overlay/settings",
    "models.scaling:Scaling": "models/scaling",
    "models.traits:Design": "models/design",
    "models.traits:Traits": "models/covariate-coding",
    "sampling.run:Run": "sampler/run",
    "sampling.run:Schedule": "sampler/schedule",
}
# A field that is renamed to None is dropped.
_RENAMED_SINCE_FORMAT_1: dict[str, dict[str, str | None]] = {
    "decoder/adapter": {"compressor": "discriminant"},
    "decoder/decoder": {"intake_": "read_settings_", "told": "own_covariates"},
    "decoder/pipeline": {"blank": "unadapted"},
    "decoder/subject": {"settled": "fitted_sessions"},
    "discriminant/classifier": {"cohort": "prior", "people": "subjects", "n_views": None},
    "discriminant/subject": {"record": "statistics"},
}
_CONSTANTS_OF_FORMAT_1: dict[str, Fields] = {
    "decoder/adapter": {
        "expected": None,
        "n_coordinates": 16,
        "model_share": 1.0,
        "most_trials": np.inf,
    },
    "decoder/decoder": {"class_frequencies": None},
    "discriminant/classifier": {"class_frequencies": None},
    "decoder/read-settings": {"learned": ()},
    "discriminant/prior": {
        "drift": 1e-3,
        "outlier_sds": 3.0,
        "session_share": 0.5,
        "moderation": 0.0,
    },
    "discriminant/rules": {"outlier_sds": 3.0},
    "discriminant/temperatures": {"own_factor": 1.0, "own_trials": np.inf},
    "discriminant/variation": {
        "spreads": np.array([0.25, 1.0, 4.0]),
        # These make the gain's two parts one normal around 1.
        "swapped_gain": 1.0,
        "swapped_odds": 1.0,
        "half_weight_size": 0.0,
    },
    "decoder/pipeline": {"remainder": None, "smaller": (), "enough": 0.8, "ample_channels": 32},
    "decoder/session": {"baseline": None, "rereferenced": False},
    "features/alignment": {
        "roll_off": 1.2,
        "flat": 1e-4,
        "wild": 100,
        "other_unit": 30,
        "trend_degree": 0,
    },
    "features/signals": {"positions": None},
    "features/csp": {"order": 4},
    "features/filter-bank": {"order": 4},
    "paradigms/evoked": {
        "own_share": 0.2,
        "alignment_power": 0,
        "start_weight": 0,
        "white_samples": 1,
        "ridge": 1e-3,
    },
    "paradigms/flicker": {
        "neighbourhood": 8.0,
        "cohort_trials": 10,
        "half_saturation": 2.0,
        "strong": 10,
        "least_shrinkage": 1e-3,
        "least_weight": 0.02,
        "weakening": 0.35,
        "background": 0.3,
    },
    "paradigms/rhythms": {
        "floor": 0.3,
        "ridge": 0.05,
        "empty": 1e-6,
        "flattening": 0.35,
        "offset_trials": float("inf"),
    },
}


class _FromFormat1(Builder):
    """Builds present objects from the class paths and attributes of format 1."""

    def instance(self, tag: str, fields: Fields) -> Any:
        if tag == "bcimtl.decoding.fronts.supplied:Supplied":
            return fields["features"]  # Features no longer need this wrapper.
        if tag in ("bcimtl.features.sites:Site", "bcimtl.features.power:_PowerSite"):
            return fields
        tag = _tag_of(tag)
        names = _RENAMED_SINCE_FORMAT_1.get(tag, {})
        fields = {
            new: value
            for name, value in fields.items()
            if (new := names.get(name.lstrip("_"), name.lstrip("_")))
        }
        if restructure := _RESTRUCTURED_SINCE_FORMAT_1.get(tag):
            restructure(fields)
        fields = _CONSTANTS_OF_FORMAT_1.get(tag, {}) | fields
        # Format 1 also kept any attribute that a user had put on an estimator.
        schema = find_schema(tag)
        extras = fields.keys() - schema.attributes.keys() if schema.fitted else set()
        value = schema.build({name: fields[name] for name in fields.keys() - extras})
        if extras:
            vars(value).update({name: fields[name] for name in extras})
        return value

    def kind(self, tag: str) -> type:
        return super().kind(_tag_of(tag))


def builder_for(version: int) -> Builder:
    """What builds present objects from a file of this format."""
    return _FromFormat1() if version == 1 else Builder()


def _tag_of(path: str) -> str:
    if not (tag := _TAGS_OF_FORMAT_1.get(path.removeprefix("bcimtl."))):
        raise InputError(f"The file holds a {path!r}, which is no part of a bcimtl model.")
    return tag


def _gather_extractor(fields: Fields) -> None:
    steps = {"alignment": fields.pop("preparation"), "features": fields.pop("front")}
    priors = {"cohort_prior_trials": 4, "session_prior_trials": 8, "screening": None}
    fields["extractor"] = find_schema("decoder/extractor").build(steps | priors)
    fields["members"] = np.arange(len(fields["people"]))
    # An adapter without a discriminant tells the class frequencies only by its cohort's labels.
    if getattr(fields["unadapted"], "frequencies", ()) is None:
        fields["unadapted"] = replace(fields["unadapted"], frequencies=fields["model"].frequencies)


def _gather_cap(fields: Fields) -> None:
    """The channels' positions were not stored, so they are those that the names have."""
    kind: Any = find_schema("features/cap").kind
    fields["cap"] = replace(kind.of(fields.pop("ch_names")), reach=0.65, smoothness=0.8)


def _unwrap_reference(fields: Fields) -> None:
    """A session's reference was a whole copy of the features, fitted on that session."""
    if hasattr(fields["reference"], "references_"):
        (fields["reference"],) = fields["reference"].references_.values()


def _add_shrinkage(fields: Fields) -> None:
    shares = {"least_cohort_share": 0.05, "independent_share": 0.25, "least_level": 0.8}
    fields["shrinkage"] = find_schema("discriminant/shrinkage").build(shares)


def _code_covariates(fields: Fields) -> None:
    """The overlay network's covariates were all numbers."""
    columns = fields["covariates"].columns.tolist()
    coding = {"name": "covariates", "columns": columns, "levels": [None] * len(columns)}
    coding["scaling"] = fields.pop("covariate_scaling")
    fields["coding"] = find_schema("models/covariate-coding").build(coding)


def _add_class_frequencies(fields: Fields) -> None:
    if "prior" in fields:
        fields["class_frequencies_"] = fields["prior"].frequencies
        fields["forecast_"] = None


def _count_adapter_s_classes(fields: Fields) -> None:
    """A personal model without a discriminant kept nothing that tells the cohort's frequencies."""
    fields["frequencies"] = fields["discriminant"] and fields["discriminant"].class_frequencies_
    if fields["by_subject"]:
        counts = np.bincount(
            np.concatenate([y for _, y in fields["by_subject"].values()]).astype(int)
        )
        fields["frequencies"] = counts / counts.sum()


def _add_event_meanings(fields: Fields) -> None:
    fields["event_meanings"] = []
    fields |= dict.fromkeys(("phases", "codes", "frame_rate"))


_RESTRUCTURED_SINCE_FORMAT_1: dict[str, Callable[[Fields], None]] = {
    "decoder/adapter": _count_adapter_s_classes,
    "decoder/decoder": _add_event_meanings,
    "decoder/pipeline": _gather_extractor,
    "decoder/session": _unwrap_reference,
    "overlay/roster": _code_covariates,
    "discriminant/classifier": _add_class_frequencies,
    "discriminant/prior": _add_shrinkage,
    "features/alignment": _gather_cap,
}
