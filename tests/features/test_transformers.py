import mne
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from pyriemann.estimation import Covariances
from pyriemann.tangentspace import TangentSpace as PyRiemannTangentSpace
from scipy.signal import freqz
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from statsmodels.regression.linear_model import burg as statsmodels_burg

from bcimtl import InputError, simulate_cohort
from bcimtl.features import (
    ARCoefficients,
    BandPower,
    BurgPower,
    FilterBank,
    FilterBankCorrelations,
    SlowPotentials,
    TangentSpace,
    split_windows,
)

AXES = {"sfreq": 100, "ch_names": ["C3", "C4", "Cz", "Pz"], "tmin": -0.5}
SITES = [
    {"channel": "C3", "minus": "C4", "start": 0.0, "stop": 1.0},
    {"channel": "Cz", "start": 0.2, "stop": 1.5},
]
FEATURES = [
    TangentSpace(),
    ARCoefficients(),
    BandPower(sfreq=100),
    SlowPotentials(SITES, **AXES),
    BurgPower([site | {"frequency": 10.1} for site in SITES], **AXES),
]
SUBJECTS = np.tile(["b", "a"], 6)


@pytest.fixture(params=FEATURES, ids=lambda feature: type(feature).__name__)
def feature(request):
    return clone(request.param)


@pytest.fixture
def X():
    rng = np.random.default_rng(0)
    return rng.standard_normal((4, 4)) @ rng.standard_normal((12, 4, 201))


@pytest.mark.parametrize("flat", [False, True])
def test_each_subject_may_have_any_amplitude_scale(feature, X, flat):
    if flat:
        X[:, 2] = 0.7
    scale = np.where(SUBJECTS == "a", 1e-12, 3e5)[:, None, None]
    expected = feature.fit_transform(X, subjects=SUBJECTS)
    assert np.isfinite(expected).all()
    assert_allclose(feature.fit_transform(scale * X, subjects=SUBJECTS), expected, atol=1e-7)


def test_average_reference_and_a_flat_trial_give_finite_features(feature, X):
    X -= X.mean(axis=1, keepdims=True)
    X[3] = 0
    assert np.isfinite(feature.fit_transform(X, subjects=SUBJECTS)).all()


def test_a_trial_depends_only_on_itself_and_its_subjects_training_trials(feature, X):
    together = feature.fit(X[:8], subjects=SUBJECTS[:8]).transform(X[8:], subjects=SUBJECTS[8:])
    alone = clone(feature).fit(X[1:8:2]).transform(X[9:10])
    assert_allclose(together[1:2], alone, atol=1e-10)


def test_training_trials_are_centred_and_columns_named(feature, X):
    values = feature.fit_transform(X, subjects=SUBJECTS)
    assert_allclose(values[SUBJECTS == "a"].mean(axis=0), 0, atol=1e-6)
    assert len(set(feature.get_feature_names_out())) == values.shape[1]


def test_mne_epochs_match_arrays_whatever_their_channel_order(feature, X):
    info = mne.create_info(AXES["ch_names"], 100, "eeg")
    epochs = mne.EpochsArray(X, info, tmin=-0.5, verbose="error")
    expected = clone(feature).fit_transform(X)
    feature.fit([epochs[:5], epochs[5:]])
    reordered = epochs.copy().reorder_channels(["Pz", "C4", "C3", "Cz"])
    assert_allclose(feature.transform(reordered), expected, atol=1e-9)


def test_missing_or_unknown_subjects_and_nans_are_refused(feature, X):
    feature.fit(X, subjects=SUBJECTS)
    with pytest.raises(InputError, match="pass subjects="):
        feature.transform(X)
    with pytest.raises(InputError, match="Unknown subject 'c'"):
        feature.transform(X, subjects="c")
    with pytest.raises(InputError, match="12 trials"):
        feature.transform(X, subjects=SUBJECTS[:5])
    X[4, 1, 7] = np.nan
    with pytest.raises(InputError, match="Trial 5 has NaN"):
        feature.transform(X, subjects=SUBJECTS)


