"""A study's figures as text, worded alike for the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import CALIBRATION, METRICS, Metric
from bcimtl.evaluation.splitting.protocol import Size
from bcimtl.report.wording import (
    SIGNIFICANCE,
    decision_noun,
    p_value,
    shown_apart,
    size_title,
    too_few,
)

UNCONVERGED = "†"


@dataclass(frozen=True)
class TextTable:
    """Cells of plain text; the first `n_labels` columns name the row."""

    title: str
    header: list[str]
    rows: list[list[str]]
    n_labels: int = 1

    @property
    def footnote(self) -> str:
        """The key to the marks in the cells, if there are any."""
        marked = any(UNCONVERGED in cell for row in self.rows for cell in row[self.n_labels :])
        return f"{UNCONVERGED} rests on a fit that did not converge" if marked else ""


def summary_table(study: StudyResult, metrics: Sequence[Metric] | None = None) -> TextTable:
    """Each model's mean scores at each training size; by default, the two headline ones."""
    metrics = metrics or study.metrics
    summary = study.summary.set_index([study.protocol.size_name, "model"])
    rows = [
        [str(size), model, *(_estimate(summary.loc[size, model], metric) for metric in metrics)]
        for size in study.protocol.sizes
        for model in study.models
    ]
    n_subjects = study.results["subject"].nunique()
    title = f"Mean of {n_subjects} subjects ± 95% interval" if n_subjects > 1 else "One subject"
    header = [size_title(study), "Model", *(metric.title for metric in metrics)]
    return TextTable(title, header, rows, 2)


def other_scores_table(study: StudyResult) -> TextTable:
    """As `summary_table`, for the scores that it leaves out."""
    known = study.summary.dropna(axis=1, how="all")
    metrics = [m for m in METRICS if m.name in known and m not in study.metrics]
    table = summary_table(study, metrics)
    pooled = "; calibration error is that of all test trials together" * (CALIBRATION in metrics)
    return replace(table, title=table.title + pooled)


def size_table(study: StudyResult) -> TextTable:
    """What each training size asks of a subject."""
    by_size = study.results.groupby(study.protocol.size_name, sort=False)
    rows = [
        [str(size), f"{count:.1f}", "unknown" if np.isnan(seconds) else f"{seconds:.0f}"]
        for size, count, seconds in by_size[["n_own_trials", "own_seconds"]].mean().itertuples()
    ]
    header = [size_title(study), "Trials", "Seconds of recording"]
    return TextTable("A subject's own training in one fold, on average", header, rows)


def difference_table(
    study: StudyResult, by_size: bool = False, planned: bool | None = None
) -> TextTable:
    """Paired differences between the models, and whether they stand out from noise.

    `planned` keeps only the comparisons that the study named, or only the others.
    """
    differences = study.differences_by_size if by_size else study.differences
    if planned is not None and not differences.empty:
        differences = differences[differences["planned"] == planned]
    header = ["Difference", *[size_title(study)] * by_size]
    for metric in study.metrics:
        header += [metric.title.replace(" %", ", points"), "p"]
    rows = []
    for _, row in differences.iterrows():
        cells = [f"{row['model']} − {row['baseline']}"]
        cells += [str(row[study.protocol.size_name])] if by_size else []
        for metric in study.metrics:
            cells += _difference(row, metric, is_tested=not too_few(study))
        verdict = "too few subjects" if too_few(study) else _verdict(row, study)
        rows.append([*cells, f"{row['n_better']} : {row['n_worse']}", verdict])
    is_averaged = len(study.protocol.sizes) > 1 and not by_size
    title = "Paired by subject" + ", averaged over training sizes" * is_averaged
    return TextTable(title, [*header, "Better : worse", "Reading"], rows, 1 + by_size)


def saved_table(study: StudyResult) -> TextTable | None:
    """The own trials that learning alone needs to match each model."""
    if study.trials_saved is None:
        return None
    alone, results = study.learner_alone, study.results
    curve = results[results["model"] == alone].groupby(study.protocol.size_name, sort=False)
    fewest, most = curve["n_own_trials"].mean().agg(["min", "max"])

    def trials(count: float) -> str:
        if np.isinf(count):
            return f"over {most:.0f}"
        return f"{count:.0f}" + " or fewer" * bool(0 < count <= fewest)

    rows = []
    for _, row in study.trials_saved.iterrows():
        used, needed, ends = row["used"], row["needed"], row[["needed_low", "needed_high"]]
        saved = f"over {most - used:.0f}" if np.isinf(needed) else f"{needed - used:.0f}"
        interval = " to ".join(dict.fromkeys(map(trials, ends)))
        figures = f"{used:.0f}", trials(needed), "too few subjects" if too_few(study) else interval
        size = str(row[study.protocol.size_name])
        saved += " (not clear)" * bool(too_few(study) or row["needed_low"] <= used)
        rows.append([row["model"], size, *figures, saved if needed > used else "none"])
    header = ["Model", size_title(study), "Own trials", f"{alone} needs", "95% interval", "Saved"]
    return TextTable("Trials in all, for one subject", header, rows, 2)


