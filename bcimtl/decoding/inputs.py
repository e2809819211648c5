"""Epochs in the forms that users pass them, as runs of trials that share their axes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, groupby
from typing import Any, Self, TypeVar, cast

import mne
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bcimtl.data.io.mne_epochs import Meaning, check_meanings, meanings_of, signals_of
from bcimtl.data.trials import Signals, channel_names, epoch_array
from bcimtl.errors import InputError, listing, within

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Axes:
    """What a Decoder's settings say of an array of epochs; None where they are silent."""

    sfreq: float | None
    ch_names: Sequence[str] | None
    tmin: float | None

    def describe(self, X: ArrayLike, fitted: Signals | None) -> Signals:
        """The array with its axes. One that is shaped like the `fitted` epochs has theirs."""
        data = epoch_array(X)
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
        tmin = tmin if tmin is not None else fitted.tmin if fitted else 0.0
        positions = fitted.positions if fitted and names is fitted.ch_names else None
        names = channel_names(names, data.shape[1])
        return Signals(data, float(sfreq), names, float(tmin), positions=positions)


class LazySequence(Sequence[_Item]):
    """Items that are made when they are asked for, and kept only if `keep` is set."""

    def __init__(self, make: Callable[[int], _Item], length: int, keep: bool = False) -> None:
        self._make, self._length = cache(make) if keep else make, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        return self._make(range(self._length)[index])


@dataclass(frozen=True)
class EpochSets:
    """All the trials of one argument. Those of a lazy sequence are read only when needed."""

    parts: Sequence[Signals]
    axes: list[Signals]  # each part's, without its trials
    sizes: list[int]  # each part's number of trials
    originals: list[mne.BaseEpochs | None]  # each part as MNE epochs, if a list held it so
    is_list: bool = False
    varying: Sequence[NDArray[np.bool_]] = ()  # each part's `varying_channels`, as `read` found

    @classmethod
    def read(cls, X: Any, axes: Axes, fitted: Signals | None = None) -> Self:
        """From MNE epochs, `Signals`, an array, a sequence of any of them, or None."""
        if X is None or (isinstance(X, Sequence | np.ndarray) and not len(X)):
            return cls([], [], [], [])
        is_list = is_list_of_epochs(X)
        items = X if is_list else [X]
        in_memory = isinstance(items, list | tuple)

        def part(index: int) -> Signals:
            with within(f"Item {index + 1} of X" if is_list else None):
                return _signals(items[index], axes, fitted)

        parts = LazySequence(part, len(items), keep=in_memory)
        own, varying = zip(*((each.axes(), varying_channels(each)) for each in parts), strict=True)
        held = items if in_memory else [own[0]] * len(items)
        counts = {len(a.ch_names) for a, item in zip(own, held, strict=True) if not has_axes(item)}
        if len(counts) > 1:
            raise InputError(
                f"The arrays have {listing(sorted(counts))} channels, and do not tell which are "
                "missing. Pass mne.Epochs, whose channels are matched by name."
            )
        originals = [item if isinstance(item, mne.BaseEpochs) else None for item in held]
        kept, sizes = list(parts) if in_memory else parts, list(map(len, varying))
        return cls(kept, list(own), sizes, originals, is_list, varying)

    def __len__(self) -> int:
        return sum(self.sizes)

    def check_cohort(self, has_ids: bool) -> None:
        """Refuse to fit on no trials, or on several sets without ids of subjects or sessions."""
        if not len(self):
            raise InputError("There are no trials.")
        # scikit-learn's splitters turn one person's epochs into a list of single trials.
        if 1 < len(self.sizes) < len(self) and not has_ids:
            raise InputError(
                f"X is a list of {len(self.sizes)} sets of epochs. Say whose they are with "
                "subjects=, one id for each set; repeat an id for the runs of one person."
            )

    def per_trial(self, values: Any) -> Any:
        """Spread values that came one for each item of a list, or as a list of arrays, by trial."""
        if (
            not isinstance(values, list | tuple | range | np.ndarray | pd.Series)
            or getattr(values, "ndim", 1) == 0
        ):
            return values
        if self.is_list and len(values) == len(self.sizes):
            if all(np.ndim(each) == 1 for each in values):
                for index, (own, size) in enumerate(zip(values, self.sizes, strict=True)):
                    if np.size(own) != size:
                        raise InputError(
                            f"Item {index + 1} of X has {size} trials, but {np.size(own)} labels "
                            f"or ids.{_dropped(self.originals[index : index + 1])}"
                        )
                return list(chain.from_iterable(cast(Any, values)))
            if all(np.ndim(each) == 0 for each in values):
                return [v for v, size in zip(values, self.sizes, strict=True) for _ in range(size)]
        if len(values) != len(self) and (hint := _dropped(self.originals)):
            raise InputError(f"X has {len(self)} trials, but {len(values)} labels or ids.{hint}")
        return values

    def event_meanings(self, labels: Any, known: Sequence[Meaning] = ()) -> list[Meaning]:
        """What the MNE epochs' events were labelled as; an error if that contradicts `known`."""
        found = list(known)
        if labels is not None and any(each is not None for each in self.originals):
            by_part = np.split(np.array(labels, dtype=object).ravel(), np.cumsum(self.sizes))
            for epochs, own in zip(self.originals, by_part, strict=False):
                found += [] if epochs is None else meanings_of(epochs, own.tolist())
        return check_meanings(found)

    def select(self, rows: NDArray[np.intp]) -> Iterator[Signals]:
        """The trials of these rising rows, with neighbours that have the same axes joined."""
        starts = np.cumsum([0, *self.sizes])
        items, firsts = np.unique(starts.searchsorted(rows, "right") - 1, return_index=True)
        chosen = zip(items, np.split(rows, firsts[1:]), strict=False)
        for _, group in groupby(chosen, lambda each: _axes_of(self.axes[each[0]])):
            run = list(group)
            data = [
                self.parts[i].data[slice(None) if len(own) == self.sizes[i] else own - starts[i]]
                for i, own in run
            ]
            joined = data[0] if len(data) == 1 else np.concatenate(data)
            yield replace(self.axes[run[0][0]], data=joined)

    def take(self, rows: NDArray[np.intp]) -> Self:
        """The trials of these rising rows, which are still read only when needed."""
        if len(rows) == len(self):
            return self
        items = np.cumsum(self.sizes).searchsorted(rows, "right")
        kept, sizes = np.unique(items, return_counts=True)
        parts = LazySequence(lambda i: next(self.select(rows[items == kept[i]])), len(kept))
        return type(self)(parts, [self.axes[i] for i in kept], sizes.tolist(), [None] * len(kept))

    def shared_axes(self) -> Signals | None:
        """The axes, if every part has the same."""
        return self.axes[0] if len(set(map(_axes_of, self.axes))) == 1 else None


