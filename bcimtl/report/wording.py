"""Phrases that the report's text, tables and figures share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import Metric
from bcimtl.evaluation.scoring.scores import CONFIDENCE, SIZE_UNITS
from bcimtl.evaluation.scoring.statistics import FEWEST_SUBJECTS
from bcimtl.evaluation.splitting.protocol import Size

SIGNIFICANCE = 1 - CONFIDENCE
NO_BREAK = "\N{NO-BREAK SPACE}"
_MOST_DIGITS = 6


def too_few(study: StudyResult) -> bool:
    """Whether so few subjects were tested that a t test would rest on its assumptions alone."""
    return study.results["subject"].nunique() < FEWEST_SUBJECTS


def size_title(study: StudyResult) -> str:
    """What the training size counts."""
    return _size_unit(study).capitalize()


def _size_unit(study: StudyResult) -> str:
    if study.protocol.is_replay:
        return "labelled selections" if study.protocol.n_selections else "labelled trials"
    return SIZE_UNITS[study.protocol.size_name]


def decision_noun(study: StudyResult) -> str:
    """What a replay decides on."""
    return "character" if study.replay is not None and "repetitions" in study.replay else "trial"


def size_phrase(study: StudyResult, size: Size) -> str:
    """Word a size, such as `5 trials per class`."""
    if study.protocol.is_replay and size in (0, "all"):
        return "every label revealed" if size else "no labels"
    if size == 0:
        return "no calibration"
    if size == "all":
        return "all training trials"
    unit = _size_unit(study)
    return f"{size} {unit.replace('trials', 'trial').replace('ions', 'ion') if size == 1 else unit}"


def counted(count: int, noun: str) -> str:
    """Word a count, such as `1 subject` or `1,200 trials`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(parts: Sequence[object], word: str = "and") -> str:
    """Word a list, such as `a, b and c`."""
    *others, last = map(str, parts)
    return f"{', '.join(others)} {word} {last}" if others else last


def named(models: Sequence[str], word: str = "and") -> str:
    """Word a list of models, such as `“stl” and “mtl”`."""
    return joined([f"“{name}”" for name in models], word)


def p_value(p: float) -> str:
    """To three decimals, never zero, and never rounded up to the level of significance."""
    if p != p:
        return "undefined"
    return "< 0.001" if p < 0.001 else f"{min(p, 0.049) if p < SIGNIFICANCE else p:.3f}"


def p_clause(p: float) -> str:
    """Word a p value, such as `p = 0.041` or `p < 0.001`."""
    return f"p {'= ' * int(not p < 0.001)}{p_value(p)}"


def significant(value: float, digits: int, sign: str = "") -> str:
    """A number with at least so many significant digits, and no exponent."""
    if not np.isfinite(value):
        return "unknown"
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value) or 1))))
    return f"{value:{sign},.{decimals}f}"


def signed(*values: float) -> list[str]:
    """Each value with its sign, to two significant digits."""
    return [significant(value, 2, "+").replace("-", "−") for value in values]


def minus(difference: str) -> str:
    """The name of a difference, such as `left - right`, with a minus sign."""
    return difference.replace(" - ", " − ")


def shown_apart(metric: Metric, first: float, second: float) -> Metric:
    """The metric with enough digits to tell two unequal values apart, such as a bound and zero."""
    while metric.number(first) == metric.number(second) and metric.digits < _MOST_DIGITS:
        metric = replace(metric, digits=metric.digits + 1)
    return metric
