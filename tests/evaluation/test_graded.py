"""Numbers from recordings: the GradedDecoder, studies, their controls, and the commands."""

from itertools import product

import mne
import numpy as np
import pandas as pd
import pytest
from pyriemann.estimation import Covariances
from pyriemann.geometry.mean import mean_riemann
from pyriemann.geometry.tangentspace import tangent_space
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import bcimtl
from bcimtl import Cohort, GradedDecoder, InputError
from bcimtl.cli import app
from bcimtl.data import load_files
from bcimtl.evaluation.baselines.regression import spoc, tangent_ridge
from bcimtl.features import CSP, TangentSpace
from bcimtl.report.answer import answer
from bcimtl.report.methods import methods
from bcimtl.report.outputs import write_outputs

NAMES, SFREQ, N = ["Fp1", "C3", "Cz", "C4", "Pz"], 80, 40
AXES = {"sfreq": SFREQ, "ch_names": NAMES}


def person(seed, n_trials=N, pattern=(0, 1, 0.5, 0, 0.3), states=None):
    """Trials of 1 s whose 10 Hz rhythm grows with the target, which has the person's offset."""
    rng = np.random.default_rng(seed)
    states = rng.normal(size=n_trials) if states is None else states
    phases = 2 * np.pi * (10 * np.arange(SFREQ) / SFREQ + rng.random((n_trials, 1)))
    rhythm = np.exp(0.4 * states)[:, None] * np.sin(phases)
    pattern = np.array(pattern) * rng.uniform(0.7, 1.3, len(NAMES))
    X = pattern[:, None] * rhythm[:, None] + 0.5 * rng.normal(size=(n_trials, len(NAMES), SFREQ))
    return 1e-5 * X, 5 + rng.normal() + states + 0.3 * rng.normal(size=n_trials)


def arrays(n_subjects=6, **settings):
    X, y = map(
        np.concatenate, zip(*(person(s, **settings) for s in range(n_subjects)), strict=True)
    )
    return X, y, np.arange(n_subjects).repeat(N)


def cohort_of(X, y, subjects, n_runs=2):
    runs = np.arange(len(y)) % N * n_runs // N
    return Cohort.from_arrays(X, y, subjects, runs=runs, task="regression", **AXES)


def study(cohort, models=("decoder",), features=None, **settings):
    return bcimtl.run_study(cohort, features, models, n_jobs=1, **settings)


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@pytest.fixture(scope="module")
def fitted():
    return GradedDecoder(**AXES).fit(*arrays(10))


@pytest.mark.parametrize(("n_trials", "most"), [(0, 1.6), (2, 0.8), (10, 0.65)])
def test_newcomers_are_predicted_within_the_stated_sd(fitted, n_trials, most):
    errors, scores = [], []
    for X, y in map(person, range(100, 120)):
        personal = fitted.adapt(X[:n_trials], y[:n_trials])
        mean, std = personal.predict(X[10:], return_std=True)
        errors.append(mean - y[10:])
        scores.append(errors[-1] / std)
    assert rms(errors) < most
    assert 0.75 < rms(scores) < 1.3


@pytest.mark.parametrize("n_sources", [1, 2])
def test_intervals_allow_for_a_small_cohort(n_sources):
    inside = []
    for first in range(0, 48, 4):
        X, y = zip(*map(person, range(first, first + n_sources)), strict=True)
        subjects = np.arange(n_sources).repeat(N)
        model = GradedDecoder(**AXES).fit(np.concatenate(X), np.concatenate(y), subjects)
        for X, y in map(person, range(100 + first, 103 + first)):
            mean, std = model.adapt(X[:10], y[:10]).predict(X[10:], return_std=True)
            inside.append(np.abs(mean - y[10:]) < 1.645 * std)
    assert 0.88 < np.mean(inside) < 0.98


def test_adapting_in_steps_and_through_a_file_changes_nothing(fitted, tmp_path):
    X, y = person(100)
    X[2], y[4] = 0, np.nan
    before, whole = fitted.predict(X), fitted.adapt(X[:12], y[:12])
    fitted.adapt(X[:6], y[:6]).save(tmp_path / "a.bcimtl")
    stepped = bcimtl.load(tmp_path / "a.bcimtl").adapt(X[6:12], y[6:12])
    np.testing.assert_allclose(stepped.predict(X), whole.predict(X), atol=1e-4)
    np.testing.assert_array_equal(fitted.predict(X), before)
    np.testing.assert_allclose(whole.predict(X[20:21]), whole.predict(X)[20:21])
    assert whole.score(X[12:], y[12:]) > 0.5


