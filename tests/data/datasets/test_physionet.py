import mne
import pytest
from numpy.testing import assert_allclose

from bcimtl import InputError
from bcimtl.data import Simulation, load_physionet
from bcimtl.data.datasets import physionet


def test_epochs_match_plain_mne(data_dir):
    trials = load_physionet([1], path=data_dir).load(1)
    raw = mne.io.read_raw(next(data_dir.rglob("S001R08.edf")), preload=True)
    raw.pick(raw.ch_names[:21]).filter(8, 30)
    expected = mne.Epochs(raw, event_id=["T1", "T2"], tmin=0.5, tmax=3.5, baseline=None)
    run = trials.table["run"] == "8"
    assert trials.data.shape == (45, 21, 481)
    assert_allclose(trials.data[run], expected.get_data())
    left = expected.events[:, 2] == expected.event_id["T1"]
    assert (trials.table["label"][run] == "left fist").tolist() == left.tolist()


def test_events_mean_other_classes_in_other_runs(data_dir):
    table = load_physionet([1], runs=[4, 6], path=data_dir).load(1).table
    assert table.groupby("run")["label"].agg(set).to_dict() == {
        "4": {"left fist", "right fist"},
        "6": {"both fists", "both feet"},
    }


def test_a_recording_at_128_hz_is_resampled(tmp_path, monkeypatch):
    raw = Simulation(n_channels=21, n_trials=2, duration=4).raw(1, 1)
    raw.rename_channels(dict(zip(raw.ch_names, physionet.MOTOR_CHANNELS, strict=True)))
    raw.annotations.rename({"class 1": "T1", "class 2": "T2"})
    raw.save(tmp_path / "run_raw.fif")
    monkeypatch.setattr("mne.datasets.eegbci.load_data", lambda *a, **k: [tmp_path / "run_raw.fif"])
    trials = load_physionet([88], runs=[4]).load(88)
    assert trials.data.shape == (4, 21, 481)
    assert trials.notes == ("Resampled from 128 to 160 Hz.",)


def test_a_failed_download_names_the_folder_setting(monkeypatch, tmp_path):
    def offline(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("mne.datasets.eegbci.load_data", offline)
    with pytest.raises(InputError, match=r"Subject 3: Run 4 .*MNE_DATASETS_EEGBCI_PATH.*no route"):
        load_physionet([3], path=tmp_path).load(3)


@pytest.mark.parametrize(("subjects", "runs"), [([110], [4]), ([1, 1], [4]), ([1], [2]), ([], [4])])
def test_bad_numbers(subjects, runs):
    with pytest.raises(InputError, match="distinct numbers"):
        load_physionet(subjects, runs)
