"""Reducing a cohort's epochs to `SubjectMaps`, one subject at a time.

The epochs are measured as they were recorded. A Decoder's filters, scaling and recentring would
change the values that a paper quotes, and a channel that it fills in is no observation.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.data.positions import directions
from bcimtl.data.trials import Signals
from bcimtl.effects.maps import SubjectMaps
from bcimtl.effects.measures import Measure, Power, Waveform
from bcimtl.effects.parts import Parts, class_parts
from bcimtl.effects.terms import Trait
from bcimtl.errors import listing
from bcimtl.features.alignment import Alignment
from bcimtl.features.alignment.matching import Cap

_BATCH = 500_000  # samples, which stay in the processor's cache
_SAME_SITE = 0.1  # head radii, or about 1 cm
_OTHER_UNIT = 100  # Amplitudes that differ by more than this factor are in different units.
_EEG_IN_VOLTS = (1e-8, 2e-3)  # An amplitude in this range is taken to be in volts.
_DRIFT = 10  # Offsets with this many times the variance within a trial mark unfiltered epochs.


class _Trials(NamedTuple):
    """Measured trials on the cohort's channels. Absent channels have an amplitude of 0."""

    maps: NDArray  # (n_trials, n_channels, n_frequencies, n_times) of the signal over `scales`
    offsets: NDArray  # (n_trials, n_channels) the mean over time, which `maps` lack
    amplitudes: NDArray  # (n_trials, n_channels) the standard deviation over time
    scales: NDArray  # (n_trials,)
    sfreqs: NDArray  # (n_trials,)


class _Summary(NamedTuple):
    """One subject's part of `SubjectMaps`, in units of their usual `amplitude`."""

    means: NDArray  # (n_classes, n_channels, n_frequencies, n_times)
    offsets: NDArray  # (n_classes, n_channels)
    counts: NDArray  # (n_classes, n_channels)
    variances: NDArray  # (n_channels, n_frequencies)
    offset_variances: NDArray  # (n_channels,)
    amplitude: float
    sfreq: float


def widened_cap(cap: Cap, parts: Iterable[Signals]) -> Cap:
    """The cap, and after its channels those that only some of the `parts` have."""
    for part in {tuple(part.ch_names): part for part in parts}.values():
        taken = {*_recorded(cap, part).values(), *cap.names}
        new = [index for index, name in enumerate(part.ch_names) if name not in taken]
        places = np.vstack([cap.directions, directions(part.ch_names, part.positions)[new]])
        cap = Cap([*cap.names, *(part.ch_names[index] for index in new)], places)
    return cap


def gather_maps(
    cohort: Iterable[tuple[Iterable[Signals], NDArray]],
    subjects: NDArray,
    classes: NDArray,
    cap: Cap,
    measure: Measure,
    traits: Sequence[Trait] = (),
) -> SubjectMaps:
    """`cohort` yields each subject's epochs, and each trial's index into `classes` or else -1."""
    summaries, by_class = [], []
    for parts, codes in cohort:
        batches = [batch for part in parts for batch in _measured(part, cap, measure)]
        trials = _Trials(*map(np.concatenate, zip(*batches, strict=True)))
        summary, own = _summarise(trials, codes, len(classes), measure)
        summaries.append(summary)
        by_class.append(own)
    means, offsets, counts, variances, offset_variances, amplitudes, sfreqs = map(
        np.array, zip(*summaries, strict=True)
    )
    gains, unit, notes = _common_unit(amplitudes, subjects)
    if isinstance(measure, Waveform):
        before = np.array(measure.times) < 0
        if np.median(offset_variances[counts.any(axis=1)]) < _DRIFT:
            means += offsets[..., None, None]
            variances = variances + offset_variances[..., None]
        else:
            means -= means[..., before].mean(axis=-1, keepdims=True) if before.any() else 0
            notes.append(
                "The epochs have large offsets, so the mean of each "
                f"{'before time 0' if before.any() else 'over all its times'} was subtracted."
            )
        means *= gains[:, None, None, None, None]
        variances = variances * gains[:, None, None] ** 2
    else:
        means += 20 * np.log10(gains)[:, None, None, None, None]
        unit = "dB"
    means[counts == 0], variances[~counts.any(axis=1)] = np.nan, np.nan
    return SubjectMaps(
        subjects=subjects,
        classes=classes,
        ch_names=cap.names,
        directions=cap.directions,
        frequencies=np.array(measure.frequencies),
        times=np.round(measure.times, 9) + 0,
        unit=unit,
        means=means,
        counts=counts,
        variances=variances,
        sfreqs=sfreqs,
        parts=Parts.of(by_class, gains, measure),
        traits=list(traits),
        notes=notes,
    )


def _recorded(cap: Cap, part: Signals) -> dict[str, str]:
    """The part's channel for each of the cap's that it has under that name or at that site."""
    match = cap.match(part)
    if not match.by_position:
        return match.by_name
    own = dict(zip(part.ch_names, directions(part.ch_names, part.positions), strict=True))
    sites = dict(zip(cap.names, cap.directions, strict=True))
    return match.by_name | {
        name: other
        for name, other in match.by_position.items()
        if np.linalg.norm(sites[name] - own[other]) < _SAME_SITE
    }