def test_a_flat_trial_gets_the_persons_mean_and_a_wide_sd(fitted):
    X, y = person(100)
    X[-1] = 0
    mean, std = fitted.adapt(X[:10], y[:10]).predict(X[10:], return_std=True)
    assert mean[-1] == pytest.approx(y[:10].mean())
    assert std[-1] > 1.5 * np.median(std)


def test_the_targets_unit_does_not_matter(fitted):
    X, y, subjects = arrays(10)
    other = GradedDecoder(**AXES).fit(X, 1000 * y - 3, subjects)
    expected = 1000 * fitted.predict(X, subjects) - 3
    np.testing.assert_allclose(other.predict(X, subjects), expected, atol=1)


@pytest.mark.parametrize("n_sessions", [1, 8])
def test_the_source_and_band_are_found_among_many(n_sessions):
    """With eight sessions, each has one number."""
    rng, subjects = np.random.default_rng(0), np.arange(4).repeat(N)
    sessions = np.arange(160) % N * n_sessions // N
    y = rng.normal(size=160) if n_sessions == 1 else rng.normal(size=32).repeat(5)
    X = rng.normal(size=(160, 16, SFREQ))
    X[:, 14] += np.exp(0.4 * y)[:, None] * np.sin(2 * np.pi * 9 * np.arange(SFREQ) / SFREQ)
    model = GradedDecoder(sfreq=SFREQ).fit(X, y, subjects, sessions=sessions)
    features = model._extractor.features
    assert abs(features.sources[14, 0]) > 0.9
    assert features.edges.searchsorted(9) - 1 == features.scales.argmax() // (12 * 13 // 2)


def test_a_graded_evoked_response():
    rng, wave = np.random.default_rng(0), np.hanning(SFREQ)
    y, subjects = rng.normal(size=160), np.arange(4).repeat(N)
    X = rng.normal(size=(160, 5, SFREQ)) + y[:, None, None] * np.outer([0, 0, 0.5, 0, 1], wave)
    model = GradedDecoder("erp", **AXES).fit(X[:120], y[:120], subjects[:120])
    assert model.adapt(X[120:130], y[120:130]).score(X[130:], y[130:]) > 0.7


def test_other_parts_and_covariates():
    (X, y, subjects), ages = arrays(), dict(enumerate([20, 31, 45, 52, 60, 28]))
    regressor = bcimtl.SubspaceMixtureRegressor(1, 0, covariate_role="means", n_init=1)
    model = GradedDecoder(features=TangentSpace(), model=regressor, **AXES)
    model.fit(X, y, subjects, covariates=ages)
    X, y = person(100)
    assert model.adapt(X[:10], y[:10], covariates=40).score(X[10:], y[10:]) > 0.4


def test_bad_input_is_named():
    X, y, subjects = arrays(2)
    with pytest.raises(InputError, match="GradedDecoder"):
        bcimtl.Decoder(**AXES).fit(X, y, subjects)
    with pytest.raises(InputError, match="numbers in y, or NaN for none, not 'high'"):
        GradedDecoder(**AXES).fit(X, ["high", *y[1:]], subjects)
    with pytest.raises(InputError, match="two different numbers"):
        GradedDecoder(**AXES).fit(X, 0 * y, subjects)
    with pytest.raises(InputError, match="paradigm cannot be 'ssvep'"):
        GradedDecoder("ssvep", **AXES).fit(X, y, subjects)
    for settings, message in [
        ({"models": ["mdm"]}, "'mdm' is for classification"),
        ({"features": CSP()}, "CSP learns from classes"),
        ({"n_per_class": 5}, "set n_train"),
        ({"protocol": "replay"}, "A replay needs classes"),
    ]:
        with pytest.raises(InputError, match=message):
            study(cohort_of(X, y, subjects), **settings)


