"""What a command shows of a study: its progress, then a short account."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import box, progress
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from bcimtl.evaluation.reduction import Progress
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.answer import answer
from bcimtl.report.tables import TextTable, difference_table, summary_table

_LOG_INTERVAL = 30.0  # seconds between the lines of a log
_WIDEST = 24
_MOST_NOTES = 12


class _TimeLeft(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(_time_left(task))


def _time_left(task: progress.Task) -> str:
    """From the whole stage's pace: Rich's own estimate forgets all but the last half minute."""
    if task.finished or not task.completed:
        return ""
    last = task.fields["last"] - (task.start_time or 0)
    left = last * (task.total or 0) / task.completed - (task.elapsed or 0)
    return f"about {timedelta(seconds=round(left))} left" if left > 0 else ""


@contextmanager
def progress_bars(console: Console | None = None) -> Iterator[Progress]:
    """A `progress` function for `run_study`: a bar for each stage, or now and then a log line."""
    console = console or Console(stderr=True)
    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeElapsedColumn()
    stages: dict[str, progress.TaskID] = {}
    logged = console.get_time()
    with progress.Progress("{task.description}", *columns, _TimeLeft(), console=console) as bars:

        def show(stage: str, done: int, total: int) -> None:
            nonlocal logged
            now = console.get_time()
            if stage not in stages:
                stages[stage] = bars.add_task(stage, total=total, last=now)
            elif not done:
                bars.reset(stages[stage])
            bars.update(stages[stage], completed=done, last=now)
            is_live = console.is_terminal or console.is_jupyter
            if not is_live and done < total and (not done or now - logged > _LOG_INTERVAL):
                left, logged = _time_left(bars.tasks[stages[stage]]), now
                console.print(f"{stage}: {done / total:.0%}, {left}" if done else f"{stage} ...")

        yield show


def print_summary(study: StudyResult, console: Console | None = None) -> None:
    """Print the mean scores, the differences between models, the cautions and the answer."""
    console = console or Console()
    differences = difference_table(study)
    # The reading is left to the answer, so that the table fits 80 columns.
    short = TextTable(
        differences.title, differences.header[:-1], [r[:-1] for r in differences.rows]
    )
    for table in summary_table(study), short:
        if table.rows:
            console.print(_render(table))
    # Text objects, so that brackets in a name are not taken for markup.
    for note in study.notes[:_MOST_NOTES]:
        console.print(Text(f"Note: {note}"), soft_wrap=True)
    if len(study.notes) > _MOST_NOTES:
        console.print(f"The report has {len(study.notes) - _MOST_NOTES} more notes.")
    for caution in study.cautions:
        console.print(Text(f"Caution: {caution}", style="yellow"), soft_wrap=True)
    console.print(Text(" ".join(answer(study)), style="bold"), soft_wrap=True)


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
