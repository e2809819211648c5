"""PhysioNet's motor movement and imagery set, fetched and cached by MNE."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from mne import get_config

from bcimtl.data.cohort import Cohort
from bcimtl.data.io.formats.native import read_native
from bcimtl.data.preprocessing.epoching import RECORDED, Epoching
from bcimtl.data.preprocessing.loader import RecordingLoader
from bcimtl.data.recording import Recording
from bcimtl.errors import InputError

MOTOR_CHANNELS = [
    row + column for row in ("FC", "C", "CP") for column in ("5", "3", "1", "z", "2", "4", "6")
]
MOTOR_EPOCHING = Epoching(channels=MOTOR_CHANNELS, l_freq=8, h_freq=30, tmin=0.5, tmax=3.5)

_SFREQ = 160.0  # a few subjects were recorded at 128 Hz
# T1 and T2 mean other things in other runs.
_EVENTS = {
    run: events
    for runs, events in {
        (3, 7, 11): {"T1": "left fist moved", "T2": "right fist moved"},
        (4, 8, 12): {"T1": "left fist", "T2": "right fist"},
        (5, 9, 13): {"T1": "both fists moved", "T2": "both feet moved"},
        (6, 10, 14): {"T1": "both fists", "T2": "both feet"},
    }.items()
    for run in runs
}


def load_physionet(
    subjects: Sequence[int],
    runs: Sequence[int] = (4, 8, 12),
    epoching: Epoching = MOTOR_EPOCHING,
    path: Path | None = None,
) -> Cohort:
    """Subjects 1 to 109; by default, imagined left and right fists over the motor cortex.

    Missing files are downloaded when a subject is loaded, to `path` or else to MNE's data folder
    (`MNE_DATASETS_EEGBCI_PATH`).
    """
    _check_numbers("subjects", subjects, 1, 109)
    _check_numbers("runs", runs, 3, 14)
    defaults = {"sfreq": epoching.sfreq or _SFREQ, "reference": epoching.reference or [RECORDED]}
    epoching = epoching.model_copy(update=defaults)

    def recordings(subject: int) -> Iterator[Recording]:
        for run in sorted(runs):
            file = physionet_folder(path) / f"S{subject:03}" / f"S{subject:03}R{run:02}.edf"
            if not file.is_file():  # MNE takes longer to find a file than to read it
                file = _download(subject, run, path)
            read = partial(read_native, file)
            yield Recording(read, file.name, _EVENTS[run], run=str(run), path=file)

    notes = ["PhysioNet's subject 89 is reported to be mislabelled."] if 89 in subjects else []
    loaders = {s: RecordingLoader(partial(recordings, s), epoching, on_disk=True) for s in subjects}
    return Cohort(loaders, notes=notes)


def physionet_folder(path: Path | None = None) -> Path:
    """Where MNE keeps the subjects' folders, under `path` or else under its data folder."""
    home = path or get_config("MNE_DATASETS_EEGBCI_PATH") or get_config("MNE_DATA", "~/mne_data")
    return Path(home, "MNE-eegbci-data", "files", "eegmmidb", "1.0.0").expanduser()


def _download(subject: int, run: int, path: Path | None) -> Path:
    from mne.datasets import eegbci  # It is slow to import.

    try:
        (file,) = eegbci.load_data(subject, run, path=path, update_path=False, verbose="error")
    except (OSError, ValueError) as error:  # no connection, folder or matching checksum
        raise InputError(
            f"Run {run} is not in MNE's data folder (MNE_DATASETS_EEGBCI_PATH) and could not be "
            f"downloaded: {error}"
        ) from error
    return file


def _check_numbers(name: str, numbers: Sequence[int], first: int, last: int) -> None:
    valid = set(numbers) & set(range(first, last + 1))
    if not valid or len(valid) < len(numbers):
        raise InputError(
            f"PhysioNet's {name} are distinct numbers from {first} to {last}, not {list(numbers)}."
        )
