"""Bringing anyone's epochs to the cohort's channels, times and band, each trial alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct, idct

from bcimtl.data.trials import Signals
from bcimtl.errors import InputError, listing
from bcimtl.features.alignment.matching import Cap, ChannelMatch
from bcimtl.linalg import lower_median, mean_diagonal, median, of_eigenvalues, times
from bcimtl.signal.cosine import cosine_frequencies, fade
from bcimtl.signal.trends import without_trend
from bcimtl.storage import stored

_FEWEST_SAMPLES = 4
_MOST_TREND = 3
_SLACK = 1.5  # samples by which epochs may fall short at either end
_BATCH = 250_000  # samples, which fit a processor's cache
_LARGEST_OPERATOR = 200_000  # entries; beyond these, transforms beat a matrix product


class Aligned(NamedTuple):
    """Trials of unit amplitude on the cohort's axes."""

    data: NDArray  # (n_trials, n_channels, n_times)
    amplitudes: NDArray  # (n_trials,) the RMS of the median channel, in the recording's unit
    live: NDArray[np.bool_]  # (n_trials, n_channels) which channels carried a signal
    rereferenced: NDArray[np.bool_]  # (n_trials,) whether the channels' common signal is lost

    def take(self, rows: NDArray) -> "Aligned":
        """These trials."""
        return Aligned(*(each[rows] for each in self))

    @property
    def usual_amplitude(self) -> float:
        """The median trial's amplitude, in the recording's unit."""
        usable = self.live.any(axis=1)
        return lower_median(self.amplitudes[usable | ~usable.any()])


