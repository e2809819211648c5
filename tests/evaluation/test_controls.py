from dataclasses import replace
from functools import partial
from pathlib import Path

import mne
import numpy as np
import pytest

from bcimtl import Cohort, Epoching, read_study, run_study
from bcimtl.data import Simulation
from bcimtl.features import Waveforms
from bcimtl.report import answer

PIPELINES = Path(__file__).parents[2] / "pipelines"
NAMES = ["C3", "Cz", "C4", "F7", "F8", "horizontal", "EMG left"]
quick = partial(run_study, models=["tangent-lr"], n_jobs=1)


def recording(subject, run, effect=0.0, gaze=0.0, muscle=0.0):
    """Brain signal at the centre, with sideways glances and muscle bursts in one class."""
    brain = Simulation(n_trials=12, n_channels=3, duration=1, effect=effect).raw(subject, run)
    rng = np.random.default_rng([subject, run])
    data = np.vstack([brain.get_data(), 1e-5 * rng.standard_normal((4, brain.n_times))])
    for event in brain.annotations[brain.annotations.description == "class 1"]:
        late = slice(round(128 * event["onset"]) + 40, round(128 * event["onset"]) + 128)
        data[:, late] += 1e-5 * gaze * np.array([[0.5], [0], [-0.5], [1], [-1], [2], [0]])
        data[-1, late] *= 1 + muscle
    info = mne.create_info(NAMES, 128, ["eeg"] * 5 + ["eog", "eeg"])
    return mne.io.RawArray(data, info, verbose="error").set_annotations(brain.annotations)


def cohort(band=None, **sources):
    raws = {s: [recording(s, run, **sources) for run in (1, 2)] for s in (1, 2, 3)}
    epoching = Epoching(channels=NAMES[:3], tmax=1, **band or {})
    return Cohort.from_raws(raws, ["class 1", "class 2"], epoching), raws


def findings(study):
    return study.controls.set_index("control")


def test_glances_are_exposed_by_channels_that_the_study_does_not_use():
    study = quick(cohort(gaze=3)[0], Waveforms(), models={"rc": {"kind": "random-coefficients"}})
    assert study.results["accuracy"].mean() > 0.7
    frontal, eog = study.cautions
    assert "Eye movements can explain the score: the frontal channels alone (F7, F8)" in frontal
    assert "EOG horizontal" in eog
    assert "not clearly above chance" in findings(study).loc["EMG channels alone", "finding"]
    assert answer(study)[-1] == "Read this with care: eye movements can explain the score."


def test_glances_that_the_passband_removes_are_not_blamed():
    study = quick(cohort({"l_freq": 8, "h_freq": 30}, effect=0.7, gaze=0.5)[0])
    assert study.results["accuracy"].mean() > 0.7
    assert not study.cautions
    assert findings(study)["score"].dropna().tolist() == pytest.approx([0.5] * 4, abs=0.12)


def test_muscle_is_exposed_also_if_only_some_subjects_have_the_channel():
    _, raws = cohort(effect=0.5, muscle=1)
    raws[2] = [raw.drop_channels("EMG left") for raw in raws[2]]
    cut = partial(mne.Epochs, tmin=0, tmax=1, baseline=None, verbose="error")
    (caution,) = quick(
        Cohort.from_epochs({s: [*map(cut, own)] for s, own in raws.items()})
    ).cautions
    assert caution.startswith("Muscle activity can explain the score")
    assert "in the 2 of 3 subjects who have them" in caution


def test_controls_leave_the_results_as_they_are():
    data, _ = cohort({"l_freq": 8, "reject": 150, "reference": "average"}, effect=0.5, muscle=30)
    assert quick(data).predictions.equals(quick(data, controls=False).predictions)


def test_a_feature_that_peeks_at_the_labels_fails_the_shuffle_control(monkeypatch):
    from bcimtl.evaluation.execution.folds import FoldMaker

    def leaky(self, inputs, labels, train, test, reference=None, sources=None):
        return [(labels[rows] == "class 1")[:, None] * 1.0 for rows in (train, test)]

    monkeypatch.setattr(FoldMaker, "matrices", leaky)
    assert "Test trials may be leaking" in quick(cohort()[0], describe=False).cautions[0]


def test_swapped_triggers_are_pointed_out():
    simulation = Simulation(n_trials=15, effect=0.8, relatedness=1)
    raws = {s: [simulation.raw(s, run) for run in (1, 2)] for s in range(1, 7)}
    for raw in raws[4]:
        raw.annotations.rename({"class 1": "class 2", "class 2": "class 1"})
    data = Cohort.from_raws(raws, simulation.classes, Epoching(l_freq=8, h_freq=30, tmax=2))
    study = quick(data, models=["recentred-pooling"])
    (caution,) = study.cautions
    assert caution.startswith("Subject '4' scores far below chance")
    assert study.similarity["4"].drop("4").max() < 0 < study.similarity["1"].drop("4").min()


@pytest.mark.parametrize(
    ("order", "n_runs", "confounded"),
    [
        ("aaaaaaaaabcbccbbccbbcbcb" * 2, 2, True),
        ("abc" * 16, 2, False),
        ("a" * 24 + "b" * 24, 4, True),
    ],
)
def test_classes_that_follow_the_clock_are_pointed_out(order, n_runs, confounded):
    X = np.random.default_rng(0).standard_normal((48, 2, 20))
    data = Cohort.from_arrays(X, list(order), 1, sfreq=20, runs=np.arange(48) * n_runs // 48)
    assert bool(findings(quick(data)).loc["Class and time", "doubt"]) == confounded


def test_the_pattern_lies_where_the_rhythm_does():
    data, raws = cohort()
    for raw in (raw for own in raws.values() for raw in own):
        for event in raw.annotations[raw.annotations.description == "class 2"]:
            raw._data[2, round(128 * event["onset"]) : round(128 * event["onset"]) + 128] *= 0.5
    common = quick(data, controls=False).patterns.common
    assert common.loc[common["value"].idxmin(), ["class", "channel"]].tolist() == ["class 2", "C4"]


def test_slow_potentials_on_physionet_are_put_down_to_the_eyes(data_dir, monkeypatch):
    monkeypatch.setenv("MNE_DATASETS_EEGBCI_PATH", str(data_dir))
    study = read_study(PIPELINES / "physionet_slow.toml").run(n_jobs=1)
    assert "eye movements can explain the score" in answer(study)[-1]


def test_eegmat_is_confounded_with_recording(data_dir):
    study = replace(read_study(PIPELINES / "eegmat.toml"), models=["tangent-lr"]).run(n_jobs=1)
    assert "class is confounded with recording" in answer(study)[-1]