def subject_table(study: StudyResult, results: pd.DataFrame) -> TextTable:
    """Every row's headline score with its interval, for `results` or `sessions`."""
    metric, rows = study.metrics[0], []
    threshold = f"{metric.name}_threshold"
    groups = results.groupby(["subject", "session", study.protocol.size_name], sort=False)
    for (subject, session, size), models in groups:
        counts = [str(models["n_test_trials"].iloc[0])]
        counts += [metric.number(models[threshold].iloc[0])] if threshold in results else []
        cells = [_own_score(row, metric) + _mark(row) for _, row in models.iterrows()]
        rows.append([subject, session, str(size), *counts, *cells])
    header = ["Subject", "Session", size_title(study), "Test trials"]
    header += ["Luck reaches"] * (threshold in results) + list(study.models)
    return TextTable(metric.title + " (95% interval)" * (threshold in results), header, rows, 3)


def speller_table(study: StudyResult) -> TextTable | None:
    """Mean character accuracy and bits a minute, by size and repetitions."""
    if study.speller is None:
        return None
    keys = [study.protocol.size_name, "repetitions"]
    rows = []
    for (size, count), own in study.speller.groupby(keys, sort=False):
        means = own.groupby("model", sort=False)[["character_accuracy", "bits_per_minute"]].mean()
        cells = [_with_rate(*each) for each in means.to_numpy()]
        seconds = own["seconds"].mean()
        rows.append(
            [str(size), str(count), "unknown" if np.isnan(seconds) else f"{seconds:.1f}", *cells]
        )
    header = [size_title(study), "Repetitions", "Seconds a character", *study.models]
    return TextTable("Characters right % (bits a minute), mean of subjects", header, rows, 2)


def length_table(study: StudyResult, sizes: Sequence[Size] = ()) -> TextTable | None:
    """Mean accuracy and bits a minute, by trial length, at these sizes or else at all."""
    if study.trial_lengths is None:
        return None
    table = study.trial_lengths.sort_values("trial_length", kind="stable")
    models, rows = [name for name in study.models if name in set(table["model"])], []
    for size in sizes or study.protocol.sizes:
        for length, own in table[table[study.protocol.size_name] == size].groupby("trial_length"):
            means = own.groupby("model")[["accuracy", "bits_per_minute"]].mean().reindex(models)
            rows.append([str(size), f"{length:g}", *(_with_rate(*m) for m in means.to_numpy())])
    header = [size_title(study), "Trial length (s)", *models]
    return TextTable("Accuracy % (bits a minute), mean of subjects", header, rows, 2)


def replay_table(study: StudyResult) -> TextTable | None:
    """Each model's right decisions after calibration, their time, and the session's bit rate."""
    if study.replay is None or (table := study.replay_summary) is None:
        return None
    noun, is_balanced = decision_noun(study), bool((study.replay["weight"] != 1).any())
    titles = {
        "right": f"{noun.capitalize()}s right %" + ", balanced" * is_balanced,
        "repetitions": "Repetitions",
        "seconds": f"Seconds a {noun}",
        "correct_bits_per_minute": "Correct bits a minute",
    }
    known = [name for name in titles if name in table and table[name].notna().all()]
    table = table.assign(right=100 * table["right"])
    means = table.groupby([study.protocol.size_name, "model"], sort=False)[known].mean()
    rows = [
        [str(size), model, *(f"{value:.1f}" for value in means.loc[[(size, model)]].iloc[0])]
        for size in study.protocol.sizes
        for model in study.models
    ]
    header = [size_title(study), "Model", *(titles[name] for name in known)]
    return TextTable("The replay, mean of subjects", header, rows, 2)


def _with_rate(right: float, rate: float) -> str:
    if np.isnan(right):
        return "–"
    return f"{100 * right:.0f}" + ("" if np.isnan(rate) else f" ({rate:.1f})")


def convergence_table(study: StudyResult) -> TextTable:
    """How many subjects' results rest on converged fits only."""
    by_size = study.results.groupby(["model", study.protocol.size_name], sort=False)["converged"]
    counts = by_size.agg(lambda flags: f"{flags.sum()} of {len(flags)}")
    rows = [[model, *counts[model]] for model in study.models]
    title = f"Subjects whose fits all converged, by {size_title(study).lower()}"
    return TextTable(title, ["Model", *map(str, study.protocol.sizes)], rows)


def _own_score(row: Any, metric: Metric) -> str:
    value = metric.number(row[metric.name])
    if np.isnan(row.get(f"{metric.name}_low", np.nan)):
        return value
    low, high = (metric.number(row[f"{metric.name}_{end}"]) for end in ("low", "high"))
    return f"{value} ({low}–{high})"


def _estimate(row: Any, metric: Metric, sign: str = "") -> str:
    margin = row[f"{metric.name}_margin"]
    spread = "" if np.isnan(margin) else f" ± {metric.number(margin)}"
    return metric.number(row[metric.name], sign) + spread + _mark(row)


def _difference(row: Any, metric: Metric, is_tested: bool) -> list[str]:
    """A difference with its margin, and its p value; or the difference alone."""
    if not is_tested:
        return [metric.number(row[metric.name], "+") + _mark(row), "untested"]
    if (p := row[f"{metric.name}_p"]) < SIGNIFICANCE:
        metric = shown_apart(metric, abs(row[metric.name]), row[f"{metric.name}_margin"])
    return [_estimate(row, metric, "+"), p_value(p)]


def _mark(row: Any) -> str:
    return "" if row["converged"] else f" {UNCONVERGED}"


def _verdict(row: Any, study: StudyResult) -> str:
    clear = [
        f"{'better' if metric.sign * row[metric.name] > 0 else 'worse'} {metric.noun}"
        for metric in study.metrics
        if row[f"{metric.name}_p"] < SIGNIFICANCE
    ]
    return ", ".join(clear) or "not clear"
