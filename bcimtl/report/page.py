"""The report: one HTML file that needs no network."""

import base64
import io
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from bcimtl import __version__
from bcimtl.evaluation.runner import StudyResult
from bcimtl.report import figures, tables

_LIBRARIES = ("mne", "numpy", "pyriemann", "scikit-learn", "scipy", "torch")


def render_report(study: StudyResult, title: str, study_file: str | None = None) -> str:
    """The page's text; `study_file` is the text of the study file, to show at the end."""
    environment = Environment(
        loader=PackageLoader("bcimtl.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    trials = study.predictions.drop_duplicates(["subject", "trial"])
    return environment.get_template("report.html").render(
        title=title,
        study=study,
        study_file=study_file,
        n_subjects=trials["subject"].nunique(),
        n_folds=study.predictions["fold"].nunique(),
        n_trials=sum(study.class_counts.values()) or len(trials),
        summary=tables.summary_table(study),
        differences=tables.difference_table(study),
        subjects=tables.subject_table(study),
        learning_curves=_embedded(figures.plot_learning_curves(study)),
        subject_scores=_embedded(figures.plot_subjects(study)),
        versions={"bcimtl": __version__} | {name: version(name) for name in _LIBRARIES},
    )


def _embedded(figure: Figure) -> str:
    svg = io.BytesIO()
    # No date or random ids, so the same study gives the same bytes. The browser sets the text,
    # as it has fonts for every script.
    with rc_context({"svg.hashsalt": "bcimtl", "svg.fonttype": "none"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
