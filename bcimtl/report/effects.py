"""Where and when the classes differ, in sentences and small tables."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, Literal

import numpy as np
import pandas as pd

from bcimtl.effects.terms import COMMON
from bcimtl.evaluation.description.maps import HALVES
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.tables import TextTable
from bcimtl.report.wording import (
    NO_BREAK,
    counted,
    minus,
    p_clause,
    signed,
    significant,
)

_MOST_ROWS = 12  # of a term, in the table of findings
_MOST_NAMED = 4  # channels


def effect_sentences(study: StudyResult, are_common: bool) -> list[str]:
    """A paragraph on the common effect, or one for each covariate and group."""
    if study.effect_tests is None:
        return []
    tests = study.effect_tests[(study.effect_tests["term"] == COMMON) == are_common]
    return [" ".join(_term(study, test)) for test in tests.itertuples()]


def map_title(study: StudyResult, term: str, label: str, meaning: str) -> str:
    """What one map's values are, such as `left − right: change per unit of age`."""
    is_contrast = label not in study.class_counts
    classes = minus(label) if is_contrast else f"{label} − the mean of the classes"
    return classes if term == COMMON else f"{classes}: {minus(meaning)}"


def place(row: Any) -> str:
    """A cell's channel, frequency and time."""
    return f"{row.channel}, {stretch([row.frequency], [row.time])}".rstrip(", ")


def stretch(frequencies: Sequence[float], times: Sequence[float]) -> str:
    """Word the ends of ranges, such as `8 to 12 Hz, 0.50 s`. One that is NaN is left out."""
    parts = [
        " to ".join(dict.fromkeys(f"{end:{form}}" for end in ends)) + f"{NO_BREAK}{unit}"
        for ends, form, unit in ((frequencies, ".4g", "Hz"), (times, "z.2f", "s"))
        if not np.isnan(ends[0])
    ]
    return ", ".join(parts)


def leading_findings(study: StudyResult, term: str) -> pd.DataFrame:
    """A term's two largest findings; of several covariates and groups, each gets only one."""
    assert study.findings is not None
    assert study.effect_tests is not None
    count = 2 if term == COMMON or len(study.effect_tests) == 2 else 1
    return _largest(study.findings[study.findings["term"] == term], count)


def _largest(findings: pd.DataFrame, count: int) -> pd.DataFrame:
    """By the product of extent and peak."""
    sizes = (findings["n_cells"] * findings["value"]).astype(float).abs()
    return findings.loc[sizes.nlargest(count).index]


def _term(study: StudyResult, test: Any) -> Iterator[str]:
    assert study.effects is not None
    assert study.findings is not None
    rows, findings = (t[t["term"] == test.term] for t in (study.effects, study.findings))
    meaning, is_clear = rows["meaning"].iloc[0], len(findings) > 0
    if test.term == COMMON:
        differ = "clearly differ" if is_clear else "do not clearly differ"
        verdict = f"On average over {test.n_subjects} subjects, the classes {differ}"
    elif study.traits is not None and test.term in study.traits:
        depends = "clearly depends" if is_clear else "does not clearly depend"
        verdict = f"The difference between the classes {depends} on “{test.term}”"
    else:
        verdict = f"Group “{test.term}” is {'' if is_clear else 'not '}clearly unlike the others"
    yield f"{verdict} ({p_clause(test.p_value)} over the whole map)."
    unit = rows["unit"].iloc[0] + " per unit" * meaning.startswith("per unit")
    if not is_clear:
        margin = significant(((rows["high"] - rows["low"]) / 2).median(), 2)
        width = f"±{margin}{NO_BREAK}{unit}"
        yield f"That does not rule out an effect: a typical 90% interval is {width}."
        if test.term == COMMON:
            yield "Each person's classes may also differ in a way of their own."
    shown = leading_findings(study, test.term)
    for row, label in zip(shown.itertuples(), shown["class"], strict=True):
        value, low, high = signed(row.value, row.low, row.high)
        yield (
            f"{_claim(study, row, label, unit)} at {_extent(row)}. The peak is at {place(row)}: "
            f"{value}{NO_BREAK}{unit} (90% interval {low} to {high})."
        )
    if n_more := len(findings) - len(shown):
        yield f"The table of findings adds {counted(n_more, 'smaller finding')}."


def _claim(study: StudyResult, row: Any, label: Any, unit: str) -> str:
    """Which way a finding goes."""
    contrast, is_up = f"“{map_title(study, COMMON, label, '')}”", row.value > 0
    if row.meaning.startswith("per unit"):
        return f"As “{row.term}” rises, {contrast} {'rises' if is_up else 'falls'}"
    if row.term != COMMON:
        group, _, other = row.meaning.partition(" - ")
        other = other if other.startswith("the mean of") else f"“{other}”"
        sign = "positive" if is_up else "negative"
        return f"In “{group}”, {contrast} is more {sign} than in {other}"
    first, other = label, "the mean of the classes"
    if label not in study.class_counts:
        pairs = permutations(study.class_counts or HALVES, 2)
        first, second = next(pair for pair in pairs if " - ".join(pair) == label)
        other = f"“{second}”"
    what = "Power is" if unit == "dB" else "The potential is"
    return f"{what} {'higher' if is_up else 'lower'} in “{first}” than in {other}"


def _extent(row: Any) -> str:
    """The channels, frequencies and times of a finding."""
    channels = row.channels if row.n_channels <= _MOST_NAMED else f"{row.n_channels} channels"
    return f"{channels}, {stretch([row.fmin, row.fmax], [row.tmin, row.tmax])}".rstrip(", ")


def findings_table(study: StudyResult) -> TextTable | None:
    """Each term's clear stretches."""
    if study.findings is None or study.effects is None:
        return None
    by_term = study.findings.groupby("term", sort=False)
    if not (parts := [_largest(own, _MOST_ROWS) for _, own in by_term]):
        return None
    shown = pd.concat(parts)
    rows = [
        [
            map_title(study, row.term, label, row.meaning),
            _extent(row),
            place(row),
            "{} ({} to {})".format(*signed(row.value, row.low, row.high)),
        ]
        for row, label in zip(shown.itertuples(), shown["class"], strict=True)
    ]
    title = "The stretches in which a map is clear"
    title += "; tables/findings.csv has the smaller ones" * (len(shown) < len(study.findings))
    header = ["Map", "Clear at", "Peak", f"{study.effects['unit'].iloc[0]} (90% interval)"]
    return TextTable(title, header, rows)


def cautions(study: StudyResult, topic: Literal["common", "traits", "mixture"]) -> list[str]:
    """What else could explain the common effect, the other terms, or the mixture's groups."""
    if (table := study.effect_cautions) is None:
        return []
    topics = table["term"].where(table["term"].isin([COMMON, "mixture"]), "traits")
    return table["text"][topics == topic].tolist()
