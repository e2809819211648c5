"""What the report says, and how it fares in a browser."""

import shutil
from functools import cache

import numpy as np
import pytest
from matplotlib.figure import Figure

from bcimtl import Cohort, InputError, report, run_study
from bcimtl.data import SpellerSimulation
from bcimtl.evaluation.software import versions

CHANNELS = ["Fz", "C3", "Cz", "C4", "P3", "P4"]


@cache
def study_of(n_subjects, effect=0.75):
    y = np.tile(["left", "right"], 12 * n_subjects)
    X = np.random.default_rng(0).standard_normal((len(y), 6, 40))
    X[y == "left", 3] *= effect
    ids, runs = np.arange(len(y)) // 24 + 1, np.arange(len(y)) // 12 % 2
    cohort = Cohort.from_arrays(X, y, ids, sfreq=20, runs=runs, ch_names=CHANNELS)
    models = {"shared": {"kind": "recentred-pooling"}, "alone": {"kind": "mdm"}}
    return run_study(cohort, None, models, n_jobs=1, n_per_class=[2, "all"], seed=7)


def test_the_answer_gives_the_level_the_gain_and_the_doubts():
    study = study_of(10)
    means = study.results.pivot_table("accuracy", "subject", ["model", "n_per_class"], sort=False)
    gains = (means["shared"].mean(axis=1) - means["alone"].mean(axis=1)).round(9)
    level, gain, doubts = report.answer(study)
    assert f"“shared” reaches {100 * means['shared', 'all'].mean():.1f}% accuracy" in level
    assert f"is {100 * gains.mean():.1f} points above “alone”" in gain
    assert f"better for {(gains > 0).sum()} subjects and worse for {(gains < 0).sum()}" in gain
    assert doubts.startswith("None of the controls")


def test_the_answer_claims_nothing_from_noise_or_from_a_few_subjects():
    assert "not clearly different" in report.answer(study_of(10, 1.0))[1]
    assert "too few subjects to tell" in report.answer(study_of(4))[1]


def test_the_methods_state_the_protocol_seed_and_versions():
    text = report.methods(study_of(4))
    assert all(part in text for part in ["2 folds of runs", "2 and all trials", "seed was 7"])
    assert f"scikit-learn {versions()['scikit-learn']}" in text


def test_the_figures_show_the_studys_own_numbers():
    study = study_of(4)
    rows = study.predictions.query("model == 'shared' and n_per_class == 2 and label == 'left'")
    shares = report.plot_confusions(study, 2).axes[0].images[0].get_array()
    assert shares[0, 1] == pytest.approx(100 * np.mean(rows["predicted"] == "right"))
    points = report.plot_pairs(study).axes[0].collections[0].get_offsets()
    scores = study.results.query("n_per_class == 2").pivot_table("accuracy", "subject", "model")
    assert np.allclose(points, 100 * scores[["alone", "shared"]])
    assert len(report.plot_patterns(study, [2]).axes) == 4 + 1
    with pytest.raises(InputError, match="sizes are 2, 'all'"):
        report.plot_confusions(study, 3)


def test_a_spellers_report_has_its_figure_and_table(tmp_path):
    cohort = SpellerSimulation(n_subjects=1, n_selections=3, n_repetitions=2).cohort()
    study = run_study(cohort, models=["xdawn"], n_jobs=1, controls=False)
    names = {path.name for path in report.write_outputs(study, tmp_path)}
    assert {"speller.svg", "speller.csv"} < names
    right = study.speller["character_accuracy"].iloc[-1]
    assert f"{right:.1%} of the characters right after 2 repetitions" in report.answer(study)[0]
    assert isinstance(report.plot_speller(study), Figure)
    assert "Seconds a character" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("n_subjects", [4, pytest.param(100, marks=pytest.mark.slow)])
def test_the_page_loads_in_chromium_without_errors_or_requests(tmp_path, n_subjects):
    playwright = pytest.importorskip("playwright.sync_api")
    if (program := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    report.write_outputs(study_of(n_subjects), tmp_path)
    address, messages, requests = (tmp_path / "report.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        page = browser.new_page(viewport={"width": 1000, "height": 800})
        page.on("console", messages.append)
        page.on("pageerror", messages.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        shrunk = page.evaluate("[...document.images].map(i => i.width / i.naturalWidth)")
        width = page.evaluate("document.documentElement.scrollWidth")
    assert not messages
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert len(shrunk) == (7 if n_subjects < 6 else 8)
    assert min(shrunk) > 0.95
    assert width <= 1000
