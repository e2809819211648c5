"""The multitask discriminant: a hierarchical Gaussian model of features that form a matrix."""

from bcimtl.models.discriminant.estimator import MultitaskDiscriminant

__all__ = ["MultitaskDiscriminant"]
