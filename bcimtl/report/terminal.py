"""What a command shows of a study: its progress, then a short account."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bcimtl.evaluation.reduction import Progress
from bcimtl.evaluation.runner import StudyResult
from bcimtl.report.tables import TextTable, difference_table, summary_table


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A `progress` function for `run_study`, which draws a bar for each stage."""
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()
    stages: dict[str, progress.TaskID] = {}
    with progress.Progress("{task.description}", *columns, console=Console(stderr=True)) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=total)
            bars.update(stages[stage], completed=done)

        yield show


def print_summary(study: StudyResult, console: Console | None = None) -> None:
    """Print the mean scores, the differences between models, and the notes and cautions."""
    console = console or Console()
    for table in (summary_table(study), difference_table(study)):
        if table.rows:
            console.print(_render(table))
    # Text objects, so that brackets in a name are not taken for markup.
    for note in study.notes:
        console.print(Text(f"Note: {note}"), soft_wrap=True)
    for caution in study.cautions:
        console.print(Text(f"Caution: {caution}", style="yellow"), soft_wrap=True)


def _render(table: TextTable) -> Table:
    rendered = Table(
        *table.header, title=table.title, caption=table.footnote or None, box=box.SIMPLE_HEAD
    )
    for row in table.rows:
        rendered.add_row(*map(Text, row))
    return rendered
