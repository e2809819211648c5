"""Tables, figures and the HTML report of a study."""

from bcimtl.report.figures import plot_learning_curves, plot_subjects
from bcimtl.report.outputs import check_folder, write_outputs
from bcimtl.report.terminal import print_summary

__all__ = [
    "check_folder",
    "plot_learning_curves",
    "plot_subjects",
    "print_summary",
    "write_outputs",
]
