"""What a study returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bcimtl.data import Epoching, Signals
from bcimtl.evaluation.alone import decoder_in
from bcimtl.evaluation.scoring import scores, statistics
from bcimtl.evaluation.scoring.cohort import CohortDescription
from bcimtl.evaluation.scoring.metrics import ACCURACY, AUC, CALIBRATION, Metric, headline_metrics
from bcimtl.evaluation.scoring.replay import summarise_decisions
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.features import EpochFeatures


@dataclass(frozen=True, repr=False)
class StudyResult(CohortDescription):
    """A study's tables, and what it takes to read them."""

    results: pd.DataFrame  # a row for each subject, model and training size
    predictions: pd.DataFrame  # a row for each test trial (or window), model and training size
    controls: pd.DataFrame  # a row for each control, with its finding
    sessions: pd.DataFrame | None  # as `results`, by session, if a subject is tested on several
    speller: pd.DataFrame | None  # character accuracy and bits a minute, by repetitions
    trial_lengths: pd.DataFrame | None  # accuracy and bits a minute, by the test trials' length
    replay: pd.DataFrame | None  # a row for each decision of a replay, with its time and bits
    notes: list[str]  # what was left out or changed
    replay_notes: list[str]  # those of them that say how each model took part in a replay
    protocol: Protocol
    features: Sequence[EpochFeatures]  # none for a feature table, or if no model uses them
    models: Mapping[str, Any]
    epoching: Epoching | None  # if the study cut the trials itself
    axes: Signals | None  # the epochs' rate, channels and times; the commonest, if they differ
    columns: Sequence[str]  # a feature table's features
    class_counts: Mapping[str, int]  # empty for regression
    n_subjects: int  # tested or not
    datasets: pd.Series | None  # each subject's data set, if several were joined
    guessed: pd.Series  # for each row of `results`, whether a fold gave the model nothing to learn
    has_own_axes: bool  # whether a Decoder's subjects differed in channels, rate or reference
    is_trimmed: bool  # whether training trials were left out to keep the classes' shares

    @property
    def cautions(self) -> list[str]:
        """The findings of the controls that are reasons to doubt the scores."""
        return self.controls.loc[self.controls["doubt"] != "", "finding"].tolist()

    @property
    def metrics(self) -> tuple[Metric, Metric]:
        """The two scores that suit this study, the headline first."""
        return headline_metrics(self.results, len(self.class_counts))

    @property
    def chance(self) -> float:
        """The headline score that guessing reaches."""
        if (metric := self.metrics[0]) is ACCURACY:
            return float(self.results["chance"].mean())
        return 0.5 if metric is AUC else 1 / len(self.class_counts) if self.class_counts else 0.0

    @property
    def main_model(self) -> str:
        """The model that the study is about. It goes by name and order, and never by score.

        Unless the protocol names it, it is the first Decoder that learns from the cohort, or else
        `mtl`, or else the first model that shares.
        """

        def rank(name: str) -> tuple[bool, bool, int]:
            leads = decoder_in(self.models[name]) is not None and self._sharing(name) != "stl"
            return (
                not leads,
                name.lower() != "mtl",
                {"stl": 2, "pooled": 1}.get(self._sharing(name), 0),
            )

        others = [name for name in self.models if name not in (self.protocol.references or ())]
        return self.protocol.main_model or min(others, key=rank)

    @property
    def references(self) -> list[str]:
        """The models that the main one is held against.

        Unless the protocol names them, there is one: for a Decoder, a Decoder that learns alone;
        or else `stl`, or else the first that learns alone, or else the first of the others.
        """
        if self.protocol.references:
            return list(self.protocol.references)
        main = self.main_model

        def rank(name: str) -> tuple[bool, ...]:
            is_alone = self._sharing(name) == "stl"
            are_decoders = all(decoder_in(self.models[each]) for each in (main, name))
            return not (is_alone and are_decoders), name.lower() != "stl", not is_alone

        others = [name for name in self.models if name != main]
        useful = [name for name in others if name in set(self.compared["model"])] or others
        return sorted(useful, key=rank)[:1]

    @property
    def pair(self) -> tuple[str, str | None]:
        """The main model and its first reference."""
        return self.main_model, next(iter(self.references), None)

    @property
    def planned(self) -> list[tuple[str, str]]:
        """The comparisons that the protocol named beforehand, as (model, baseline)."""
        return [(self.main_model, name) for name in self.protocol.references or ()]

    @property
    def learner_alone(self) -> str | None:
        """The first reference that learns from each subject's own trials alone, if there is one."""
        return next((name for name in self.references if self._sharing(name) == "stl"), None)

    def _sharing(self, name: str) -> str:
        return self.models[name].multitask_tags().sharing

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Means over subjects for each model and size, with the margins of 95% intervals.

        The calibration error is that of all test trials together: one subject's is mostly noise.
        """
        summary = statistics.summarise(self.results)
        if self.class_counts:
            row = self.predictions.groupby(["model", self.protocol.size_name], sort=False).ngroup()
            pooled = scores.calibration_error(self.predictions, list(self.class_counts), row)
            summary[CALIBRATION.name] = summary[CALIBRATION.name].mask(pd.notna, pooled)
            summary[f"{CALIBRATION.name}_margin"] = float("nan")
        return summary

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Paired differences between models, averaged over sizes, with margins and p values."""
        return statistics.compare(self.compared, self.metrics, planned=self.planned)

    @cached_property
    def differences_by_size(self) -> pd.DataFrame:
        """As `differences`, for each training size."""
        return statistics.compare(self.compared, self.metrics, by_size=True, planned=self.planned)

    @cached_property
    def trials_saved(self) -> pd.DataFrame | None:
        """The own trials that single-task learning needs to match each model at each size."""
        if (alone := self.learner_alone) is None or self.protocol.is_replay:
            return None
        saved = statistics.trials_saved(self.results, alone, self.metrics[0])
        return None if saved.empty else saved

    @cached_property
    def replay_summary(self) -> pd.DataFrame | None:
        """Each subject's share of right decisions in a replay, their time and bits a minute."""
        return None if self.replay is None else summarise_decisions(self.replay)

    @cached_property
    def compared(self) -> pd.DataFrame:
        """The rows of `results` that comparisons use: not those in which a model only guessed.

        Beating a guess is no gain, and would inflate an average over sizes.
        """
        return self.results[~self.guessed]

    def __repr__(self) -> str:
        names = [metric.name + part for metric in self.metrics for part in ("", "_margin")]
        shown = self.summary[["model", self.protocol.size_name, *names]]
        return "\n".join([shown.round(3).to_string(index=False), *self.cautions])
