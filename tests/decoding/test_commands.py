"""`bcimtl fit`, `adapt` and `predict`, on recordings in files."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bcimtl
from bcimtl.cli import app
from bcimtl.commands import decoding
from bcimtl.commands.selection import TrialSelection
from bcimtl.data import Simulation
from bcimtl.errors import InputError
from bcimtl.evaluation.study_file import read_study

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
    assert output.count("Channels: 4 matched by name.") == 1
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
        (
            "fit study.toml --paradigm erp --exclude 1 --exclude 2 --exclude 3 --exclude 4",
            "no subject to fit on",
        ),
        ("fit study.toml --paradigm erp --out study.toml/model", "is not a folder"),
        ("fit cohort.bcimtl --paradigm erp --out new.bcimtl", "cohort.bcimtl"),
        ("fit . --paradigm erp", "Error"),
        ("adapt cohort.bcimtl --out /", "it is a folder"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --event a=right --event a=left", "two classes"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --event a=right --label right", "or --label"),
        ("adapt cohort.bcimtl s4_run1_raw.fif --subject=", "--subject is empty"),
        ("adapt s4_run1_raw.fif cohort.bcimtl", "not a bcimtl model file"),
        ("adapt cohort.bcimtl cohort.bcimtl", "cohort.bcimtl"),
        (f"predict cohort.bcimtl {'x' * 300}.edf", "too long"),
        (f"predict cohort.bcimtl s4_run1_raw.fif --out {'x' * 300}", "too long"),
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


def n_learned(path="person.bcimtl"):
    return sum(len(kept.codes) for kept in bcimtl.load(path)._fitted.people[0].kept.values())


def copy_of(name, form):
    """The same recording under another name."""
    raw = mne.io.read_raw(name, preload=True, verbose="error")
    if form == "itself":
        return name
    if form == "link":
        Path("link_raw.fif").symlink_to(name)
        return "link_raw.fif"
    if form == "edf":
        raw.export("copy.edf", verbose="error")
        return "copy.edf"
    if form == "cropped":
        raw.crop(3.5)
    if form == "microvolts":
        raw.apply_function(lambda samples: 1e6 * samples).reorder_channels(raw.ch_names[::-1])
    raw.save("copy_raw.fif", verbose="error")
    return "copy_raw.fif"


@pytest.mark.parametrize("form", ["itself", "link", "copy", "edf", "microvolts", "cropped"])
def test_a_recording_counts_once_under_any_name(form):
    name = "s4_run1_raw.fif"
    other = copy_of(name, form)
    assert "is there twice" in run("adapt", "cohort.bcimtl", name, other).output
    run("adapt", "cohort.bcimtl", "study.toml", "--subject", 4, "--run", 1)
    assert "count those trials twice" in run("adapt", "person.bcimtl", other).output
    assert "too well" in run("predict", "person.bcimtl", other).output
    assert n_learned() == 20


def test_a_study_s_copy_of_a_run_counts_once():
    shutil.copy("s4_run1_raw.fif", "s4_run3_raw.fif")
    assert "is there twice" in run("adapt", "cohort.bcimtl", "study.toml", "--subject", 4).output


def test_only_the_unlearned_trials_of_a_recording_are_added():
    name = "s4_run1_raw.fif"
    first, second = dict.fromkeys(mne.io.read_raw(name, verbose="error").annotations.description)
    run("adapt", "cohort.bcimtl", name, "--event", second)
    assert "count those trials twice" in run("adapt", "person.bcimtl", name).output
    assert not run("adapt", "person.bcimtl", name, "--event", first).exit_code
    assert (
        "count those trials twice" in run("adapt", "person.bcimtl", name, "--label", "right").output
    )
    assert n_learned() == 20


def test_the_runs_of_an_array_without_times_are_told_apart():
    epochs, y = epochs_of("s4_run1_raw.fif")
    np.savez("a4.npz", X=epochs.get_data(), y=y, runs=np.repeat([1, 2], 10))
    Path("a.toml").write_text(
        f'[data]\npath = "a{{subject}}.npz"\nsfreq = {epochs.info["sfreq"]}\n'
        f"ch_names = {epochs.ch_names}"
    )
    assert not run("adapt", "cohort.bcimtl", "a.toml", "--run", 2).exit_code
    assert "count those trials twice" in run("adapt", "person.bcimtl", "a.toml").output
    assert not run("adapt", "person.bcimtl", "a.toml", "--run", 1).exit_code
    assert n_learned() == 20


def test_runs_that_add_to_one_file_take_turns(tmp_path):
    names = [Path(f"n{number}_raw.fif") for number in range(3, 7)]
    for number, name in enumerate(names, 3):
        SIMULATION.raw(4, number).save(name, verbose="error")
    run("adapt", "cohort.bcimtl")
    person = Path("person.bcimtl")
    person.chmod(0o600)
    before = set(tmp_path.iterdir()), person.stat().st_mode
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: decoding.adapt(person, TrialSelection([name]), person), names))
    assert n_learned() == 80
    assert (set(tmp_path.iterdir()), person.stat().st_mode) == before


def test_a_read_only_output_is_left_alone():
    run("adapt", "cohort.bcimtl", "s4_run1_raw.fif")
    Path("person.bcimtl").chmod(0o444)
    assert "read-only" in run("adapt", "person.bcimtl", "s4_run2_raw.fif").output
    assert n_learned() == 20


@pytest.mark.parametrize("event", ["cue/31", "31", "cue"])
def test_a_row_of_an_events_table_answers_to_its_type_and_its_value(event):
    Path("s4_run1_events.tsv").write_text(
        "onset\tduration\ttrial_type\tvalue\n1\t0\tcue\t31\n4\t0\tother\t32\n7\t0\tcue\t31\n"
    )
    shutil.copy("s4_run1_raw.fif", "s4_run1_eeg.fif")
    outcome = run("adapt", "cohort.bcimtl", "s4_run1_eeg.fif", "--event", f"{event}=right")
    assert "2 trials ('right' × 2)" in outcome.output


def test_the_settings_of_continuous_arrays_carry_over():
    for subject in 1, 2, 3:
        raw = SIMULATION.raw(subject, 1)
        events, _ = mne.events_from_annotations(raw, verbose="error")
        triggers = np.zeros(raw.n_times)
        triggers[events[:, 0]] = events[:, 2]
        np.save(f"{'new' if subject == 3 else f'm{subject}'}.npy", [*raw.get_data(), triggers])
    Path("m.toml").write_text(
        f'[data]\npath = "m{{subject}}.npy"\nSfreq = {raw.info["sfreq"]}\nmarker_column = 5\n'
        f"ch_names = {raw.ch_names}\nevents = {{ 1 = 20240101120000001, 2 = 20240101120000002 }}\n"
        "[epochs]\ntmax = 2"
    )
    assert not run("fit", "m.toml", "--paradigm", "motor-imagery").exit_code
    assert "'20240101120000001' × 10" in run("adapt", "cohort.bcimtl", "new.npy").output


def test_a_cohort_that_waits_on_disk_is_read_once_and_gives_the_same_model(monkeypatch):
    epochs, _ = epochs_of("s4_run1_raw.fif")
    expected = bcimtl.load("cohort.bcimtl").predict_proba(epochs)
    loaded, load = [], bcimtl.Cohort.load
    monkeypatch.setattr("bcimtl.commands.kept_epochs._MOST_BYTES", 0)
    monkeypatch.setattr(bcimtl.Cohort, "load", lambda c, name: loaded.append(name) or load(c, name))
    assert not refit().exit_code
    assert len(loaded) == len(set(loaded)) > 1
    assert np.array_equal(bcimtl.load("cohort.bcimtl").predict_proba(epochs), expected)


@pytest.mark.parametrize(
    "setting", ['path = "LONG/{subject}.fif"', 'source = "bids"\npath = "LONG"']
)
def test_a_path_that_the_system_refuses_is_an_input_error(setting):
    Path("long.toml").write_text("[data]\n" + setting.replace("LONG", "x" * 300))
    for path in "long.toml", "x" * 300 + "/study.toml":
        with pytest.raises(InputError, match="xxx"):
            read_study(path)


def test_another_cap_is_matched_by_the_positions_in_its_file():
    sites = ["C3", "Cz", "C4", "Pz"]
    for path in Path().glob("*_raw.fif"):
        raw = mne.io.read_raw(path, preload=True, verbose="error")
        raw.rename_channels(dict(zip(raw.ch_names, sites, strict=True)))
        raw.save(path, overwrite=True, verbose="error")
    refit()
    run("predict", "cohort.bcimtl", "s4_run1_raw.fif", "--out", "named.csv")
    raw = mne.io.read_raw("s4_run1_raw.fif", preload=True, verbose="error")
    raw.set_montage(mne.channels.make_standard_montage("easycap-M1"))
    raw.rename_channels(dict(zip(sites, ["k9", "k2", "k7", "k4"], strict=True)))
    raw.save("cap_raw.fif", verbose="error")
    assert (
        "4 matched by position ('k9 as C3'" in run("predict", "cohort.bcimtl", "cap_raw.fif").output
    )
    found, expected = (pd.read_csv(name)["p_right"] for name in ("probabilities.csv", "named.csv"))
    assert np.allclose(found, expected, atol=0.05)


def test_class_frequencies_are_set_by_fit_and_by_adapt():
    option = "--class-frequencies"
    cohort = ["study.toml", "--paradigm", "motor-imagery", "--exclude", 4]
    run("fit", *cohort, option, "=left=3, right=1")
    assert np.allclose(bcimtl.load("cohort.bcimtl").class_frequencies_, [0.75, 0.25])
    for words, expected in [
        ([], [0.75, 0.25]),
        ([option, "Balanced"], [0.5, 0.5]),
        ([option, "right=0.9", option, "=left=0.1"], [0.1, 0.9]),
    ]:
        run("adapt", "cohort.bcimtl", "s4_run1_raw.fif", *words)
        assert np.allclose(bcimtl.load("person.bcimtl").class_frequencies_, expected)
    for wrong in "right", "right=0,5", "right=1,right=2":
        assert "give each class one number" in run("adapt", "cohort.bcimtl", option, wrong).output
