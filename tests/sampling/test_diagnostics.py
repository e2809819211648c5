import arviz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from bcimtl.sampling import diagnostics
from bcimtl.sampling.run import has_converged


def chains(correlation, shape, seed=0):
    return lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


@given(st.floats(-0.3, 0.9), st.integers(2, 5), st.integers(301, 600), st.integers(0, 99))
def test_agrees_with_arviz(correlation, n_chains, n_draws, seed):
    draws = np.exp(chains(correlation, (2, n_chains, n_draws), seed))
    for ours, theirs, tolerance in [
        (diagnostics.rhat, arviz.rhat, 1e-9),
        (diagnostics.ess_bulk, lambda x: arviz.ess(x, method="bulk"), 0.06),
        (diagnostics.ess_tail, lambda x: arviz.ess(x, method="tail", prob=(0.05, 0.95)), 0.06),
    ]:
        np.testing.assert_allclose(ours(draws), [theirs(x) for x in draws], rtol=tolerance)


def test_sample_size_of_an_autoregression():
    assert diagnostics.ess_bulk(chains(0.6, (4, 20000))) == pytest.approx(80000 / 4, rel=0.06)


def test_convergence_needs_agreement_in_location_and_scale_and_enough_draws():
    draws = chains(0, (3, 4, 1000))
    assert has_converged(draws)
    assert has_converged(np.zeros_like(draws))
    assert not has_converged(draws + np.array([0, 0, 0, 0.5])[:, None])
    assert not has_converged(draws * np.array([1, 1, 1, 2])[:, None])
    assert not has_converged(draws[..., :50])
    assert not has_converged(np.zeros_like(draws) + np.arange(4)[:, None])
