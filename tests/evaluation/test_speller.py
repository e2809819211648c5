from functools import partial

import mne
import numpy as np
import pandas as pd
import pytest

from bcimtl import Cohort, InputError, read_study, run_study
from bcimtl.data import SpellerSimulation
from bcimtl.features import Waveforms

SPELLER = SpellerSimulation(n_subjects=2, n_selections=5, n_repetitions=4, size=3, effect=1.0)
quick = partial(run_study, features=Waveforms(), models=["xdawn"], n_jobs=1, controls=False)


@pytest.fixture(scope="module")
def study():
    return quick(SPELLER.cohort(), n_selections=[2, "all"])


def arrays(**changes):
    trials = SPELLER.cohort().load(1)
    ids = {"runs": "run", "selections": "selection", "stimuli": "stimulus"}
    ids = {key: trials.table[name] for key, name in ids.items()} | changes
    return Cohort.from_arrays(trials.data, trials.table["label"], 1, sfreq=64, **ids)


def test_character_accuracy_is_that_of_spelling_by_hand(study):
    for row in study.speller.itertuples():
        flashes = study.predictions.query(
            "subject == @row.subject and n_selections == @row.n_selections"
        )
        right = []
        for _, own in flashes.groupby(["run", "selection"]):
            own = own.head(6 * row.repetitions)
            votes = np.log(own["p_target"] / own["p_non-target"]).groupby(own["stimulus"]).sum()
            spelt = {votes[["1", "2", "3"]].idxmax(), votes[["4", "5", "6"]].idxmax()}
            right.append(spelt == {*own.query("label == 'target'")["stimulus"]})
        assert (row.n_tested, row.character_accuracy) == (10, pytest.approx(np.mean(right)))
    first, *_, last = study.speller.groupby("repetitions")["character_accuracy"].mean()
    assert 1 / 9 < first < last


def test_the_rate_includes_the_pauses(study):
    table = study.speller
    assert table["seconds"].tolist() == pytest.approx(
        (table["repetitions"] * 6 * 0.25 + 2).tolist()
    )
    p = table["character_accuracy"].clip(1 / 9, 1 - 1e-12)
    bits = np.log2(9) + p * np.log2(p) + (1 - p) * np.log2((1 - p) / 8)
    assert table["bits_per_minute"].tolist() == pytest.approx(
        (60 * bits / table["seconds"]).tolist()
    )


def test_arrays_need_their_times_stated():
    assert quick(arrays()).speller["bits_per_minute"].isna().all()
    timed = quick(arrays(), trial_seconds=0.2, pause_seconds=3)
    assert timed.speller["seconds"].tolist() == pytest.approx([4.2, 5.4, 6.6, 7.8])


@pytest.mark.parametrize("size", [{"n_selections": 2}, {"n_train": 25}, {"n_per_class": 9}])
@pytest.mark.parametrize("splits", [{}, {"split_by": "block", "folds": 3}])
def test_selections_stay_whole_and_calibration_is_the_first_of_them(make_spy, size, splits):
    spy, cohort = make_spy(), SPELLER.cohort()
    study = quick(cohort, models={"spy": spy}, **size, **splits)
    assert study.predictions.groupby(["subject", "run", "selection"])["fold"].nunique().max() == 1
    labels = cohort.load(1).table["label"].to_numpy()
    for number, fold in enumerate(spy.batches[0], start=1):
        tested = study.predictions.query(f"subject == '1' and fold == {number}")["trial"] - 1
        assert np.array_equal(fold.y[fold.subjects == "1"], np.delete(labels, tested)[:48])


def test_ids_come_from_events_files_and_from_metadata(tmp_path, study):
    epochs = []
    for run in 1, 2:
        raw = SPELLER.raw(1, run)
        ids = pd.DataFrame(raw.annotations.extras)
        events = ids.assign(onset=raw.annotations.onset, trial_type=raw.annotations.description)
        events.to_csv(tmp_path / f"1_{run}_events.csv", sep=";", decimal=",", index=False)
        raw.save(tmp_path / f"1_{run}_raw.fif", fmt="double", verbose="error")
        epochs.append(mne.Epochs(raw, tmin=0, tmax=0.6, baseline=None, verbose="error"))
        epochs[-1].drop_bad(verbose="error").metadata = ids
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "{subject}_{run}_raw.fif"\n'
        'events = { target = "target", non-target = "non-target" }\n[epochs]\ntmax = 0.6'
    )
    expected = study.speller.query("subject == '1' and n_selections == 'all'")
    for cohort in read_study(tmp_path / "study.toml").cohort, Cohort.from_epochs({1: epochs}):
        rates = quick(cohort).speller["bits_per_minute"]
        assert rates.tolist() == pytest.approx(expected["bits_per_minute"].tolist())


def test_a_guess_spells_at_chance():
    study = quick(SPELLER.cohort(), protocol="leave-subjects-out")
    assert study.speller["character_accuracy"].tolist() == pytest.approx([1 / 9] * 8)


def test_selections_that_cannot_be_a_spellers_are_refused():
    with pytest.raises(InputError, match="Selection A of subject 1 has several targets"):
        quick(arrays(selections="A"))
    with pytest.raises(InputError, match="stimulus_groups must list"):
        quick(arrays(), stimulus_groups=[[1, 2, 3], [4, 5]])


def test_a_feature_table_is_a_spellers_only_with_both_columns():
    trials = SPELLER.cohort().load(1)
    table = trials.table[["run", "label", "selection", "stimulus"]]
    table = table.assign(subject=1, peak=trials.data[:, 3, 18:24].mean(axis=1))
    run = partial(quick, features=None, models=["random-coefficients"])
    assert run(table).speller["character_accuracy"].iloc[-1] > 0.5
    other = run(table.drop(columns="stimulus"))
    assert other.speller is None
    assert other.columns == ["selection", "peak"]