@stored("features/alignment")
@dataclass(frozen=True)
class Alignment:
    """The cohort's axes, and how its channels covary, from which missing ones are filled in."""

    takes_any_length: ClassVar[bool] = False

    cap: Cap
    start: float  # seconds from the event to the start of the first sample's interval
    duration: float
    margin: float  # half a sample of the cohort's, in seconds
    n_times: int
    band: tuple[float, float]  # Hz
    needed: float  # Hz, the highest frequency that a recording must hold
    covariance: NDArray | None = None  # (n_channels, n_channels)
    roll_off: float = 1.2  # the ratio of frequencies over which the response falls to nothing
    flat: float = 1e-4  # A channel below this share of the trial's amplitude is dead.
    wild: float = 100  # No brain makes one channel this many times larger than the others.
    other_unit: float = 30  # A trial this much larger or smaller than usual is in another unit.
    trend_degree: int = 0  # of the polynomial drift that is removed before filtering

    @classmethod
    def plan(
        cls,
        cap: Cap,
        parts: Sequence[Signals],
        sizes: Sequence[int],
        band: tuple[float, float],
        needed: float,
        decimate: bool,
    ) -> Self:
        """Choose the times that all parts cover.

        The parts need hold only their axes, since `sizes` counts their trials.
        """
        parts, sizes = (
            [part for part, n in zip(parts, sizes, strict=True) if n],
            [*filter(None, sizes)],
        )
        start = max(part.tmin - 0.5 / part.sfreq for part in parts)
        stop = min(part.tmin + (part.data.shape[2] - 0.5) / part.sfreq for part in parts)
        sfreq = min(part.sfreq for part in parts)
        if stop <= start:
            raise InputError("The epochs have no time in common; compare their tmin and tmax.")
        rate = min(sfreq, 2 * cls.roll_off * band[1]) if decimate else sfreq
        n_times = round((stop - start) * rate)
        if n_times < _FEWEST_SAMPLES:
            raise InputError(
                f"The epochs share {stop - start:.3g} s, which is too short for frequencies up to "
                f"{min(band[1], sfreq / 2):g} Hz."
            )
        # A polynomial of degree d has about d / 2 cycles, which must lie well below the band.
        degree = int(min(_MOST_TREND, band[0] * (stop - start) / 2))
        return cls(
            cap, start, stop - start, 0.5 / sfreq, n_times, band, needed, trend_degree=degree
        )

    @property
    def ch_names(self) -> list[str]:
        """The aligned trials' channels."""
        return self.cap.names

    def for_epochs(self, part: Signals) -> Self:
        """The alignment under which these epochs are decoded; most paradigms have one length."""
        return self

    def for_person(self, part: Signals) -> Self:
        """The alignment for someone whose session begins with these epochs."""
        return self

    def restricted(self, picks: NDArray[np.intp]) -> Self:
        """The same for only these channels."""
        assert self.covariance is not None
        names, covariance = [self.ch_names[i] for i in picks], self.covariance[np.ix_(picks, picks)]
        cap = replace(self.cap, names=names, directions=self.cap.directions[picks])
        return replace(self, cap=cap, covariance=covariance / np.trace(covariance))

    @property
    def sfreq(self) -> float:
        """The aligned trials' rate, in Hz."""
        return self.n_times / self.duration

    @property
    def span(self) -> tuple[float, float]:
        """The times that epochs must cover, in seconds from the event."""
        return self.start + self.margin, self.start + self.duration - self.margin

    def signals(self, aligned: Aligned, unit: float | None) -> Signals:
        """The trials with their axes: at their own amplitudes in this unit, or else all at 1."""
        data = aligned.data
        if unit is not None:
            gains = aligned.amplitudes / unit
            gains = np.where(np.abs(np.log(gains)) < np.log(self.other_unit), gains, 1)
            data = data * gains[:, None, None]
        return Signals(data, self.sfreq, self.ch_names, self.start + 0.5 / self.sfreq)

    def align(self, parts: Iterable[Signals]) -> Aligned:
        """Pick, crop, filter and scale; missing, flat and wild channels are left at zero."""
        data = []
        for part in parts:
            match = self._match(part)
            samples = self._crop(part)
            step = max(1, _BATCH // part.data[0].size)
            for first in range(0, len(part.data), step):
                x = self.cap.read(part, match, part.data[first : first + step, :, samples])
                # Without its first value, a constant is exactly zero and not rounding noise.
                data.append(self._filter(x - x[..., :1], part.sfreq))
        joined = np.concatenate(data)
        levels = _rms(joined)
        ranked = np.sort(levels, axis=1)
        middles = levels.shape[1] - (np.count_nonzero(levels, axis=1) + 1) // 2
        amplitudes = ranked[np.arange(len(ranked)), middles.clip(max=levels.shape[1] - 1)]
        live = (levels > self.flat * amplitudes[:, None]) & (
            levels < self.wild * amplitudes[:, None]
        )
        # Channels that all carry the same signal are bridged, or have lost their reference.
        steps = _rms(np.ptp(joined, axis=1))
        live[(steps < self.flat * amplitudes) & (len(self.ch_names) > 1)] = False
        joined[~live] = 0
        amplitudes[amplitudes == 0] = 1
        joined /= amplitudes[:, None, None]
        sums = _rms(np.ones(joined.shape[1]) @ joined)
        return Aligned(joined, amplitudes, live, sums < 10 * self.flat * live.sum(axis=1))

    def with_covariance(self, sessions: Sequence[Aligned]) -> Self:
        """Learn how the channels covary, from the trials that have each pair."""
        products = counts = np.zeros((len(self.ch_names),) * 2)
        for data, _, live, _ in sessions:
            own = data @ data.mT
            powers = (mean_diagonal(own) / data.shape[2]).clip(min=1)
            weights = np.minimum(1, 3 * median(powers) / powers) ** 2 / median(powers)
            products = products + np.tensordot(weights, own, 1)
            counts = counts + live.T.astype(float) @ live
        if not products.any():
            raise InputError(
                f"The epochs hold no signal from {self.band[0]:g} to {self.band[1]:g} Hz."
            )
        covariance = of_eigenvalues(products / counts.clip(min=1), np.abs)
        return replace(self, covariance=covariance / np.trace(covariance))

    def complete(self, aligned: Aligned, covariance: NDArray | None = None) -> Aligned:
        """Fill in missing channels, and what another reference took, by their expectation.

        If S maps the channels to what was observed, that is C Sᵀ (S C Sᵀ)⁺ S x for the covariance
        C, by default the cohort's.
        """
        covariance = self.covariance if covariance is None else covariance
        assert covariance is not None

        def filled(state: NDArray[np.bool_], data: NDArray) -> NDArray:
            seen = np.eye(len(self.ch_names))[:, state[:-1]]
            if not seen.size:
                return data
            if state[-1]:
                seen = seen - seen.mean(axis=1, keepdims=True)
            cross = covariance @ seen
            return cross @ np.linalg.pinv(seen.T @ cross, rtol=1e-9, hermitian=True) @ seen.T @ data

        states = np.column_stack([aligned.live, aligned.rereferenced])
        if len(states) and (states == states[0]).all():  # as usual; then nothing is copied
            return aligned._replace(data=filled(states[0], aligned.data))
        data = np.empty_like(aligned.data)
        for state in np.unique(states, axis=0):
            rows = (states == state).all(axis=1)
            data[rows] = filled(state, aligned.data[rows])
        return aligned._replace(data=data)

    def _match(self, part: Signals) -> ChannelMatch:
        if not (match := self.cap.match(part)).pairs:
            raise InputError(
                "The epochs have none of the model's channels, by name or by position. It uses "
                f"{listing(self.ch_names)}; their good channels are {listing(part.ch_names)}. "
                "Rename the channels, or set a montage."
            )
        return match

    def _crop(self, part: Signals) -> slice:
        if part.sfreq <= 2 * self.needed:
            raise InputError(
                f"The sampling rate is {part.sfreq:g} Hz, but {self.needed:g} Hz needs a rate "
                f"above {2 * self.needed:g} Hz."
            )
        first = (self.start - part.tmin) * part.sfreq + 0.5
        length, n_times = self.duration * part.sfreq, part.data.shape[2]
        slack = _SLACK * max(1, 2 * self.margin * part.sfreq)
        if first < -slack or first + length > n_times + slack:
            raise InputError(
                f"The epochs span {part.tmin:.4g} to {part.tmin + (n_times - 1) / part.sfreq:.4g} "
                "s, but the model needs the time span from {:.4g} to {:.4g} s.".format(*self.span)
            )
        return slice(max(0, round(first)), round(first) + round(length))

    def _filter(self, x: NDArray, sfreq: float) -> NDArray:
        settings = sfreq, self.n_times, self.band[0], self.band[1], self.roll_off, self.trend_degree
        n_rows, n_samples = x.shape[0] * x.shape[1], x.shape[2]
        # The filter is linear, so it is a matrix. Few rows would not repay finding that.
        if 2 * n_rows >= n_samples and n_samples * self.n_times <= _LARGEST_OPERATOR:
            return times(x, _filter_matrix(n_samples, *settings))
        return _band_passed(x, *settings)


def _band_passed(
    x: NDArray, sfreq: float, n_times: int, low: float, high: float, roll_off: float, degree: int
) -> NDArray:
    """Band-pass and resample in the cosine transform."""
    if degree:
        # The transform mirrors a drift into a zigzag, whose corners reach into any band.
        x = without_trend(x, degree)
    kept = dct(x, norm="forward")[..., :n_times]
    frequencies = cosine_frequencies(x.shape[-1], sfreq)[:n_times]
    response = fade(frequencies, high, high * roll_off)
    response *= fade(frequencies, low, low / roll_off) if low else frequencies > 0
    return idct(kept * response, n=n_times, norm="forward")


@lru_cache(maxsize=4)
def _filter_matrix(n_samples: int, *settings: Any) -> NDArray:
    return _band_passed(np.eye(n_samples), *settings)


def _rms(x: NDArray) -> NDArray:
    return np.sqrt(np.vecdot(x, x) / x.shape[-1])
