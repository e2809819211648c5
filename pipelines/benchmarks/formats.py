"""One simulated cohort, written in every format and read back as a study would.

    python pipelines/benchmarks/formats.py

In each copy, channels are shuffled and respelt, subjects differ in reference and unit, and there
is a muscle channel typed as EEG. Needs the `dev` extra, for the writers.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pandas as pd

from bcimtl import Cohort, Epoching, read_study
from bcimtl.data import Simulation
from bcimtl.features import TangentSpace

CHANNELS = ["Fz", "T7", "C3", "Cz", "C4", "T8", "P7", "Pz", "M1", "M2"]
OLD_NAMES = {"T7": "T3", "T8": "T4", "P7": "T5"}
SPELLINGS: list[Callable[[str], str]] = [
    lambda name: f"EEG {name.upper()}-REF",
    lambda name: name.capitalize().ljust(4, "."),
    lambda name: OLD_NAMES.get(name, name),
]
SIMULATION = Simulation(n_subjects=4, n_trials=4, n_channels=len(CHANNELS))
SUBJECTS, RUNS = ("01", "02", "03", "04"), (1, 2)
ENDINGS = {"EDF": "edf", "BrainVision": "vhdr", "EEGLAB": "set", "FIF": "fif", "CSV": "csv"}
FORMATS = [*ENDINGS, "BIDS"]
STUDY = """
[data]
{source}
events = {{ 1 = "left", 2 = "right" }}
[epochs]
reference = "average"
l_freq = 8
h_freq = 30
tmin = 0.25
tmax = 1.75
"""


def original(subject: str, run: int) -> mne.io.BaseRaw:
    """A run in volts, with events 1 and 2."""
    raw = SIMULATION.raw(int(subject), run)
    raw.rename_channels(dict(zip(raw.ch_names, CHANNELS, strict=True)))
    raw.annotations.rename({"class 1": "1", "class 2": "2"})
    return raw


def as_a_lab_saved_it(subject: str, run: int, rng: np.random.Generator) -> mne.io.BaseRaw:
    """The run under one of two references, in volts or microvolts, with channels in disarray."""
    raw = original(subject, run)
    data = raw.get_data()
    reference = ["Cz"] if int(subject) % 2 else ["M1", "M2"]
    data -= data[[CHANNELS.index(name) for name in reference]].mean(axis=0)
    data = np.vstack([data, 1e-5 * rng.standard_normal(raw.n_times)])
    names = [*map(SPELLINGS[rng.integers(len(SPELLINGS))], CHANNELS), "FDI"]
    order = rng.permutation(len(names))
    info = mne.create_info([names[index] for index in order], raw.info["sfreq"], "eeg")
    unit = 1e6 if int(subject) > 2 else 1
    return mne.io.RawArray(unit * data[order], info).set_annotations(raw.annotations)


def write(raw: mne.io.BaseRaw, form: str, folder: Path, subject: str, run: int) -> None:
    """Save a run with the format's usual writer."""
    path = folder / f"sub-{subject}_run-{run}_raw.{ENDINGS.get(form)}"
    if form == "BIDS":
        where = mne_bids.BIDSPath(subject, task="imagery", run=run, root=folder, datatype="eeg")
        options = {"format": "BrainVision", "allow_preload": True, "event_id": {"1": 1, "2": 2}}
        mne_bids.write_raw_bids(raw, where, **options)
    elif form == "FIF":
        raw.save(path)
    elif form == "CSV":
        table = pd.DataFrame(raw.get_data().T, pd.Index(raw.times, name="time"), raw.ch_names)
        marker = np.zeros(raw.n_times, dtype=int)
        events = raw.time_as_index(raw.annotations.onset, use_rounding=True)
        marker[events] = list(map(int, raw.annotations.description))
        table.assign(marker=marker).to_csv(path, float_format="%.7g")
    else:
        if form == "EDF" and np.abs(raw.get_data()).max() > 1:
            raw.apply_function(lambda x: 1e-3 * x)  # millivolts; more would overflow the header
        raw.export(path)


def write_cohort(form: str, folder: Path) -> Path:
    """Write every run and a study file, and return the study file."""
    rng = np.random.default_rng(FORMATS.index(form))
    with mne.use_log_level("error"):
        for subject in SUBJECTS:
            for run in RUNS:
                write(as_a_lab_saved_it(subject, run, rng), form, folder, subject, run)
    source = f'path = "sub-{{subject}}_run-{{run}}_raw.{ENDINGS.get(form)}"'
    study = folder / "study.toml"
    study.write_text(
        STUDY.format(source='source = "bids"\npath = "."' if form == "BIDS" else source)
    )
    return study


def compare(form: str, folder: Path) -> tuple[bool, float, float]:
    """Whether trials and labels are those of the original, and the largest relative differences
    in the samples and in the features."""
    epoching = Epoching(reference=["average"], l_freq=8, h_freq=30, tmin=0.25, tmax=1.75)
    raws = {subject: [original(subject, run) for run in RUNS] for subject in SUBJECTS}
    expected = Cohort.from_raws(raws, {"1": "left", "2": "right"}, epoching)
    cohort = read_study(write_cohort(form, folder)).cohort
    same, errors = cohort.subjects == expected.subjects, []
    for subject in SUBJECTS:
        ours, theirs = cohort.load(subject), expected.load(subject)
        described = ["label", "start", "stop"]
        same &= ours.table[described].equals(theirs.table[described])
        same &= ours.ch_names == theirs.ch_names
        features = [TangentSpace().fit_transform(trials) for trials in (ours, theirs)]
        pairs = (ours.data, theirs.data), features
        errors.append([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    return same, *np.max(errors, axis=0)


if __name__ == "__main__":
    print(f"{'Format':<13}{'Same trials':<13}{'Samples':<10}Features")
    for form in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            same, samples, features = compare(form, Path(folder))
        print(f"{form:<13}{same!s:<13}{samples:<10.0e}{features:.0e}")
