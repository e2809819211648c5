"""What a study shows of its cohort, in sentences and small tables."""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any, Literal

import numpy as np
import pandas as pd

from bcimtl.effects.terms import COMMON
from bcimtl.evaluation.description.sharing import OUTLIERS
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import METRICS, Metric
from bcimtl.report.tables import TextTable
from bcimtl.report.wording import counted, joined, named, p_clause, significant, size_phrase

_SPACE = "\N{NO-BREAK SPACE}"
_MOST_FINDINGS = 2  # of a term, in its sentences
_MOST_NAMED = 4  # channels
_MOST_LISTED = 12  # subjects
_USABLE = 0.7  # the accuracy that is usually asked of a BCI with two classes
_MIXED = 1.05  # an R-hat that is good enough for two digits


def effect_sentences(study: StudyResult, are_common: bool) -> list[str]:
    """A paragraph on the common effect, or one for each covariate and group."""
    if study.effect_tests is None:
        return []
    tests = study.effect_tests[(study.effect_tests["term"] == COMMON) == are_common]
    return [" ".join(_term(study, test)) for test in tests.itertuples()]


def map_title(study: StudyResult, term: str, label: str, meaning: str) -> str:
    """What one map's values are, such as `left − right: change per unit of age`."""
    is_contrast = label not in study.class_counts
    classes = _minus(label) if is_contrast else f"{label} − the mean of the classes"
    return classes if term == COMMON else f"{classes}: {_minus(meaning)}"


def place(row: Any) -> str:
    """A cell's channel, frequency and time."""
    return f"{row.channel}, {stretch([row.frequency], [row.time])}".rstrip(", ")


def stretch(frequencies: Sequence[float], times: Sequence[float]) -> str:
    """Word the ends of ranges, such as `8 to 12 Hz, 0.50 s`. One that is NaN is left out."""
    parts = [
        " to ".join(dict.fromkeys(f"{end:{form}}" for end in ends)) + f"{_SPACE}{unit}"
        for ends, form, unit in ((frequencies, ".4g", "Hz"), (times, "z.2f", "s"))
        if not np.isnan(ends[0])
    ]
    return ", ".join(parts)


def leading_findings(study: StudyResult, term: str) -> pd.DataFrame:
    """A term's widest findings."""
    assert study.findings is not None
    own = study.findings[study.findings["term"] == term]
    return own.sort_values("n_cells", ascending=False, kind="stable")[:_MOST_FINDINGS]


def _term(study: StudyResult, test: Any) -> Iterator[str]:
    assert study.effects is not None
    assert study.findings is not None
    rows, findings = (t[t["term"] == test.term] for t in (study.effects, study.findings))
    meaning, is_clear = rows["meaning"].iloc[0], len(findings) > 0
    if test.term == COMMON:
        verdict = f"have {'a' if is_clear else 'no'} clear difference between the classes in common"
        verdict = f"The {test.n_subjects} subjects {verdict}"
    elif study.traits is not None and test.term in study.traits:
        depends = "clearly depends" if is_clear else "does not clearly depend"
        verdict = f"The difference between the classes {depends} on “{test.term}”"
    else:
        verdict = (
            f"Group “{test.term}” is {'not ' * (not is_clear)}clearly unlike the average group"
        )
    yield f"{verdict} ({p_clause(test.p_value)} over the whole map)."
    unit = rows["unit"].iloc[0] + " per unit" * meaning.startswith("per unit")
    if not is_clear:
        margin = significant(((rows["high"] - rows["low"]) / 2).median(), 2)
        yield f"A small effect could be missed: a typical 90% interval is ±{margin}{_SPACE}{unit}."
        if test.term == COMMON:
            yield "Each person's classes may also differ in a way of their own."
    shown = leading_findings(study, test.term)
    for row, label in zip(shown.itertuples(), shown["class"], strict=True):
        value, low, high = _signed(row)
        yield (
            f"{_claim(study, row, label, unit)} at {_extent(row)}. The peak is at {place(row)}: "
            f"{value}{_SPACE}{unit} (90% interval {low} to {high})."
        )
    if n_more := len(findings) - len(shown):
        yield f"The table of findings has {n_more} more."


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
        first, second = max(permutations(study.class_counts), key=lambda p: " - ".join(p) == label)
        other = f"“{second}”"
    what = "Power is" if unit == "dB" else "The potential is"
    return f"{what} {'higher' if is_up else 'lower'} in “{first}” than in {other}"


