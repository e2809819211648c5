"""Planning from a pilot: power, the share that reaches an accuracy, and growth with the cohort."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression

import bcimtl
from bcimtl import CohortPlan, Decoder, InputError, plan_cohort, share_reaching, subjects_needed


def with_sd(sd, n=12):
    return 0.02 + sd * stats.zscore(np.arange(n), ddof=1)


def table_study(share_of_targets=0.5):
    rng, n = np.random.default_rng(0), 6 * 60
    y = np.tile(np.arange(60) % round(1 / share_of_targets) == 0, 6)
    table = pd.DataFrame({"subject": np.arange(n) // 60, "target": np.where(y, "a", "b")})
    table = table.assign(x1=1.5 * y + rng.normal(size=n), x2=rng.normal(size=n))
    models = {"loose": LogisticRegression(), "tight": LogisticRegression(C=0.05)}
    return bcimtl.run_study(table, models=models, n_train=[20, "all"], controls=False, n_jobs=1)


@pytest.fixture(scope="module")
def study():
    return table_study()


def test_subjects_needed_matches_the_textbook():
    # A paired t test with 80% power needs 199, 34 and 15 pairs for Cohen's d of 0.2, 0.5 and 0.8.
    table = subjects_needed(with_sd(0.1), difference=[0.02, -0.05, 0.08])
    assert table["n_subjects"].tolist() == [199, 34, 15]
    assert table.attrs["observed"] == pytest.approx(0.02)
    # With 11 degrees of freedom, the 5% and 95% points of chi-square are 4.575 and 19.675.
    ends = table.attrs["sd_low"], table.attrs["sd_high"]
    assert ends == pytest.approx(0.1 * np.sqrt([11 / 19.675, 11 / 4.575]), rel=1e-3)
    assert (table["low"] < table["n_subjects"]).all()
    assert (table["n_subjects"] < table["high"]).all()


@given(st.floats(0.05, 9), st.floats(0.5, 0.99), st.sampled_from([0.001, 0.05]))
def test_the_number_is_the_fewest_with_that_power(effect_size, power, alpha):
    table = subjects_needed(with_sd(0.1), difference=0.1 * effect_size, power=power, alpha=alpha)

    def reached(n):
        limit = stats.t.isf(alpha / 2, n - 1)
        return stats.ncf.sf(limit**2, 1, n - 1, n * effect_size**2)

    n = table["n_subjects"].item()
    assert reached(n) >= power - 1e-6
    # The F test also counts the rare significant results in the wrong direction.
    assert n == 2 or reached(n - 1) < power + 1e-4


def test_scores_are_paired_by_subject_and_may_be_percentages():
    ours = pd.Series([70, 64, 81, 59, np.nan], list("abcde"))
    theirs = pd.Series([66, 65, 72, 57, 50], list("abcde"))
    table = subjects_needed(ours, theirs[::-1])
    assert table.attrs["sd"] == pytest.approx(np.std([4, -1, 9, 2], ddof=1))
    assert table.index.tolist() == [0.5, 1, 2, 5]
    assert table.equals(subjects_needed(ours.to_numpy(), theirs.tolist()))


def test_a_study_gives_what_its_scores_give(study):
    for size in 20, "all":
        rows = study.results[study.results["n_train"].astype(str) == str(size)]
        scores = rows.pivot(index="subject", columns="model", values="accuracy")
        chosen = {} if size == "all" else {"size": size}
        needed = subjects_needed(study, **chosen)
        assert needed.equals(subjects_needed(scores["loose"], scores["tight"]))
        shares = share_reaching(study, model="tight", **chosen)
        assert np.allclose(shares, share_reaching(scores["tight"], n_trials=60, chance=0.5))
    assert subjects_needed(study, model="tight").attrs["baseline"] == "loose"
    with pytest.raises(InputError, match="no size 30"):
        subjects_needed(study, size=30)
    with pytest.raises(InputError, match="Did you mean 'tight'"):
        subjects_needed(study, "tigth")


def test_a_rare_class_counts_by_its_own_trials():
    shares = share_reaching(table_study(share_of_targets=1 / 6))
    assert shares.attrs["metric"] == "balanced_accuracy"
    assert shares.attrs["n_test_trials"] == pytest.approx(4 / (1 / 10 + 1 / 50))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subjects_needed([0.1, 0.2]), "needs 3 subjects"),
        (lambda: subjects_needed([0.6, 0.7, 0.8], [0.5, 0.6, 0.7]), "same difference"),
        (lambda: subjects_needed([0.6, 0.7, 0.8], [0.5, 0.6]), "3 subjects, but baseline has 2"),
        (lambda: subjects_needed({1: 0.6, 2: 0.7}, {1: 0.6, 3: 0.7}), "same subjects"),
        (lambda: subjects_needed(np.ones((4, 2))), "one number for each"),
        (lambda: subjects_needed(with_sd(0.1), difference=5), "0.05 for five points"),
        (lambda: subjects_needed(with_sd(0.1), difference=0), "other than 0"),
        (lambda: subjects_needed(with_sd(0.1), power=80), "power must be"),
        (lambda: subjects_needed(with_sd(0.1), model="mtl"), "study's result"),
        (lambda: share_reaching([0.6, 0.7, 0.8]), "Give n_trials"),
        (lambda: share_reaching([60, 70, 80], n_trials=40), "percentages"),
        (lambda: share_reaching([0.6, 0.7, 0.8], 70, n_trials=40), "such as 0.7"),
        (lambda: share_reaching([0.6, 0.7, 0.8], n_trials="many"), "one number for each"),
        (lambda: share_reaching([0.6, 0.7], n_trials=40), "needs 3"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_noise_of_short_tests_is_taken_out():
    # Everyone's true accuracy is 62%, but a fifth of them score 70% in 30 trials.
    measured = np.random.default_rng(0).binomial(30, 0.62, 200) / 30
    table = share_reaching(measured, [0.55, 0.7], n_trials=30, chance=0.5)
    assert table.loc[0.7, "measured"] > 0.15
    assert table.loc[0.7, "share"] < 0.05
    assert table.loc[0.55, "share"] > 0.9


def test_long_tests_leave_only_the_binomial_uncertainty():
    true = np.r_[np.full(12, 0.5), np.linspace(0.85, 0.95, 28)]
    _, low, high, _ = share_reaching(true, 0.7, n_trials=5000).iloc[0]
    assert (low, high) == pytest.approx(stats.beta.ppf([0.05, 0.95], 28.5, 12.5), abs=0.05)


@pytest.mark.parametrize(("score", "share"), [(1.0, 1), (0.5, 0)])
def test_equal_scores_leave_some_doubt(score, share):
    row = share_reaching([score] * 8, 0.7, n_trials=100, chance=0.5).iloc[0]
    assert row["share"] == pytest.approx(share, abs=0.1)
    assert 0.1 < row["high"] - row["low"] < 0.4


def test_share_intervals_cover_a_skewed_population():
    rng, levels, covered = np.random.default_rng(1), np.array([0.6, 0.7, 0.8]), []
    truth = stats.expon.sf(stats.norm.ppf(levels), scale=0.55)
    for _ in range(50):
        measured = rng.binomial(45, ndtr(rng.exponential(0.55, 15))) / 45
        table = share_reaching(measured, levels, n_trials=45, chance=0.5)
        covered.append((table["low"] <= truth) & (truth <= table["high"]))
    assert 0.8 <= np.mean(covered) <= 0.98


class Spy(Decoder):
    """Notes the trials that it is shown, which carry their subject and number as samples."""

    seen: list = []  # noqa: RUF012

    def fit(self, X, y, subjects, sessions):
        self.fitted, self.adapted = np.concatenate([x.data[:, 0, :2] for x in X]), np.empty((0, 2))
        return self

    def adapt(self, X=None, y=None, sessions=None):
        self.adapted = np.empty((0, 2)) if X is None else X.data[:, 0, :2]
        return self

    def predict(self, X, sessions):
        self.seen.append((self.fitted, self.adapted, X.data[:, 0, :2]))
        return np.full(len(X.data), "other")


def marked_cohort(n_subjects=8, n_trials=60):
    """One run of epochs that overlap their neighbours, with one target in four."""

    def load(subject):
        data = np.zeros((n_trials, 2, 8))
        data[:, 0, 0], data[:, 0, 1] = subject, (numbers := np.arange(n_trials))
        labels = np.where(numbers % 4, "other", "target")
        table = bcimtl.data.trials.trial_table(n_trials, labels, start=numbers, stop=numbers + 2.5)
        return bcimtl.data.Trials(data, 8.0, ["a", "b"], 0.0, table)

    return bcimtl.Cohort({s: lambda s=s: load(s) for s in range(n_subjects)})


@pytest.mark.parametrize("calibration", [None, 0, 8])
def test_no_test_trial_reaches_a_fit_or_a_calibration(calibration):
    Spy.seen.clear()
    sizes = {"n_subjects": [2, 6], "n_trials": [12, 32], "calibration": calibration}
    plan = plan_cohort(Spy(), marked_cohort(), n_jobs=1, **sizes)
    tested = {}
    for fitted, adapted, test in Spy.seen:
        assert test[0, 0] not in fitted[:, 0]
        assert (adapted[:, 0] == test[0, 0]).all()
        assert (np.abs(adapted[:, 1, None] - test[:, 1]) > 2).all()
        people, counts = np.unique(fitted[:, 0], return_counts=True)
        assert len(set(counts)) == 1
        assert len(adapted) == (counts[0] if calibration is None else calibration)
        assert np.sum(adapted[:, 1] % 4 == 0) == len(adapted) / 4
        tested.setdefault((len(people), counts[0]), []).extend(map(tuple, test))
    assert set(tested) == {(2, 32), (6, 32), (6, 12)}
    assert all(len(own) == len(set(own)) == 8 * 60 for own in tested.values())
    # Always naming the commoner class is right in 75% of trials, but only 50% when balanced.
    assert (plan.scores["accuracy"] == 0.5).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_subjects": [4, 7]}, "n_subjects must list sizes from 1 to 6"),
        ({"n_trials": [50]}, "nothing is extrapolated"),
        ({"n_trials": [2]}, "whole number from 4"),
        ({"calibration": 50}, "calibration must be"),
    ],
)
def test_sizes_beyond_the_pilot_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_cohort(Spy(), marked_cohort(), **settings)


def test_gains_are_paired_and_for_each_doubling():
    noise = np.array([-0.01, 0, 0.01, 0])
    steps = {(2, 40): -0.02 + noise, (8, 10): -0.2, (8, 20): -0.08, (8, 40): 0}
    ability = np.array([0.7, 0.9, 0.8, 0.75])
    scores = pd.concat(
        pd.DataFrame(
            {"subject": range(4), "n_subjects": n, "n_trials": t, "accuracy": ability + step}
        )
        for (n, t), step in steps.items()
    )
    plan = CohortPlan(scores, None, 0.5)
    assert plan.gains["gain"].tolist() == pytest.approx([0.01, 0.08, -0.07])
    interval = stats.ttest_1samp((0.02 - noise) / 2, 0).confidence_interval(0.9)
    assert plan.gains.loc["people", ["low", "high"]].tolist() == pytest.approx(interval)
    assert "More trials gained clearly more." in str(plan)
    people, trials, _ = plan.plot(Figure().subplots()).lines
    assert (people.get_xdata().tolist(), trials.get_xdata().tolist()) == ([80, 320], [80, 160, 320])
    assert "doubling" not in str(replace(plan, scores=scores[scores["n_trials"] == 10]))


def test_a_decoder_gains_from_trials_when_people_are_unrelated():
    cohort = bcimtl.simulate_cohort(n_subjects=3, n_channels=4, relatedness=0, effect=0.8)
    plan = plan_cohort(Decoder(), cohort, n_subjects=[1], n_trials=[4, 36], n_jobs=1)
    few, many = plan.curves["accuracy"]
    assert many > max(few + 0.05, 0.75)
