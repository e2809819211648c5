"""Figures of a study, as Matplotlib objects that need no display."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.figure import Figure

from bcimtl.evaluation.result import StudyResult
from bcimtl.report.figures.cohort import plot_patterns, plot_response, plot_similarity
from bcimtl.report.figures.curves import plot_learning_curves, plot_speller, plot_trial_lengths
from bcimtl.report.figures.effects import plot_effects, plot_trait_effects
from bcimtl.report.figures.people import plot_responses
from bcimtl.report.figures.replay import plot_replay
from bcimtl.report.figures.subjects import plot_pairs, plot_subjects
from bcimtl.report.figures.trials import plot_confusions, plot_predictions, plot_reliability

PLOTS = {
    "learning_curves": plot_learning_curves,
    "replay": plot_replay,
    "speller": plot_speller,
    "trial_lengths": plot_trial_lengths,
    "pairs": plot_pairs,
    "pairs_2": lambda study: plot_pairs(study, against=study.references[1]),
    "subjects": plot_subjects,
    "confusions": plot_confusions,
    "reliability": plot_reliability,
    "predictions": plot_predictions,
    "effects": plot_effects,
    "trait_effects": plot_trait_effects,
    "responses": plot_responses,
    "similarity": plot_similarity,
    "patterns": plot_patterns,
    "response": plot_response,
}


def draw_all(study: StudyResult) -> dict[str, bytes]:
    """Every figure that this study has, as SVG by its name in `PLOTS`."""
    classifies = bool(study.class_counts)
    lacks = {
        "replay": study.replay is None,
        "speller": study.speller is None,
        "trial_lengths": study.trial_lengths is None,
        "response": study.patterns is None or study.patterns.waveforms is None,
        "pairs": study.pair[1] is None,
        "pairs_2": len(study.references) < 2,
        "confusions": not classifies,
        "reliability": not classifies or study.results["log_loss"].isna().all(),
        "predictions": classifies,
        "similarity": study.similarity is None,
        "responses": study.responses is None,
        "effects": study.effects is None,
        "trait_effects": study.effect_tests is None or len(study.effect_tests) < 2,
        # The effects say more, unless the pattern is that of the response to any flicker or code.
        "patterns": study.patterns is None
        or (study.effects is not None and study.patterns.common["class"].nunique() > 1),
    }
    return {name: _as_svg(plot(study)) for name, plot in PLOTS.items() if not lacks.get(name)}


def _as_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    # Without a date or random ids, the same study gives the same bytes. The browser sets the
    # text, as it has fonts for every script.
    with rc_context({"svg.hashsalt": "bcimtl", "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    return svg.getvalue()
