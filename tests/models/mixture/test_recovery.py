import numpy as np
import pandas as pd
import pytest
from scipy import linalg
from sklearn.metrics import adjusted_rand_score, log_loss

from bcimtl import OverlayRegressor, SubspaceMixtureClassifier, SubspaceMixtureRegressor
from bcimtl.models.mixture.planted import plant


def fit(data, **settings):
    model = SubspaceMixtureRegressor if data.y.dtype == float else SubspaceMixtureClassifier
    return model(random_state=0, **settings).fit(data.X, data.y, data.subjects)


def agreement(model, data):
    return adjusted_rand_score(data.components, list(model.clusters_.values()))


@pytest.mark.parametrize("mean_sd", [1, 0])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))]
)
def test_components_and_their_subspaces_are_recovered(seed, mean_sd):
    data = plant(seed, mean_sd=mean_sd)
    model = fit(data)
    assert agreement(model, data) > 0.9
    assert model.n_factors_.tolist() == [2, 2, 2]
    for component, loadings in enumerate(model.subspaces_):
        truth = data.components[model.responsibilities_[:, component].argmax()]
        assert linalg.subspace_angles(loadings.T, data.loadings[truth, :, :, 0].T).max() < 0.2


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classification_recovers_components(n_classes):
    data = plant(0, n_classes=n_classes)
    model = fit(data)
    assert agreement(model, data) > 0.8
    assert model.score(data.X_test, data.y_test, subjects=data.subjects_test) > 0.75


def test_outliers_are_found_and_do_no_harm():
    clean, spoiled = plant(0, 30, 10), plant(0, 30, 10, n_outliers=4)
    model = fit(spoiled)
    assert agreement(model, spoiled) == 1
    assert model.outlier_scores_[30:].min() > 0 > model.outlier_scores_[:30].max()
    errors = [
        np.mean((each.predict(clean.X_test, clean.subjects_test) - clean.y_test) ** 2)
        for each in (fit(clean), model)
    ]
    assert errors[1] < 1.05 * errors[0]


def test_an_outlier_does_not_pass_for_a_component_of_one():
    model = fit(plant(7, n_outliers=6, outlier_sd=3))
    assert model.n_components_ == 3
    assert model.outlier_scores_[60:].min() > 0


def test_a_subject_with_meaningless_targets_leaves_the_noise_estimate_alone():
    data = plant(0, 20, 6, n_components=1)
    data.y[data.subjects == 3] = np.random.default_rng(0).normal(0, 5, 30)
    model = fit(data)
    assert model.clusters_[3] == -1
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.2)


def test_a_uniform_cohort_gets_no_structure():
    model = fit(plant(0, 30, 10, n_components=1, n_factors=0))
    assert model.n_factors_.tolist() == [0]


def test_many_clusters_are_found():
    data = plant(0, 42, 10, n_components=7, n_factors=0)
    model = fit(data, n_factors=0)
    assert model.n_components_ == 7
    assert agreement(model, data) == 1
    points = model.subject_map_
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    same = data.components[:, None] == data.components
    assert distances[same].mean() < 0.2 * distances[~same].mean()


@pytest.mark.parametrize(("n_components", "n_factors"), [(1, 4), (2, 1), (5, 0)])
def test_fixed_sizes_are_kept(n_components, n_factors):
    model = fit(plant(0, 18, 6), n_components=n_components, n_factors=n_factors)
    assert model.responsibilities_.shape == (18, n_components)
    assert [len(loadings) for loadings in model.subspaces_] == [n_factors] * n_components


@pytest.mark.parametrize("argument", ["covariates", "subject_groups"])
def test_gating_places_a_subject_who_has_no_trials(argument):
    data = plant(0, 30, 6, n_components=2, n_factors=0)
    if argument == "covariates":
        traits = pd.DataFrame({"age": 30 + 20 * data.components + np.arange(30) % 7, "hand": "L"})
        new = [{"hand": "L", "age": 33}, {"hand": "L", "age": 53}]
    else:
        new = ["north", "south"]
        traits = {subject: new[component] for subject, component in enumerate(data.components)}
    model = SubspaceMixtureRegressor(random_state=0)
    model.fit(data.X, data.y, data.subjects, **{argument: traits})
    for subject, value in enumerate(new):
        adapted = model.adapt(**{argument: value})
        assert adapted.responsibilities_[0, model.clusters_[subject]] > 0.9
        assert np.array_equal(adapted.adapt().responsibilities_, adapted.responsibilities_)
    assert model.adapt().responsibilities_.max() < 0.7


def test_integrating_over_weights_beats_plugging_them_in():
    data = plant(0, 20, 15, 10, n_components=1, n_classes=2)
    model, who = fit(data), data.subjects_test
    logits = np.vecdot(data.X_test, model.coef_[who]) + model.intercept_[who]
    integrated = log_loss(data.y_test, model.predict_proba(data.X_test, who))
    assert integrated < log_loss(data.y_test, 1 / (1 + np.exp(-logits)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_clusters_serve_as_the_overlay_networks_groups():
    data = plant(0, 8, 3, n_components=2, n_factors=0)
    network = OverlayRegressor(hidden=2, n_draws=10, random_state=0)
    network.fit(data.X, data.y, data.subjects, subject_groups=fit(data).clusters_)
    assert network.score(data.X_test, data.y_test, subjects=data.subjects_test) > 0.5
