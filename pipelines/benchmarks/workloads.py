"""The work that `timing.py` times. Each group yields the name of each step that it has just done.

An empty name marks the end of some preparation, which is not reported.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
from measuring import run_command
from recordings import CHANNELS, DESIGNS, RATES, SFREQ, recording, write, write_study

import bcimtl
from bcimtl import features, signal

IMAGERY = "motor-imagery"
NEWCOMER = 1000  # This subject is in no cohort.
Steps = Iterator[str]


class Size(NamedTuple):
    n_subjects: int  # in a cohort, with two runs each
    n_runs: int  # of a newcomer


def trials(paradigm: str, subject: int, n_runs: int, run: int = 1) -> tuple[Any, np.ndarray]:
    """A subject's MNE epochs, and their labels."""
    raw = recording(paradigm, subject, run, n_runs)
    starts = raw.time_as_index(raw.annotations.onset, use_rounding=True)
    samples = starts[:, None] + np.arange(round(DESIGNS[paradigm].seconds * SFREQ))
    epochs = mne.EpochsArray(raw.get_data()[:, samples].swapaxes(0, 1), raw.info, verbose="error")
    return epochs, np.array(raw.annotations.description.tolist())


def cohort(paradigm: str, size: Size) -> tuple[list, list, list]:
    """Epochs, labels and an id for each subject."""
    subjects = list(range(1, size.n_subjects + 1))
    epochs, labels = zip(*(trials(paradigm, subject, 2) for subject in subjects), strict=True)
    return list(epochs), list(labels), subjects


def arrays(size: Size) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An imagery cohort, with a row for each trial."""
    epochs, labels, subjects = cohort(IMAGERY, size)
    X = np.concatenate([each.get_data(copy=False) for each in epochs])
    return X, np.concatenate(labels), np.repeat(subjects, len(labels[0]))


def loading(size: Size, folder: Path) -> Steps:
    """A newcomer's one long recording is read, filtered and cut."""
    raw, cut = recording(IMAGERY, 1, 1, size.n_runs), bcimtl.Epoching(l_freq=1, h_freq=45, tmax=3)
    for name, ending in {"EDF": ".edf", "FIF": "_raw.fif", "CSV": ".csv"}.items():
        write(raw, folder / f"s1{ending}")
        yield ""
        pattern = str(folder / f"s{{subject}}{ending}")
        bcimtl.data.load_files(pattern, events={"1": "1", "2": "2"}, epoching=cut).load(1)
        yield f"One recording, {name}"


def functions(size: Size, folder: Path) -> Steps:
    X, y, subjects = arrays(size)
    yield ""
    signal.burg(X, 6)
    yield "`burg`"
    signal.fir_lowpass(X, SFREQ, 4, 35)
    yield "`fir_lowpass`"
    rates, axes = list(RATES.values()), {"sfreq": SFREQ, "ch_names": CHANNELS, "tmin": 0}
    site = {"channel": "C3", "minus": "C4", "start": 0.5, "stop": 1.5}
    for transformer in (
        features.ARCoefficients(),
        features.BandPower(sfreq=SFREQ),
        features.BurgPower([site | {"frequency": 11}], **axes),
        features.SlowPotentials([site], **axes),
        features.Waveforms(sfreq=SFREQ),
        features.TangentSpace(),
        features.FilterBank(sfreq=SFREQ),
        features.CSP(),
        features.XdawnCovariances(sfreq=SFREQ),
        features.CanonicalCorrelations(rates, sfreq=SFREQ),
        features.FilterBankCorrelations(rates, sfreq=SFREQ),
    ):
        transformer.fit_transform(X, y, subjects=subjects)
        yield f"`{type(transformer).__name__}`"


def decoder(paradigm: str, size: Size, folder: Path) -> Steps:
    everyone, (X, y) = cohort(paradigm, size), trials(paradigm, NEWCOMER, size.n_runs)
    later, raw = trials(paradigm, NEWCOMER, size.n_runs, 2)[0], None
    if paradigm == IMAGERY:
        raw = recording(paradigm, NEWCOMER, 2, size.n_runs)
    first = later[0]
    yield ""
    model = bcimtl.Decoder(paradigm, **DESIGNS[paradigm].settings).fit(*everyone)
    yield "`fit`"
    model.save(folder / "model")
    bcimtl.load(folder / "model")
    yield "`save` and `load`"
    model.effects()
    yield "`effects`"
    model.responses()
    model.share_reaching()
    yield "`responses` and `share_reaching`"
    person = model.adapt(X, y)
    yield "`adapt`"
    model.adapt(X)
    yield "`adapt`, without labels"
    person.expected_accuracy()
    yield "`expected_accuracy`"
    person.predict_proba(later)
    yield "`predict_proba`"
    person.predict_proba(first)
    yield "`predict_proba`, one trial"
    model.replay(X, y)
    yield "`replay`"
    if raw is not None:
        person.scan(raw)
        yield "`scan`"


