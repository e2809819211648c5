"""For whom it works, and how many people the next study needs, in sentences and small tables."""

from collections.abc import Iterator

import pandas as pd

from bcimtl.data.names import natural
from bcimtl.evaluation.description.sharing import OUTLIERS
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.metrics import METRICS, Metric
from bcimtl.report.tables import TextTable
from bcimtl.report.wording import (
    NO_BREAK,
    counted,
    joined,
    minus,
    named,
    signed,
    significant,
    size_phrase,
)

_MOST_LABELS = 4
_MOST_LISTED = 20  # subjects
_USABLE = 0.7  # the accuracy that is usually asked of a BCI with two classes
_NEARLY_ALL = 0.99
_MIXED = 1.05  # an R-hat that is good enough for two digits


def people_sentences(study: StudyResult) -> list[str]:
    """Paragraphs on whom the main model works for, and on how the people differ."""
    parts = _reach(study), _mixture(study), _common_share(study), _responses(study)
    return [text for part in parts if (text := " ".join(part))]


def _reach(study: StudyResult) -> Iterator[str]:
    if (table := study.share_reaching) is None:
        return
    row = table.loc[(table["accuracy"] - _USABLE).abs().idxmin()]
    share = "nearly all" if row["share"] > _NEARLY_ALL else f"about {row['share']:.0%} of"
    yield (
        f"With {size_phrase(study, study.protocol.sizes[-1])}, {share} people "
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
    if (table := study.responses) is None:
        return
    table = table.dropna(subset="strength")
    yield (
        f"Taken one by one, {table['clear'].sum()} of {len(table)} subjects clearly show the "
        "others' response."
    )
    if table["latency"].count() > 1:
        first, last = table["latency"].agg(["min", "max"])
        yield f"In them it peaks at {first:.2f} to {last:.2f}{NO_BREAK}s."
    if (terms := study.response_effects) is None:
        return
    for row in terms[terms["clear"]].itertuples():
        value, low, high = signed(row.value, row.low, row.high)
        whose = row.meaning if row.meaning.startswith("per unit") else f"for “{minus(row.meaning)}”"
        yield (
            f"Its {row.measure} differs by {value}{NO_BREAK}{row.unit} {whose} "
            f"(90% interval {low} to {high})."
        )
    for measure, rows in terms[~terms["clear"]].groupby("measure", sort=False):
        names = named(rows["term"].unique().tolist(), "or")
        yield f"Its {measure} does not clearly depend on {names}."


def response_table(study: StudyResult) -> TextTable | None:
    """How strength and latency depend on each covariate and group."""
    if (table := study.response_effects) is None:
        return None
    rows = [
        [
            row.measure.capitalize(),
            minus(row.meaning),
            "{} ({} to {}) {}".format(*signed(row.value, row.low, row.high), row.unit),
            str(row.n_subjects),
            "yes" if row.clear else "no",
        ]
        for row in table.itertuples()
    ]
    header = ["Measure", "Term", "Difference (90% interval)", "Subjects", "Clear"]
    return TextTable("Each row is tested alone, at 95%", header, rows)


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
    return ", ".join(f"{n} {label}" for label, n in values.value_counts()[:_MOST_LABELS].items())


def _subjects(ids: pd.Series) -> str:
    more = f" and {len(ids) - _MOST_LISTED} more" * (len(ids) > _MOST_LISTED)
    return (
        f"subject{'s' * (len(ids) > 1)} {', '.join(sorted(ids, key=natural)[:_MOST_LISTED])}{more}"
    )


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