def _signed(row: Any) -> list[str]:
    return [significant(x, 2, "+").replace("-", "−") for x in (row.value, row.low, row.high)]


def _extent(row: Any) -> str:
    """The channels, frequencies and times of a finding."""
    channels = row.channels if row.n_channels <= _MOST_NAMED else f"{row.n_channels} channels"
    return f"{channels}, {stretch([row.fmin, row.fmax], [row.tmin, row.tmax])}".rstrip(", ")


def _minus(difference: str) -> str:
    return difference.replace(" - ", " − ")


def findings_table(study: StudyResult) -> TextTable | None:
    """Every clear stretch of every map."""
    if study.findings is None or study.effects is None:
        return None
    rows = [
        [
            map_title(study, row.term, label, row.meaning),
            _extent(row),
            place(row),
            "{} ({} to {})".format(*_signed(row)),
        ]
        for row, label in zip(study.findings.itertuples(), study.findings["class"], strict=True)
    ]
    header = ["Map", "Clear at", "Peak", f"{study.effects['unit'].iloc[0]} (90% interval)"]
    return TextTable("Each stretch in which a map is clear", header, rows)


def people_sentences(study: StudyResult) -> list[str]:
    """Paragraphs on whom the main model works for, and on how the people differ."""
    parts = _reach(study), _responses(study), _mixture(study), _common_share(study)
    return [text for part in parts if (text := " ".join(part))]


def _reach(study: StudyResult) -> Iterator[str]:
    if (table := study.share_reaching) is None:
        return
    row = table.loc[(table["accuracy"] - _USABLE).abs().idxmin()]
    yield (
        f"With {size_phrase(study, study.protocol.sizes[-1])}, about {row['share']:.0%} of people "
        f"like these would reach {row['accuracy']:.0%} {_metric(table).noun} with “{row['model']}” "
        f"(90% interval {row['low']:.0%} to {row['high']:.0%})."
    )


def reach_table(study: StudyResult) -> TextTable | None:
    """The share of people who would reach each accuracy."""
    if (table := study.share_reaching) is None:
        return None
    rows = [
        [f"{r.accuracy:.0%}", f"{r.share:.0%} ({r.low:.0%} to {r.high:.0%})", f"{r.measured:.0%}"]
        for r in table.itertuples()
    ]
    header = [_metric(table).noun.capitalize(), "People (90% interval)", "Measured here"]
    return TextTable("The estimate leaves out the luck of a short test", header, rows)


def _responses(study: StudyResult) -> Iterator[str]:
    yield from ()


def _mixture(study: StudyResult) -> Iterator[str]:
    if (table := study.mixture_groups) is None:
        return
    model, is_outlier = table["model"].iloc[0], table["group"] == OUTLIERS
    sizes = table["group"][~is_outlier].value_counts()
    if len(sizes) > 1:
        counts = joined(sizes.tolist())
        yield f"The mixture “{model}” finds {len(sizes)} groups, of {counts} people."
    else:
        yield f"The mixture “{model}” finds no separate groups of people."
    if is_outlier.any():
        yield f"It has no place for {_subjects(table['subject'][is_outlier])}."
    if not table["converged"].all():
        yield "This fit did not converge."


