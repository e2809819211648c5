"""A study's answer in a few plain sentences."""

from typing import Any

import numpy as np
import pandas as pd

from bcimtl.evaluation.alone import Alone
from bcimtl.evaluation.digests import digest
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import WITHIN
from bcimtl.report.wording import (
    SIGNIFICANCE,
    counted,
    joined,
    p_clause,
    shown_apart,
    size_phrase,
    too_few,
)


def answer(study: StudyResult) -> list[str]:
    """How well the main model scores, whether it beats its references, and what casts doubt."""
    comparisons = [_comparison(study, other) for other in study.references]
    return list(filter(None, [_level(study), *comparisons, _doubts(study)]))


def _level(study: StudyResult) -> str:
    model, metric, sizes = study.main_model, study.metrics[0], study.protocol.sizes
    rows = study.summary[study.summary["model"] == model]
    scores = rows[metric.name]
    reached = f"{metric.text(scores.iloc[-1])} with {size_phrase(study, sizes[-1])}"
    if len(sizes) > 1:
        first = metric.number(scores.iloc[0]) + "%" * (metric.scale == 100)
        reached += f" and {first} with {size_phrase(study, sizes[0])}"
    if study.class_counts:
        reached += f", where chance is {metric.number(study.chance)}{'%' * (metric.scale == 100)}"
    elif not np.isnan(within := rows[WITHIN.name].iloc[-1]):
        # The headline also credits knowing each subject's level, which takes no signal.
        reached += f"; within subjects, it explains {WITHIN.number(within)}%"
        reached += f" with {size_phrase(study, sizes[-1])}" * (len(sizes) > 1)
    n_tested = study.results["subject"].nunique()
    who = f"On average over {n_tested:,} subjects" if n_tested > 1 else "For the one subject"
    return f"{who}, “{model}” reaches {reached}.{_spelling(study)}"


def _spelling(study: StudyResult) -> str:
    """A speller's character accuracy, at the most repetitions that every subject has."""
    if study.replay_summary is not None:
        return _replayed(study, study.replay_summary)
    if study.speller is None:
        return ""
    size, table = study.protocol.sizes[-1], study.speller
    table = table[(table["model"] == study.main_model) & (table[study.protocol.size_name] == size)]
    most = table.groupby("subject")["repetitions"].max().min()
    right = table.loc[table["repetitions"] == most, "character_accuracy"].mean()
    return (
        f" With {size_phrase(study, size)}, it spells {right:.1%} of the characters right after "
        f"{counted(most, 'repetition')}."
    )


def _replayed(study: StudyResult, table: pd.DataFrame) -> str:
    """The characters and the time of a replay with the fewest labels."""
    size = study.protocol.sizes[0]
    rows = table[(table["model"] == study.main_model) & (table[study.protocol.size_name] == size)]
    means, parts = rows.mean(numeric_only=True), []
    if "repetitions" in rows:
        parts.append(
            f"spells {means['right']:.1%} of the characters right after "
            f"{means['repetitions']:.1f} repetitions"
        )
    if rows["seconds"].notna().all():
        parts.append(f"earns {means['correct_bits_per_minute']:.1f} correct bits a minute")
    return f" With {size_phrase(study, size)}, it {joined(parts)}." if parts else ""


def _comparison(study: StudyResult, other: str) -> str:
    model, metric, table = study.main_model, study.metrics[0], study.differences
    rows = table[table["model"].isin([model, other]) & table["baseline"].isin([model, other])]
    if rows.empty or np.isnan(rows.iloc[0][metric.name]):
        return ""
    row: Any = rows.iloc[0]
    change, margin, p = (row[metric.name + part] for part in ("", "_margin", "_p"))
    better, worse = row["n_better"], row["n_worse"]
    if row["model"] != model:
        change, better, worse = -change, worse, better
    unit = " points" if metric.scale == 100 else f" {metric.noun}"
    over, role = _over_sizes(study, [model, other]), _role(study, other)
    other = f"“{other}”{role}"
    subjects = f"better for {counted(better, 'subject')} and worse for {worse}"
    if too_few(study) or np.isnan(p):
        other += "," * bool(role)
        return (
            f"{over} differs from {other} by {metric.number(change, '+')}{unit}, {subjects}: "
            "too few subjects to tell whether that is more than luck."
        )
    if p < SIGNIFICANCE:
        metric = shown_apart(metric, abs(change) - margin, 0)
    low, high = (metric.number(change + side * margin, "+") for side in (-1, 1))
    evidence = f"95% interval {low} to {high}, {p_clause(p)}"
    if row["n_comparisons"] > 1:
        evidence += f", both corrected for {row['n_comparisons']} comparisons"
    if p < SIGNIFICANCE:
        gap = f"{metric.number(abs(change))}{unit} {'above' if change > 0 else 'below'}"
        return f"{over} is {gap} {other} ({evidence}), {subjects}."
    return (
        f"{over} is not clearly different from {other} ({metric.number(change, '+')}{unit}, "
        f"{evidence}), {subjects}."
    )


def _role(study: StudyResult, other: str) -> str:
    """What a reference stands for, if its name may not tell."""
    model, main = study.models[other], study.models[study.main_model]
    if isinstance(model, Alone) and digest(model.estimator) == digest(main):
        return ", the same model on each person's own trials alone"
    return ""


def _over_sizes(study: StudyResult, pair: list[str]) -> str:
    """The comparison's opening words, which name the sizes if it leaves some out."""
    rows, sizes = study.compared, study.protocol.sizes
    rows = rows[rows["model"].isin(pair)]
    by_subject = rows.groupby([study.protocol.size_name, "subject"], sort=False).size()
    shared = {size for size, _ in by_subject.index[by_subject == 2]}
    used = [size for size in sizes if size in shared]
    if len(used) == len(sizes):
        return "Averaged over the training sizes, it" if len(sizes) > 1 else "It"
    if len(used) == 1:
        return f"With {size_phrase(study, used[0])}, it"
    return f"Averaged over the sizes at which neither model only guesses ({joined(used)}), it"


def _doubts(study: StudyResult) -> str:
    doubts = list(dict.fromkeys(filter(None, study.controls["doubt"])))
    if doubts:
        return f"Read this with care: {joined(doubts)}."
    if not study.protocol.controls:
        return "The controls for leaks and artefacts were turned off."
    return "None of the controls that could be run casts doubt on this."
