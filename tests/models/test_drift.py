"""The rate of drift, and the filters that follow a centre."""

import numpy as np
import pytest

from bcimtl.models.discriminant.drift import CentreFilters, drift_rate


@pytest.mark.parametrize("rate", [1e-3, 6e-3])
def test_the_rate_is_recovered_although_neighbouring_trials_share_noise(rate):
    rng, scales = np.random.default_rng(0), np.linspace(1, 3, 30)
    walks = np.sqrt(rate) * rng.normal(size=(20, 200, 30)).cumsum(axis=1)
    noise = rng.normal(size=(20, 201, 30))
    sessions = scales * (walks + (noise[:, 1:] + noise[:, :-1]) / 2)
    assert drift_rate(sessions, np.diag(scales**2)) == pytest.approx(rate, rel=0.2)


def test_without_drift_the_centre_is_the_posterior_mean():
    rng, ones = np.random.default_rng(0), np.ones(200)
    trials = rng.normal(size=200) + rng.normal(size=(300, 200))
    filters = CentreFilters.start(0 * ones, ones, 0 * ones, ones, 1e-3)
    for trial in trials:
        filters = filters.updated(trial, ones, 1)
    assert filters.weights[0] > 0.6
    assert np.abs(filters.means[0] - trials.sum(axis=0) / 301).max() < 0.01
