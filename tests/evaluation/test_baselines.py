from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyriemann.classification import MDM
from pyriemann.estimation import Covariances
from pyriemann.spatialfilters import CSP
from pyriemann.tangentspace import TangentSpace
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from bcimtl import Cohort, Decoder, InputError, read_study, run_study, simulate_cohort
from bcimtl.data import SpellerSimulation
from bcimtl.features import CanonicalCorrelations

COHORT = simulate_cohort(n_subjects=2, n_trials=8, n_channels=7, effect=0.6)
quick = partial(run_study, n_jobs=1, controls=False)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("mdm", [MDM()]),
        ("tangent-lr", [TangentSpace(), LogisticRegression()]),
        ("csp-lda", [CSP(6), LinearDiscriminantAnalysis("lsqr", "auto")]),
    ],
)
def test_a_baseline_by_name_or_from_python_is_pyriemanns_pipeline(name, steps):
    pipeline = make_pipeline(Covariances("oas"), *steps)
    predictions = quick(COHORT, models={name: {}, "own": pipeline}).predictions
    trials = COHORT.load(2)
    expected = pipeline.fit(
        trials.data[:16], trials.table["label"].to_numpy(str)[:16]
    ).predict_proba(trials.data[16:])
    for _, rows in predictions.query("subject == '2' and run == '2'").groupby("model"):
        assert_allclose(rows["p_class 1"], expected[:, 0], atol=1e-4)


def test_pooling_gains_on_subjects_who_are_alike():
    cohort = simulate_cohort(n_subjects=6, n_trials=10, effect=0.5, relatedness=1)
    models = ["tangent-lr", "recentred-pooling"]
    study = quick(cohort, models=models, protocol="calibration", subject_folds=2, n_per_class=3)
    assert study.differences["accuracy"][0] > 0.05


def test_xdawn_finds_evoked_potentials_and_cca_flicker():
    speller = SpellerSimulation(n_subjects=1, effect=1.5).cohort()
    assert quick(speller, models=["xdawn"]).results["auc"][0] > 0.8

    rates = np.tile([13, 17], 20)
    X = np.random.default_rng(0).standard_normal((40, 3, 128))
    X += 0.5 * np.sin(2 * np.pi * rates[:, None, None] * np.arange(128) / 128)
    flicker = Cohort.from_arrays(X, rates, np.repeat([1, 2], 20), sfreq=128, runs=[1, 1, 2, 2] * 10)
    study = quick(flicker, CanonicalCorrelations([13, 17]), ["cca"])
    assert study.results["accuracy"].min() > 0.9


def test_any_classifier_is_seeded_and_one_without_probabilities_has_no_log_loss():
    run = partial(
        quick,
        simulate_cohort(n_subjects=2, effect=0.9),
        models={"svm": SVC(), "forest": RandomForestClassifier(5)},
    )
    study = run()
    assert study.predictions.equals(run().predictions)
    assert study.summary["log_loss"].isna().tolist() == [True, False]
    assert study.summary["calibration_error"].isna().tolist() == [True, False]
    assert study.summary["auc"][0] > 0.8
    assert "'svm' gives no probabilities" in study.notes[0]


def test_an_estimator_that_stops_early_is_called_unconverged():
    study = quick(COHORT, models={"short": LogisticRegression(max_iter=1)})
    assert "did not converge" in study.cautions[0]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Ridge(), "Expected a model for classification"),
        (SVC, "Expected a classifier or regressor"),
        ("mdm", "Expected a classifier or regressor"),
        ({"kind": "mdm", "sharing": "mtl"}, 'must be "stl" or "pooled"'),
        ({"kind": "cca"}, "frequencies must list"),
        (LogisticRegression(C=-1), "Model 'm': The estimator refused"),
    ],
)
def test_an_unfit_model_is_refused(model, cause):
    with pytest.raises(InputError, match=cause):
        quick(COHORT, models={"m": model})


@pytest.mark.parametrize("protocol", ["within-subject", "source-target"])
def test_the_decoder_in_a_study_is_the_decoder_by_hand(tmp_path, protocol):
    targets = "targets = 2" * (protocol == "source-target")
    (tmp_path / "study.toml").write_text(
        '[data]\nsource = "simulated"\nn_subjects = 2\nn_trials = 8\nn_channels = 7\neffect = 0.6\n'
        f'[evaluation]\nprotocol = "{protocol}"\nn_per_class = "all"\n{targets}\n[models.decoder]'
    )
    study = read_study(tmp_path / "study.toml").run(n_jobs=1)
    first, second = map(COHORT.load, COHORT.subjects)
    y, later = (each.table["label"].to_numpy() for each in (first, second))
    decoder = Decoder(sfreq=first.sfreq, ch_names=first.ch_names, tmin=first.tmin)
    if targets:
        own = decoder.fit(first.data, y).adapt(second.data[:16], later[:16])
        expected = own.predict_proba(second.data[16:])
    else:
        X, ids = np.concatenate([first.data[:16], second.data[:16]]), np.repeat([1, 2], 16)
        decoder.fit(X, np.r_[y[:16], later[:16]], subjects=ids)
        expected = decoder.predict_proba(second.data[16:], subjects=2)
    rows = study.predictions.query("subject == '2' and run == '2'")
    assert_allclose(rows["p_class 1"], expected[:, 0], atol=1e-5)
    assert "forward patterns of “decoder”" in study.patterns.meaning
    assert len(study.patterns.own) == 2 * len(study.patterns.common) == 2 * 2 * 7
