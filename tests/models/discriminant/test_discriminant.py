import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pyriemann.geometry.tangentspace import upper
from scipy.special import expit
from scipy.stats import multivariate_normal, norm
from sklearn.covariance import oas
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info, threadpool_limits

from bcimtl import InputError, MultitaskDiscriminant
from bcimtl.linalg import oas as shrunk
from bcimtl.linalg import to_matrices, to_vectors
from bcimtl.models.discriminant.statistics import Cells, Sample
from bcimtl.models.discriminant.subject import SubjectLikelihood, Template, Variation
from bcimtl.models.discriminant.temperature import Temperatures
from bcimtl.models.discriminant.validation.rehearsal import HeldOutScores

seeds = st.integers(0, 2**32 - 1)


@parametrize_with_checks([MultitaskDiscriminant()])
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@given(seeds, st.integers(1, 6))
def test_triangles_are_pyriemann_s(seed, n):
    root = np.random.default_rng(seed).standard_normal((2, n, n))
    matrices = root + root.mT
    assert_allclose(to_vectors(matrices), upper(matrices))
    assert_allclose(to_matrices(to_vectors(matrices)), matrices)


@given(seeds, st.integers(3, 40))
def test_shrinkage_is_scikit_learn_s(seed, n_samples):
    X = np.random.default_rng(seed).standard_normal((n_samples, 4)) * [1, 1, 2, 5]
    assert_allclose(shrunk(X.T @ X / n_samples, n_samples), oas(X, assume_centered=True)[0])


@given(seeds, st.integers(2, 9))
def test_a_person_s_posterior_equals_the_joint_gaussian_s(seed, n_trials):
    """Three classes in two sessions, against one big normal with very wide centres."""
    rng = np.random.default_rng(seed)
    codes, sessions = rng.integers(0, 3, n_trials), rng.integers(0, 2, n_trials)
    X, root = rng.standard_normal((n_trials, 2)), rng.standard_normal((2, 2))
    noise, own = root @ root.T + 0.3 * np.eye(2), rng.uniform(0.2, 2, 2)
    centring = np.eye(3) - 1 / 3
    mean = centring @ rng.standard_normal((3, 2))
    shifts, chances = np.array([np.eye(2), np.eye(2)[::-1]]), np.array([0.7, 0.3])
    spreads = np.array([0.25, 1, 4])
    variation = Variation(
        1.0, 0.4, shifts, chances, spreads, np.array([0.2, 0.5, 0.3]), half_weight_size=0
    )
    cells = Cells.of(Sample(X[:, None], codes, sessions), np.ones(n_trials), 3)
    found = SubjectLikelihood(cells.contrasts(), noise, own).posterior(
        Template(mean, 0.5 * own), variation
    )

    reader = np.kron(np.eye(3)[codes], np.eye(2))
    rest = np.kron(np.eye(n_trials), noise) + 1e6 * np.kron(
        sessions[:, None] == sessions, np.eye(2)
    )
    # The gain is integrated numerically, over a positive part and its rarer mirror image.
    gains = np.arange(-8, 8, 0.002) + 0.001
    log_gains = norm(1, np.sqrt(0.4)).logpdf(np.abs(gains)) + np.log(np.where(gains < 0, 0.02, 1))
    logs, means = [], []
    for spread, spread_chance in zip(spreads, variation.spread_weights, strict=True):
        for shift, chance in zip(shifts, chances, strict=True):
            centres = np.outer(gains, mean @ shift.T)
            prior = np.kron(centring, np.diag((spread + 0.5) * own))
            total, left = reader @ prior @ reader.T + rest, X.ravel() - centres @ reader.T
            density = multivariate_normal(cov=total).logpdf(left)
            logs.extend(density + log_gains + np.log(spread_chance * chance))
            means.extend(centres + left @ np.linalg.solve(total, reader @ prior))
    expected = np.average(means, axis=0, weights=np.exp(logs - np.max(logs)))
    assert_allclose(found.effects.ravel(), expected, atol=1e-3)


