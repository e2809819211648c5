"""A cohort's effects as arrays, as a tidy table, and in MNE's containers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import mne
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import ndimage

from bcimtl.data.positions import montage_at
from bcimtl.effects.terms import COMMON
from bcimtl.errors import InputError, listing


class EffectMap(NamedTuple):
    """One term's map for one class. Arrays are (n_channels, n_frequencies, n_times).

    They are NaN at a channel that too few subjects have.
    """

    term: str
    label: Any  # the class, or the name of the contrast
    meaning: str  # such as "per unit of age", or "patient - control"
    value: NDArray
    low: NDArray
    high: NDArray
    clear: NDArray[np.bool_]
    n_subjects: NDArray  # (n_channels,)
    p_value: float  # of the hypothesis that the term is zero everywhere, for every class

    @property
    def channels(self) -> NDArray[np.intp]:
        """The channels that have values."""
        return np.flatnonzero(np.isfinite(self.value[:, 0, 0]))


@dataclass(frozen=True, repr=False)
class Effects:
    """Every term's map for every class, from `Decoder.effect_maps`.

    Attributes
    ----------
    maps : list of EffectMap
    ch_names, directions : the channels, and unit vectors to them that are NaN where unknown.
    frequencies, times : in Hz and seconds; one NaN if the maps have no such axis.
    unit : "µV", "dB", or "input unit" for waveforms that are not in volts.
    interval : the share that the intervals cover.
    notes : sentences on what was left out or changed.
    """

    maps: list[EffectMap]
    ch_names: list[str]
    directions: NDArray
    frequencies: NDArray
    times: NDArray
    unit: str
    interval: float
    notes: list[str]

    def __repr__(self) -> str:
        p_values = {each.term: each.p_value for each in self.maps}
        terms = ", ".join(f"{term} (p = {p:.3g})" for term, p in p_values.items())
        return "\n".join([f"<Effects in {self.unit}: {terms}>", *self.notes])

    def get(self, term: str = COMMON, label: Any = None) -> EffectMap:
        """The map of a term for a class, which may be left out if there is one contrast.

        A covariate with three or more labels has a map for each, which its `meaning` selects.
        """
        own = [each for each in self.maps if term in (each.term, each.meaning)]
        if not own:
            terms = dict.fromkeys(each.term for each in self.maps)
            raise InputError(f"There is no term {term!r}. Choose from {listing(terms)}.")
        if len(meanings := dict.fromkeys(each.meaning for each in own)) > 1:
            raise InputError(f"{term!r} has several maps. Choose from {listing(meanings)}.")
        chosen = [each for each in own if label is None or each.label == label]
        if len(chosen) != 1:
            raise InputError(f"Choose a class from {listing(each.label for each in own)}.")
        return chosen[0]

    def to_frame(self) -> pd.DataFrame:
        """The table of `Decoder.effects`."""
        value, low, high, clear = (
            np.array([getattr(each, name) for each in self.maps])
            for name in ("value", "low", "high", "clear")
        )
        cells = np.nonzero(np.isfinite(value))
        index, channel, frequency, time = cells

        def spread(values: list[Any], rows: NDArray) -> Any:
            return pd.Series(values).array.take(rows)

        return pd.DataFrame(
            {
                "term": spread([each.term for each in self.maps], index),
                "class": spread([each.label for each in self.maps], index),
                "channel": spread(self.ch_names, channel),
                "frequency": self.frequencies[frequency],
                "time": self.times[time],
                "value": value[cells],
                "low": low[cells],
                "high": high[cells],
                "clear": clear[cells],
                "unit": spread([self.unit], 0 * index),
                "meaning": spread([each.meaning for each in self.maps], index),
                "n_subjects": np.array([each.n_subjects for each in self.maps])[index, channel],
            }
        )

    def findings(self) -> pd.DataFrame:
        """A row for each stretch of frequencies and times in which a map is clear with one sign.

        It has the `channels`, ranges and number of the clear cells, the place, value and interval
        of the largest, and the term's `p_value`.
        """
        rows = []
        for each in self.maps:
            found = []
            for sign in 1, -1:
                cells = each.clear & (sign * each.value > 0)
                regions, count = ndimage.label(cells.any(axis=0), np.ones((3, 3)))
                found += [cells & (regions == number + 1) for number in range(count)]
            rows += [self._finding(each, own) for own in sorted(found, key=np.sum, reverse=True)]
        return pd.DataFrame(rows, columns=_FINDING)

    def to_evoked(self, term: str = COMMON, label: Any = None) -> tuple[mne.EvokedArray, NDArray]:
        """A map of waveforms as MNE's `Evoked`, and `clear` in its shape, for a plot's `mask`.

        MNE holds volts and draws µV, so its plots show the table's numbers.
        """
        if self.unit == "dB":
            raise InputError("These effects are powers. Use to_tfr() in place of to_evoked().")
        found = self.get(term, label)
        evoked = mne.EvokedArray(
            1e-6 * found.value[found.channels, 0],
            self._info(found),
            self.times[0],
            comment=f"{found.term}: {found.label}",
            nave=int(found.n_subjects.max()),
            verbose=False,
        )
        # MNE rounds the first time to a whole sample, which that of a decimated map need not be.
        evoked.shift_time(self.times[0], relative=False)
        return evoked, found.clear[found.channels, 0]

    def to_tfr(
        self, term: str = COMMON, label: Any = None
    ) -> tuple["mne.time_frequency.AverageTFRArray", NDArray]:
        """A map of powers as MNE's `AverageTFR` in dB, and `clear` in its shape.

        A spectrum has no times, and is placed at time 0.
        """
        if self.unit != "dB":
            raise InputError("These effects are waveforms. Use to_evoked() in place of to_tfr().")
        found = self.get(term, label)
        tfr = mne.time_frequency.AverageTFRArray(
            self._info(found),
            found.value[found.channels],
            np.nan_to_num(self.times),
            self.frequencies,
            nave=int(found.n_subjects.max()),
            comment=f"{found.term}: {found.label}",
            method="stft",
        )
        return tfr, found.clear[found.channels]

    def _info(self, found: EffectMap) -> mne.Info:
        names, times = [self.ch_names[index] for index in found.channels], self.times
        sfreq = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 1.0
        info = mne.create_info(names, round(sfreq, 5), "eeg")
        if montage := montage_at(names, self.directions[found.channels]):
            info.set_montage(montage, on_missing="ignore", verbose="error")
        return info

    def _finding(self, found: EffectMap, cells: NDArray[np.bool_]) -> tuple[Any, ...]:
        channels, frequencies, times = np.nonzero(cells)
        largest = np.abs(found.value[cells]).argmax()
        peak = channels[largest], frequencies[largest], times[largest]
        return (
            *found[:3],
            [self.ch_names[index] for index in np.unique(channels)],
            *self.frequencies[[frequencies.min(), frequencies.max()]],
            *self.times[[times.min(), times.max()]],
            len(channels),
            self.ch_names[peak[0]],
            self.frequencies[peak[1]],
            self.times[peak[2]],
            *(each[peak] for each in (found.value, found.low, found.high)),
            found.p_value,
        )


_FINDING = (
    *("term", "class", "meaning", "channels", "fmin", "fmax", "tmin", "tmax", "n_cells"),
    *("channel", "frequency", "time", "value", "low", "high", "p_value"),
)