def test_a_study_scores_the_model_that_a_user_gets_and_reports_it(tmp_path):
    X, y, subjects = arrays()
    y[3] = np.nan
    models = {
        "decoder": {},
        "alone": {"kind": "decoder", "sharing": "stl"},
        "random-coefficients": {"tol": 1e-4},
        "spoc": {"sharing": "stl", "n_filters": 1},
    }
    settings = {"protocol": "source-target", "targets": [4, 5], "n_train": [0, 10]}
    result = study(cohort_of(X, y, subjects), models, **settings)
    assert result.cautions == []
    assert "Subject '0': 1 of 40 trials have no number, and were left out." in result.notes
    assert (result.summary.query("n_train == 10")["within_r2"] > 0.1).all()
    sources = np.flatnonzero(~np.isnan(y) & (subjects < 4))
    model = GradedDecoder(**AXES).fit(X[sources], y[sources], subjects[sources])
    rows = result.predictions.query("model == 'decoder' and n_train == 10 and subject == '5'")
    by_hand = model.adapt(X[200:210], y[200:210]).predict(X[220:], return_std=True)
    np.testing.assert_allclose(rows[["predicted", "sd"]][20:].T, by_hand, atol=1e-5)
    with_sd = result.predictions.dropna(subset="sd").groupby("model")["n_train"].agg(set).to_dict()
    assert with_sd == {"decoder": {0, 10}, "alone": {10}, "random-coefficients": {0, 10}}
    assert "within subjects, it explains" in answer(result)[0]
    assert "GradedDecoder" in methods(result)
    write_outputs(result, tmp_path)
    assert "SPoC" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("protocol", ["within-subject", "calibration"])
def test_the_targets_of_test_trials_reach_no_model(protocol):
    X, y, subjects = arrays(3)
    spoiled = np.where((subjects == 0) & (np.arange(len(y)) % N >= 20), -y, y)
    models = {"decoder": {}, "random-coefficients": {"tol": 1e-3}, "tangent-ridge": {}}
    first, second = (
        study(cohort_of(X, each, subjects), models, protocol=protocol, n_train=10, controls=False)
        .predictions.query("subject == '0'")
        .set_index("run")["predicted"]
        for each in (y, spoiled)
    )
    np.testing.assert_array_equal(first["1"], second["1"])
    assert not np.allclose(first["0"], second["0"])


def test_windows_are_averaged_for_each_trial():
    cohort = cohort_of(*arrays(2))
    settings = {"models": {"tangent-ridge": {"sharing": "stl"}}, "window": 0.5, "controls": False}
    windows = study(cohort, score_by="window", **settings).predictions
    means = windows.groupby(["subject", "trial"])["predicted"].mean()
    np.testing.assert_allclose(study(cohort, **settings).predictions["predicted"], means)


def test_spoc_alone_is_not_tuned_on_the_trials_that_made_its_filters():
    """On noise, the best that it can do is to predict the mean."""
    rng, ratios = np.random.default_rng(0), []
    for _ in range(8):
        X, y = rng.normal(size=(120, 1, 20, 60)), rng.normal(size=120)
        covariances = X @ X.mT / 60
        predicted = spoc("stl").fit(covariances[:20], y[:20]).predict(covariances[20:])
        ratios.append(rms(predicted - y[20:]) / rms(y[:20].mean() - y[20:]))
    assert np.mean(ratios) < 1.05