def varying_channels(signals: Signals) -> NDArray[np.bool_]:
    """Which channels are not constant in each trial, (n_trials, n_channels)."""
    data = signals.data
    varies = data[..., 0] != data[..., -1]  # This settles nearly all, without reading the rest.
    varies[~varies] = np.ptp(data[~varies], axis=1) > 0
    return varies


def _dropped(originals: Sequence[mne.BaseEpochs | None]) -> str:
    """A sentence on the epochs that MNE rejected, which their events no longer list."""
    logs = (log for epochs in originals if epochs is not None for log in epochs.drop_log)
    reasons = [log[0] for log in logs if log and log[0] != "IGNORED"]
    if not reasons:
        return ""
    return (
        f" MNE dropped {len(reasons)} epochs, for {listing(dict.fromkeys(reasons))}. Call "
        "epochs.drop_bad(), and then take the labels from epochs.events."
    )


def _axes_of(signals: Signals) -> tuple[float, tuple[str, ...], float, int]:
    return signals.sfreq, tuple(signals.ch_names), signals.tmin, signals.data.shape[2]


def has_axes(X: Any) -> bool:
    """Whether X is epochs that know their own rate, channels and times."""
    return isinstance(X, Signals | mne.BaseEpochs)


def is_list_of_epochs(X: Any) -> bool:
    """Whether each item of X is a set of trials, and not one trial."""
    if not isinstance(X, Sequence) or isinstance(X, str) or not len(X):
        return False
    return has_axes(first := X[0]) or np.ndim(first) == 3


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
