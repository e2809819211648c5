"""Time and peak memory of each feature through each interface, at three sizes of cohort.

python pipelines/benchmarks/timing.py [N_SUBJECTS ...]

Subjects are simulated: 16 channels, and 3 runs of 20 two-second trials at 200 Hz. Each group of
rows runs in a fresh process. Times leave out imports, except for the commands; memory does not.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from fresh import in_fresh_process, peak_gigabytes

import bcimtl
from bcimtl import features, signal

SIMULATION = {"n_channels": 16, "n_runs": 3, "n_trials": 10, "sfreq": 200, "effect": 0.2, "seed": 7}
ESTIMATORS = (
    "OverlayClassifier",
    "SubspaceMixtureClassifier",
    "RandomCoefficientsClassifier",
    "MultitaskDiscriminant",
)
N_CALIBRATION = 10
Steps = Iterator[str]
"""Yields the name of the work that it has just done; an empty name is set-up."""


def trials(n_subjects: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cohort = bcimtl.simulate_cohort(n_subjects=n_subjects, **SIMULATION)
    loaded = [cohort.load(subject) for subject in cohort.subjects]
    X = np.concatenate([part.data for part in loaded])
    y = np.concatenate([part.table["label"].to_numpy(str) for part in loaded])
    return X, y, np.arange(n_subjects).repeat(len(X) // n_subjects)


def functions(X: np.ndarray, y: np.ndarray, subjects: np.ndarray, folder: Path) -> Steps:
    rate = SIMULATION["sfreq"]
    signal.burg(X, 6)
    yield "burg"
    signal.fir_lowpass(X, rate, 4, 35)
    yield "fir_lowpass"
    others = features.ARCoefficients(), features.TangentSpace(), features.CSP()
    for transformer in (features.BandPower(sfreq=rate), *others):
        transformer.fit_transform(X, y, subjects=subjects)
        yield type(transformer).__name__


def use(name: str, model: Any, X: Any, y: Any, subjects: Any, folder: Path) -> Steps:
    """Fit a cohort, and treat its first trials as a newcomer's."""
    yield ""
    model.fit(X, y, subjects=subjects)
    yield f"{name}.fit" + " (not converged)" * (not model.converged_)
    model.predict_proba(X, subjects=subjects)
    yield f"{name}.predict_proba, every trial"
    personal = model.adapt(X[:N_CALIBRATION], y[:N_CALIBRATION])
    yield f"{name}.adapt"
    personal.predict_proba(X[:1])
    yield f"{name}.predict_proba, one trial"
    model.save(folder / "model")
    bcimtl.load(folder / "model")
    yield f"{name}.save and load"


def estimator(name: str, X: Any, y: Any, subjects: Any, folder: Path) -> Steps:
    vectors = features.TangentSpace().fit_transform(X, subjects=subjects)
    return use(name, getattr(bcimtl, name)(random_state=0), vectors, y, subjects, folder)


def decoder(X: Any, y: Any, subjects: Any, folder: Path) -> Steps:
    return use("Decoder", bcimtl.Decoder(sfreq=SIMULATION["sfreq"]), X, y, subjects, folder)


def commands(X: Any, y: Any, subjects: Any, folder: Path) -> Steps:
    data = {"source": "simulated", "n_subjects": int(subjects.max()) + 1} | SIMULATION
    settings = "\n".join(f"{key} = {value!r}" for key, value in data.items())
    models = '[models.tangent-lr]\n[models.decoder]\nparadigm = "motor-imagery"'
    study = f'[data]\n{settings}\n[evaluation]\nn_per_class = [5, "all"]\n{models}'
    (folder / "study.toml").write_text(study, encoding="utf-8")
    for name, line in {
        "--help": "--help",
        "run": "run study.toml",
        "run, unchanged": "run study.toml",
        "fit": "fit study.toml --exclude 1",
        "adapt": "adapt cohort.bcimtl study.toml --subject 1 --run 1",
        "predict": "predict person.bcimtl study.toml --subject 1 --run 2",
    }.items():
        command = [Path(sys.executable).with_name("bcimtl"), *line.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        yield f"bcimtl {name}"


def measure(folder: Path, steps: Callable[..., Steps], *arguments: str) -> dict[str, str]:
    with np.load(folder / "trials.npz") as stored:
        work = steps(*arguments, *stored.values(), folder)
    rows, start = {}, time.perf_counter()
    for name in work:
        rows[name] = f"{time.perf_counter() - start:.3g} s, {peak_gigabytes():.1f} GB"
        start = time.perf_counter()
    return {name: row for name, row in rows.items() if name}


if __name__ == "__main__":
    groups = [(functions,), *((estimator, name) for name in ESTIMATORS), (decoder,), (commands,)]
    table: dict[int, dict[str, str]] = {}
    for n_subjects in map(int, sys.argv[1:] or (4, 20, 200)):
        with TemporaryDirectory() as name:
            np.savez(Path(name, "trials.npz"), *trials(n_subjects))
            table[n_subjects] = {}
            for group in groups:
                table[n_subjects] |= in_fresh_process(measure, Path(name), *group)
        print(f"{n_subjects} subjects done", flush=True)
    print(pd.DataFrame(table).to_string())
