"""One subject's epochs, with their labels and where each came from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.channels import find_channels
from bcimtl.data.duplicates import Fingerprint
from bcimtl.data.layout import SignalLayout
from bcimtl.data.names import id_text
from bcimtl.data.positions import Positions
from bcimtl.errors import InputError, listing

DETAILS = {"run": "runs", "session": "sessions", "selection": "selections", "stimulus": "stimuli"}
"""What a file's columns may say of each trial, and the keywords of `trial_table` for them."""
SPELLER_COLUMNS = ("selection", "stimulus")
"""Only together do they mark a speller: either name alone may mean anything."""


@dataclass(frozen=True, eq=False)
class Signals:
    """Finite epochs (n_trials, n_channels, n_times) in any unit, with `sfreq` (Hz), `tmin` (s)."""

    data: NDArray  # (n_trials, n_channels, n_times)
    sfreq: float  # Hz
    ch_names: Sequence[str]
    tmin: float  # seconds from the event to the first sample
    positions: Positions | None = field(default=None, kw_only=True)  # the recording's own montage

    def __post_init__(self) -> None:
        check_epoch_shape(self.data)
        if len(self.ch_names) != self.data.shape[1]:
            raise InputError(
                f"There are {len(self.ch_names)} channel names for {self.data.shape[1]} channels."
            )
        if not 0 < self.sfreq < np.inf:
            raise InputError(f"sfreq must be above 0 Hz, not {self.sfreq}.")
        if not np.isfinite(self.data).all():
            trial, channel, _ = np.argwhere(~np.isfinite(self.data))[0]
            raise InputError(
                f"Trial {trial + 1} has NaN or infinite values in channel "
                f"{self.ch_names[channel]!r}."
            )

    def __repr__(self) -> str:
        n_trials, n_channels, n_times = self.data.shape
        return (
            f"<{type(self).__name__}: {n_trials} trials, {n_channels} channels at "
            f"{self.sfreq:g} Hz, {self.tmin:.4g} to {self.tmin + (n_times - 1) / self.sfreq:.4g} s>"
        )

    def pick(self, ch_names: Sequence[str]) -> Self:
        """These channels, in this order and spelling."""
        if list(ch_names) == list(self.ch_names):
            return self
        picks = find_channels(ch_names, self.ch_names)
        return replace(self, data=self.data[:, picks], ch_names=list(ch_names))

    def sample_at(self, time: float) -> int:
        """The index of the sample nearest to `time`, in seconds from the event."""
        index = round((time - self.tmin) * self.sfreq)
        if not 0 <= index < self.data.shape[2]:
            tmax = self.tmin + (self.data.shape[2] - 1) / self.sfreq
            raise InputError(f"{time:g} s is outside the epochs, {self.tmin:g} to {tmax:g} s.")
        return index

    @property
    def seconds(self) -> float:
        """How long the epochs last, without any part before their event."""
        return self.data.shape[2] / self.sfreq + min(self.tmin, 0)

    def first_seconds(self, seconds: float) -> Self:
        """The epochs cut off after this many of their `seconds`."""
        n_times = round((seconds - min(self.tmin, 0)) * self.sfreq)
        return replace(self, data=self.data[..., : max(n_times, 1)])

    def like(self, first: "Signals") -> Self:
        """The same epochs with the channel order of `first`; other differences are refused."""
        if not np.isclose(self.sfreq, first.sfreq, rtol=1e-6):
            raise InputError(
                f"The sampling rate is {self.sfreq:g} Hz here but {first.sfreq:g} Hz before. "
                "Set sfreq to resample."
            )
        n_times, expected = self.data.shape[2], first.data.shape[2]
        if n_times != expected or abs(self.tmin - first.tmin) * self.sfreq > 0.5:
            raise InputError(
                f"Epochs have {n_times} samples from {self.tmin:g} s here but {expected} from "
                f"{first.tmin:g} s before."
            )
        if len(self.ch_names) != len(first.ch_names):
            raise InputError(
                f"There are {len(self.ch_names)} channels here but {len(first.ch_names)} before "
                f"(compare {listing(sorted({*self.ch_names} ^ {*first.ch_names}))}). "
                "Set channels to those that all recordings have."
            )
        return self.pick(first.ch_names)

    def axes(self) -> "Signals":
        """The rate, channels and times without the trials, to compare later epochs with."""
        empty = self.data[:0].copy()
        return Signals(empty, self.sfreq, self.ch_names, self.tmin, positions=self.positions)


