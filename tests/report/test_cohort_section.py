"""What a study says of its cohort, against what was planted in it."""

import html
import re
from functools import cache, partial

import mne
import numpy as np
import pandas as pd
import pytest

from bcimtl import Cohort, Decoder, FeatureTable, InputError, read_study, report, run_study
from bcimtl.evaluation.description import maps
from bcimtl.features import BandPower, Waveforms
from bcimtl.report import effects, people
from bcimtl.report.page import render_report

CHANNELS = ["Fp1", "Fz", "C3", "Cz", "C4", "Pz"]
IDS = [f"{n:02}" for n in range(1, 17)]
SICK = "=<b>sick</b>"
LABELS = np.tile(["hit", "miss"], 8)
BUMP = np.exp(-0.5 * ((np.arange(25) / 50 - 0.3) / 0.05) ** 2)
quick = partial(run_study, n_jobs=1, controls=False, split_by="block", folds=2)


def epochs_of(index):
    """Hits have 4 µV at Pz in everyone, and 6 µV at C3 in the first eight subjects."""
    X = np.random.default_rng(index).normal(size=(16, 6, 25))
    X[LABELS == "hit", 5] += 4 * BUMP
    X[LABELS == "hit", 2] += 6 * BUMP * (index < 8)
    return 1e-6 * X


def cohort_of(n_subjects=16, names=CHANNELS, **traits):
    X = np.concatenate([epochs_of(index) for index in range(n_subjects)])
    ids = np.repeat(IDS[:n_subjects], 16)
    y = np.tile(LABELS, n_subjects)
    return Cohort.from_arrays(X, y, ids, sfreq=50, ch_names=names, **traits)


@cache
def study_of(model):
    groups = pd.DataFrame({"status": [SICK] * 8 + ["control"] * 8}, IDS)
    covariates = pd.DataFrame({"dose": 5.0, "age": np.tile([20, 30, 40, 50], 4)}, IDS)
    models = {"main": {"kind": "decoder", "paradigm": "erp"}, "other": {"kind": "discriminant"}}
    if model != "decoder":
        models = {"main": {"kind": "discriminant"}}
    return quick(cohort_of(groups=groups, covariates=covariates), Waveforms(), models)


def text_of(study):
    return html.unescape(render_report(study, report.figures.draw_all(study), ""))


@pytest.mark.parametrize("model", ["decoder", "discriminant"])
def test_planted_effects_are_found_with_their_place_sign_and_size(model):
    study = study_of(model)
    peaks = study.findings.loc[
        study.findings["value"].abs().groupby(study.findings["term"]).idxmax()
    ]
    peaks = peaks.set_index("term")
    assert peaks["channel"].to_dict() == {"common": "Pz", "status": "C3"}
    assert peaks["value"].tolist() == pytest.approx([4, 6], abs=0.6)
    assert peaks["time"].tolist() == pytest.approx([0.3, 0.3], abs=0.03)
    assert peaks.loc["status", ["class", "meaning"]].tolist() == ["hit - miss", f"{SICK} - control"]
    status, age = effects.effect_sentences(study, are_common=False)
    assert f"In “{SICK}”, “hit − miss” is more positive than in “control”" in status
    assert "does not clearly depend on “age”" in age
    assert "higher in “hit” than in “miss”" in effects.effect_sentences(study, are_common=True)[0]
    assert any("'dose' is constant" in note for note in study.cohort_notes)
    assert study.effect_cautions is None
    assert study.responses["latency"].tolist() == pytest.approx([0.3] * 16, abs=0.025)
    assert re.search(f"strength differs by [+]\\S+\\sµV for “{SICK} − control”", text_of(study))


def test_the_response_to_a_code_has_no_latency_in_a_study_without_a_cohorts_decoder():
    settings = {"codes": {"hit": "11010010", "miss": "10100011"}, "frame_rate": 25}
    model = {"kind": "decoder", "paradigm": "cvep", "sharing": "stl", "band": [2, 20], **settings}
    responses = quick(cohort_of(6), models={"alone": model}).responses
    assert responses["clear"].all()
    assert responses["latency"].isna().all()


