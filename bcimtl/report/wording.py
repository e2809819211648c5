"""Phrases that the report's text, tables and figures share."""

from collections.abc import Sequence

from bcimtl.evaluation.protocol import Size
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scores import CONFIDENCE, SIZE_UNITS

SIGNIFICANCE = 1 - CONFIDENCE


def too_few(study: StudyResult, n_tests: int = 1) -> bool:
    """Whether no corrected permutation test could pass, even if every subject gained."""
    return n_tests * 2.0 ** (1 - study.results["subject"].nunique()) >= SIGNIFICANCE


def size_title(study: StudyResult) -> str:
    """What the training size counts."""
    return SIZE_UNITS[study.protocol.size_name].capitalize()


def size_phrase(study: StudyResult, size: Size) -> str:
    """Such as `5 trials per class`."""
    if size == 0:
        return "no calibration"
    if size == "all":
        return "all training trials"
    unit = SIZE_UNITS[study.protocol.size_name]
    return f"{size} {unit.replace('trials', 'trial').replace('ions', 'ion') if size == 1 else unit}"


def counted(count: int, noun: str) -> str:
    """Such as `1 subject` and `1,200 trials`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(parts: Sequence[object]) -> str:
    """Such as `a, b and c`."""
    *others, last = map(str, parts)
    return f"{', '.join(others)} and {last}" if others else last


def p_value(p: float) -> str:
    """To three decimals, and never zero."""
    return "undefined" if p != p else "< 0.001" if p < 0.001 else f"{p:.3f}"
