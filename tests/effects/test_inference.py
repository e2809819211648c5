"""Terms, intervals and the test, on maps that are drawn directly."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bcimtl import InputError
from bcimtl.data.positions import directions
from bcimtl.effects import SubjectMaps, estimate_effects
from bcimtl.effects.regression import regress
from bcimtl.effects.scores import draw_flips
from bcimtl.effects.terms import designs, read_traits

CHANNELS = ["C3", "C1", "C2", "C4"]


def maps_of(differences, unit="µV", counts=10, **traits):
    """`differences` (n_subjects, 4, n_times) are the second class, and the first is zero."""
    n, _, n_times = differences.shape
    tables = {name: pd.DataFrame(columns) for name, columns in traits.items()}
    return SubjectMaps(
        *(np.arange(n), np.arange(2), CHANNELS, directions(CHANNELS)),
        *(np.array([np.nan]), np.arange(n_times) / 100, unit),
        means=np.stack([0 * differences, differences], axis=1)[:, :, :, None],
        counts=counts * np.isfinite(differences[:, None, :, 0].repeat(2, axis=1)),
        variances=np.ones((n, 4, 1)),
        sfreqs=np.full(n, 100),
        traits=read_traits(tables),
        notes=[],
    )


def effects_of(differences, **options):
    return estimate_effects(maps_of(differences, **options), contrast=(1, 0))


def noise(n, seed=0):
    return np.random.default_rng(seed).standard_normal((n, 4, 12))


@given(st.integers(2, 30), st.integers(0, 100))
def test_the_common_interval_is_students(n, seed):
    y = noise(n, seed)[:, 0]
    found = regress(y, np.ones((n, 1)), np.ones(1), np.ones(n))
    assert_allclose(found[1:], stats.ttest_1samp(y, 0).confidence_interval(0.9))


@given(st.integers(0, 100))
def test_a_weighted_slope_and_its_error_are_statsmodels(seed):
    rng = np.random.default_rng(seed)
    X, y, deviations = rng.lognormal(size=(15, 3)), rng.normal(size=15), rng.uniform(1, 3, 15)
    expected = sm.WLS(y, X, deviations**-2).fit(cov_type="HC2")
    # So narrow an interval is the error times t's density at zero, for any degrees of freedom.
    value, _, high = regress(y[:, None], X, np.eye(3)[1], deviations, 1e-4)
    assert_allclose(value, expected.params[1])
    assert stats.t.pdf(0, 1) < 0.5e-4 * expected.bse[1] / (high - value)[0] < stats.t.pdf(0, 12)


def test_two_groups_with_equal_variances_get_welchs_interval():
    y = np.r_[noise(1)[0, 0, :4], noise(1)[0, 1]]
    y = np.r_[stats.zscore(y[:4], ddof=1) + 1, stats.zscore(y[4:], ddof=1)]
    X = np.c_[np.ones(16), np.arange(16) < 4]
    expected = stats.ttest_ind(y[:4], y[4:], equal_var=False).confidence_interval(0.9)
    assert_allclose(np.ravel(regress(y[:, None], X, np.eye(2)[1], np.ones(16))[1:]), expected)


def test_a_subject_with_few_trials_counts_for_less():
    y = noise(6)
    y[0] = 60
    counts = np.array([2, 200, 200, 200, 200, 200])[:, None, None]
    assert np.abs(effects_of(y, counts=counts).get().value).max() < 1.5


@pytest.mark.parametrize(("n", "n_patients"), [(4, 0), (16, 4)])
def test_null_cohorts_seldom_have_a_clear_cell(n, n_patients):
    """Patients are three times as variable. 9 of 60 happens by chance 0.3% of the time."""
    is_patient, alarms = np.arange(n) < n_patients, []
    traits = {"covariates": {"patient": is_patient}} if n_patients else {}
    for seed in range(60):
        y = (noise(n, seed) + noise(n, seed + 100)[:, :1, :1]) * (1 + 2 * is_patient[:, None, None])
        alarms.append([each.clear.any() for each in effects_of(y, **traits).maps])
    assert np.sum(alarms, axis=0).max() < 9


def test_a_covariates_p_values_are_uniform_in_a_small_cohort():
    """Flipping the correlated residuals themselves leaves 7% below 0.25, not 25%."""
    p_values = []
    for rng in map(np.random.default_rng, range(100)):
        traits = {"covariates": {"age": rng.lognormal(size=9), "ill": np.arange(9) % 2}}
        p_values.append(effects_of(rng.normal(5, 1, (9, 4, 40)), **traits).get("age").p_value)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_common_effect_is_clear_for_at_most_5_percent_of_the_datas_signs():
    """Under the null, each pattern of signs is as likely as any other."""
    y = noise(7) * np.arange(1, 8)[:, None, None]
    signs = np.array(list(product([1], *[[1, -1]] * 6)))[..., None, None]
    assert sum(effects_of(y * each).get().clear.any() for each in signs) == int(0.05 * 64)


@pytest.mark.parametrize("n", [6, 11, 12, 40])
def test_the_flips_are_a_group(n):
    flips = draw_flips(designs([], np.ones(n, bool))[0]).T
    distinct = {each.tobytes() for each in flips}
    assert len(distinct) == min(1024, 2 ** (n - 1))
    assert all({each.tobytes() for each in flips * one} == distinct for one in flips[::31])


def test_an_evoked_keeps_times_that_lie_between_whole_samples():
    """Epochs from -0.2 s at 256 Hz have such times once they are halved."""
    times = (np.arange(12) - 25.5) / 128
    effects = estimate_effects(replace(maps_of(noise(6)), times=times), contrast=(1, 0))
    assert_allclose(effects.to_evoked()[0].times, times)


def test_a_strong_focal_effect_does_not_mark_its_neighbours():
    y = noise(20)
    y[:, 1, 5] += 10
    assert np.argwhere(effects_of(y).get().clear[:, 0]).tolist() == [[1, 5]]


def test_a_broad_effect_is_found_although_no_cell_survives_bonferroni():
    y = noise(20) + 0.2
    assert stats.ttest_1samp(y, 0).pvalue.min() > 0.05 / 48
    assert effects_of(y).get().clear.any()


def test_five_people_can_show_an_effect():
    assert effects_of(noise(5) + 3).get().clear.any()


def test_a_difference_between_regions_shows_through_power_that_varies_as_a_whole():
    y = noise(20) + 3 * noise(20, 1)[:, :1, :1] + np.array([0.8, 0.3, -0.3, -0.8])[:, None]
    assert effects_of(y, unit="dB").get().p_value < 0.05 < effects_of(y).get().p_value


def test_a_cap_that_goes_with_a_group_is_no_effect_of_the_group():
    y, groups = noise(20), ["a"] * 10 + ["b"] * 10
    y[:, 0] += 20
    y[:10, 0] = np.nan
    table = effects_of(y, subject_groups={0: groups}).to_frame().query("term != 'common'")
    assert set(table["channel"]) == {"C1", "C2", "C4"}
    assert not table["clear"].any()


def test_each_term_is_adjusted_for_the_others():
    site = np.arange(24) % 3
    age = 10 * site + noise(24, 1)[:, 0, 0] * 5
    age[0] = np.nan
    y = 0.01 * noise(24) + (0.5 * np.nan_to_num(age) + 3 * (site == 2))[:, None, None]
    traits = {"subject_groups": {"site": site}, "covariates": {"age": age, "sex": list("fm" * 12)}}
    effects = effects_of(y, **traits)
    found = {each.term: each.value.mean() for each in effects.maps[1:]}
    expected = {"site=0": -1, "site=1": -1, "site=2": 2, "age": 0.5, "sex": 0}
    assert found == pytest.approx(expected, abs=0.01)
    assert effects.get("sex").meaning == "m - f"
    assert effects.get("age").n_subjects[0] == 23
    assert effects.get().n_subjects[0] == 24
    assert "Subject 0 has an unknown" in effects.notes[0]


AGE = np.array([21, 34, 45, 29, 60, 52.0])


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"covariates": {"age": AGE * 0 + 30}}, "'age' is constant"),
        ({"covariates": {"age": AGE * np.nan}}, "'age' is unknown for every subject"),
        ({"subject_groups": {0: list("aaaaaa")}}, "'group' is constant"),
        ({"subject_groups": {0: list("aaabbc")}}, "group of one: only subject 5 has 'c'"),
        ({"covariates": {"ill": AGE > 55}}, "'ill' has a group of one: only subject 4"),
        ({"covariates": {"age": AGE, "x": AGE % 7, "days": 365 * AGE}}, "'age', 'days' are coll"),
        (
            {"subject_groups": {"site": list("aaabbb")}, "covariates": {"cap": [1] * 3 + [2] * 3}},
            "'site', 'cap' are collinear",
        ),
        ({"covariates": dict(enumerate(noise(6)[:, 0, :5].T))}, "need at least 7 subjects"),
    ],
)
def test_an_unusable_covariate_or_group_is_named(traits, message):
    with pytest.raises(InputError, match=message):
        effects_of(noise(6), **traits)
