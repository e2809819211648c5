"""Linear multitask models: the mixture of subspaces, and its random-coefficient special case."""

from bcimtl.models.mixture.estimators import (
    RandomCoefficientsClassifier,
    RandomCoefficientsRegressor,
    SubspaceMixtureClassifier,
    SubspaceMixtureRegressor,
)

__all__ = [
    "RandomCoefficientsClassifier",
    "RandomCoefficientsRegressor",
    "SubspaceMixtureClassifier",
    "SubspaceMixtureRegressor",
]
