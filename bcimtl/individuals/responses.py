"""Each subject's strength and latency, and how these depend on covariates and groups."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from bcimtl.effects.maps import SubjectMaps
from bcimtl.effects.parts import FEWEST_PARTS
from bcimtl.effects.regression import regress
from bcimtl.effects.terms import Trait, chosen_traits, designs, usable_traits
from bcimtl.errors import InputError, listing
from bcimtl.individuals.matching import Interval, strength_and_delay
from bcimtl.individuals.templates import Templates
from bcimtl.threads import one_blas_thread

_COLUMNS = [
    "strength",
    "strength_low",
    "strength_high",
    "clear",
    "delay",
    "delay_low",
    "delay_high",
]
_TERM_COLUMNS = [
    "measure",
    "term",
    "value",
    "low",
    "high",
    "clear",
    "unit",
    "meaning",
    "n_subjects",
]


@one_blas_thread()
def subject_responses(maps: SubjectMaps, has_peak: bool) -> pd.DataFrame:
    """The table of `Decoder.responses`. Only an ERP `has_peak`, and so a delay and a latency.

    The waves of a c-VEP are narrower than people's latencies differ, so their mean times nobody.
    """
    assert maps.parts is not None
    templates = Templates(maps.parts)
    lags, rows = templates.lags, []
    for matches in map(templates.matches, range(len(maps.subjects))):
        strength, is_clear, delay, offset = Interval(), False, Interval(), 0.0
        if matches is not None:
            strength, is_clear, delay = strength_and_delay(matches.own, lags, matches.scale_error)
            delay = delay if has_peak else Interval()
            if np.isfinite(delay.value):  # The others' mean is not quite as late as the cohort's.
                fine = np.linspace(lags[0], lags[-1], 601)
                offset = fine[CubicSpline(lags, matches.cohort)(fine).argmax()]
        rows.append([*strength, is_clear, *(np.array(delay) - offset)])
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table.insert(0, "subject", maps.subjects)
    needs = f"at least {FEWEST_PARTS} trials of every class, on channels that others have"
    if (unmeasured := table["strength"].isna()).all():
        raise InputError(f"Responses need two subjects who have {needs}.")
    peak, margin = templates.peak_time() if has_peak else (np.nan, np.nan)
    peak += maps.times[0]
    table["latency"] = peak + table["delay"]
    for end, sign in ("low", -1), ("high", 1):
        reach = np.hypot(table[f"delay_{end}"] - table["delay"], margin)
        table[f"latency_{end}"] = table["latency"] + sign * reach
    notes = list(maps.notes)
    if unmeasured.any():
        who = listing(maps.subjects[unmeasured].tolist())
        notes.append(f"Subject {who} has no strength, which needs {needs}.")
    table.attrs = {"unit": maps.unit, "peak_time": float(peak), "notes": notes}
    return table


def response_effects(
    maps: SubjectMaps,
    has_peak: bool = True,
    *,
    reference: Any = None,
    terms: str | Collection[str] | None = None,
    skip_unusable: bool = False,
) -> pd.DataFrame:
    """The table of `Decoder.response_effects`."""
    has_peak = has_peak and bool(maps.parts and maps.parts.sfreq)
    responses = subject_responses(maps, has_peak)
    measured = responses["strength"].notna().to_numpy()
    traits, problems = usable_traits(chosen_traits(maps.traits, terms), measured, maps.subjects)
    if problems and not skip_unusable:
        problems[-1] += " To leave a covariate or grouping out, list the others in terms=."
        raise InputError(*problems)
    notes = [*responses.attrs["notes"], *problems]
    rows = _term_rows(responses["strength"], maps.unit, traits, reference)
    if has_peak and traits:
        # Few people may have a latency, which is no fault of the input.
        timed = responses["delay"].notna().to_numpy()
        traits, problems = usable_traits(traits, timed, maps.subjects)
        notes += [
            f"Among the {timed.sum()} subjects who have a latency: {each}" for each in problems
        ]
        labels = [label for each in traits if each.levels for label in each.columns(timed)[1]]
        own = reference if reference in labels else None
        rows += _term_rows(responses["delay"].rename("latency"), "s", traits, own) if traits else []
    table = pd.DataFrame(rows, columns=_TERM_COLUMNS)
    table.attrs = {"notes": notes}
    return table


def _term_rows(values: pd.Series, unit: str, traits: list[Trait], reference: Any) -> list[list]:
    """Subjects count alike, since weights by their noise would favour the strong or the quiet."""
    rows = []
    for design in designs(traits, values.notna().to_numpy(), reference)[1:]:
        y, matrix = values.to_numpy()[design.rows, None], design.matrix[design.rows]
        for term in design.terms:
            usual, strict = (
                regress(y, matrix, term.weights, np.ones(len(y)), level) for level in (0.9, 0.95)
            )
            if usual is not None and strict is not None:
                is_clear = bool(strict.low[0] > 0 or strict.high[0] < 0)
                rows.append(
                    [values.name, term.name, *np.ravel(usual), is_clear, unit, term.meaning, len(y)]
                )
    return rows
