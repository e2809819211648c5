"""Epochs in the forms that users pass them, as runs of trials that share their axes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Any, Self, cast

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.mne_epochs import signals_of
from bcimtl.data.trials import Signals, check_epoch_shape
from bcimtl.errors import InputError, listing, within


@dataclass(frozen=True)
class Axes:
    """What a Decoder's settings say of an array of epochs; None where they are silent."""

    sfreq: float | None
    ch_names: Sequence[str] | None
    tmin: float | None

    def describe(self, X: ArrayLike, fitted: Signals | None) -> Signals:
        """The array with its axes. One that is shaped like the `fitted` epochs has theirs."""
        try:
            data = np.asarray(X)
            data = data if data.dtype == np.float32 else data.astype(float, copy=False)
        except (TypeError, ValueError):
            raise InputError(
                "Expected mne.Epochs, a list of them, or an array (n_trials, n_channels, n_times), "
                f"not this {type(X).__name__}."
            ) from None
        check_epoch_shape(data)
        sfreq, names, tmin = self.sfreq, self.ch_names, self.tmin
        if fitted is not None and data.shape[1:] == fitted.data.shape[1:]:
            sfreq = sfreq or fitted.sfreq
        if fitted is not None and data.shape[1] == len(fitted.ch_names) and names is None:
            names = fitted.ch_names
        if sfreq is None:
            raise InputError("For an array, give the Decoder its sampling rate in Hz, sfreq=.")
        if names is None and fitted is not None:
            raise InputError(
                f"The array has {data.shape[1]} channels, but fit had {len(fitted.ch_names)}. Pass "
                "mne.Epochs, or name the array's channels with set_params(ch_names=...)."
            )
        names = [f"ch{i + 1}" for i in range(data.shape[1])] if names is None else names
        tmin = tmin if tmin is not None else fitted.tmin if fitted else 0.0
        return Signals(data, float(sfreq), [str(name) for name in names], float(tmin))


@dataclass(frozen=True)
class Epochs:
    """All the trials of one argument."""

    parts: list[Signals]
    is_list: bool = False

    @classmethod
    def read(cls, X: Any, axes: Axes, fitted: Signals | None = None) -> Self:
        """From MNE epochs, `Signals`, an array, a list of any of them, or None."""
        if X is None or (isinstance(X, list | tuple | np.ndarray) and not len(X)):
            return cls([])
        if not is_list_of_epochs(X):
            return cls([_signals(X, axes, fitted)])
        parts = []
        for number, item in enumerate(X, start=1):
            with within(f"Item {number} of X"):
                parts.append(_signals(item, axes, fitted))
        counts = {len(p.ch_names) for p, item in zip(parts, X, strict=True) if not has_axes(item)}
        if len(counts) > 1:
            raise InputError(
                f"The arrays have {listing(sorted(counts))} channels, and do not tell which are "
                "missing. Pass mne.Epochs, whose channels are matched by name."
            )
        return cls(parts, is_list=True)

    def __len__(self) -> int:
        return sum(len(part.data) for part in self.parts)

    def per_trial(self, values: Any) -> Any:
        """Values that were given one for each item of a list, or as a list of arrays, by trial."""
        if (
            not isinstance(values, list | tuple | range | np.ndarray | pd.Series)
            or getattr(values, "ndim", 1) == 0
        ):
            return values
        if not self.is_list or len(values) != len(self.parts):
            return values
        if all(np.ndim(each) == 1 for each in values):
            for number, (own, part) in enumerate(zip(values, self.parts, strict=True), start=1):
                if np.size(own) != len(part.data):
                    raise InputError(
                        f"Item {number} of X has {len(part.data)} trials, but {np.size(own)} "
                        "labels or ids. If MNE dropped epochs, take the labels from epochs.events."
                    )
            return list(chain.from_iterable(cast(Any, values)))
        if all(np.ndim(each) == 0 for each in values):
            return [v for v, part in zip(values, self.parts, strict=True) for _ in part.data]
        return values

    def select(self, rows: NDArray[np.bool_]) -> Iterator[Signals]:
        """These trials in their order, with neighbours that have the same axes joined."""
        ends = np.cumsum([len(part.data) for part in self.parts], dtype=np.intp)
        chosen = [
            (p, own) for p, own in zip(self.parts, np.split(rows, ends), strict=False) if own.any()
        ]
        for (sfreq, names, tmin, _), run in groupby(chosen, lambda pair: _axes_of(pair[0])):
            data = [part.data if own.all() else part.data[own] for part, own in run]
            yield Signals(data[0] if len(data) == 1 else np.concatenate(data), sfreq, names, tmin)

    def shared_axes(self) -> Signals | None:
        """The axes, if every part has the same."""
        return self.parts[0].axes() if len(set(map(_axes_of, self.parts))) == 1 else None


def _axes_of(signals: Signals) -> tuple[float, tuple[str, ...], float, int]:
    return signals.sfreq, tuple(signals.ch_names), signals.tmin, signals.data.shape[2]


def has_axes(X: Any) -> bool:
    """Whether X is epochs that know their own rate, channels and times."""
    return isinstance(X, Signals | mne.BaseEpochs)


def is_list_of_epochs(X: Any) -> bool:
    """Whether each item of X is a set of trials, and not one trial."""
    return isinstance(X, list | tuple) and bool(X) and (has_axes(X[0]) or np.ndim(X[0]) == 3)


def _signals(X: Any, axes: Axes, fitted: Signals | None) -> Signals:
    if isinstance(X, mne.io.BaseRaw):
        raise InputError("A Decoder takes epochs, not a continuous recording; see mne.Epochs.")
    if isinstance(X, mne.BaseEpochs) and X.preload and not len(X):
        return Signals(
            np.empty((0, len(X.ch_names), len(X.times))), X.info["sfreq"], X.ch_names, X.tmin
        )
    signals = signals_of(X) if isinstance(X, mne.BaseEpochs) else X
    signals = signals if isinstance(signals, Signals) else axes.describe(X, fitted)
    if repeated := {name for name in signals.ch_names if signals.ch_names.count(name) > 1}:
        raise InputError(f"Channel {listing(repeated)} is listed twice.")
    return signals
