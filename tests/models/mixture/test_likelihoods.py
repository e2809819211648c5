import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from bcimtl.models.mixture.likelihoods import Logistic, Softmax, for_classes


def normal_average(function, mean, variance):
    def integrand(z):
        return function(mean + np.sqrt(variance) * z) * stats.norm.pdf(z)

    return integrate.quad(integrand, -9, 9, limit=200)[0]


@given(st.floats(-12, 12), st.floats(1e-4, 400), st.integers(0, 1))
def test_logistic_averages_match_quadrature(mean, variance, y):
    found = Logistic().expect(np.array([y]), np.array([[mean]]), np.array([variance]))
    expected = normal_average(lambda f: special.log_expit((2 * y - 1) * f), mean, variance)
    assert found.log_likelihood[0] == pytest.approx(expected, abs=2e-4)
    probability = Logistic().probabilities(np.array([[mean]]), np.array([[[variance]]]))
    assert probability[0, 1] == pytest.approx(
        normal_average(special.expit, mean, variance), abs=1e-4
    )


@given(st.integers(2, 6), st.integers(0, 999))
def test_slope_and_curvature_are_derivatives(n_classes, seed):
    rng, likelihood, step = np.random.default_rng(seed), for_classes(n_classes), 1e-5
    y, variance = rng.integers(n_classes, size=4), rng.uniform(0.1, 9, 4)
    mean, direction = rng.normal(0, 2, (2, 4, n_classes - 1))

    def derivative(by_mean, by_variance):
        up = likelihood.expect(y, mean + step * by_mean, variance + step * by_variance)
        down = likelihood.expect(y, mean - step * by_mean, variance - step * by_variance)
        return (up.log_likelihood - down.log_likelihood) / (2 * step)

    found = likelihood.expect(y, mean, variance)
    assert np.vecdot(found.slope, direction) == pytest.approx(derivative(direction, 0), abs=1e-6)
    assert -found.curvature * (n_classes - 1) / 2 == pytest.approx(derivative(0, 1), abs=1e-6)


@pytest.mark.parametrize("n_classes", [3, 5])
def test_softmax_averages_match_sampling(n_classes):
    rng, likelihood = np.random.default_rng(0), Softmax(n_classes - 1)
    mean, root = rng.normal(size=(1, n_classes - 1)), rng.normal(size=(n_classes - 1,) * 2)
    draws = rng.normal(size=(200_000, n_classes - 1))
    sampled = special.softmax((mean + draws @ root.T) @ likelihood.contrasts, axis=1).mean(axis=0)
    assert likelihood.probabilities(mean, (root @ root.T)[None])[0] == pytest.approx(
        sampled, abs=0.01
    )
    sampled = special.log_softmax((mean + 1.5 * draws) @ likelihood.contrasts, axis=1)[:, 1].mean()
    found = likelihood.expect(np.array([1]), mean, np.array([1.5**2]))
    assert found.log_likelihood[0] == pytest.approx(sampled, abs=0.02)
