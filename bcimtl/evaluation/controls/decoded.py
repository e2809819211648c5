"""Controls that decode what should not be decodable, and how to read their scores."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.utils import Tags

from bcimtl.data.channels import KINDS
from bcimtl.errors import InputError, listing
from bcimtl.evaluation.baselines import Baseline
from bcimtl.evaluation.baselines.regression import PENALTIES, CentredBaseline
from bcimtl.evaluation.controls.design import Finding
from bcimtl.evaluation.execution.inputs import FeatureSet, NamedModel
from bcimtl.evaluation.execution.reduction import ArtefactChannels, ReducedCohort
from bcimtl.evaluation.scoring.metrics import AUC, EXPLAINED, WITHIN, Metric
from bcimtl.evaluation.scoring.scores import size_column, z_above_chance
from bcimtl.evaluation.scoring.statistics import mean_and_margin
from bcimtl.evaluation.splitting.plan import SplitPlan, make_plan
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.study_data import StudyData
from bcimtl.models.base import MultitaskEstimator
from bcimtl.models.scaling import Scaling

_LOGIT_VARIANCE = 10.0  # the prior variance of the log odds, however many features there are
SHUFFLED = "shuffled labels"
_BY_LUCK = 0.001  # A study is rarely broken, so an alarm must rarely be false.
_FALSE_BLAME = 0.005  # Cross-validated scores of noise vary more than a binomial test assumes.
_MOST_SHUFFLED = 20
_INFORMATIVE = 0.01
_MOST_OF_THE_GAIN = 2 / 3
_CAUSES = {"frontal": "eye movements", "EOG": "eye movements", "EMG": "muscle activity"}


def shuffle_subjects(reduced: ReducedCohort, plan: SplitPlan, seed: int) -> list[str]:
    """The subjects for the shuffle control of a study in which no model takes features.

    The control holds its subjects' features in memory, so it takes a random sample: some of the
    tested subjects, and some of those who only train.
    """
    tested = set(plan.trials["subject"][np.any([split.test for split in plan.largest], axis=0)])
    order = np.random.default_rng(seed).permutation(list(reduced.alike)).tolist()
    sources = [subject for subject in order if subject not in tested]
    return [s for s in order if s in tested][:_MOST_SHUFFLED] + sources[: _MOST_SHUFFLED // 2]


def control_contenders(
    inputs: FeatureSet,
    site_inputs: Mapping[str, FeatureSet],
    plan: SplitPlan,
    reduced: ReducedCohort,
    data: StudyData,
    protocol: Protocol,
) -> list[NamedModel]:
    """The controls that these data allow, on the study's splits at its largest size."""
    size, candidates = protocol.sizes[-1], []
    shuffling = protocol.model_copy(update={protocol.size_name: (size,), "shuffle_labels": True})
    if inputs or not data.has_epochs:
        with suppress(InputError):  # By luck, a shuffle can leave a class too few training trials.
            candidates.append((SHUFFLED, inputs, make_plan(plan.trials, data, shuffling)))
    for kind in reduced.sites:
        if own := tuple(stage for stage in site_inputs[kind] if stage.key in reduced.summaries):
            candidates.append((kind, own, plan))
    model, contenders = ControlModel(data.is_regression), []
    for name, own, whole in candidates:
        having = reduced.coverage[own[0].key] if own else np.ones(len(plan.trials), dtype=bool)
        splits = [replace(s.without(~having), test=s.test & having) for s in whole.largest]
        splits = [s for s in splits if s.test.any() and (s.given is None or s.given.any())]
        if splits:
            contenders.append(NamedModel(name, model, own, replace(whole, splits={size: splits})))
    return contenders


def shuffle_finding(scores: pd.DataFrame, metric: Metric, n_tested: int) -> Finding:
    """Read the shuffle control's results, which are empty if it could not be run."""
    title = "Shuffled labels"
    if scores.empty:
        return Finding(title, "Not run: it lacked features, or training trials of some class.")
    metric = WITHIN if metric is EXPLAINED else metric  # A shuffle keeps each subject's level.
    score, margin = mean_and_margin(scores[metric.name])
    is_high = score > margin if metric is WITHIN else _p_above_chance(scores, metric) < _BY_LUCK
    said = f"With labels shuffled, a linear model scores {metric.text(score)}"
    said += f" on {len(scores)} of the {n_tested} subjects" * (len(scores) < n_tested)
    if not is_high:
        return Finding(title, f"{said}, not clearly above chance.", "", score, margin)
    text = f"{said}, above chance. Test trials may be leaking into training."
    return Finding(title, text, "shuffled labels score above chance", score, margin)