def planted(seed, n_subjects, n_trials, share=0.5):
    """The effect lies in view 1 of 6 and column 0 of 10, with a gain for each subject."""
    rng = np.random.default_rng(seed)
    subjects = np.repeat(np.arange(n_subjects), n_trials)
    y = rng.random(len(subjects)) < share
    gains = rng.uniform(0.3, 1.7, n_subjects)
    X = rng.standard_normal((len(y), 6, 10))
    X[:, 1, 0] += gains[subjects] * (2 * y - 1)
    truth = expit(2 * gains[subjects] * X[:, 1, 0] + np.log(share / (1 - share)))
    X += rng.standard_normal((n_subjects, 6, 10))[subjects]
    return X.reshape(len(y), -1), y, subjects, gains, truth


def test_the_planted_effect_and_gains_are_recovered():
    X, y, subjects, gains, _ = planted(0, 12, 80)
    model = MultitaskDiscriminant(6).fit(X, y, subjects)
    assert_allclose(model.common_effects_[1], gains.mean() * np.eye(60)[10], atol=0.15)
    assert_allclose(model.effects_[:, 1, 10], gains, atol=0.3)
    assert np.corrcoef(model.gains_, gains)[0, 1] > 0.8


@pytest.mark.parametrize("share", [0.5, 0.125])
def test_probabilities_approach_the_true_ones(share):
    X, y, subjects, _, truth = planted(1, 14, 320, share)
    model = MultitaskDiscriminant(6).fit(X[subjects < 8], y[subjects < 8], subjects[subjects < 8])
    errors = []
    for subject in range(8, 14):
        calibration, test = np.split(np.flatnonzero(subjects == subject), [80])
        found = model.adapt(X[calibration], y[calibration]).predict_proba(X[test])[:, 1]
        errors.append(found - truth[test])
    assert np.abs(errors).mean() < 0.07
    assert abs(np.mean(errors)) < 0.02


@pytest.mark.parametrize("n_per_class", [1, 3])
def test_members_do_not_trust_the_noise_that_they_gave_the_prior(n_per_class):
    rng, n = np.random.default_rng(0), 2 * n_per_class
    X = rng.standard_normal((12, n + 60, 150))
    X += rng.standard_normal((12, n + 60, 3)) @ rng.standard_normal((12, 3, 150))
    X -= X[:, :n].mean(axis=1, keepdims=True)  # as features are recentred
    subjects, trials = np.indices(X.shape[:2])
    y, train = trials % 2, trials < n
    model = MultitaskDiscriminant().fit(X[train], y[train], subjects[train])
    assert log_loss(y[~train], model.predict_proba(X[~train], subjects[~train])) < 0.8


@pytest.mark.parametrize("n_right", [55, 99])
def test_members_may_be_more_modest_than_newcomers_but_never_bolder(n_right):
    def rehearsal(n_right):
        scores = np.tile([[[0.5, -0.5]], [[0, 0]]], (1, 10_000, 1))
        return [HeldOutScores(scores, (np.arange(10_000) % 100 >= n_right).astype(int), 10, 0)]

    newcomer, member, *_ = Temperatures.fit(
        rehearsal(80), rehearsal(n_right), np.full(2, 0.5), 1000
    )
    assert expit(newcomer.slope()) == pytest.approx(0.8, abs=0.005)
    assert expit(member.slope()) == pytest.approx(min(n_right, 80) / 100, abs=0.005)


@given(seeds, st.integers(0, 20), st.integers(1, 4), st.integers(1, 3))
def test_any_ragged_cohort_gives_probabilities(seed, n_more, n_subjects, n_sessions):
    rng = np.random.default_rng(seed)
    subjects, sessions = (
        np.r_[0, 0, rng.integers(n, size=n_more)] for n in (n_subjects, n_sessions)
    )
    X, y = rng.standard_normal((2 + n_more, 3)), np.r_[0, 1, rng.choice([0, 1, 2, np.nan], n_more)]
    found = (
        MultitaskDiscriminant()
        .fit(X, y, subjects, sessions=sessions)
        .predict_proba(X, subjects, sessions)
    )
    assert_allclose(found.sum(axis=1), 1)