def test_tangent_space_matches_pyriemann(X):
    peer = make_pipeline(Covariances("oas"), PyRiemannTangentSpace()).fit(X[:8])
    assert_allclose(TangentSpace().fit(X[:8]).transform(X[8:]), peer.transform(X[8:]), atol=1e-7)


@pytest.mark.parametrize("remove_mean", [True, False])
def test_ar_coefficients_match_statsmodels(X, remove_mean):
    X += 5
    values = ARCoefficients(3, remove_mean=remove_mean, recentre=False).fit_transform(X)
    assert_allclose(values[7, 3:6], statsmodels_burg(X[7, 1], 3, demean=remove_mean)[0])


def test_slow_potentials_measure_the_stated_channels_and_times(X):
    X[0] = 0
    X[1] = np.array([5, 2, -1, 9])[:, None] * np.linspace(-0.5, 1.5, 201)
    sites = [SITES[0], {"channel": "Cz", "start": 0.2, "stop": 0.7}]
    feature = SlowPotentials(sites, order=36, **AXES).fit(X)
    flat, ramp = feature.transform(X[:2])
    _, amplitude = feature.references_["subject"]
    assert_allclose((ramp - flat) * amplitude, [(5 - 2) * 1.0, -1 * 0.5])


def test_burg_power_measures_the_stated_channels_and_times(X):
    def log_power(epoch):
        stretch = (epoch[0] - epoch[1])[50:151]
        coefs, _ = statsmodels_burg(stretch, 1)
        _, response = freqz([1], [1, -coefs[0]], [14.0], fs=100)
        return np.log(stretch.var() * (1 - coefs[0] ** 2) * np.abs(response) ** 2)

    expected = np.array([log_power(epoch) for epoch in X])
    values = BurgPower([SITES[0] | {"frequency": 14}], order=1, **AXES).fit_transform(X)
    assert_allclose(values, expected - expected.mean())


@pytest.mark.parametrize(
    ("transformer", "cause"),
    [
        (BandPower(), "give BandPower 'sfreq'"),
        (SlowPotentials([SITES[1] | {"stop": 2}], **AXES), "2 s is outside the epochs"),
        (SlowPotentials([SITES[1] | {"channel": "PO7"}], **AXES), "Unknown channel 'PO7'"),
        (BurgPower(SITES, **AXES), "frequency is missing"),
        (BurgPower([SITES[1] | {"frequncy": 9}], **AXES), "Did you mean 'frequency'"),
    ],
)
def test_bad_settings(X, transformer, cause):
    with pytest.raises(InputError, match=cause):
        transformer.fit(X)


def test_pipelines_route_subjects_without_any_setup(X):
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(TangentSpace(), LogisticRegression())
        pipeline.fit(X, np.arange(12) < 6, subjects=SUBJECTS)
        assert pipeline.predict(X, subjects=SUBJECTS).shape == (12,)
    assert set(pipeline[0].references_) == {"a", "b"}


@pytest.mark.parametrize("transformer", [TangentSpace(), BandPower(sfreq=128)])
def test_one_subject_decodes_in_plain_cross_validation(transformer):
    trials = simulate_cohort(effect=0.7).load(1)
    pipeline = make_pipeline(transformer, LogisticRegression())
    assert cross_val_score(pipeline, trials.data, trials.table["label"], cv=2).mean() > 0.8


def test_windows_know_their_trial(X):
    windows, trial = split_windows(X, 100, length=1, step=0.5)
    assert trial.tolist() == np.repeat(range(12), 3).tolist()
    assert np.array_equal(windows[7], X[2, :, 50:150])


@pytest.mark.parametrize("kind", [FilterBank, FilterBankCorrelations])
def test_batches_of_trials_do_not_change_the_features(kind, monkeypatch):
    X = np.random.default_rng(0).standard_normal((7, 3, 200))
    settings = {"frequencies": [9, 11]} if kind is FilterBankCorrelations else {}
    whole = kind(sfreq=100, **settings).fit_transform(X)
    monkeypatch.setattr("bcimtl.features.base._BATCH", 3 * X[0].size)
    assert_allclose(kind(sfreq=100, **settings).fit(X).transform(X), whole, atol=1e-10)
