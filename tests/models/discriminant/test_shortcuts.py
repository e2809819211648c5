"""The quick forms of the discriminant's algebra, against the plain ones."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import sqrtm
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from bcimtl import MultitaskDiscriminant
from bcimtl.linalg import floored_logarithm, median, oas
from bcimtl.models.discriminant.basis import sketch
from bcimtl.models.discriminant.cohort import Member, ProjectedCohort, Structure
from bcimtl.models.discriminant.noise import Scatter, Shrinkage
from bcimtl.models.discriminant.prior import CohortPrior, SufficientStatistics
from bcimtl.models.discriminant.statistics import Sample
from bcimtl.models.discriminant.validation.diagonal import DiagonalPrior
from bcimtl.models.discriminant.validation.rehearsal import rehearsals

seeds = st.integers(0, 2**32 - 1)
STRUCTURE = Structure(3, False, 1.0, np.eye(4))


def member(rng, n_trials, effect=1.0):
    """Three classes in two sessions, with four views of five columns."""
    codes, sessions = np.arange(n_trials) % 3, np.arange(n_trials) * 2 // max(1, n_trials)
    X = rng.standard_normal((n_trials, 4, 5)) + rng.standard_normal((4, 5))
    X[np.arange(n_trials), 1, codes] += effect
    sample = Sample(X, codes, sessions)
    return Member(sample, sketch(sample, 3, rng), np.ones(1))


@given(seeds, st.integers(1, 12), st.integers(1, 20), st.floats(-6, 4))
def test_the_logarithm_is_that_of_the_eigenvalues(seed, n, rank, log_size):
    root = np.random.default_rng(seed).standard_normal((3, n, rank))
    matrices = 10**log_size * root @ root.mT / rank
    values, vectors = np.linalg.eigh(matrices + 0.3 * np.eye(n))
    expected = vectors * np.log(values)[:, None] @ vectors.mT
    assert_allclose(floored_logarithm(matrices, 0.3), expected, atol=1e-8)


@given(seeds, st.integers(1, 9))
def test_the_median_is_numpy_s(seed, n):
    values = np.random.default_rng(seed).standard_normal((n, 3))
    assert_allclose(median(values), np.median(values, axis=0))


@given(seeds, st.integers(2, 400))
def test_a_subject_s_noise_is_shrunk_as_its_equation_says(seed, n):
    rng = np.random.default_rng(seed)
    scatter = Scatter.of(rng.standard_normal((n, 6)) @ rng.standard_normal((6, 6)), n)
    sample = scatter.products.astype(float)
    blocks = (sample / np.trace(sample) * 6).reshape(2, 3, 2, 3)
    views = oas(blocks.trace(0, 1, 3) / 3, n * 3 / 4, 0.05)
    root = sqrtm(np.kron(views, oas(blocks.trace(0, 0, 2) / 2, n * 2 / 4, 0.05)))
    expected = root @ oas(np.linalg.inv(root) @ sample @ np.linalg.inv(root), n / 4, 0.05) @ root
    found = scatter.covariance((2, 3), Shrinkage())
    assert_allclose(found / np.trace(found), expected / np.trace(expected), atol=1e-9)


def test_the_quick_rules_are_the_full_ones_for_someone_with_the_cohort_s_noise():
    rng = np.random.default_rng(0)
    cohort = ProjectedCohort.of([member(rng, 30) for _ in range(5)], STRUCTURE, rng)
    quick, (full, _) = DiagonalPrior.fit(cohort), CohortPrior.fit(cohort)
    full = replace(full, centre_covariance=quick.patterns.T * quick.between @ quick.patterns)
    sample = member(rng, 18).sample
    sample = sample._replace(X=cohort.basis.project(sample.X))
    # Without degrees of freedom, both take the noise to be the cohort's.
    summaries = [quick.summarise(sample.take(slice(n)))._replace(freedom=0) for n in (0, 6, 18)]
    templates = cohort.belief.template(np.ones((3, 1)))
    for own, found in zip(summaries, quick.rules(summaries, templates), strict=True):
        statistics = SufficientStatistics(own.cells, Scatter(np.zeros((20, 20)), 0), own.typical)
        expected = full.rules(statistics, np.ones(1))
        assert_allclose(found.posterior.effects, expected.posterior.effects, atol=1e-9)
        assert_allclose(found.centres, expected.centres, atol=1e-9)
        assert_allclose(found.weights, expected.weights, atol=1e-9)
        assert_allclose(found.sizes, expected.sizes)


def test_a_held_out_trial_changes_no_score_but_its_own():
    def scores(members):
        """Those of the first subject, as a newcomer with most trials and as a member."""
        found = rehearsals(members, STRUCTURE, np.random.default_rng(0))
        return [next(each.scores for each in folds[0]() if each.subject == 0) for folds in found]

    rng = np.random.default_rng(0)
    members = [member(rng, 36) for _ in range(4)]
    before = scores(members)
    for role, trial in enumerate([17, 0]):  # The first folds hold out these.
        X = members[0].sample.X.copy()
        X[trial] += 3
        sample = members[0].sample._replace(X=X)
        after = scores([Member(sample, sketch(sample, 3, rng), np.ones(1)), *members[1:]])
        assert np.count_nonzero((after[role] != before[role]).any(axis=(0, 2))) == 1


def test_threads_change_nothing_and_noise_stays_a_coin():
    X, later = np.random.default_rng(0).standard_normal((2, 240, 160))
    y, subjects = np.arange(240) % 2, np.arange(240) // 40
    found = []
    for n_threads in 1, 2:
        with threadpool_limits(n_threads):
            model = MultitaskDiscriminant(8).fit(X, y, subjects)
        newcomer = model.adapt(later[:10], y[:10])
        found.append(
            [model.predict_proba(later, subjects)[10:], newcomer.predict_proba(later[10:])]
        )
    assert_array_equal(*found)
    assert max(log_loss(y[10:], each) for each in found[0]) < np.log(2) + 0.01
