"""A number for each trial, from events tables, metadata, arrays and file names."""

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bcimtl
from bcimtl import Cohort, Epoching, InputError
from bcimtl.data import load_bids, load_files
from bcimtl.data.preprocessing.targets import as_targets
from bcimtl.inspection.draft import write_draft

EPOCHING = Epoching(tmin=0, tmax=1)
INFO = mne.create_info(["C3", "Cz", "C4"], 100, "eeg")
CLEAN = ["0.5", "n/a", "-2", "1.25"]
EXPECTED = [0.5, np.nan, -2, 1.25]


def raw(seed=0):
    return mne.io.RawArray(
        1e-5 * np.random.default_rng(seed).normal(size=(3, 3000)), INFO, verbose="error"
    )


def write(folder, cells=CLEAN, separator="\t", response="n/a", name="01", seed=0):
    """A cue with its number and a response every 5 s, with the rows in reverse order."""
    raw(seed).save(folder / f"{name}_raw.fif", verbose="error")
    rows = [(2 + 5 * i, "cue", cell) for i, cell in enumerate(cells)]
    rows += [(4 + 5 * i, "press", response) for i in range(len(cells))]
    lines = [("onset", "trial_type", "Rating"), *rows[::-1]]
    text = "\n".join(separator.join(map(str, line)) for line in lines)
    (folder / f"{name}_events.{'tsv' if separator == chr(9) else 'csv'}").write_text(text)
    return folder / "{subject}_raw.fif"


def targets(cohort):
    assert cohort.task == "regression"
    return cohort.load(cohort.subjects[0]).table["label"].to_numpy()


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (CLEAN, "\t"),
        (["0,5", "", "-2", "1,25"], ";"),
        (["0,5", "NaN", "−2", "1,250"], "\t"),
        ([" 5e-1", "N/A", "-2.0", "+1.25"], ","),
    ],
)
def test_a_column_gives_each_trial_its_number(tmp_path, cells, separator):
    cohort = load_files(write(tmp_path, cells, separator), EPOCHING, target="rating")
    np.testing.assert_array_equal(targets(cohort), EXPECTED)


def test_numbers_stay_with_their_trials_when_others_are_dropped(tmp_path):
    pattern, recording = write(tmp_path, ["1", "2", "3", "4", "5", "6", "7"]), raw()
    recording.annotations.append(7.5, 0.1, "BAD_blink")
    recording.save(tmp_path / "01_raw.fif", overwrite=True, verbose="error")
    trials = load_files(pattern, EPOCHING, target="rating").load("01")
    assert trials.table["label"].tolist() == [1, 3, 4, 5, 6]  # The last is after the end.
    np.testing.assert_allclose(trials.data[1], recording.get_data()[:, 1200:1301], rtol=1e-6)


def test_a_study_leaves_out_and_counts_the_trials_without_a_number(tmp_path):
    cohort = load_files(write(tmp_path), EPOCHING, target="rating")
    trials = cohort.with_targets_only().load("01")
    assert trials.table["label"].tolist() == [0.5, -2, 1.25]
    np.testing.assert_array_equal(trials.data, cohort.load("01").data[[0, 2, 3]])
    assert "1 of 4 trials have no number, and were left out." in trials.notes


def test_text_matters_only_in_the_rows_of_trials(tmp_path):
    cohort = load_files(write(tmp_path, response="left"), EPOCHING, target="rating")
    np.testing.assert_array_equal(targets(cohort), EXPECTED)


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["1", "hard", "2"], {}, r"01_events.tsv: Line 6, column 'Rating': 'hard' is not a number"),
        (["1", "inf", "2"], {}, "is not finite"),
        (["1,500", "2,250"], {}, "decimals or thousands"),
        (CLEAN, {"target": "ratng"}, "no column 'ratng'. Did you mean 'Rating'"),
        (CLEAN, {"task": "classification"}, "target names a column of numbers"),
        (CLEAN, {"events": ["press"]}, "No trial has a number"),
        (CLEAN, {"events": ["cue"], "target": None, "task": "regression"}, "'cue' is not a number"),
    ],
)
def test_faults_are_named(tmp_path, cells, settings, message):
    pattern, settings = write(tmp_path, cells), {"target": "rating"} | settings
    with pytest.raises(InputError, match=message):
        load_files(pattern, EPOCHING, **settings).with_targets_only().load("01")


def test_an_event_may_be_spelt_in_several_ways(tmp_path):
    pattern, table = write(tmp_path), tmp_path / "01_events.tsv"
    table.write_text(table.read_text().replace("cue", "CUE.", 1))
    np.testing.assert_array_equal(targets(load_files(pattern, EPOCHING, target="rating")), EXPECTED)


def test_two_kinds_of_events_with_numbers_need_a_choice(tmp_path):
    pattern = write(tmp_path, response="7")
    with pytest.raises(InputError, match="'cue', 'press' all have numbers"):
        load_files(pattern, EPOCHING, target="rating").load("01")
    chosen = load_files(pattern, EPOCHING, target="rating", events=["cue"])
    np.testing.assert_array_equal(targets(chosen), EXPECTED)


