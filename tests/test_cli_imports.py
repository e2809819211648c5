"""`adapt` and `predict` spend most of their time on imports, so they must make no needless ones."""

import gc
import subprocess
import sys

import pandas as pd
import pytest

from bcimtl.commands import decoding
from bcimtl.commands.imports import lasting_imports
from bcimtl.data import Simulation

STUDY = '[data]\nsource = "simulated"\nn_subjects = 2\nn_trials = 4'
NEVER = {
    *("torch", "matplotlib", "statsmodels", "pyriemann", "jinja2", "mne_bids", "pymatreader"),
    *("mne.datasets", "mne.io.kit", "mne.viz", "openpyxl", "xlsxwriter"),
    *("bcimtl.report", "bcimtl.evaluation.runner", "bcimtl.models.mixture"),
}
ONLY_FOR_STUDIES = {"bcimtl.evaluation", "sklearn.model_selection", "sklearn.linear_model"}
ONLY_FOR_SCORES = {"sklearn.metrics", "sklearn.preprocessing", "rich"}
PROGRAM = """
import sys
from bcimtl.cli import app

for lines in sys.argv[1:]:
    for line in lines.split(";"):
        assert not app(line.split(), standalone_mode=False), line
    print("imported", *sys.modules)
"""


def test_adapt_and_predict_import_only_what_they_use(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    decoding.fit(tmp_path / "study.toml", tmp_path / "cohort.bcimtl", "motor-imagery")
    raw = Simulation(n_trials=4).raw(3, 1)
    raw.save(tmp_path / "new_raw.fif", verbose="error")
    raw.export(tmp_path / "new.edf", verbose="error")
    table = pd.DataFrame(1e6 * raw.get_data().T, raw.times, raw.ch_names).assign(marker="")
    table.iloc[raw.time_as_index(raw.annotations.onset), -1] = list(raw.annotations.description)
    table.to_csv(tmp_path / "new.csv", index_label="time")

    files = "new_raw.fif", "new.edf", "new.csv"
    stages = (
        ";".join(f"adapt cohort.bcimtl {name}" for name in files),
        ";".join(f"predict person.bcimtl {name}" for name in files),
        "predict cohort.bcimtl study.toml",  # Its default models would need Torch.
    )
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, *stages], cwd=tmp_path)
    lines = [line.split() for line in output.decode().splitlines() if line.startswith("imported")]
    adapt, predict, with_study = map(set, lines)
    assert "bcimtl.decoding" in adapt
    assert not adapt & (NEVER | ONLY_FOR_STUDIES | ONLY_FOR_SCORES)
    assert not predict & (NEVER | ONLY_FOR_STUDIES)
    assert not with_study & NEVER


def test_garbage_is_collected_again_after_a_failed_import():
    with pytest.raises(ImportError), lasting_imports():
        raise ImportError
    gc.unfreeze()
    assert gc.isenabled()
