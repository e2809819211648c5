"""A short account of a study, for the terminal."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bcimtl.evaluation.result import StudyResult
from bcimtl.report.answer import answer
from bcimtl.report.tables import (
    TextTable,
    difference_table,
    length_table,
    replay_table,
    summary_table,
)

_WIDEST = 24
_MOST_NOTES = 12


def print_summary(study: StudyResult, console: Console | None = None) -> None:
    """Print the mean scores, the differences between models, the cautions and the answer."""
    console = console or Console()
    differences = difference_table(study, planned=bool(study.planned))
    # The reading is left to the answer, so that the table fits 80 columns.
    short = TextTable(
        differences.title, differences.header[:-1], [r[:-1] for r in differences.rows]
    )
    by_length = length_table(study, study.protocol.sizes[-1:])
    for table in summary_table(study), replay_table(study), by_length, short:
        if table and table.rows:
            console.print(_render(table))
    unbroken = not console.is_jupyter  # a terminal wraps long lines itself; a notebook clips them
    # Notes are printed as Text, so that brackets in a name are not taken for markup.
    # The first notes are on the recordings, and the last on the splits and the models.
    is_long, half = len(study.notes) > _MOST_NOTES, _MOST_NOTES // 2
    for note in [*study.notes[:half], *study.notes[-half:]] if is_long else study.notes:
        console.print(Text(f"Note: {note}"), soft_wrap=unbroken)
    if is_long:
        console.print(f"The report has {len(study.notes) - _MOST_NOTES} more notes.")
    for note in study.cohort_notes if study.effects is not None else ():
        console.print(Text(f"Note on the effects: {note}"), soft_wrap=unbroken)
    doubts = () if study.effect_cautions is None else study.effect_cautions["text"]
    for caution in [*study.cautions, *doubts]:
        console.print(Text(f"Caution: {caution}", style="yellow"), soft_wrap=unbroken)
    console.print(Text(" ".join(answer(study)), style="bold"), soft_wrap=unbroken)


def _render(table: TextTable) -> Table:
    # Figures stay on one line, and headers make way for them. Names wrap in what is left.
    columns = [Column(Text(table.header[0]), overflow="fold")]
    for name, *cells in list(zip(table.header, *table.rows, strict=True))[1:]:
        width = min(max(map(cell_len, [*name.split(), *cells])), _WIDEST)
        columns.append(Column(Text(name), overflow="fold", width=width))
    rendered = Table(
        *columns,
        title=table.title,
        caption=table.footnote or None,
        box=box.SIMPLE_HEAD,
        padding=(0, 1, 0, 0),
    )
    for row in table.rows:
        rendered.add_row(*map(Text, row))
    return rendered
