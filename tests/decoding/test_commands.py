"""`bcimtl fit`, `adapt` and `predict`, on recordings in files."""

import shutil
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bcimtl
from bcimtl.cli import app
from bcimtl.data import Simulation

STUDY = """
[data]
path = "s{subject}_run{run}_raw.fif"
events = { "class 1" = "=left", "class 2" = "right" }

[epochs]
tmin = 0
tmax = 2
"""
SIMULATION = Simulation(n_subjects=4, n_trials=10, n_channels=4, effect=0.7, relatedness=1)


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    for subject in range(1, 5):
        for number in 1, 2:
            raw = SIMULATION.raw(subject, number)
            raw.save(folder / f"s{subject}_run{number}_raw.fif", verbose="error")
    (folder / "study.toml").write_text(STUDY)
    out = folder / "cohort.bcimtl"
    outcome = run(
        "fit", folder / "study.toml", "--paradigm", "motor-imagery", "--exclude", 4, "--out", out
    )
    assert "Fitted on 3 subjects, 4 channels and 120 trials" in outcome.output
    return folder


@pytest.fixture(autouse=True)
def _inside(prepared, tmp_path, monkeypatch):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def epochs_of(name):
    raw = mne.io.read_raw(name, verbose="error")
    epochs = mne.Epochs(raw, tmin=0, tmax=2, baseline=None, preload=True, verbose="error")
    return epochs, np.where(raw.annotations.description == "class 1", "=left", "right")


@pytest.mark.parametrize(
    "data",
    [lambda n: [f"s4_run{n}_raw.fif"], lambda n: ["study.toml", "--subject", 4, "--run", n]],
    ids=["recordings", "study"],
)
def test_the_commands_give_what_python_gives(data):
    assert "new person with 20 trials" in run("adapt", "cohort.bcimtl", *data(1)).output
    assert "balanced accuracy" in run("predict", "person.bcimtl", *data(2)).output
    table = pd.read_csv("probabilities.csv")
    personal = bcimtl.load("cohort.bcimtl").adapt(*epochs_of("s4_run1_raw.fif"))
    epochs, y = epochs_of("s4_run2_raw.fif")
    assert np.allclose(table[["p_=left", "p_right"]], personal.predict_proba(epochs), atol=1e-4)
    assert np.allclose(table["onset"], 1 + 3 * np.arange(20))
    assert table["label"].tolist() == ["'=left" if label == "=left" else label for label in y]
    assert (table["label"] == table["predicted"]).mean() > 0.7


def test_events_without_a_class_are_unlabelled_trials():
    events = ["--event", "class 1", "--event", "class 2"]
    assert "'(no label)' × 20" in run("adapt", "cohort.bcimtl", "s4_run1_raw.fif", *events).output
    assert "accuracy" not in run("predict", "person.bcimtl", "s4_run2_raw.fif", *events).output
    assert pd.read_csv("probabilities.csv")["label"].isna().all()


def test_a_personal_model_remembers_its_events():
    run("adapt", "cohort.bcimtl", "s4_run1_raw.fif", "--event", "class 1=right")
    run("predict", "person.bcimtl", "s4_run2_raw.fif")
    assert set(pd.read_csv("probabilities.csv")["label"]) == {"right"}


def test_a_study_s_subjects_are_told_apart():
    output = run("predict", "cohort.bcimtl", "study.toml").output
    assert output.count("without calibration") == 1
    assert output.count("too well") == 3
    assert pd.read_csv("probabilities.csv")["subject"].value_counts().tolist() == [40] * 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit study.toml", "Give --paradigm"),
        ("fit study.toml --paradigm erp --exclude 9", "There is no subject '9'"),
        ("fit study.toml --paradigm erp --out s1_run1_raw.fif", "another kind of file"),
        ("adapt cohort.bcimtl study.toml", "Give --subject"),
        ("adapt cohort.bcimtl s1_run1_raw.fif", "count those trials twice"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --out cohort.bcimtl", "is an input"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --event T1=right", "None of the events 'T1'"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --label feet", "Unknown label 'feet'"),
        ("adapt cohort.bcimtl study.toml --subject 4 --run 7", "There is no run '7'"),
        ("predict study.toml s4_run1_raw.fif", "not a bcimtl model file"),
        ("predict cohort.bcimtl absent.fif", "absent.fif"),
        ("predict cohort.bcimtl .", "This is a folder"),
        ("fit study.toml --paradigm ssvep", "--frequency 13"),
    ],
)
def test_mistakes_are_named_and_cost_no_file(words, message, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = run(*words.split())
    assert outcome.exit_code == 1
    assert message in outcome.output
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def refit(before="", after="", paradigm="motor-imagery"):
    Path("other.toml").write_text(before + STUDY + after)
    return run("fit", "other.toml", "--paradigm", paradigm, "--exclude", 4)


def test_a_personal_model_serves_nobody_else():
    run("adapt", "cohort.bcimtl", "study.toml", "--subject", 4, "--run", 1)
    for command in "adapt", "predict":
        outcome = run(command, "person.bcimtl", "s4_run2_raw.fif", "--subject", 5)
        assert "personal model of subject '4', not of '5'" in outcome.output
        assert not run(command, "person.bcimtl", "study.toml", "--subject", 4, "--run", 2).exit_code


def test_trials_that_are_left_out_are_counted():
    assert "trials were left out" in refit(after="crop = [0, 29]").output
    for command in "adapt", "predict":
        assert "trials were left out" in run(command, "cohort.bcimtl", "s4_run1_raw.fif").output


def test_events_whose_meaning_varies_must_be_named():
    swapped = '{ when = { run = 2 }, events = { "class 1" = "right", "class 2" = "=left" } }'
    assert not refit(before=f"event_maps = [{swapped}]").exit_code
    assert "--event EVENT=CLASS" in run("adapt", "cohort.bcimtl", "s4_run2_raw.fif").output


def test_a_lone_recording_does_not_tell_its_subject_s_delay():
    Path("subjects.csv").write_text("subject,lag\n1,0\n2,0\n3,0.1\n4,0.2\n")
    assert not refit(after='[subjects]\ntable = "subjects.csv"\ndelay = "lag"').exit_code
    assert "sets delay by subject" in run("adapt", "cohort.bcimtl", "s4_run1_raw.fif").output
    assert not run("adapt", "cohort.bcimtl", "other.toml", "--subject", 4).exit_code


def test_one_recording_under_two_subjects_is_refused():
    shutil.copy("s1_run1_raw.fif", "s2_run2_raw.fif")
    assert "The same recording is there twice" in refit().output


def test_flicker_rates_come_from_the_study():
    refit(after='[features]\nkind = "cca"\nfrequencies = [9, 12]', paradigm="ssvep")
    assert list(bcimtl.load("cohort.bcimtl").frequencies) == [9, 12]


def test_only_an_earlier_output_is_replaced():
    np.savez("epochs.npz", X=np.ones(3))
    Path("muse.csv").write_text("timestamps,TP9\n0,1\n")
    predict = ["predict", "cohort.bcimtl", "s4_run1_raw.fif", "--out"]
    adapt = ["adapt", "cohort.bcimtl", "--out"]
    for words in [*predict, "muse.csv"], [*predict, "s4_run2_raw.fif"], [*adapt, "epochs.npz"]:
        assert "another kind of file" in run(*words).output
    for words in [[*predict, "new.csv"], [*adapt, "new.bcimtl"]] * 2:
        assert not run(*words).exit_code
