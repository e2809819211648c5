import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.exceptions import NotFittedError

import bcimtl
from bcimtl import InputError
from bcimtl.data import Simulation
from bcimtl.features import TangentSpace
from bcimtl.storage.archive import FORMAT

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

STORED = Path(__file__).with_name(f"format_{FORMAT}.json")
SHORT = {"n_chains": 2, "n_warmup": 8, "n_draws": 4, "random_state": 0}
ESTIMATORS = {
    "overlay": lambda: bcimtl.OverlayClassifier(2, **SHORT),
    "overlay regressor": lambda: bcimtl.OverlayRegressor(2, priors={"noise": "0.3:4"}, **SHORT),
    "separate networks": lambda: bcimtl.OverlayClassifier(0, sharing="stl", **SHORT),
    "mixture": lambda: bcimtl.SubspaceMixtureClassifier(tol=1e-2, random_state=0),
    "mixture regressor": lambda: bcimtl.SubspaceMixtureRegressor(tol=1e-2, random_state=0),
    "random coefficients": lambda: bcimtl.RandomCoefficientsClassifier(
        "full", tol=1e-2, random_state=np.random.RandomState(0)
    ),
    "discriminant": bcimtl.MultitaskDiscriminant,
}
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.standard_normal((48, 2)), columns=["mu", "beta"])
SUBJECTS = np.repeat(["ann", "bo", "cy", "di"], 12)
TRAITS = {
    "subject_groups": dict(zip(SUBJECTS[::12], "xxyy", strict=True)),
    "covariates": pd.DataFrame({"age": [20, 31, 45, 52]}, index=SUBJECTS[::12]),
}


def targets(model):
    return pd.Series(np.where(X["mu"] > 0, "left", "right")) if is_classifier(model) else X["mu"]


def answers(model, **ids):
    return (model.predict_proba if is_classifier(model) else model.predict)(X, **ids)


@pytest.fixture(scope="module")
def models():
    fitted = {name: build() for name, build in ESTIMATORS.items()}
    return {name: m.fit(X, targets(m), subjects=SUBJECTS, **TRAITS) for name, m in fitted.items()}


@pytest.fixture
def path(models, tmp_path):
    models["discriminant"].save(tmp_path / "model.bcimtl")
    return tmp_path / "model.bcimtl"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["model.json"] = change(members["model.json"].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_predicts_and_adapts_as_before(models, name, tmp_path):
    model, path = models[name], tmp_path / "model"
    model.save(path)
    loaded = bcimtl.load(path)
    assert np.array_equal(answers(loaded, subjects=SUBJECTS), answers(model, subjects=SUBJECTS))
    y = targets(model)
    loaded.adapt(X[:6], y[:6], covariates=40).save(path)
    again = bcimtl.load(path).adapt(X[6:9], y[6:9])
    assert np.array_equal(
        answers(again), answers(model.adapt(X[:6], y[:6], covariates=40).adapt(X[6:9], y[6:9]))
    )


def classes_in(node, found):
    if isinstance(node, dict) and "instance" in node:
        name, _, state = node["instance"]
        found.setdefault(name, set()).update(state)
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        classes_in(child, found)
    return found


def test_stored_classes_do_not_change_within_a_format(models, tmp_path):
    """If this fails after a release, raise FORMAT and teach `load` the files of the old one."""
    trials = Simulation(n_subjects=1, n_runs=1, n_trials=4, n_channels=3).cohort().load(1)
    decoders = [
        bcimtl.Decoder(),
        bcimtl.Decoder("erp"),
        bcimtl.Decoder("ssvep", frequencies=[10, 12]),
        bcimtl.Decoder(features=TangentSpace(), model=ESTIMATORS["random coefficients"]()),
    ]
    y = trials.table["label"]
    everything = [*models.values(), *(decoder.fit(trials, y) for decoder in decoders)]
    everything += [m.adapt(X[:4], targets(m)[:4]) for m in models.values()]
    everything += [decoder.adapt(trials, y) for decoder in decoders]
    found = {}
    for model in everything:
        model.save(tmp_path / "model")
        with zipfile.ZipFile(tmp_path / "model") as archive:
            classes_in(json.loads(archive.read("model.json")), found)
    found = {name: " ".join(sorted(found[name])) for name in sorted(found)}
    (tmp_path / STORED.name).write_text(json.dumps(found, indent=2) + "\n")
    assert found == json.loads(STORED.read_text()), f"The present layout is in {tmp_path}"


def test_any_damage_is_refused_or_harmless(models, path):
    whole, expected = path.read_bytes(), answers(models["discriminant"], subjects=SUBJECTS)
    for place in np.random.default_rng(0).integers(len(whole), size=120):
        path.write_bytes(whole[:place])
        with pytest.raises(InputError, match=r"corrupt or incomplete|not a bcimtl model"):
            bcimtl.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = bcimtl.load(path)
        except InputError:
            continue
        assert np.array_equal(answers(loaded, subjects=SUBJECTS), expected)


def test_a_newer_file_is_refused(path):
    rewrite(path, lambda text: text.replace(f'"format": {FORMAT}', f'"format": {FORMAT + 1}'))
    with pytest.raises(InputError, match=r"model\.bcimtl: .* newer .* Upgrade bcimtl"):
        bcimtl.load(path)


@pytest.mark.parametrize(
    "name", ["pathlib:Path", "bcimtl.models.base:BaseEstimator", "bcimtl.models.base:known_targets"]
)
def test_only_the_package_s_own_classes_are_built(path, name):
    rewrite(path, lambda text: text.replace("bcimtl.models.scaling:Scaling", name))
    with pytest.raises(InputError, match="no part of a bcimtl model"):
        bcimtl.load(path)


def test_other_files_are_refused_unread(models, path):
    with pytest.raises(InputError, match="Cannot read the file"):
        bcimtl.load(path.with_name("absent"))
    path.write_bytes(pickle.dumps(models["discriminant"]))
    with pytest.raises(InputError, match="not a bcimtl model file"):
        bcimtl.load(path)
    with pytest.raises(NotFittedError):
        bcimtl.Decoder().save(path)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("fsync", OSError(28, "No space left on device"), "No space left"),
        ("replace", OSError(13, "Access is denied"), "has a file open, close it"),
    ],
)
def test_a_failed_save_leaves_the_earlier_file(models, path, monkeypatch, step, error, message):
    def fail(*arguments):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(InputError, match=message):
        models["mixture"].save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