@dataclass(frozen=True, eq=False, repr=False)
class Trials(Signals):
    """A subject's epochs in the order of recording, and a `trial_table` that describes them.

    `data` is (n_trials, n_channels, n_times), `sfreq` is in Hz and `tmin` in seconds.
    """

    table: pd.DataFrame
    notes: tuple[str, ...] = ()  # what was left out or changed on the way, for the report
    reference: str = ""  # as in `SignalLayout`
    fingerprints: Mapping[str, Fingerprint | None] = field(default_factory=dict)  # by recording
    extra: Signals | None = None  # eye and muscle channels that are not among `ch_names`

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.table) != len(self.data):
            raise InputError(f"There are {len(self.table)} labels for {len(self.data)} trials.")
        if not len(self.data):
            raise InputError("There are no trials.")

    def __repr__(self) -> str:
        if self.is_graded:
            low, high = self.table["label"].agg(["min", "max"])
            return f"{super().__repr__()[:-1]}; targets from {low:.4g} to {high:.4g}>"
        counts = self.table["label"].value_counts().sort_index()
        classes = ", ".join(f"{label!r} × {count}" for label, count in counts.items())
        return f"{super().__repr__()[:-1]}; {classes}>"

    @property
    def is_graded(self) -> bool:
        """Whether the table's `label` holds numbers, with NaN where there is none, and not text."""
        return pd.api.types.is_float_dtype(self.table["label"])

    @property
    def layout(self) -> SignalLayout:
        """The channels, rate and reference."""
        return SignalLayout(tuple(self.ch_names), self.sfreq, self.reference)

    def to_mne(self) -> mne.EpochsArray:
        """A copy as MNE epochs, with `table` as metadata. Events count its sorted labels."""
        names, codes = np.unique(self.table["label"].to_numpy(str), return_inverse=True)
        onsets = np.arange(len(codes)) * self.data.shape[2]
        return mne.EpochsArray(
            self.data.astype(float),
            mne.create_info(list(self.ch_names), self.sfreq, "eeg"),
            np.column_stack([onsets, np.zeros_like(codes), codes + 1]),
            self.tmin,
            {str(name): code for code, name in enumerate(names, 1)},
            metadata=self.table.copy(),
            verbose=False,
        )


def trial_table(
    n_trials: int,
    labels: ArrayLike,
    *,
    runs: ArrayLike = "1",
    sessions: ArrayLike = "1",
    recordings: ArrayLike = "1",
    timelines: ArrayLike | None = None,
    start: ArrayLike = np.nan,
    stop: ArrayLike = np.nan,
    selections: ArrayLike | None = None,
    stimuli: ArrayLike | None = None,
) -> pd.DataFrame:
    """One row a trial: `label`, `session`, `run` and `recording` as text, `start` and `stop`.

    Runs nest in sessions. A recording is one continuous signal; `start` and `stop` (seconds, NaN
    if unknown) bound the part of it that an epoch was computed from, the filters' reach included.
    Times can be compared within a `timeline`, by default the recording. A speller's trials also
    have a `selection`, which nests in its run, and the `stimulus` that was shown.
    """
    named = {"label": labels, "session": sessions, "run": runs, "recording": recordings}
    named["timeline"] = recordings if timelines is None else timelines
    if selections is not None:
        named["selection"] = selections
    if stimuli is not None:
        named["stimulus"] = stimuli
    columns = {name: text_per_trial(values, name, n_trials) for name, values in named.items()}
    return pd.DataFrame({**columns, "start": start, "stop": stop})


def text_per_trial(values: ArrayLike, name: str, n_trials: int) -> NDArray[np.str_]:
    """Ids as text (n_trials,), from one for all trials or one for each."""
    # An array keeps its type, which tells how many digits it holds; a list may mix types.
    ids = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    ids = ids.astype("datetime64[us]").astype(object) if ids.dtype.kind == "M" else ids
    if ids.ndim and ids.shape != (n_trials,):
        raise InputError(f"There are {n_trials} trials, but the {name}s have shape {ids.shape}.")
    ids = np.broadcast_to(ids, n_trials)
    if (missing := pd.isna(ids)).any():
        raise InputError(f"Trial {listing(np.flatnonzero(missing) + 1)} has no {name}.")
    return np.array([id_text(each) for each in ids], dtype=str)


def epoch_array(X: ArrayLike) -> NDArray:
    """A user's epochs as an array of floats. Single precision stays, to save memory."""
    try:
        data = np.asarray(X)
        data = data if data.dtype == np.float32 else data.astype(float, copy=False)
    except (TypeError, ValueError):
        raise InputError(
            "Expected mne.Epochs, a list of them, or an array (n_trials, n_channels, n_times), "
            f"not this {type(X).__name__}."
        ) from None
    check_epoch_shape(data)
    return data


def channel_names(given: Iterable[object] | None, n_channels: int) -> list[str]:
    """The given names as text, or `ch1`, `ch2` and so on for an array that has none."""
    return [f"ch{i + 1}" for i in range(n_channels)] if given is None else list(map(str, given))


def check_epoch_shape(data: NDArray) -> None:
    """Refuse an array that cannot be epochs."""
    if data.ndim != 3 or 0 in data.shape[1:]:
        raise InputError(
            f"Epochs must have shape (n_trials, n_channels, n_times), not {data.shape}."
        )


def join_trials(parts: Sequence[Trials]) -> Trials:
    """The recordings of one subject, in the given order, as one set of trials."""
    first, arrays = parts[0], []
    for part in parts:
        try:
            arrays.append(part.like(first).data)
        except InputError as error:
            raise InputError(f"Recording {part.table['recording'].iloc[0]}: {error}") from None
    if len({tuple(part.table) for part in parts}) > 1:
        raise InputError("Only some recordings give each trial's selection and stimulus.")
    return replace(
        first,
        extra=_joined_extras([part.extra for part in parts if part.extra], len(parts)),
        data=np.concatenate(arrays),
        table=pd.concat([part.table for part in parts], ignore_index=True),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        fingerprints={name: each for part in parts for name, each in part.fingerprints.items()},
    )


def _joined_extras(extras: list[Signals], n_parts: int) -> Signals | None:
    """The channels that every recording has."""
    if len(extras) < n_parts:
        return None
    names = [name for name in extras[0].ch_names if all(name in each.ch_names for each in extras)]
    data = np.concatenate([e.data[:, list(map(list(e.ch_names).index, names))] for e in extras])
    return replace(extras[0], data=data, ch_names=names) if names else None
