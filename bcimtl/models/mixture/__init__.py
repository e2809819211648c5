"""Linear multitask models: the mixture of subspaces, and random coefficients as its special case."""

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
