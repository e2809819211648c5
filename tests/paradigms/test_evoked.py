"""The ERP paradigm's features, against the textbook forms of alignment and damping."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import sqrtm

from bcimtl.data.trials import Signals
from bcimtl.paradigms.evoked import Evoked

N_TIMES = 20


def noise(rng, mixing, n_trials):
    """Trials (n_trials, n_times, n_channels) whose channels have the covariance mixingᵀ mixing."""
    return rng.standard_normal((n_trials, N_TIMES, len(mixing))) @ mixing


def random_mixing(rng, n_channels):
    return np.eye(n_channels) + rng.uniform(-0.7, 0.7, (n_channels,) * 2) / np.sqrt(n_channels)


def fit(*cohort):
    names = [f"E{index}" for index in range(cohort[0].shape[2])]
    white = Evoked.plan(Signals(cohort[0].mT, 25.0, names, 0.0).axes())
    return white.with_lessons([white.lesson(X, np.zeros(len(X)), 1, len(cohort)) for X in cohort])


def calibrate(features, X):
    return features.calibrate(X, np.zeros(len(X)), features.cohort_reference, 4)


def shape_of(X, n_channels):
    covariance = np.cov(X.reshape(-1, n_channels).T)
    return n_channels * covariance / np.trace(covariance)


def test_a_session_s_channels_come_to_covary_as_the_cohort_s():
    rng = np.random.default_rng(0)
    usual, own = noise(rng, random_mixing(rng, 5), 1000), noise(rng, random_mixing(rng, 5), 1000)
    _, aligned = calibrate(fit(usual), 1e-6 * own)
    assert np.abs(shape_of(own, 5) - shape_of(usual, 5)).max() > 0.4
    assert shape_of(aligned, 5) == pytest.approx(shape_of(usual, 5), abs=0.05)


def test_every_session_counts_alike_in_the_cohort_s_covariance():
    rng = np.random.default_rng(1)
    quiet, loud = noise(rng, np.diag([2, 1, 1]), 1500), noise(rng, 50 * np.diag([1, 1, 2]), 300)
    variances = np.diag(np.linalg.inv(fit(quiet, loud).precision))
    assert variances / variances[1] == pytest.approx([2.5, 1, 2.5], rel=0.08)


@settings(max_examples=20, deadline=None)
@given(st.integers(1, 30), st.integers(1, 12), st.integers(0, 1000))
def test_the_features_are_damped_trials_that_are_whitened_and_recoloured(n_channels, n, seed):
    rng = np.random.default_rng(seed)
    features = fit(noise(rng, random_mixing(rng, n_channels), 30))
    X = noise(rng, random_mixing(rng, n_channels), n)
    reference, found = calibrate(features, X)
    own, root = np.linalg.inv(reference.precision), sqrtm(np.linalg.inv(features.precision))
    whitened = np.linalg.solve(root, np.linalg.solve(root, own).T)
    alignment = np.linalg.solve(root, np.linalg.solve(sqrtm(whitened), root))
    # This is the damping in terms of channels, where the features have it in terms of times.
    trial, share = X[0] / reference.amplitude, features.own_share
    blend = (1 - share) * own + share * trial.T @ trial / N_TIMES
    expected = trial @ np.linalg.solve(blend, own) @ alignment
    assert found[0] == pytest.approx(expected.ravel(), abs=1e-8)


def test_a_few_trials_of_a_large_cap_treat_later_trials_like_themselves():
    rng = np.random.default_rng(2)
    mixing = random_mixing(rng, 60)
    features = fit(*(noise(rng, mixing, 30) for _ in range(4)))
    reference, own = calibrate(features, noise(rng, mixing, 2))
    later = features.apply_reference(noise(rng, mixing, 50), reference)
    assert 1 < later.std() / own.std() < 1.4


def test_the_cohort_lends_a_session_its_shape_but_not_its_level():
    rng = np.random.default_rng(5)
    common = np.ones((6, 6))
    features = fit(noise(rng, np.eye(6) + common, 300))
    # Without the cohort's common source, these channels are far louder once whitened.
    X = noise(rng, np.eye(6), 4)
    reference, _ = calibrate(features, X)
    X /= reference.amplitude
    level = np.mean(X @ features.precision * X)
    halfway = (np.eye(6) * X.var() + level * np.linalg.inv(features.precision)) / 2
    assert level > 4
    assert np.linalg.inv(reference.precision) == pytest.approx(halfway, rel=0.15)


def test_a_blink_is_damped_and_the_rest_of_its_trial_is_not():
    rng = np.random.default_rng(3)
    X = noise(rng, np.eye(8), 200)
    features = fit(X)
    reference, clean = calibrate(features, X)
    X[:, :, 0] += 100 * np.hanning(N_TIMES)
    damped = features.apply_reference(X, reference).reshape(X.shape)
    assert np.abs(damped[..., 0]).max() < 1
    assert np.corrcoef(damped[..., 1:].ravel(), clean.reshape(X.shape)[..., 1:].ravel())[0, 1] > 0.9


def test_a_subject_s_pattern_is_on_their_own_scalp():
    rng = np.random.default_rng(4)
    features = fit(noise(rng, np.eye(4), 300))
    mixing, topography = np.diag([3, 1, 1, 0.5]), np.array([1, 0.5, -0.5, 0.5])
    X, response = noise(rng, mixing, 600), 0.3 * np.outer(np.hanning(N_TIMES), topography)
    reference, without = calibrate(features, X)
    effect = (features.apply_reference(X + response, reference) - without).mean(axis=0)[None]
    _, (pattern,) = features.describe(effect, effect, reference)["channel"]
    assert pattern / pattern[0] == pytest.approx(topography, abs=0.03)