def graded(size: Size, folder: Path) -> Steps:
    """The imagery trials, with each one's class as its number."""
    epochs, labels, subjects = cohort(IMAGERY, size)
    X, y = trials(IMAGERY, NEWCOMER, size.n_runs)
    yield ""
    model = bcimtl.GradedDecoder(IMAGERY).fit(
        epochs, np.concatenate(labels).astype(float), subjects
    )
    yield "`GradedDecoder.fit`"
    person = model.adapt(X, y.astype(float))
    yield "`adapt`"
    person.predict(X)
    yield "`predict`"


def pretrained(size: Size, folder: Path) -> Steps:
    X, y = trials(IMAGERY, NEWCOMER, size.n_runs)
    yield ""
    model = bcimtl.Decoder.pretrained("left-right-imagery")
    yield "`Decoder.pretrained`"
    model.adapt(X, np.where(y == "1", "left", "right")).predict_proba(X)
    yield "`adapt` and `predict_proba`"


def estimators(size: Size, folder: Path) -> Steps:
    X, y, subjects = arrays(size)
    X = features.TangentSpace().fit_transform(X, subjects=subjects)
    own, labels = trials(IMAGERY, NEWCOMER, size.n_runs)
    own = features.TangentSpace().fit_transform(own)
    names = ["MultitaskDiscriminant", "RandomCoefficientsClassifier", "SubspaceMixtureClassifier"]
    for name in names + ["OverlayClassifier"] * (size.n_subjects <= 10):  # See `scaling.py`.
        yield ""
        model = getattr(bcimtl, name)(random_state=0).fit(X, y, subjects=subjects)
        yield f"`{name}.fit`" + " (not converged)" * (not model.converged_)
        model.adapt(own, labels).predict_proba(own)
        yield f"`{name}.adapt` and `predict_proba`"
        model.save(folder / "model")
        bcimtl.load(folder / "model")
        yield f"`{name}.save` and `load`"


def study(size: Size, folder: Path) -> Steps:
    """An SSVEP study of the Decoder and a baseline, in one process, and plans for the next."""
    rest = f"[models.cca]\nfrequencies = {list(RATES.values())}\n[evaluation]\nn_per_class = [3]"
    write_study(folder, "ssvep", size.n_subjects, rest)
    yield ""
    pilot = bcimtl.read_study(folder / "study.toml")
    result = pilot.run(n_jobs=1)
    yield "`run_study`"
    bcimtl.report.write_outputs(result, folder / "results")
    yield "`write_outputs`"
    bcimtl.share_reaching(result)
    yield "`share_reaching`"
    bcimtl.subjects_needed(result)
    yield "`subjects_needed`"
    if size.n_subjects == 10:  # It is meant for a pilot, and fits dozens of Decoders.
        bcimtl.plan_cohort(pilot.models["decoder"], pilot.cohort, n_jobs=1)
        yield "`plan_cohort`"


def commands(size: Size, folder: Path) -> Steps:
    """An imagery study of the Decoder and a baseline, and a newcomer's EDF files."""
    rest = "[models.tangent-lr]\n[evaluation]\nn_per_class = [10]"
    write_study(folder, IMAGERY, size.n_subjects, rest)
    for run in 1, 2:
        write(recording(IMAGERY, NEWCOMER, run, size.n_runs), folder / f"new{run}.edf")
    yield ""
    for name, line in {
        "--help`": "--help",
        "inspect`": "inspect recordings",
        "init`": "init recordings --out draft.toml",
        "run`": "run study.toml",
        "run`, unchanged": "run study.toml",
        "fit`": "fit study.toml",
        "adapt`": "adapt cohort.bcimtl new1.edf",
        "predict`": "predict person.bcimtl new2.edf",
        "replay`": "replay person.bcimtl new2.edf",
    }.items():
        run_command(line, folder)
        yield f"`bcimtl {name}"


GROUPS: dict[str, Callable[[Size, Path], Steps]] = {
    "loading": loading,
    "features": functions,
    **{paradigm: partial(decoder, paradigm) for paradigm in DESIGNS},
    "graded": graded,
    "pretrained": pretrained,
    "estimators": estimators,
    "study": study,
    "commands": commands,
}
