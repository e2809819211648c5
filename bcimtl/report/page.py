"""The report: one HTML file that needs no network."""

import base64
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from sklearn import config_context

from bcimtl.evaluation.result import StudyResult
from bcimtl.report import effects, people, tables, wording
from bcimtl.report.answer import answer
from bcimtl.report.methods import methods


def render_report(
    study: StudyResult, figures: Mapping[str, bytes], title: str, study_file: str | None = None
) -> str:
    """The page's text, with `figures` from `draw_all`; `study_file` is shown at the end."""
    environment = Environment(
        loader=PackageLoader("bcimtl.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    encoded = {name: base64.b64encode(svg).decode() for name, svg in figures.items()}
    return environment.get_template("report.html").render(
        title=title,
        study=study,
        study_file=study_file,
        answer=answer(study),
        methods=methods(study),
        largest=wording.size_phrase(study, study.protocol.sizes[-1]),
        tables=tables,
        effects=effects,
        people=people,
        figures=encoded,
        settings=_settings,
    )


def _settings(estimator: object) -> str:
    """Show an estimator with all its settings, as a later version may change the defaults."""
    with config_context(print_changed_only=False):
        return " ".join(estimator.__repr__(N_CHAR_MAX=5000).split())  # type: ignore[call-arg]
