import numpy as np
import pytest
from sklearn.metrics import log_loss
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

from bcimtl import RandomCoefficientsClassifier, RandomCoefficientsRegressor


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance", ["diagonal", "full"])
def test_maximum_likelihood_matches_mixedlm(covariance):
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(40), rng.integers(3, 30, 40))
    X = np.column_stack([rng.normal(0.5, [1, 2, 0.5], (len(subjects), 3)), np.ones(len(subjects))])
    weights = [1, -2, 0.5, 3] + rng.normal(size=(40, 4)) @ (np.eye(4) + 0.3)
    y = rng.normal(np.vecdot(X, weights[subjects]), 0.7)
    free = (
        MixedLMParams.from_components(np.ones(4), np.eye(4)) if covariance == "diagonal" else None
    )
    peer = MixedLM(y, X, subjects, exog_re=X).fit(reml=False, free=free)

    model = RandomCoefficientsRegressor(covariance, method="ml", standardize=False)
    model.fit(X[:, :3], y, subjects)
    assert model.lower_bounds_[-1] == pytest.approx(peer.llf, abs=0.01)
    assert [*model.mean_coef_, model.mean_intercept_] == pytest.approx(peer.fe_params, rel=0.01)
    assert model.covariance_ == pytest.approx(np.asarray(peer.cov_re), rel=0.01, abs=1e-9)
    assert model.noise_variance_ == pytest.approx(peer.scale, rel=0.01)
    assert model.predict(X[:, :3], subjects) == pytest.approx(peer.fittedvalues, abs=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_priors_beat_maximum_likelihood_when_features_are_many():
    rng = np.random.default_rng(0)
    X, subjects = rng.normal(size=(1200, 100)), np.arange(1200) % 8
    y = rng.normal(X @ rng.normal(0, 0.1, 100))
    bayes, ml = (
        RandomCoefficientsRegressor(method=method, max_iter=50)
        .fit(X[:160], y[:160], subjects[:160])
        .score(X[160:], y[160:], subjects=subjects[160:])
        for method in ("bayes", "ml")
    )
    assert bayes > max(ml, 0) + 0.1


def test_trials_that_are_separable_by_chance_give_modest_probabilities():
    losses, y, subjects = [], np.tile([0, 1], 6), np.repeat([0, 1, 2], 4)
    for seed in range(10):
        X, *tests = np.random.default_rng(seed).standard_normal((21, 12, 4))
        model = RandomCoefficientsClassifier().fit(X, y, subjects)
        losses += [log_loss(y, model.predict_proba(test, subjects)) for test in tests]
    assert np.mean(losses) < 0.9


def test_the_prior_on_the_weights_size_gives_way_to_evidence():
    rng = np.random.default_rng(0)
    shared, difference = rng.standard_normal((2, 600))
    X = np.column_stack([shared + 0.02 * difference, shared])
    y = rng.logistic(2 * difference) > 0
    model = RandomCoefficientsClassifier().fit(X, y, np.arange(600) % 6)
    assert model.coef_.mean(axis=0) == pytest.approx([100, -100], rel=0.2)


def test_covariates_shift_a_new_subjects_weights():
    rng = np.random.default_rng(0)
    age, subjects = rng.uniform(20, 60, 30), np.repeat(np.arange(30), 20)
    X = rng.normal(size=(600, 2))
    y = rng.normal(X[:, 0] * age[subjects] / 10 - X[:, 1], 0.3)
    model = RandomCoefficientsRegressor().fit(X, y, subjects, covariates=dict(enumerate(age)))
    assert model.adapt(covariates=25).coef_[0] == pytest.approx([2.5, -1], abs=0.1)
    assert model.adapt().coef_[0] == pytest.approx([age.mean() / 10, -1], abs=0.1)
