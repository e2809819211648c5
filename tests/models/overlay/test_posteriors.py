"""FittedNetwork models against posteriors that are known by other means."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

from bcimtl import OverlayClassifier, OverlayRegressor

COMMON, GROUP, OWN, BIAS, NOISE = 0.8, 0.5, 0.4, 0.6, 0.5
LINEAR = {
    "hidden": 0,
    "standardize": False,
    "priors": {"input_output": COMMON, "output_bias": BIAS, "noise": NOISE},
    "group_priors": {"input_output": GROUP, "output_bias": BIAS},
    "subject_priors": {"input_output": OWN, "output_bias": BIAS},
    "n_warmup": 60,
    "n_draws": 400,
    "random_state": 0,
}
GROUPS = np.array(["a", "a", "b", "b", "c"])


def gaussian_process(X, y, subjects, X_test, subjects_test):
    """The exact mean and SD of the linear model above, whose weights integrate out."""
    points, ids = np.vstack([X, X_test]), np.concatenate([subjects, subjects_test])
    same_subject, same_group = ids[:, None] == ids, GROUPS[ids][:, None] == GROUPS[ids]
    kernel = points @ points.T * (COMMON**2 + GROUP**2 * same_group + OWN**2 * same_subject)
    kernel += BIAS**2 * (1 + same_group + same_subject)
    n = len(X)
    gain = np.linalg.solve(kernel[:n, :n] + NOISE**2 * np.eye(n), kernel[:n, n:]).T
    return gain @ y, np.sqrt(np.diag(kernel[n:, n:] - gain @ kernel[:n, n:]))


def linear_data(n_features, counts, seed=0):
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(len(counts)), counts)
    X = rng.normal(size=(len(subjects), n_features)) + rng.normal(size=(len(subjects), 1))
    weights = rng.normal(0, COMMON, n_features) + rng.normal(0, OWN, (len(counts), n_features))
    y = (X * weights[subjects]).sum(axis=1) + rng.normal(0, NOISE, len(X))
    return X, y, subjects, rng.normal(size=(12, n_features))


def assert_matches(draws, mean, sd, tolerance):
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=tolerance)
    np.testing.assert_allclose(draws.std(axis=0) / sd, 1, atol=tolerance)


@pytest.mark.parametrize(
    ("n_features", "counts"), [(3, (60, 2, 5, 8)), (16, (4, 2, 5, 3))], ids=["ragged", "in span"]
)
def test_linear_regression_has_its_closed_form(n_features, counts):
    X, y, subjects, X_test = linear_data(n_features, counts)
    tested = np.arange(len(X_test)) % 4
    model = OverlayRegressor(**LINEAR).fit(X, y, subjects, subject_groups=GROUPS[subjects])
    mean, sd = gaussian_process(X, y, subjects, X_test, tested)
    assert_matches(model.predict_draws(X_test, tested)[..., 0], mean, sd, 0.12)
    _, total = model.predict(X_test, tested, return_std=True)
    np.testing.assert_allclose(total, np.hypot(sd, NOISE), rtol=0.1)


@pytest.mark.parametrize(("n_features", "n_new"), [(3, 0), (3, 3), (10, 1)])
@pytest.mark.parametrize("newcomer", [3, 4], ids=["known group", "new group"])
def test_adapt_has_the_closed_form_of_a_refit(newcomer, n_features, n_new):
    X, y, subjects, X_test = linear_data(n_features, (12, 12, 12, n_new))
    subjects[new := subjects == 3] = newcomer
    source = OverlayRegressor(**LINEAR).fit(
        X[~new], y[~new], subjects[~new], subject_groups=GROUPS[subjects[~new]]
    )
    adapted = source.adapt(X[new], y[new], subject_groups=GROUPS[newcomer])
    mean, sd = gaussian_process(X, y, subjects, X_test, np.full(len(X_test), newcomer))
    assert_matches(adapted.predict_draws(X_test)[..., 0], mean, sd, 0.3)


def test_learned_noise_has_its_conjugate_posterior():
    y = np.random.default_rng(0).normal(0, 2, size=8)
    priors = {"input_output": "1e-6", "output_bias": "1e-6", "noise": "0.5:3"}
    model = OverlayRegressor(**LINEAR | {"priors": priors}).fit(np.ones((8, 1)), y)
    precision = stats.gamma((3 + 8) / 2, scale=2 / (3 * 0.5**2 + y @ y))
    expected = precision.ppf([0.5, 0.95, 0.05]) ** -0.5
    np.testing.assert_allclose(model.sigmas().loc["noise"], expected, rtol=0.05)


def test_logistic_regression_with_a_learned_sigma_matches_quadrature():
    x, y = np.array([-2.0, -1, -0.5, 0.3, 1, 2.5]), np.array([0, 0, 1, 1, 1, 1])
    priors = {"input_output": "1:4", "output_bias": "1e-6"}
    settings = LINEAR | {"priors": priors, "n_draws": 1000}
    model = OverlayClassifier(**settings).fit(x[:, None], y)
    slopes = np.linspace(-60, 60, 20001)
    likelihood = special.expit(np.outer(slopes, x) * (2 * y - 1)).prod(axis=1)
    weights = stats.t.pdf(slopes, df=4) * likelihood  # the precision integrates out
    expected = np.average(special.expit(np.outer(slopes, x)), axis=0, weights=weights)
    np.testing.assert_allclose(model.predict_proba(x[:, None])[:, 1], expected, atol=0.01)


@pytest.mark.parametrize("name", ["regression", "binary", "softmax"])
def test_matches_neals_software(name):
    if "BCIMTL_REFERENCE" not in os.environ:
        pytest.skip("BCIMTL_REFERENCE is not set")
    known = json.loads(Path(os.environ["BCIMTL_REFERENCE"], f"{name}.json").read_text())
    model = (OverlayRegressor if name == "regression" else OverlayClassifier)(
        known["n_hidden"], priors=known["priors"], standardize=False, n_draws=3000, random_state=0
    ).fit(known["X_train"], known["y_train"])
    predictions = model.predict_draws(known["X_test"]).mean(axis=0)
    gap = np.abs((predictions if name == "softmax" else predictions[:, -1]) - known["prediction"])
    medians = model.sigmas()["median"]
    errors = np.concatenate(
        [
            medians[medians.index.str.partition("[").get_level_values(0) == sigma] / median - 1
            for sigma, median in known["sigma_median"].items()
        ]
    )
    print(f"{name}: predictions within {gap.max():.4f}, sigmas within {abs(errors).max():.1%}")
    assert len(errors) == len(medians)
    assert gap.max() < 0.02
    assert abs(errors).max() < 0.1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_warm_up_on_many_trials_leaves_no_chain_with_saturated_units(seed):
    rng, n_trials, n_features = np.random.default_rng(0), 20_000, 231
    X = rng.normal(size=(n_trials, n_features))
    y = X @ rng.normal(size=n_features) / n_features**0.5 + rng.logistic(size=n_trials) > 0
    model = OverlayClassifier(sharing="pooled", n_warmup=100, n_draws=10, random_state=seed)
    sigmas = model.fit(X, y).to_xarray()["input_hidden"]
    # The rule is linear, so the SD of a unit's input must stay near its prior's, which is 1.
    assert sigmas.max() * n_features**0.5 < 3
