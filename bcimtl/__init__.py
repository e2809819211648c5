"""Bayesian multitask learning for offline brain-computer interface analysis."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Imported on first use: Torch, MNE and scikit-learn take seconds to load.
_HOMES = {
    "Alone": "bcimtl.evaluation.alone",
    "Baseline": "bcimtl.evaluation.baselines",
    "Cohort": "bcimtl.data",
    "CohortPlan": "bcimtl.evaluation.planning.curves",
    "Decoder": "bcimtl.decoding",
    "cross_validate": "bcimtl.evaluation.cross_validation",
    "load": "bcimtl.storage",
    "MultitaskDiscriminant": "bcimtl.models.discriminant",
    "Epoching": "bcimtl.data",
    "FeatureTable": "bcimtl.data",
    "GradedDecoder": "bcimtl.decoding",
    "inspect": "bcimtl.inspection",
    "plan_cohort": "bcimtl.evaluation.planning.growth",
    "read_study": "bcimtl.evaluation.study_file",
    "run_study": "bcimtl.evaluation.runner",
    "score_commands": "bcimtl.decoding",
    "share_reaching": "bcimtl.evaluation.planning.share",
    "simulate_cohort": "bcimtl.data",
    "subjects_needed": "bcimtl.evaluation.planning.power",
    "InputError": "bcimtl.errors",
    "OverlayClassifier": "bcimtl.models.overlay",
    "OverlayRegressor": "bcimtl.models.overlay",
    "ParadigmFeatures": "bcimtl.decoding",
    "RandomCoefficientsClassifier": "bcimtl.models.mixture",
    "RandomCoefficientsRegressor": "bcimtl.models.mixture",
    "SubspaceMixtureClassifier": "bcimtl.models.mixture",
    "SubspaceMixtureRegressor": "bcimtl.models.mixture",
}
_MODULES = ("data", "features", "report", "signal")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bcimtl' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