@pytest.mark.parametrize("column", ["response_time", "value"])
def test_bids_events_need_no_type(tmp_path, column):
    (folder := tmp_path / "sub-01" / "eeg").mkdir(parents=True)
    (tmp_path / "dataset_description.json").write_text("{}")
    raw().save(folder / "sub-01_task-a_eeg.fif", verbose="error")
    table = pd.DataFrame({"onset": [2, 7, 12], "duration": 0, column: [0.41, 0.5, 0.41]})
    table.to_csv(folder / "sub-01_task-a_events.tsv", sep="\t", index=False)
    assert targets(load_bids(tmp_path, EPOCHING, target=column)).tolist() == [0.41, 0.5, 0.41]


def test_metadata_in_memory_and_on_disk(tmp_path):
    data, metadata = raw().get_data()[:, :400], pd.DataFrame({"rt": ["0,5", None, "-2", "1,25"]})
    epochs = mne.EpochsArray(np.stack(np.hsplit(data, 4)), INFO, metadata=metadata, verbose="error")
    np.testing.assert_array_equal(targets(Cohort.from_epochs({1: epochs}, target="RT")), EXPECTED)
    epochs.save(tmp_path / "01-epo.fif", verbose="error")
    cohort = load_files(tmp_path / "{subject}-epo.fif", Epoching(), target="rt")
    np.testing.assert_array_equal(targets(cohort), EXPECTED)


def test_durations_in_metadata_are_refused_by_name():
    metadata = pd.DataFrame({"rt": pd.to_timedelta([1, 2], unit="s")})
    epochs = mne.EpochsArray(np.stack(np.hsplit(raw().get_data(), 2)), INFO, verbose="error")
    epochs.metadata = metadata
    with pytest.raises(InputError, match="Column 'rt' holds times"):
        Cohort.from_epochs({1: epochs}, target="rt").load(1)


def test_annotations_carry_numbers_as_extras(tmp_path):
    recording, extras = raw(), [{"rt": 0.5}, {}, {"rt": 2}]
    recording.set_annotations(mne.Annotations([2, 7, 12], 0, "cue", extras=extras))
    cohort = Cohort.from_raws({1: recording}, ["cue"], EPOCHING).for_regression("rt")
    np.testing.assert_array_equal(targets(cohort), [0.5, np.nan, 2])
    recording.save(tmp_path / "01_raw.fif", verbose="error")
    cohort = load_files(tmp_path / "{subject}_raw.fif", EPOCHING, target="rt")
    np.testing.assert_array_equal(targets(cohort), [0.5, np.nan, 2])


def test_file_names_and_arrays(tmp_path):
    for seed, label in enumerate(["0,5", "2"]):
        raw(seed).save(tmp_path / f"01_{label}_raw.fif", verbose="error")
    pattern = tmp_path / "{subject}_{label}_raw.fif"
    cohort = load_files(pattern, Epoching(length=15), task="regression")
    assert targets(cohort).tolist() == [0.5, 0.5, 2, 2]
    np.savez(tmp_path / "01.npz", X=np.stack(np.hsplit(raw().get_data(), 4)), y=EXPECTED, sfreq=100)
    cohort = load_files(tmp_path / "{subject}.npz", Epoching(), task="regression")
    np.testing.assert_array_equal(targets(cohort), EXPECTED)
    with pytest.raises(InputError, match="no NaN"):
        load_files(tmp_path / "{subject}.npz", Epoching()).load("01")


def test_arrays_are_graded_only_if_asked():
    X = np.random.default_rng(0).normal(size=(4, 3, 50))
    rates = Cohort.from_arrays(X, [8.2, 8.4, 8.6, 8.8], 1, sfreq=50, runs=[1, 1, 2, 2])
    assert rates.load(1).table["label"].tolist() == ["8.2", "8.4", "8.6", "8.8"]
    with pytest.raises(InputError, match=r'^The classes are numbers .* task = "regression"'):
        bcimtl.run_study(rates, None, ["mdm"], n_jobs=1)
    whole = Cohort.from_arrays(X, [1, 2, None, 1], 1, sfreq=50, task="regression")
    np.testing.assert_array_equal(targets(whole), [1, 2, np.nan, 1])
    with pytest.raises(InputError, match="classes and others numbers"):
        Cohort.join(whole, Cohort.from_arrays(X, [1, 2, 2, 1], 2, sfreq=50))


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=5), st.sampled_from(".,"))
def test_numbers_survive_being_text(values, mark):
    cells = [f"{value:.4f}".replace(".", mark) for value in values]
    np.testing.assert_allclose(as_targets(cells), values, rtol=0, atol=1e-4)


def test_inspect_and_init_point_to_the_numbers(tmp_path):
    for seed, name in enumerate(["s01", "s02"]):
        write(tmp_path, name=name, seed=seed)
    assert "set target in [data] to 'Rating'" in repr(bcimtl.inspect(tmp_path))
    write_draft(tmp_path, tmp_path / "classes.toml")
    assert '# target = "Rating"' in (tmp_path / "classes.toml").read_text()
    for table in tmp_path.glob("*.tsv"):
        table.write_text("\n".join(x for x in table.read_text().split("\n") if "press" not in x))
    write_draft(tmp_path, tmp_path / "numbers.toml")
    study = bcimtl.read_study(tmp_path / "numbers.toml")
    assert isinstance(study.models["decoder"], bcimtl.GradedDecoder)
    np.testing.assert_array_equal(targets(study.cohort), EXPECTED)
