"""scikit-learn estimators as models of a study, and the field's usual ones by name."""

from bcimtl.evaluation.baselines.named import BASELINES
from bcimtl.evaluation.baselines.regression import REGRESSION_BASELINES
from bcimtl.evaluation.baselines.wrapper import Baseline, guess

__all__ = ["BASELINES", "REGRESSION_BASELINES", "Baseline", "guess"]
