import numpy as np
import pytest

from bcimtl import (
    RandomCoefficientsClassifier,
    RandomCoefficientsRegressor,
    SubspaceMixtureRegressor,
)
from bcimtl.models.mixture.inputs import Imputer
from bcimtl.models.mixture.planted import plant


def test_imputation_approaches_the_gaussian_conditional():
    rng = np.random.default_rng(0)
    covariance = np.array([[4, 1.6, 0], [1.6, 1, 0.2], [0, 0.2, 1]])
    X = rng.multivariate_normal([5, 0, -1], covariance, 20_000)
    X[rng.uniform(size=X.shape) < 0.1] = np.nan
    filled, variance = Imputer.fit(X).fill(np.array([[np.nan, 1, 0], [2, 3, 4]]))
    slope = np.linalg.solve(covariance[1:, 1:], covariance[0, 1:])
    assert filled == pytest.approx(np.array([[5 + slope.sum(), 1, 0], [2, 3, 4]]), abs=0.06)
    assert variance == pytest.approx([4 - slope @ covariance[0, 1:], 0], rel=0.06)


def test_gaps_spoil_neither_the_components_nor_the_noise():
    data = plant(0, 30, 10, 40, n_components=2, n_factors=1)
    X = np.where(np.random.default_rng(0).uniform(size=data.X.shape) < 0.05, np.nan, data.X)
    X[data.subjects < 4, :2] = np.nan
    model = SubspaceMixtureRegressor(random_state=0).fit(X, data.y, data.subjects)
    assert np.ptp([model.clusters_[s] ^ data.components[s] for s in range(30)]) == 0
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.25)
    # Weights of features that a subject never had come from its component.
    lacking = data.subjects_test < 4
    test = data.X_test[lacking], data.y_test[lacking]
    assert model.score(*test, subjects=data.subjects_test[lacking]) > 0.95


def test_predictive_spread_is_calibrated_with_and_without_gaps():
    data = plant(0, 10, 4, 100, n_components=1, n_factors=0)
    model = RandomCoefficientsRegressor().fit(data.X, data.y, data.subjects)
    gapped = np.where(np.random.default_rng(0).uniform(size=(1000, 4)) < 0.5, np.nan, data.X_test)
    for X in (data.X_test, gapped):
        mean, sd = model.predict(X, data.subjects_test, return_std=True)
        assert np.std((mean - data.y_test) / sd) == pytest.approx(1, abs=0.12)


def test_a_subject_without_labels_is_predicted_like_a_stranger():
    data = plant(0, 12, 5, n_components=1, n_classes=2)
    y = [None if s == 4 else "ab"[code] for s, code in zip(data.subjects, data.y, strict=True)]
    y[0] = np.nan
    model = RandomCoefficientsClassifier().fit(data.X, y, data.subjects)
    assert model.classes_.tolist() == ["a", "b"]
    assert model.predict_proba(data.X, 4) == pytest.approx(model.adapt().predict_proba(data.X))
