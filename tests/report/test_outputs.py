import base64
import csv
import os
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from bcimtl import Cohort, InputError, run_study
from bcimtl.report import check_folder, outputs, plot_subjects, print_summary, write_outputs
from bcimtl.report.page import render_report

SUBJECTS = ["01", "NA", "=1+1", "<script>alert(1)</script>", r"$\oops{$", "Zoë"]
CLASSES = ["-1", "@<b>left"]
MODEL = "_[/bold]"
OLD = dict.fromkeys((*outputs.OUTPUTS, "thesis.tex"), b"old")


@pytest.fixture(scope="module")
def study():
    X = np.random.default_rng(0).standard_normal((48, 2, 20))
    cohort = Cohort.from_arrays(
        X, CLASSES * 24, np.repeat(SUBJECTS, 8), sfreq=20, runs=[1, 1, 2, 2] * 12
    )
    too_short = {"hidden": 2, "n_warmup": 10, "n_draws": 10}
    return run_study(
        cohort, models={"stl": too_short, MODEL: too_short | {"sharing": "mtl"}}, n_jobs=1
    )


@pytest.fixture
def used_folder(tmp_path):
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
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
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_report_is_offline_and_names_stay_text(study):
    page = Page(render_report(study, "<b>title", study_file="<script>"))
    assert not page.tags & {"script", "b"}
    assert all(name in page.text for name in [*SUBJECTS, *CLASSES, MODEL])
    assert all(link.startswith("data:") for link in page.links)
    figure = ElementTree.fromstring(base64.b64decode(page.links[-1].partition(",")[2]))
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
        study = replace(study, results=study.results.assign(converged=True), cautions=[])
    console = Console(record=True, width=100)
    print_summary(study, console)
    for text in console.export_text(), render_report(study, "Study"):
        assert MODEL in text
        assert ("Some fits did not converge" in text) == ("†" in text) == (not converged)


def test_csv_files_keep_names_and_disarm_formulas(study, used_folder):
    write_outputs(study, used_folder)
    assert contents(used_folder).keys() == OLD.keys()
    assert (used_folder / "thesis.tex").read_bytes() == b"old"
    results = pd.read_csv(used_folder / "results.csv", dtype={"subject": str}, na_filter=False)
    assert results["subject"].unique().tolist() == [s.replace("=", "'=") for s in SUBJECTS]
    assert results["log_loss"].tolist() == pytest.approx(study.results["log_loss"].tolist())
    assert not results["converged"].any()
    with open(used_folder / "predictions.csv", encoding="utf-8-sig") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if re.match("[=+@-]", cell)} == {"-1"}


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize(("step", "n_calls"), [("fsync", 3), ("replace", 6)])
def test_a_failure_at_any_step_leaves_the_old_files(
    study, used_folder, monkeypatch, failure, step, n_calls
):
    monkeypatch.setattr(outputs, "render_report", lambda *args: "new")
    real = getattr(os, step)
    countdown = 0

    def failing(*args):
        nonlocal countdown
        present = [used_folder / name for name in outputs.OUTPUTS if (used_folder / name).exists()]
        assert len({path.read_bytes() == b"old" for path in present}) <= 1  # never a mixture
        countdown -= 1
        if countdown == -1:
            raise failure
        real(*args)

    monkeypatch.setattr(os, step, failing)
    for call in range(n_calls):
        countdown = call
        with pytest.raises((InputError, KeyboardInterrupt)):
            write_outputs(study, used_folder)
        assert contents(used_folder) == OLD


def test_an_unusable_folder_is_refused_and_a_new_one_not_yet_made(tmp_path):
    check_folder(tmp_path / "new/deeper")
    assert not contents(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        check_folder(tmp_path / "file/results")
    (tmp_path / "report.html").mkdir()
    with pytest.raises(InputError, match="it is a folder"):
        check_folder(tmp_path)
