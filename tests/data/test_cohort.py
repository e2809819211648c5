import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bcimtl import Cohort, Epoching, InputError
from bcimtl.data import Simulation

SIMULATION = Simulation(n_trials=4, n_channels=3)
EVENTS = {"class 1": "left", "class 2": "right"}
BAND = Epoching(l_freq=8, h_freq=30, tmin=0.5, tmax=1.5)


def load(raws, epoching=BAND, events=EVENTS):
    return Cohort.from_raws({"s": raws}, events, epoching).load("s")


def test_raws_give_what_mne_gives_and_stay_unchanged():
    raw = SIMULATION.raw(1, 1).crop(0.25)
    before = raw.get_data()
    trials = load([raw, SIMULATION.raw(1, 2)])
    expected = mne.Epochs(raw.copy().filter(8, 30), tmin=0.5, tmax=1.5, baseline=None)
    assert_allclose(trials.data[:8], expected.get_data())
    assert trials.table["label"][:8].tolist() == [EVENTS[d] for d in raw.annotations.description]
    assert trials.table["run"].tolist() == ["1"] * 8 + ["2"] * 8
    assert np.array_equal(raw.get_data(), before)


@pytest.mark.parametrize("sfreq", [None, 100, 256])
def test_an_epoch_depends_on_no_sample_outside_its_stated_span(sfreq):
    raw = SIMULATION.raw(1, 1)
    epoching = BAND.model_copy(update={"sfreq": sfreq})
    trials = load(raw, epoching)
    start, stop = trials.table.loc[3, ["start", "stop"]]
    outside = (raw.times < start) | (raw.times > stop)
    raw.apply_function(lambda x: x + outside * np.random.default_rng(0).normal(size=len(x)))
    assert_allclose(load(raw, epoching).data[3], trials.data[3], atol=1e-13)
    assert stop - start < 3


def test_channels_are_matched_by_name_and_eyes_stay_out():
    first, second = SIMULATION.raw(1, 1), SIMULATION.raw(1, 2)
    expected = load([first, second]).data[:, :2]
    first.rename_channels({"E1": "Fc5.", "E2": "T3", "E3": "HEOG"})
    second.rename_channels({"E1": "EEG FC5-REF", "E2": "T7", "E3": "HEOG"})
    trials = load([first, second.reorder_channels(second.ch_names[::-1])])
    assert_allclose(trials.data, expected)
    assert trials.ch_names == ["FC5", "T7"]
    assert "'HEOG'" in trials.notes[0]


def test_dropped_trials_are_counted():
    raw = SIMULATION.raw(1, 1)
    raw.annotations.append(4.6, 0.1, "BAD_blink")
    trials = load(raw)
    assert len(trials.data) == 7
    assert "1 of 8 trials" in trials.notes[0]


@pytest.mark.parametrize(
    ("epoching", "events", "cause"),
    [
        (Epoching(channels=["E1", "C3"], tmax=1), EVENTS, "Subject s: run 1: Unknown channel 'C3'"),
        (Epoching(channels=["E1", "e1"], tmax=1), EVENTS, "listed twice"),
        (BAND, ["class 1", "clas 2"], "Did you mean 'class 2'"),
        (BAND, ["T1"], "it has 'class 1', 'class 2'"),
        (Epoching(h_freq=70, tmax=1), EVENTS, "above 140 Hz"),
        (Epoching(tmax=100), EVENTS, "8 outside the recording"),
    ],
)
def test_bad_epoching(epoching, events, cause):
    with pytest.raises(InputError, match=cause):
        load(SIMULATION.raw(1, 1), epoching, events)


def test_nans_are_refused():
    raw = SIMULATION.raw(1, 1)
    raw[1, 256] = np.nan
    with pytest.raises(InputError, match=r"'E2' has NaN .* at 2 s"):
        load(raw)


def test_epochs_keep_their_place_in_time_after_resampling():
    raw = SIMULATION.raw(1, 1).filter(8, 30)
    metadata = pd.DataFrame({"run": [1] * 4 + [2] * 4, "session": "monday"})
    epochs = mne.Epochs(raw, tmin=0.5, tmax=1.5, baseline=None, metadata=metadata, preload=True)
    table = Cohort.from_epochs({1: epochs.resample(64)}).load(1).table
    assert_allclose(table["start"], load(SIMULATION.raw(1, 1)).table["start"], atol=0.02)
    assert table["label"].tolist() == list(raw.annotations.description)
    assert table.loc[7, ["session", "run"]].tolist() == ["monday", "2"]


def test_an_epochs_array_has_no_place_in_time():
    epochs = mne.EpochsArray(np.ones((4, 2, 50)), mne.create_info(2, 100, "eeg"))
    table = Cohort.from_epochs({1: [epochs, epochs]}).load(1).table
    assert table["start"].isna().all()
    assert table["run"].nunique() == 2


def test_arrays_keep_ids_as_text_and_covariates_in_order():
    X = np.random.default_rng(0).standard_normal((4, 2, 10))
    ages = pd.DataFrame({"age": [30, 40]}, index=["01", "NA"])
    cohort = Cohort.from_arrays(X, [0, 1, 1, 0], ["NA", "01"] * 2, sfreq=10, covariates=ages)
    assert cohort.subjects == ["NA", "01"]
    assert cohort.covariates["age"].tolist() == [40, 30]
    assert np.array_equal(cohort.load("01").data, X[1::2])
    assert cohort.load("01").table["label"].tolist() == ["1", "0"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": [0, 1]}, r"4 trials, but the labels have shape \(2,\)"),
        ({"y": [0, 1, np.nan, 1]}, "Trial 3 has no label"),
        ({"X": np.ones((4, 10))}, "n_trials, n_channels, n_times"),
        ({"ch_names": ["C3"]}, "1 channel names for 2 channels"),
        ({"covariates": pd.DataFrame({"age": [1]})}, "no row for '1'"),
    ],
)
def test_bad_arrays(change, cause):
    arguments = {"X": np.ones((4, 2, 10)), "y": [0, 1, 0, 1], "subjects": 1, "sfreq": 10}
    with pytest.raises(InputError, match=cause):
        Cohort.from_arrays(**arguments | change).load(1)
