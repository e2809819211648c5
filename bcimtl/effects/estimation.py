"""From the subjects' maps to each term's map, with intervals and a test over the whole of it."""

from collections.abc import Collection
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bcimtl.effects.maps import Contrast, Contrasts, SubjectMaps
from bcimtl.effects.regression import by_subjects, regress
from bcimtl.effects.result import EffectMap, Effects
from bcimtl.effects.scores import draw_flips, term_scores
from bcimtl.effects.significance import Scores, judge_maps
from bcimtl.effects.smoothing import Scale, plan_scales
from bcimtl.effects.terms import Design, Term, chosen_traits, designs, usable_traits
from bcimtl.errors import InputError, listing
from bcimtl.threads import one_blas_thread

_OUTLYING = 6  # times the median subject's trial variance, beyond which a subject counts for less
_BETWEEN = 0.5  # The variance between people is taken as this share of a usual subject's error.


class _Sample(NamedTuple):
    """The distinct contrasts, and what is known of their noise."""

    values: NDArray  # (n_subjects, n_contrasts, n_channels, n_frequencies, n_times)
    present: NDArray[np.bool_]  # (n_subjects, n_channels)
    deviations: NDArray  # (n_subjects,) the relative SDs that weigh the estimates
    noise: NDArray  # (n_channels,) the SD of a usual subject's trials


@one_blas_thread()
def estimate_effects(
    maps: SubjectMaps,
    *,
    contrast: Contrast = None,
    reference: Any = None,
    terms: str | Collection[str] | None = None,
    interval: float = 0.9,
    skip_unusable: bool = False,
) -> Effects:
    """The common effect, and that of each covariate and group; see `Decoder.effects`."""
    if not isinstance(interval, Real) or not 0 < interval < 1:
        raise InputError(f"interval must lie between 0 and 1, such as 0.9, not {interval!r}.")
    contrasts = maps.contrasts(contrast)
    present = np.isfinite(contrasts.trial_shares)
    rows, notes = present.any(axis=1), [*maps.notes, *contrasts.notes]
    if present.sum(axis=0).max() < 2:
        raise InputError(
            "Effects need at least two subjects who have every class and share a channel. "
            + " ".join([*contrasts.notes, "Two classes are compared with contrast=(one, other)."])
        )
    traits, problems = usable_traits(chosen_traits(maps.traits, terms), rows, maps.subjects)
    if problems and not skip_unusable:
        problems[-1] += " To leave a covariate or grouping out, list the others in terms=."
        raise InputError(*problems)
    notes += problems

    sample = _sample(maps, contrasts, present)
    scales = plan_scales(maps.directions, len(maps.frequencies), len(maps.times), maps.unit == "dB")
    found = []
    for design in designs(traits, rows, reference):
        found += _estimate(design, sample, contrasts, scales, interval)
        if len(unknown := maps.subjects[rows & ~design.rows]):
            notes.append(
                f"Subject {listing(unknown.tolist())} has an unknown covariate or group, and "
                "counts only in the common effect."
            )
    axes = maps.ch_names, maps.directions, maps.frequencies, maps.times
    return Effects(found, *axes, maps.unit, interval, list(dict.fromkeys(notes)))


def _sample(maps: SubjectMaps, contrasts: Contrasts, present: NDArray[np.bool_]) -> _Sample:
    """Weigh subjects by their numbers of trials, and by their noise only if it is outlying.

    People with a larger EEG tend to have larger responses, so weights that followed the noise
    would pull every estimate towards zero.
    """
    variances = np.ma.array(maps.variances.mean(axis=2), mask=~present)
    usual = np.ma.median(variances, axis=0).filled(0)
    usual[usual == 0] = usual.max() or 1
    noise = np.ma.median(variances / usual, axis=1).filled(1)
    shares = np.ma.median(np.ma.array(contrasts.trial_shares, mask=~present), axis=1)
    errors = (shares / np.ma.median(shares)).filled(1) * np.maximum(1, noise / _OUTLYING) ** 2
    values = contrasts.values[:, :1] if contrasts.is_mirrored else contrasts.values
    return _Sample(values, present, np.sqrt(_BETWEEN + errors), np.sqrt(usual))


def _estimate(
    design: Design, sample: _Sample, contrasts: Contrasts, scales: list[Scale], interval: float
) -> list[EffectMap]:
    """The maps of one design. One that is another's negative is not computed again."""
    sample, terms = sample._replace(present=sample.present & design.rows[:, None]), design.terms
    is_mirrored = len(terms) == 2 and np.allclose(terms[0].weights, -terms[1].weights)
    flips = draw_flips(design)
    distinct = terms[:1] if is_mirrored else terms
    estimates = [_intervals(design, term, sample, interval) for term in distinct]
    values, scores = sample.values / sample.noise[:, None, None], []
    for term, (_, low, high) in zip(distinct, estimates, strict=True):
        own = term_scores(design, term, values, sample.present, sample.deviations)
        signs = (low > 0) * 1 - (high < 0)
        scores += [Scores(each, side) for each, side in zip(own, signs, strict=True)]
    verdict = judge_maps(scores, scales, flips)
    clear = np.reshape(verdict.clear, (len(distinct), *sample.values.shape[1:]))
    found = []
    for t, term in enumerate(terms):
        for c, label in enumerate(contrasts.labels):
            own_t, own_c = t % len(distinct), c % sample.values.shape[1]
            value, low, high = estimates[own_t][:, own_c]
            if (own_t != t) != (own_c != c):
                value, low, high = -value, -high, -low
            counts = sample.present.sum(axis=0)
            arrays = value, low, high, clear[own_t, own_c], counts
            found.append(EffectMap(term.name, label, term.meaning, *arrays, verdict.p_value))
    return found


def _intervals(design: Design, term: Term, sample: _Sample, interval: float) -> NDArray:
    """Value, low and high (3, n_contrasts, n_channels, n_frequencies, n_times), or NaN."""
    found = np.full((3, *sample.values.shape[1:]), np.nan)
    for rows, channels in by_subjects(sample.present):
        y = sample.values[:, :, channels][rows]
        model = design.matrix[rows], term.weights, sample.deviations[rows]
        if len(rows) and (estimate := regress(y.reshape(len(y), -1), *model, interval)):
            found[:, :, channels] = np.reshape(estimate, (3, *y.shape[1:]))
    return found