def mixture_table(study: StudyResult) -> TextTable | None:
    """Each of the mixture's groups, with its score and what is known of its members."""
    if (table := study.mixture_groups) is None or table["group"].nunique() < 2:
        return None
    metric, results = study.metrics[0], study.results
    chosen = results[study.protocol.size_name] == study.protocol.sizes[-1]
    chosen &= results["model"] == table["model"].iloc[0]
    scores = results[chosen].set_index("subject")[metric.name]
    traits = pd.DataFrame() if study.traits is None else study.traits
    rows = [
        [
            str(group),
            metric.number(scores.reindex(members).mean()),
            *(_typical(column[members]) for _, column in traits.items()),
            _subjects(members),
        ]
        for group, members in table.groupby("group")["subject"]
    ]
    header = ["Group", metric.title, *map(str, traits.columns), "Members"]
    return TextTable("The mixture's groups, and their means", header, rows)


def _typical(values: pd.Series) -> str:
    if pd.api.types.is_numeric_dtype(values):
        return significant(values.mean(), 3)
    return ", ".join(f"{n} {label}" for label, n in values.value_counts()[:_MOST_NAMED].items())


def _subjects(ids: pd.Series) -> str:
    more = f" and {len(ids) - _MOST_LISTED} more" * (len(ids) > _MOST_LISTED)
    return f"subject{'s' * (len(ids) > 1)} {', '.join(ids[:_MOST_LISTED])}{more}"


def _common_share(study: StudyResult) -> Iterator[str]:
    if (table := study.common_share) is None:
        return
    row = table[table["of"] == "predictions"].iloc[0]
    share, low, high = (f"{max(row[name], 0):.0%}" for name in ("median", "low", "high"))
    yield (
        f"In the overlay network “{row['model']}”, {share} of the variance of a person's "
        f"predictions is common to everyone (90% interval {low} to {high})."
    )
    if not row["rhat"] < _MIXED:
        yield f"Its chains disagree (R-hat {row['rhat']:.2f}), so take that as a rough figure."


def planning_sentences(study: StudyResult) -> list[str]:
    """How many people the main comparison would need."""
    if (table := study.subjects_needed) is None:
        return []
    metric, row = (
        _metric(table),
        table.iloc[(table["difference"] / table["sd"] - 0.5).abs().argmin()],
    )
    return [
        f"With {size_phrase(study, study.protocol.sizes[-1])}, the gap between "
        f"{named([row['model'], row['baseline']])} varies among these people with an SD of "
        f"{_amount(metric, row['sd'])}. To find a true gap of {_amount(metric, row['difference'])} "
        f"four times out of five, a new study needs about {counted(row['n_subjects'], 'subject')}."
    ]


def planning_table(study: StudyResult) -> TextTable | None:
    """The subjects that are needed for each true difference."""
    if (table := study.subjects_needed) is None:
        return None
    rows = [
        [
            _amount(_metric(table), row.difference),
            f"{row.n_subjects:,} ({row.low:,} to {row.high:,})",
        ]
        for row in table.itertuples()
    ]
    header = ["True gap", "Subjects (90% interval)"]
    return TextTable("For 80% power in a two-sided paired t test at 5%", header, rows)


def _metric(table: pd.DataFrame) -> Metric:
    return next(each for each in METRICS if each.name == table["metric"].iloc[0])


def _amount(metric: Metric, value: float) -> str:
    number = f"{float(f'{metric.scale * value:.2g}'):g}"
    return (
        f"{number} point{'s' * (number != '1')}"
        if metric.scale == 100
        else f"{number} {metric.noun}"
    )


def cautions(study: StudyResult, topic: Literal["common", "traits", "mixture"]) -> list[str]:
    """What else could explain the common effect, the other terms, or the mixture's groups."""
    if (table := study.effect_cautions) is None:
        return []
    topics = table["term"].where(table["term"].isin([COMMON, "mixture"]), "traits")
    return table["text"][topics == topic].tolist()
