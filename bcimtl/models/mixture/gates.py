"""Prior probabilities of the components, refitted to the responsibilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

GATE_VARIANCE = 9.0  # prior variance of the log odds per standard deviation of a covariate


@dataclass(frozen=True)
class Gate:
    """Softmax regression from a subject's gate inputs (1, then covariates) to components."""

    coefficients: NDArray  # (n_inputs, n_components)
    expected_log: NDArray  # (n_subjects, n_components) the training subjects' E log probability
    cost: float  # divergence from the prior, in nats

    @classmethod
    def fit(cls, shares: NDArray, inputs: NDArray, concentration: float | None) -> Self:
        """From responsibilities (n_subjects, n_components) and inputs (n_subjects, n_inputs).

        Without covariates the prior is a Dirichlet process, or if `concentration` is None, a
        uniform one over this many components.
        """
        if inputs.shape[1] > 1:
            return cls(*_regression(shares, inputs))
        counts = shares.sum(axis=0)
        mean, expected_log, log_marginal = (
            _dirichlet(counts) if concentration is None else _sticks(counts, concentration)
        )
        cost = counts @ expected_log - log_marginal
        return cls(np.log(mean)[None], np.broadcast_to(expected_log, shares.shape), cost)


def _dirichlet(counts: NDArray) -> tuple[NDArray, NDArray, float]:
    shape = counts + 1
    log_marginal = special.gammaln(shape).sum() - special.gammaln(shape.sum())
    log_marginal += special.gammaln(len(shape))
    return shape / shape.sum(), special.digamma(shape) - special.digamma(shape.sum()), log_marginal


def _sticks(counts: NDArray, concentration: float) -> tuple[NDArray, NDArray, float]:
    order = np.argsort(-counts, kind="stable")  # the bound is highest with the largest first
    taken = 1 + counts[order]
    left = concentration + (counts.sum() - counts[order].cumsum()).clip(min=0)
    log_taken, log_left = special.digamma([taken, left]) - special.digamma(taken + left)
    expected_log = log_taken + log_left.cumsum() - log_left
    mean = taken / left * np.cumprod(left / (taken + left))
    log_marginal = np.sum(special.betaln(taken, left) - special.betaln(1, concentration))
    back = np.argsort(order)
    return mean[back], expected_log[back], log_marginal


def _regression(shares: NDArray, inputs: NDArray) -> tuple[NDArray, NDArray, float]:
    n_inputs, n_components = inputs.shape[1], shares.shape[1]
    totals = shares.sum(axis=1, keepdims=True)

    def loss(flat: NDArray) -> tuple[float, NDArray]:
        log_prior = special.log_softmax(inputs @ flat.reshape(n_inputs, -1), axis=1)
        slope = inputs.T @ (totals * np.exp(log_prior) - shares)
        value = flat @ flat / (2 * GATE_VARIANCE) - np.vdot(shares, log_prior)
        return value, slope.ravel() + flat / GATE_VARIANCE

    start = np.zeros(n_inputs * n_components)
    flat = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-13).x
    coefficients = flat.reshape(n_inputs, -1)
    # Böhning's bound on the curvature prices the coefficients' uncertainty.
    curvature = linalg.svdvals(inputs) ** 2 / 2
    cost = flat @ flat / GATE_VARIANCE
    cost += (n_components - 1) * np.log1p(GATE_VARIANCE * curvature).sum()
    return coefficients, special.log_softmax(inputs @ coefficients, axis=1), cost / 2
