"""Integrate out each subject's own departure ε, in the smaller of trials and features.

A trial enters through a Gaussian site exp(shift · f - precision · |f|² / 2) on its outputs
f = xᵀ(η + ε). With ε ~ N(0, Ψ) gone, a subject's evidence for the structured part η of its
weights is exp(log_scale + information · η - ηᵀAη / 2). η is in the cohort's basis U.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.models.mixture.cohort import Block


class Sites(NamedTuple):
    """Gaussian stand-ins for the likelihood of trials. Exact for regression."""

    precision: NDArray  # (...)
    shift: NDArray  # (..., n_outputs)


@dataclass(frozen=True)
class Collapsed:
    """A block's evidence. The first axis is its subjects; rank is min(n_trials, n_weights)."""

    block: Block
    sites: Sites
    log_scale: NDArray  # (n_subjects,)
    information: NDArray  # (n_subjects, n_directions, n_outputs)
    left: NDArray  # (n_subjects, rank, n_directions), with A = leftᵀ right
    right: NDArray
    diagonal: NDArray  # (n_subjects, n_directions) of A
    feature_left: NDArray  # (n_subjects, rank, n_weights) `left` before the change of basis
    feature_diagonal: NDArray  # (n_subjects, n_weights) `diagonal` before it
    # Given η, the outputs have the mean smoother @ η + offset and the variance own_variance.
    smoother: NDArray  # (n_subjects, n_trials, n_directions)
    offset: NDArray  # (n_subjects, n_trials, n_outputs)
    own_variance: NDArray  # (n_subjects, n_trials)


def collapse(block: Block, sites: Sites, psi: NDArray, basis: NDArray) -> Collapsed:
    """Integrate out ε, whose variances are `psi` (n_weights,)."""
    X, precision = block.X, sites.precision[..., None]
    if X.shape[1] < X.shape[2]:
        kernel = (X * psi) @ X.mT
        root = np.sqrt(precision)
        inverse, log_determinant = _invert_identity_plus(root * kernel * root.mT)
        shrinker = inverse * root.mT / root  # (I + kernel · precision)⁻¹
        feature_left, left = precision * X, precision * block.rotated
        feature_right = shrinker @ X
        right = smoother = shrinker @ block.rotated
        offset = shrinker @ (kernel @ sites.shift)
        own_variance = np.vecdot(shrinker, kernel)
    else:
        feature_left = X.mT @ (precision * X)
        root = np.sqrt(psi)[:, None]
        inverse, log_determinant = _invert_identity_plus(root * feature_left * root.T)
        feature_right = inverse * (root / root.T)  # (I + Ψ XᵀTX)⁻¹
        left, right = feature_left @ basis, feature_right @ basis
        smoother = X @ right
        gain = X @ (feature_right * psi)
        offset = gain @ (X.mT @ sites.shift)
        own_variance = np.vecdot(gain, X)
    fit = (sites.shift * offset).sum(axis=(1, 2))
    return Collapsed(
        block=block,
        sites=sites,
        log_scale=(fit - offset.shape[2] * log_determinant) / 2,
        information=smoother.mT @ sites.shift,
        left=left,
        right=right,
        diagonal=np.einsum("srd,srd->sd", left, right).clip(min=0),
        feature_left=feature_left,
        feature_diagonal=np.einsum("srd,srd->sd", feature_left, feature_right).clip(min=0),
        smoother=smoother,
        offset=offset,
        own_variance=own_variance,
    )


def explained_directions(block: Block, sites: Sites, psi: NDArray) -> NDArray:
    """V (n_subjects, rank, n_weights), such that Cov(ε | η) = √Ψ (I - VᵀV) √Ψ."""
    whitened = np.sqrt(sites.precision[..., None] * psi) * block.X
    if whitened.shape[1] > whitened.shape[2]:
        whitened = np.linalg.qr(whitened, mode="r")
    root = np.linalg.cholesky(np.eye(whitened.shape[1]) + whitened @ whitened.mT)
    return np.linalg.solve(root, whitened)


def log_determinants(matrices: NDArray) -> NDArray:
    """Of positive definite matrices (..., n, n)."""
    return 2 * np.log(np.linalg.cholesky(matrices).diagonal(axis1=-2, axis2=-1)).sum(axis=-1)


def _invert_identity_plus(matrices: NDArray) -> tuple[NDArray, NDArray]:
    matrices = matrices + np.eye(matrices.shape[-1])
    return np.linalg.inv(matrices), log_determinants(matrices)
