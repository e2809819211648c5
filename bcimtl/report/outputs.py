"""The files of a study."""

import os
from pathlib import Path

from bcimtl.data.tables.spreadsheet import to_csv, to_workbook
from bcimtl.evaluation.result import StudyResult
from bcimtl.report.figures import PLOTS, draw_all
from bcimtl.report.folder import replace_together
from bcimtl.report.page import render_report

OUTPUTS = ("results.csv", "predictions.csv", "report.html")
_TABLES = (
    *("summary", "differences", "differences_by_size", "trials_saved"),
    *("controls", "sessions", "speller", "trial_lengths", "replay", "replay_summary"),
    *("effects", "effect_tests", "findings", "effect_cautions", "responses", "response_effects"),
    *("share_reaching", "subjects_needed", "mixture_groups", "common_share"),
)
ALL_OUTPUTS = (
    *OUTPUTS,
    *(f"tables/{name}.csv" for name in _TABLES),
    "tables/workbook.xlsx",
    *(f"figures/{name}.svg" for name in PLOTS),
)
"""Every file that some study writes."""


def write_outputs(
    study: StudyResult,
    folder: str | os.PathLike[str],
    title: str = "Study",
    study_file: str | None = None,
) -> list[Path]:
    """Write results.csv, predictions.csv, report.html, tables/ and figures/, and list the files.

    Only unedited outputs of an earlier study are replaced; any other file that is in the way
    raises `InputError`. If anything fails, earlier outputs are as they were.
    `study_file` is text for the report.
    """
    figures = draw_all(study)
    tables = {name: table for name in _TABLES if (table := getattr(study, name)) is not None}
    report = render_report(study, figures, title, study_file).encode()
    main = to_csv(study.results), to_csv(study.predictions), report
    # The whole map has too many rows to read in a sheet, and its findings stand for it there.
    sheets = {name: table for name, table in tables.items() if name != "effects"}
    contents = {
        **{f"figures/{name}.svg": figures.get(name) for name in PLOTS},
        **{f"tables/{n}.csv": to_csv(tables[n]) if n in tables else None for n in _TABLES},
        "tables/workbook.xlsx": to_workbook({"results": study.results, **sheets}),
        **dict(zip(OUTPUTS, main, strict=True)),
    }
    replace_together(Path(folder), contents)
    return [Path(folder, name) for name, content in contents.items() if content is not None]
