"""Continuous recordings of each paradigm, for timing. No default was chosen on them."""

from pathlib import Path
from typing import Any, NamedTuple

import mne
import numpy as np
import pandas as pd
from scipy.signal import lfilter, max_len_seq

SFREQ = 250
CHANNELS = "F3 Fz F4 FC5 FC6 C3 Cz C4 CP5 CP6 P3 Pz P4 O1 Oz O2".split()  # noqa: SIM905
RATES = {"1": 9.5, "2": 11.5, "3": 13.5, "4": 15.5}
CODES = {name: np.roll(max_len_seq(6)[0], 15 * int(name)) for name in RATES}
FRAME_RATE = 60


class Design(NamedTuple):
    cycle: str  # The event codes, as often as each occurs.
    seconds: float  # of a trial
    interval: float  # from one trial to the next
    n_trials: int  # in a run
    settings: dict[str, Any]  # of the Decoder


_CODES_AS_TEXT = {name: "".join(map(str, code)) for name, code in CODES.items()}
DESIGNS = {
    "motor-imagery": Design("12", 3, 5, 24, {}),
    "mental-task": Design("123", 3, 4, 24, {}),
    "erp": Design("111112", 0.8, 0.3, 240, {}),
    "ssvep": Design("1234", 2, 3, 24, {"frequencies": [*RATES.values()]}),
    "cvep": Design("1234", 2, 3, 24, {"codes": _CODES_AS_TEXT, "frame_rate": FRAME_RATE}),
}


def recording(paradigm: str, subject: int, run: int, n_runs: int = 1) -> mne.io.RawArray:
    """One run in volts, or one that is `n_runs` times as long, with the events as annotations."""
    design, rng = DESIGNS[paradigm], np.random.default_rng([subject, run])
    names = rng.permutation(np.resize([*design.cycle], design.n_trials * n_runs))
    starts = np.round((2 + design.interval * np.arange(len(names))) * SFREQ).astype(int)
    times = np.arange(design.seconds * SFREQ) / SFREQ
    n_times = (starts[-1] // SFREQ + 6) * SFREQ
    sources = lfilter([0.3], [1, -0.95], rng.standard_normal((len(CHANNELS), n_times)))
    for start, name in zip(starts, names, strict=True):
        sources[int(name), start : start + len(times)] += _response(paradigm, name, times, rng)
    common, own = (
        np.random.default_rng(each).standard_normal((len(CHANNELS),) * 2) for each in (0, subject)
    )
    data = (common + 0.2 * own) @ sources + 0.3 * rng.standard_normal(sources.shape)
    raw = mne.io.RawArray(4e-6 * data, mne.create_info(CHANNELS, SFREQ, "eeg"), verbose="error")
    return raw.set_annotations(mne.Annotations(starts / SFREQ, 0, names))


def _response(paradigm: str, name: str, times: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if paradigm == "erp":
        return (name == "2") * np.exp(-(((times - 0.35) / 0.08) ** 2))
    if paradigm == "cvep":
        frames = np.floor((times - 0.1) * FRAME_RATE).astype(int)
        return 0.3 * np.take(CODES[name] - 0.5, frames, mode="wrap")
    frequency = RATES[name] if paradigm == "ssvep" else rng.normal(11, 1)
    return 0.4 * np.sin(2 * np.pi * (frequency * times + rng.random()))


def write(raw: mne.io.BaseRaw, path: Path) -> None:
    """Write a recording as FIF, EDF or CSV, according to the path's ending."""
    if path.suffix == ".fif":
        raw.save(path, verbose="error")
    elif path.suffix == ".edf":
        raw.export(path, verbose="error")
    else:
        table = pd.DataFrame(1e6 * raw.get_data().T, raw.times, raw.ch_names).assign(marker=0)
        rows = raw.time_as_index(raw.annotations.onset, use_rounding=True)
        table.iloc[rows, -1] = [int(name) for name in raw.annotations.description]
        table.to_csv(path, index_label="time", float_format="%.3f")


def write_study(folder: Path, paradigm: str, n_subjects: int, rest: str = "") -> None:
    """Write two runs of each subject, and `study.toml` with a Decoder and the `rest` of a study."""
    design = DESIGNS[paradigm]
    (folder / "recordings").mkdir()
    for subject in range(1, n_subjects + 1):
        for run in 1, 2:
            write(
                recording(paradigm, subject, run), folder / f"recordings/s{subject}-r{run}_raw.fif"
            )
    events = _as_toml({name: name for name in design.cycle})
    settings = "\n".join(f"{key} = {_as_toml(value)}" for key, value in design.settings.items())
    (folder / "study.toml").write_text(
        '[data]\npath = "recordings/s{subject}-r{run}_raw.fif"\n'
        f"events = {events}\n"
        f"[epochs]\nl_freq = 1\nh_freq = 45\ntmax = {design.seconds}\n"
        f'[models.decoder]\nparadigm = "{paradigm}"\n{settings}\n{rest}',
        encoding="utf-8",
    )


def _as_toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r} = {each!r}" for key, each in value.items()) + "}"
    return repr(value)