def test_the_outputs_hold_the_tables_and_keep_labels_as_text(tmp_path):
    study = study_of("decoder")
    names = {path.name for path in report.write_outputs(study, tmp_path)}
    assert {"effects.svg", "trait_effects.svg", "share_reaching.csv"} < names
    assert "patterns.svg" not in names
    table = pd.read_csv(tmp_path / "tables/effects.csv")
    assert np.allclose(table["value"], study.effects["value"])
    assert set(table["meaning"][table["term"] == "status"]) == {f"'{SICK} - control"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>sick" not in page
    assert "&lt;b&gt;sick" in page


def test_the_figure_draws_the_table_and_shades_what_is_clear():
    study = study_of("decoder")
    rows = study.effects.query("term == 'status' and channel == 'C3'")
    course = report.plot_effects(study, "status").axes[1]
    assert np.allclose(course.lines[-1].get_ydata(), rows["value"])
    spans = [(each.get_x(), each.get_x() + each.get_width()) for each in course.patches]
    shaded = [any(start < time < stop for start, stop in spans) for time in rows["time"]]
    assert shaded == rows["clear"].tolist()
    with pytest.raises(InputError, match="no term 'statu'"):
        report.plot_effects(study, "statu")


def test_noise_is_drawn_but_nothing_is_claimed():
    X, y = np.random.default_rng(0).normal(size=(6 * 16, 6, 64)), np.tile(LABELS, 6)
    cohort = Cohort.from_arrays(X, y, np.repeat(IDS[:6], 16), sfreq=64, ch_names=CHANNELS)
    study = quick(cohort, BandPower(), ["discriminant"])
    assert study.findings.empty
    assert "the classes do not clearly differ" in text_of(study)
    assert "nothing is clear" in report.plot_effects(study).subfigs[0].get_suptitle()


def test_a_small_cohort_keeps_its_scores_and_is_told_why_it_has_no_maps():
    study = quick(cohort_of(5), Waveforms(), ["discriminant"])
    assert study.effects is None
    assert len(study.results) == 5
    assert "takes at least 6 subjects, and this study has 5." in text_of(study)


def test_a_description_that_fails_keeps_the_scores(monkeypatch):
    def fail(*_, **__):
        raise InputError("No luck.")

    monkeypatch.setattr(Decoder, "patterns", fail)
    study = quick(cohort_of(6), models={"decoder": {"paradigm": "erp"}})
    assert len(study.results) == 6
    assert "Model “decoder” could not describe the cohort. No luck." in study.cohort_notes


@pytest.mark.parametrize("models", [{"decoder": {"paradigm": "erp"}}, ["discriminant"]])
def test_the_description_comes_from_the_cache_until_a_group_changes(tmp_path, monkeypatch, models):
    def run(labels):
        cohort = cohort_of(6, groups=pd.DataFrame({"arm": list(labels)}, IDS[:6]))
        return quick(cohort, Waveforms(), models, cache=tmp_path).effects

    first, calls, estimate = run("aaabbb"), [], maps.estimate_effects
    monkeypatch.setattr(
        maps, "estimate_effects", lambda *a, **k: calls.append(1) or estimate(*a, **k)
    )
    pd.testing.assert_frame_equal(run("aaabbb"), first)
    assert not calls
    assert not run("ababab").equals(first)


def test_a_study_file_brings_its_participants_confounds_and_eog(tmp_path):
    events = np.column_stack([np.arange(16) * 100, np.zeros(16, int), 1 + (LABELS == "miss")])
    for index, subject in enumerate(IDS[:12]):
        X = epochs_of(index)
        X = np.concatenate(
            [X, X[:, 5:] + 1e-6 * np.random.default_rng(99 + index).normal(size=(16, 1, 25))], 1
        )
        info = mne.create_info([*CHANNELS, "VEOG"], 50, ["eeg"] * 6 + ["eog"])
        epochs = mne.EpochsArray(X, info, events, event_id={"hit": 1, "miss": 2}, verbose=False)
        epochs.drop_channels(["Fz"] * (index < 8)).save(
            tmp_path / f"{subject}-epo.fif", verbose=False
        )
    rows = [
        f"{subject}\t{'ill' if index < 8 else 'well'}" for index, subject in enumerate(IDS[:12])
    ]
    (tmp_path / "participants.tsv").write_text("\n".join(["participant_id\tgroup", *rows]))
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "{subject}-epo.fif"\n[subjects]\ntable = "participants.tsv"\n'
        '[evaluation]\nsplit_by = "block"\nfolds = 2\n[models.decoder]\nparadigm = "erp"\n'
    )
    study = read_study(tmp_path / "study.toml").run(n_jobs=1)
    found = study.effect_cautions[["term", "cause"]].to_numpy().tolist()
    assert found == [["group", "cap"], ["common", "eyes"]]
    text = text_of(study)
    assert "8 of 8 in “ill” have “5 channels”" in text
    assert re.search("also clear in the EOG channels .VEOG", text)


def test_a_graded_study_maps_its_high_targets_against_its_low_ones():
    rng, times = np.random.default_rng(0), np.arange(64) / 64
    y, X = rng.uniform(size=8 * 24), rng.normal(size=(8 * 24, 6, 64))
    X[:, 4] += 3 * (1 - y[:, None]) * np.sin(2 * np.pi * 10 * times)
    ids = np.repeat(IDS[:8], 24)
    cohort = Cohort.from_arrays(X, y, ids, sfreq=64, ch_names=CHANNELS, task="regression")
    (text,) = effects.effect_sentences(quick(cohort, BandPower(), ["random-coefficients"]), True)
    assert "Power is lower in “high target” than in “low target”" in text
    assert re.search(r"The peak is at C4, 10\sHz", text)


def table_of(signs):
    rng, subjects = np.random.default_rng(0), np.repeat(IDS[: len(signs)], 40)
    X = rng.normal(size=(len(subjects), 3))
    y = X[:, 0] * np.repeat(signs, 40) + 0.3 * rng.normal(size=len(X))
    frame = pd.DataFrame(X, columns=[*"uvw"]).assign(subject=subjects, target=y)
    return FeatureTable.from_frame(frame, task="regression")


def test_the_mixtures_groups_are_the_planted_ones():
    study = quick(table_of([1] * 7 + [-1] * 5), models=["subspace-mixture"])
    assert study.mixture_groups["group"].tolist() == ["1"] * 7 + ["2"] * 5
    assert "finds 2 groups, of 7 and 5 people" in text_of(study)
    assert people.mixture_table(study).rows[1][-1] == "subjects 08, 09, 10, 11, 12"


def test_the_common_share_tells_like_people_from_unlike_ones():
    models = {"mtl": {"hidden": 0, "n_warmup": 50, "n_draws": 50}}
    alike, unlike = (quick(table_of(signs), models=models) for signs in ([1] * 6, [1, -1] * 3))
    shares = [s.common_share.set_index("of").loc["predictions", "median"] for s in (alike, unlike)]
    assert shares[0] > 0.9 > 0.1 > shares[1]
    assert f"{shares[0]:.0%} of the variance" in people.people_sentences(alike)[0]
    assert (
        quick(table_of([1] * 6), models=["random-coefficients"], describe=False).similarity is None
    )