def artefact_findings(
    scores: pd.DataFrame,
    results: pd.DataFrame,
    sites: Mapping[str, ArtefactChannels],
    metric: Metric,
) -> Iterator[Finding]:
    """Whether frontal, EOG or EMG channels alone do about as well as the best model."""
    metric = WITHIN if metric is EXPLAINED else metric  # Any channel knows a subject's level.
    done = [kind for kind in KINDS if (scores["model"] == kind).any()]
    for kind in done:
        own, cause = scores[scores["model"] == kind], _CAUSES[kind]
        same = results["subject"].isin(own["subject"])
        same &= results[size_column(results)] == own[size_column(own)].iloc[0]
        best = results[same].groupby("model")[metric.name].mean().max()
        score, margin = mean_and_margin(own[metric.name])
        chance = 0.5 if metric is AUC else 0 if metric is WITHIN else own["chance"].mean()
        n_all = results["subject"].nunique()
        who = "" if len(own) == n_all else f" in the {len(own)} of {n_all} subjects who have them"
        said = (
            f"{kind} channels alone ({', '.join(sites[kind].ch_names)}) score "
            f"{metric.text(score)}{who}"
        )
        against = f"against {metric.text(best)} for the best model"
        doubt, text = "", f"The {said}, not clearly above chance."
        if _p_above_chance(own, metric) < _INFORMATIVE:
            text = f"The {said}: above chance, but well short of the models, {against}."
            if score - chance >= _MOST_OF_THE_GAIN * (best - chance):
                doubt = f"{cause} can explain the score"
                text = f"{doubt.capitalize()}: the {said}, {against}."
        yield Finding(f"{kind[0].upper()}{kind[1:]} channels alone", text, doubt, score, margin)
    if not done:
        cause = "no frontal, EOG or EMG channel is named"
        if sites:
            cause = "these channels lack the study's features, or subjects to train on"
        yield Finding("Eye and muscle channels", f"Not run: {cause}.")


def below_chance_finding(
    results: pd.DataFrame, metric: Metric, open_to_drift: Sequence[str]
) -> Finding:
    """Subjects whom some model gets wrong too reliably, as happens when triggers are swapped.

    For the subjects who are `open_to_drift`, a drift moves many trials of one class
    together, so a low score is no evidence against their events.
    """
    title = "Scores below chance"
    by_luck = z_above_chance(results, metric).groupby(
        [results["subject"], results["model"]], sort=False
    )
    worst = by_luck.mean().groupby(level=0, sort=False).min()
    low = worst.index[stats.norm.cdf(worst) < _FALSE_BLAME / by_luck.ngroups]
    if not len(low):
        return Finding(title, "No subject scores far below chance.")
    causes = {
        "Check that their events have the right classes; a drift between training and test "
        "trials can do this too.": low.difference(open_to_drift, sort=False),
        "Their classes follow the time of recording, so a slow drift is enough to do this.": (
            low.intersection(open_to_drift)
        ),
    }
    text = " ".join(
        f"Subject {listing(who)} scores far below chance. {cause}"
        for cause, who in causes.items()
        if len(who)
    )
    return Finding(title, text, "some subjects score far below chance")


def _p_above_chance(scores: pd.DataFrame, metric: Metric) -> float:
    """A one-sided p value that pools all subjects' trials, as a control asks about these data."""
    z = z_above_chance(scores, metric).dropna()
    return float(stats.norm.sf(z.sum() / np.sqrt(max(len(z), 1))))


class ControlModel(MultitaskEstimator):
    """Averages a pooled and a per-subject linear model, to find shared and personal effects."""

    def __init__(self, regression: bool = False, random_state: int | None = None) -> None:
        self.regression = regression
        self.random_state = random_state

    def fit(self, X: NDArray, y: NDArray, subjects: NDArray, **traits: Any) -> Self:
        """Learn from X (n_trials, n_features), in which NaN stands for a typical value."""
        self._scaling = Scaling.fit(X, True)
        linear = LogisticRegression(C=_LOGIT_VARIANCE / X.shape[1], max_iter=1000, tol=1e-3)
        make, linear = (
            (CentredBaseline, RidgeCV(PENALTIES)) if self.regression else (Baseline, linear)
        )
        self._parts = [
            make(linear, sharing=sharing).fit(self._scaled(X), y, subjects)
            for sharing in ("pooled", "stl")
        ]
        self.converged_ = True
        if not self.regression:
            self.classes_ = self._parts[0].classes_
        return self

    def adapt(self, X: NDArray | None = None, y: NDArray | None = None, **traits: Any) -> Self:
        """Fit the own model on a new subject's trials; without any, only the pooled one is left."""
        adapted, (pooled, own) = copy(self), self._parts
        adapted._parts = [pooled] if X is None else [pooled, own.adapt(self._scaled(X), y)]
        return adapted

    def predict_proba(
        self, X: NDArray, subjects: NDArray | None = None, sessions: Any = None
    ) -> NDArray:
        """Class probabilities, (n_trials, n_classes)."""
        return np.mean([part.predict_proba(self._scaled(X), subjects) for part in self._parts], 0)

    def predict(self, X: NDArray, subjects: NDArray | None = None, sessions: Any = None) -> NDArray:
        """Labels or amounts, (n_trials,)."""
        if is_classifier(self):
            return self.classes_[self.predict_proba(X, subjects).argmax(axis=1)]
        return np.mean([part.predict(self._scaled(X), subjects) for part in self._parts], axis=0)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.regression else "classifier"
        return tags

    def _scaled(self, X: NDArray) -> NDArray:
        return np.nan_to_num(self._scaling.apply(X))