def test_a_member_is_decoded_alike_alone_and_in_the_cohort():
    X, y, subjects, *_ = planted(3, 4, 30)
    model = MultitaskDiscriminant(6).fit(X, y, subjects)
    assert_allclose(model.adapt(subject=2).predict_proba(X), model.predict_proba(X, 2))


def test_adapting_in_steps_equals_adapting_once():
    X, y, subjects, *_ = planted(2, 4, 30)
    model = MultitaskDiscriminant((2, 3), smoothness=1).fit(X[:90], y[:90], subjects[:90])
    stepwise = model.adapt(X[90:91], y[90:91]).adapt().adapt(X[91:110], y[91:110])
    assert_allclose(
        stepwise.predict_proba(X[110:]), model.adapt(X[90:110], y[90:110]).predict_proba(X[110:])
    )
    with pytest.raises(InputError, match="pass subjects="):
        model.predict(X)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"views": 7}, "60 features are not 7 equal views"),
        ({"views": 5, "symmetric": True}, "12 features are not the triangle"),
        ({"views": 0.5}, "views must be"),
        ({"views": 6, "max_shift": 6}, "max_shift must be"),
    ],
)
def test_a_wrong_layout_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        MultitaskDiscriminant(**settings).fit(*planted(0, 1, 10)[:2])


def test_a_fit_keeps_blas_to_one_thread_and_then_gives_the_others_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen = []
    monkeypatch.setattr(MultitaskDiscriminant, "check_settings", lambda _: seen.append(threads()))
    X = np.random.default_rng(0).standard_normal((20, 2))
    with threadpool_limits(2):
        MultitaskDiscriminant().fit(X, np.arange(20) % 2)
        assert [*seen, threads()] == [{1}, {2}]


def test_a_few_misleading_labels_do_not_invert_a_good_user_but_many_swapped_ones_do():
    X, y, subjects, gains, _ = planted(2, 9, 120)
    cohort, rows = subjects != gains.argmax(), np.flatnonzero(subjects == gains.argmax())
    model = MultitaskDiscriminant(6).fit(X[cohort], y[cohort], subjects[cohort])
    test = rows[60:]

    def auc(calibration):
        personal = model.adapt(X[calibration], ~y[calibration])
        return roc_auc_score(y[test], personal.predict_proba(X[test])[:, 1])

    assert min(auc(rows[start : start + 3]) for start in range(0, 57, 3)) > 0.8
    assert auc(rows[:40]) < 0.1


def test_scores_without_signal_are_shrunk_to_the_class_frequencies():
    """Each held-out score comes once with either label, and all are large."""
    terms = np.tile([[[1.0, -1.0]], [[0, 0]]], (1, 20, 1))
    held_out = [HeldOutScores(terms, np.arange(20) % 2, 10, 0)]
    newcomer, _, *_ = Temperatures.fit(held_out, [], np.full(2, 0.5), 1000)
    logs = np.linspace(-6, 0, 60_001)
    excess = (logs + 0.5 - np.log(1000 / 1020)) ** 2 / 2 + 20 * np.log(np.cosh(np.exp(logs)))
    expected = np.exp(logs[excess.argmin()]) * expit(-excess.min())
    assert newcomer.slope() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("effect", [0, 2])
def test_a_long_calibration_overrules_a_cohort_that_showed_nothing(effect):
    X, y = np.random.default_rng(0).standard_normal((1600, 4)), np.arange(1600) % 2
    model = MultitaskDiscriminant().fit(X[:800], y[:800], np.arange(800) // 200)
    X[:, 0] += effect * (y - 0.5)
    best = log_loss(y[1000:], expit(effect * X[1000:, 0]))
    found = model.adapt(X[800:1000], y[800:1000]).predict_proba(X[1000:])
    assert log_loss(y[1000:], found) < best + (0.15 if effect else 0.01)