def test_pooled_ridge_is_pyriemanns_on_recentred_people():
    def vectors(X, n_known):
        covariances = Covariances("oas").transform(1e5 * X)
        return tangent_space(covariances, mean_riemann(covariances[:n_known]))

    (X, y), (X_new, y_new) = person(0), person(1)
    V, V_new, level = vectors(X, N), vectors(X_new, 10), y_new[:10].mean()
    weights = np.repeat([1, 10], [N, 10])
    centred = np.append(y - y.mean(), y_new[:10] - level)
    expected = Ridge().fit(np.vstack([V, V_new[:10]]), centred, weights).predict(V_new) + level
    features = TangentSpace().fit(X_new[:10]).transform(X_new)
    ours = tangent_ridge().fit(TangentSpace().fit_transform(X), y).adapt(features[:10], y_new[:10])
    np.testing.assert_allclose(ours.predict(features), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "split_by", "doubt"),
    [
        ({"pattern": (1, 0, 0, 0, 0)}, "run", "eye movements can explain the score"),
        ({"states": np.linspace(-2, 2, N)}, "run", "the target is confounded with time"),
        ({"states": 2 * np.cos(np.linspace(0, 4 * np.pi, N))}, "block", "confounded with time"),
        ({"states": np.repeat([1.0, -1], N // 2)}, "block", "confounded with recording"),
    ],
)
def test_controls_catch_traps(settings, split_by, doubt):
    models = {"tangent-ridge": {"sharing": "stl"}}
    result = study(cohort_of(*arrays(3, **settings)), models, split_by=split_by)
    assert doubt in answer(result)[-1]


def test_files_with_one_number_are_held_out_whole(tmp_path):
    """Each file has a gain of its own in every channel, which says nothing about its number."""
    rng, info = np.random.default_rng(0), mne.create_info(NAMES, SFREQ, "eeg")
    for subject, level in product("ab", range(8)):
        data = 1e-5 * rng.lognormal(0, 0.5, (5, 1)) * rng.normal(size=(5, 10 * SFREQ))
        raw = mne.io.RawArray(data, info, verbose="error")
        raw.save(tmp_path / f"{subject}_{level},5_raw.fif", verbose="error")
    pattern = tmp_path / "{subject}_{label}_raw.fif"
    cohort = load_files(pattern, bcimtl.Epoching(length=1), task="regression")
    models = {"tangent-ridge": {"sharing": "stl"}, "mean": DummyRegressor()}
    whole = study(cohort, models, TangentSpace(), n_train=7)
    assert (whole.results["within_r2"] < 0.1).all()
    assert whole.cautions == []
    means = whole.predictions.query("model == 'mean'")
    np.testing.assert_allclose(means["predicted"], (32 - means["target"]) / 7)
    cut = study(cohort, models, TangentSpace(), split_by="block")
    assert (cut.results["within_r2"] < 0.1).all()
    assert (cut.predictions.groupby(["subject", "run"])["fold"].nunique() == 1).all()
    assert "were held out whole" in methods(cut)


@pytest.mark.parametrize("levels", [[3, 1, 4, 2], [1, 2, 3, 4, 5, 6, 7], [2, 7, 1, 6, 3, 5, 4]])
@pytest.mark.parametrize("protocol", ["within-subject", "calibration"])
def test_a_rating_for_each_block_of_one_recording_is_held_out_whole(levels, protocol):
    """Each block has a gain of its own in every channel, which says nothing about its rating."""
    rng, y = np.random.default_rng(0), np.tile(np.repeat(levels, 10), 4)
    gains = rng.lognormal(0, 0.5, (len(y) // 10, 5, 1)).repeat(10, axis=0)
    X, subjects = gains * rng.normal(size=(len(y), 5, SFREQ)), np.arange(4).repeat(len(y) // 4)
    cohort = Cohort.from_arrays(X, y, subjects, task="regression", **AXES)
    settings = {"protocol": protocol, "split_by": "block", "n_train": "all", "controls": False}
    result = study(cohort, {"tangent-ridge": {"sharing": "stl"}}, TangentSpace(), **settings)
    assert (result.predictions.groupby(["subject", "target"])["fold"].nunique() == 1).all()
    assert result.summary["within_r2"].item() < 0.1


def test_commands_fit_adapt_and_predict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["s1", "s2", "s3", "new", "later", "live"]):
        X, y = person(min(seed, 3), 3 * N)
        X, y = (each[max(seed - 3, 0) * N :][:N] for each in (X, y))
        raw = mne.io.RawArray(np.hstack(X), mne.create_info(NAMES, SFREQ, "eeg"), verbose="error")
        raw.save(f"{name}_raw.fif", verbose="error")
        table = pd.DataFrame({"onset": range(N), "trial_type": "cue", "load": [np.nan, *y[1:]]})
        table = table.drop(columns="load") if name == "live" else table
        table.to_csv(f"{name}_events.csv", sep=";", decimal=",", na_rep="n/a", index=False)
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "s{subject}_raw.fif"\ntarget = "load"\nevents = ["cue"]\n'
        "[epochs]\ntmin = 0\ntmax = 0.98\n[models.decoder]\n"
    )

    def run(command, status=0):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    assert "120 trials (117 with a number" in run("fit study.toml")
    run("adapt cohort.bcimtl new_raw.fif")
    assert "On the 39 trials with a number" in run("predict person.bcimtl later_raw.fif")
    assert "no column 'load'" in run("predict person.bcimtl live_raw.fif")
    table = pd.read_csv("probabilities.csv")
    assert table["target"].isna().all()
    assert rms(table["predicted"] - y) < 0.7 * y.std()
    assert 0.6 < rms((table["predicted"] - y) / table["sd"]) < 1.5
    assert "none with a number" in run("adapt cohort.bcimtl live_raw.fif --out other.bcimtl")
    assert "Wrote 40 trials" in run("predict cohort.bcimtl study.toml --subject 2")
    assert "count those trials twice" in run(
        "adapt cohort.bcimtl study.toml --subject 2 --out two.bcimtl", 1
    )
    assert "without =NUMBER" in run(
        "predict person.bcimtl later_raw.fif --event cue=3 --target load", 1
    )
    assert "is for classes" in run("replay person.bcimtl later_raw.fif", 1)
    assert "no column 'lod'" in run("adapt cohort.bcimtl new_raw.fif --target lod", 1)