def _measured(part: Signals, cap: Cap, measure: Measure) -> Iterable[_Trials]:
    """The part's trials, in batches."""
    pairs, own = _recorded(cap, part), list(part.ch_names)
    picks = [own.index(pairs[name]) if name in pairs else 0 for name in cap.names]
    is_recorded = np.array([name in pairs for name in cap.names])
    n_channels, n_samples = part.data.shape[1:]
    step = max(1, _BATCH // (n_channels * n_samples))
    for first in range(0, len(part.data), step):
        data = part.data[first : first + step]
        # Subtracting the first sample makes a constant exactly zero, and keeps a large offset from
        # using up the digits of single precision. The scale keeps squares within its range.
        x = np.subtract(data, data[..., :1], out=np.empty(data.shape, np.float32))
        scales = np.ptp(x, axis=(1, 2))
        scales[scales == 0] = 1
        x /= scales[:, None, None]
        levels = x @ np.full(n_samples, 1 / n_samples, np.float32)
        amplitudes = np.sqrt((np.vecdot(x, x) / n_samples - levels**2).clip(min=0))
        if isinstance(measure, Waveform):
            x -= levels[..., None]
        maps = measure(x.reshape(-1, n_samples), part.sfreq, part.tmin)
        scales = scales.astype(float)
        yield _Trials(
            maps.reshape(len(x), n_channels, *maps.shape[1:])[:, picks],
            (data[..., 0] + scales[:, None] * levels)[:, picks],
            (scales[:, None] * amplitudes)[:, picks] * is_recorded,
            scales,
            np.full(len(x), part.sfreq),
        )


def _summarise(
    trials: _Trials, codes: NDArray, n_classes: int, measure: Measure
) -> tuple[_Summary, NDArray]:
    """Average each class over the trials in which a channel is neither flat nor wild.

    Also returns the same means for parts of the trials.
    """
    amplitudes = trials.amplitudes
    middles = amplitudes.shape[1] - (np.count_nonzero(amplitudes, axis=1) + 1) // 2
    typical = np.sort(amplitudes)[np.arange(len(codes)), middles.clip(max=amplitudes.shape[1] - 1)]
    live = (amplitudes > Alignment.flat * typical[:, None]) & (codes >= 0)[:, None]
    live &= amplitudes < Alignment.wild * typical[:, None]
    usual = _lower_median(typical[typical > 0]) if typical.any() else np.nan
    gains = _thousands(typical, usual) / np.nan_to_num(usual, nan=1)

    maps, factors = trials.maps, (gains * trials.scales).astype(np.float32)[:, None, None, None]
    maps = maps + 20 * np.log10(factors) if isinstance(measure, Power) else maps * factors
    maps[~live] = 0
    parts = class_parts(maps, live, codes, n_classes, measure)
    offsets = trials.offsets * gains[:, None] * live
    members = (codes == np.arange(n_classes)[:, None]).astype(np.float32)
    counts = members @ live
    means = np.tensordot(members, maps, 1) / counts.clip(min=1)[..., None, None]
    mean_offsets = members @ offsets / counts.clip(min=1)

    freedom = (counts - 1).clip(min=0).sum(axis=0).clip(min=1)
    maps -= means[codes]
    squares = np.einsum("ncft,ncft,nc->cf", maps, maps, live.astype(np.float32)) / maps.shape[3]
    offset_squares = np.sum((offsets - mean_offsets[codes]) ** 2 * live, axis=0)
    summary = _Summary(
        means,
        mean_offsets,
        counts.astype(np.int32),
        squares.astype(float) / freedom[:, None],
        offset_squares / freedom,
        usual,
        trials.sfreqs.min(),
    )
    return summary, parts


def _common_unit(amplitudes: NDArray, subjects: NDArray) -> tuple[NDArray, str, list[str]]:
    """Each subject's usual amplitude in the cohort's unit, that unit's name, and any note."""
    amplitudes = np.nan_to_num(amplitudes, nan=_lower_median(amplitudes[np.isfinite(amplitudes)]))
    in_volts = (amplitudes > _EEG_IN_VOLTS[0]) & (amplitudes < _EEG_IN_VOLTS[1])
    usual = _lower_median(amplitudes[in_volts] if in_volts.any() else amplitudes)
    factors, notes = _thousands(amplitudes, usual), []
    if len(others := subjects[factors != 1]):
        notes.append(
            f"Subject {listing(others.tolist())} seems to be in another unit than the rest, and "
            "was rescaled by a power of 1000."
        )
    if in_volts.any():
        return 1e6 * factors * amplitudes, "µV", notes
    return factors * amplitudes, "input unit", notes


def _thousands(amplitudes: NDArray, usual: float) -> NDArray:
    """The power of 1000 that brings each amplitude near the usual one, if it is far from that."""
    decades = np.log10(np.where(amplitudes > 0, usual / amplitudes.clip(min=1e-300), 1))
    return np.where(np.abs(decades) > np.log10(_OTHER_UNIT), 1000.0 ** np.rint(decades / 3), 1)


def _lower_median(values: NDArray) -> float:
    """One of the values, and so never a compromise between two units."""
    return float(np.sort(values)[(len(values) - 1) // 2])
