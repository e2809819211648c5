import csv
import os
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from bcimtl import Cohort, InputError, run_study, simulate_cohort
from bcimtl.report import outputs, plot_subjects, print_summary, write_outputs
from bcimtl.report.figures import draw_all
from bcimtl.report.folder import replace_together
from bcimtl.report.page import render_report

SUBJECTS = ["01", "NA", "=1+1", "{=2}", "<script>alert(1)</script>", r"$\oops{$", "Zoë"]
CLASSES = ["-1", "@<b>left"]
MODEL = "_[/bold]"
OLD = dict.fromkeys((*outputs.OUTPUTS, "thesis.tex"), b"old")


@pytest.fixture(scope="module")
def study():
    X = np.random.default_rng(0).standard_normal((56, 2, 20))
    cohort = Cohort.from_arrays(
        X, CLASSES * 28, np.repeat(SUBJECTS, 8), sfreq=20, runs=[1, 1, 2, 2] * 14
    )
    too_short = {"hidden": 2, "n_warmup": 10, "n_draws": 10}
    return run_study(
        cohort, models={"stl": too_short, MODEL: too_short | {"sharing": "mtl"}}, n_jobs=1
    )


@pytest.fixture
def used_folder(tmp_path):
    replace_together(tmp_path, {name: OLD[name] for name in outputs.OUTPUTS})
    (tmp_path / "thesis.tex").write_bytes(OLD["thesis.tex"])
    return tmp_path


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_report_is_offline_and_names_stay_text(study):
    figures = draw_all(study)
    page = Page(render_report(study, figures, "<b>title", study_file="<script>"))
    assert not page.tags & {"script", "b"}
    assert all(name in page.text for name in [*SUBJECTS, *CLASSES, MODEL])
    assert all(link.startswith("data:") for link in page.links)
    figure = ElementTree.fromstring(figures["subjects"])
    assert {"=1+1", r"$\oops{$", "Zoë", MODEL} <= set(figure.itertext())


def test_the_figure_shows_each_subjects_own_accuracy(study):
    (axes,) = plot_subjects(study).axes
    accuracy, row = axes.collections[-1].get_offsets().T
    expected = study.results[study.results["model"] == MODEL]
    assert accuracy.tolist() == (100 * expected["accuracy"]).tolist()
    assert [SUBJECTS[round(y)] for y in row] == expected["subject"].tolist()


@pytest.mark.parametrize("converged", [True, False])
def test_the_terminal_and_report_say_when_a_fit_did_not_converge(study, converged):
    if converged:
        results, controls = study.results.assign(converged=True), study.controls[:-1]
        study = replace(study, results=results, controls=controls)
    console = Console(record=True, width=100)
    print_summary(study, console)
    for text in console.export_text(), render_report(study, draw_all(study), "Study"):
        assert MODEL in text
        assert ("Some fits did not converge" in text) == ("†" in text) == (not converged)


def test_csv_files_keep_names_and_disarm_formulas(study, used_folder):
    write_outputs(study, used_folder)
    assert contents(used_folder).keys() == OLD.keys()
    assert (used_folder / "thesis.tex").read_bytes() == b"old"
    results = pd.read_csv(used_folder / "results.csv", dtype={"subject": str}, na_filter=False)
    assert results["subject"].unique().tolist() == [s.replace("=1", "'=1") for s in SUBJECTS]
    assert results["log_loss"].tolist() == pytest.approx(study.results["log_loss"].tolist())
    assert not results["converged"].any()
    with open(used_folder / "predictions.csv", encoding="utf-8-sig") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if re.match("[=+@-]", cell)} == {"-1"}


def test_the_workbook_keeps_every_name_as_text(study, tmp_path):
    write_outputs(study, tmp_path)
    with ZipFile(tmp_path / "tables/workbook.xlsx") as book:
        texts = ElementTree.fromstring(book.read("xl/sharedStrings.xml")).itertext()
        sheets = [book.read(name) for name in book.namelist() if "worksheets/sheet" in name]
    assert set(SUBJECTS) <= set(texts)
    assert not any(b"<f" in sheet for sheet in sheets)


def test_figures_are_saved_and_those_of_an_earlier_study_go(study, tmp_path):
    write_outputs(study, tmp_path)
    before = contents(tmp_path / "figures")
    assert {"learning_curves.svg", "pairs.svg", "effects.svg", "similarity.svg"} < before.keys()
    assert all(ElementTree.fromstring(svg).tag.endswith("svg") for svg in before.values())
    write_outputs(replace(study, effects=None, effect_tests=None, patterns=None), tmp_path)
    assert contents(tmp_path / "figures") == {n: before[n] for n in before if n != "effects.svg"}


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failure_at_any_step_leaves_the_old_files(used_folder, monkeypatch, failure, step):
    real, countdown = getattr(os, step), 0

    def failing(*args):
        nonlocal countdown
        assert contents(used_folder).keys() >= OLD.keys()  # so a kill leaves none missing
        assert set(contents(used_folder).values()) <= {b"old", b"new"}
        countdown -= 1
        if countdown == -1:
            raise failure
        real(*args)

    monkeypatch.setattr(os, step, failing)
    for call in range(5):  # the ledger, and then four files
        countdown = call
        with pytest.raises((InputError, KeyboardInterrupt)):
            replace_together(used_folder, dict.fromkeys(["more.csv", *outputs.OUTPUTS], b"new"))
        assert contents(used_folder) == OLD


def test_an_unusable_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        replace_together(tmp_path / "file/results", {})
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match="it is a folder"):
        replace_together(tmp_path, {"report.html": b""})


def test_long_model_names_stay_whole_in_a_narrow_terminal():
    cohort = simulate_cohort(n_subjects=3, n_trials=4)
    study = run_study(cohort, models=["tangent-lr", "recentred-pooling"], controls=False, n_jobs=1)
    console = Console(record=True, width=80)
    print_summary(study, console)
    differences = console.export_text().partition("Difference")[2].partition("On average")[0]
    assert "recentred-pooling" in differences
