"""Tables, figures and the HTML report of a study."""

from bcimtl.report.answer import answer
from bcimtl.report.figures import (
    plot_confusions,
    plot_effects,
    plot_learning_curves,
    plot_pairs,
    plot_patterns,
    plot_predictions,
    plot_reliability,
    plot_replay,
    plot_response,
    plot_responses,
    plot_similarity,
    plot_speller,
    plot_subjects,
    plot_trial_lengths,
)
from bcimtl.report.methods import methods
from bcimtl.report.outputs import write_outputs
from bcimtl.report.terminal import print_summary

__all__ = [
    "answer",
    "methods",
    "plot_confusions",
    "plot_effects",
    "plot_learning_curves",
    "plot_pairs",
    "plot_patterns",
    "plot_predictions",
    "plot_reliability",
    "plot_replay",
    "plot_response",
    "plot_responses",
    "plot_similarity",
    "plot_speller",
    "plot_subjects",
    "plot_trial_lengths",
    "print_summary",
    "write_outputs",
]
