"""From a study's predictions to its scores and the controls' findings."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bcimtl.decoding import ParadigmFeatures
from bcimtl.errors import listing
from bcimtl.evaluation.baselines.speller_baselines import RccaBaseline
from bcimtl.evaluation.controls import decoded, design
from bcimtl.evaluation.controls.design import Finding
from bcimtl.evaluation.execution.cache import Cache
from bcimtl.evaluation.execution.folds import FoldMaker
from bcimtl.evaluation.execution.inputs import FeatureSet, NamedModel
from bcimtl.evaluation.result import StudyResult
from bcimtl.evaluation.scoring.lengths import length_column, score_lengths
from bcimtl.evaluation.scoring.metrics import AUC, CALIBRATION, LOG_LOSS, headline_metrics
from bcimtl.evaluation.scoring.replay import character_decisions, trial_decisions
from bcimtl.evaluation.scoring.scores import score, seconds_per_trial
from bcimtl.evaluation.scoring.speller import Speller
from bcimtl.evaluation.splitting.plan import SplitPlan
from bcimtl.evaluation.splitting.protocol import Protocol
from bcimtl.evaluation.study_data import StudyData
from bcimtl.features import EpochFeatures


@dataclass(frozen=True)
class FittedStudy:
    """A study whose fits are done."""

    data: StudyData
    protocol: Protocol
    features: Sequence[EpochFeatures]
    models: dict[str, Any]
    contenders: Sequence[NamedModel]
    classes: list[str] | None
    predictions: pd.DataFrame
    control_predictions: pd.DataFrame | None
    mixing: pd.DataFrame  # each fit's model, rhat and ess; NaN unless it was sampled
    speller: Speller | None
    control_plan: SplitPlan  # the splits of the controls, which differ only in a replay
    probe: FeatureSet
    maker: FoldMaker
    cache: Cache

    @property
    def plan(self) -> SplitPlan:
        """The splits, which all models share."""
        return self.contenders[0].plan

    @property
    def has_own_axes(self) -> bool:
        """Whether a Decoder was given subjects who differ in channels, rate, times or reference."""
        return (own := self.maker.reduced.own) is not None and not own.are_alike

    @property
    def without_probabilities(self) -> list[str]:
        """The models that give no probabilities."""
        return [n for n, m in self.models.items() if not m.multitask_tags().gives_probabilities]


def assess(study: FittedStudy) -> StudyResult:
    """Score the predictions, and read the controls."""
    replayed, scores_repetitions = study.predictions, not study.protocol.confidence
    if "seen" in replayed:  # The flashes after a stop would never have been shown.
        seen = replayed[replayed["seen"]].drop(columns="seen")
        study = replace(study, predictions=seen.reset_index(drop=True))
    data, trials, predictions = study.data, study.plan.trials, study.predictions
    results = _with_training(_scored(study, by_session=False), study)
    has_sessions = predictions.groupby("subject")["session"].nunique().max() > 1
    guessed = _guessed(results, study)
    counts = trials["label"].value_counts().sort_index().to_dict()
    return StudyResult(
        results=results,
        predictions=predictions,
        controls=pd.DataFrame(map(asdict, _findings(study, results))),
        sessions=_scored(study, by_session=True) if has_sessions else None,
        speller=study.speller.score(predictions) if study.speller and scores_repetitions else None,
        replay=_decisions(study, replayed, results) if study.protocol.is_replay else None,
        trial_lengths=_by_length(study),
        notes=[*study.maker.reduced.notes, *study.plan.notes, *_notes(study, results[guessed])],
        replay_notes=list(_replay_notes(study)),
        protocol=study.protocol,
        features=study.features,
        models=study.models,
        epoching=data.epoching,
        axes=study.maker.reduced.axes,
        columns=data.feature_names,
        class_counts=counts if study.classes else {},
        n_subjects=len(data.subjects),
        datasets=data.datasets,
        guessed=guessed,
        has_own_axes=study.has_own_axes,
        is_trimmed=study.plan.is_trimmed,
    )


def _scored(study: FittedStudy, by_session: bool) -> pd.DataFrame:
    results = score(study.predictions, study.classes, by_session)
    if study.classes:
        results.loc[
            results["model"].isin(study.without_probabilities), [LOG_LOSS.name, CALIBRATION.name]
        ] = np.nan
        rate = 60 * results["bits_per_trial"] / results["subject"].map(_seconds(study))
        results.insert(results.columns.get_loc("bits_per_trial") + 1, "bits_per_minute", rate)
    return results


def _decisions(study: FittedStudy, replayed: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    if study.speller:
        return character_decisions(replayed, study.speller)
    n_classes = len(study.classes or ())
    are_uneven = headline_metrics(results, n_classes)[0] is AUC
    return trial_decisions(replayed, _seconds(study), n_classes, balances=are_uneven)


def _by_length(study: FittedStudy) -> pd.DataFrame | None:
    lengths, axes = study.protocol.trial_lengths, study.maker.reduced.axes
    if not (lengths and axes and study.classes and length_column(lengths[0]) in study.predictions):
        return None
    return score_lengths(
        study.predictions, lengths, axes.seconds, _seconds(study), len(study.classes)
    )


def _with_training(results: pd.DataFrame, study: FittedStudy) -> pd.DataFrame:
    """Add how many of each subject's own trials trained, on average over their folds."""
    codes, subjects = pd.factorize(study.plan.trials["subject"])
    means = {}
    for size, splits in study.plan.splits.items():
        used = np.array([np.bincount(codes, split.trained) for split in splits])
        tested = np.array([np.bincount(codes, split.test) > 0 for split in splits])
        means[size] = pd.Series((used * tested).sum(0) / tested.sum(0).clip(min=1), subjects)
    keys = zip(results[study.protocol.size_name], results["subject"], strict=True)
    counts = np.array([means[size][subject] for size, subject in keys])
    seconds = counts * results["subject"].map(_seconds(study))
    return results.assign(n_own_trials=counts, own_seconds=seconds)


def _guessed(results: pd.DataFrame, study: FittedStudy) -> pd.Series:
    """Which rows of the results rest on a fold in which the model had nothing to learn from."""
    trials, n_windows = study.plan.trials, study.maker.reduced.n_windows
    owners, subjects = pd.factorize(trials["subject"])
    codes = pd.factorize(trials["label"])[0] if study.classes else np.zeros_like(owners)
    found = set()
    for size, splits in study.plan.splits.items():
        for split in splits:
            own = np.zeros((len(subjects), codes.max() + 1))
            np.add.at(own, (owners, codes), split.trained)
            tested = np.bincount(owners, split.test) > 0
            for each in study.contenders:
                counts = own if each.learns_alone else own.sum(axis=0, keepdims=True)
                fewest = each.model.multitask_tags().fewest_per_class
                idle = _are_too_few(counts * n_windows, fewest)
                # Spatial filters that are fitted without each trial need a second one of its class.
                cross_fits = [
                    _is_cross_fitted(s.feature) for s in each.inputs if s.feature in study.features
                ]
                if cross_fits and all(cross_fits):
                    if each.learns_alone:
                        idle = idle | _are_too_few(own, 2)
                    else:
                        idle = idle | _are_too_few(own, 2).all()
                found |= {(subject, each.name, size) for subject in subjects[tested & idle]}
    keys = results[["subject", "model", study.protocol.size_name]].itertuples(index=False)
    return pd.Series([tuple(key) in found for key in keys], results.index)


def _is_cross_fitted(feature: EpochFeatures) -> bool:
    """A paradigm's features read labels too, but have the cohort's filters to fall back on."""
    return feature.uses_labels and not isinstance(feature, ParadigmFeatures)


def _are_too_few(counts: NDArray, fewest: int) -> NDArray[np.bool_]:
    """Which rows of class counts hold under two classes, or a class with under `fewest` trials.

    A regression has one column, and needs two trials.
    """
    if counts.shape[1] == 1:
        return counts[:, 0] < 2
    return ((counts > 0).sum(axis=1) < 2) | ((counts > 0) & (counts < fewest)).any(axis=1)


def _seconds(study: FittedStudy) -> pd.Series:
    measured, protocol = seconds_per_trial(study.plan.trials), study.protocol
    if protocol.trial_seconds is None:
        axes = study.maker.reduced.axes
        if protocol.pause_seconds is None or axes is None or study.speller:
            return measured
        return pd.Series(max(axes.tmin, 0) + axes.seconds + protocol.pause_seconds, measured.index)
    pauses = 0.0
    if study.speller:  # a pause for each selection, spread over its flashes
        choices = study.speller.flashes["choice"].groupby(level=0)
        pauses = study.speller.seconds["pause"] * choices.nunique() / choices.size()
    return pd.Series(protocol.trial_seconds + pauses, measured.index)


def _findings(study: FittedStudy, results: pd.DataFrame) -> Iterator[Finding]:
    metric, _ = headline_metrics(results, len(study.classes or ()))
    if study.protocol.shuffle_labels:
        yield design.SHUFFLED
    else:
        if study.protocol.controls:
            predicted = study.control_predictions
            scores = results[:0] if predicted is None else score(predicted, study.classes)
            yield decoded.shuffle_finding(
                scores[scores["model"] == decoded.SHUFFLED], metric, results["subject"].nunique()
            )
            if study.data.has_epochs:
                alike, size = results, study.protocol.size_name
                if study.protocol.is_replay:  # The controls had no labels, so the fewest compare.
                    alike = results[results[size] == study.protocol.sizes[0]].assign(**{size: 0})
                yield from decoded.artefact_findings(
                    scores, alike, study.maker.reduced.sites, metric
                )
        for caution in dict.fromkeys(filter(None, (each.caution for each in study.features))):
            yield Finding("Features", caution, "the features are prone to artefacts")
        yield from design.design_findings(study.plan.trials, study.control_plan.largest, study.data)
        if study.classes:
            open_to_drift = design.subjects_open_to_drift(study.plan.trials)
            yield decoded.below_chance_finding(results, metric, open_to_drift)
    yield design.convergence_finding(results, study.mixing)


def _replay_notes(study: FittedStudy) -> Iterator[str]:
    """How each model took part in a replay."""
    if not study.protocol.is_replay:
        return
    manners = {
        "recentres": "followed the trials with a running reference, and was refitted on any labels",
        "refits": "learned nothing without labels, and was refitted on any labels",
        "fixed": "cannot replay, and was decoded as fitted on the cohort, whatever the labels",
    }
    for manner, words in manners.items():
        if names := [each.name for each in study.contenders if each.manner == manner]:
            yield f"Model {listing(names)} {words}."
    if not study.protocol.confidence:
        return
    peers = {each.name: each.model for each in study.contenders if not each.is_decoder}
    if study.speller and peers:
        yield f"Model {listing(peers)} stopped a selection by its summed log odds."
        return
    rcca = {name: model for name, model in peers.items() if isinstance(model, RccaBaseline)}
    for name, model in rcca.items():
        yield f"Model {name!r} stopped a trial by pyntbci's {model.stopping} rule."
    if whole := [name for name in peers if name not in rcca]:
        yield f"Model {listing(whole)} has no rule for stopping, and used whole trials."


def _notes(study: FittedStudy, guessed: pd.DataFrame) -> Iterator[str]:
    if study.has_own_axes:
        decoders = [each.name for each in study.contenders if each.is_decoder]
        yield (
            f"Model {listing(decoders)} was given each subject's own channels, rate and reference, "
            "whatever was done to make them agree for other models."
            if len(decoders) < len(study.contenders)
            else "The subjects differ in channels, rate, times or reference, and kept their own."
        )
    are_used = any(model.multitask_tags().uses_traits for model in study.models.values())
    for name in ("covariates", "groups") if are_used else ():
        if (table := getattr(study.data, name)) is not None:
            yield f"The multitask models were given the subjects' {name}: {listing(table.columns)}."
    if study.classes and study.without_probabilities:
        yield (
            f"Model {listing(study.without_probabilities)} gives no probabilities. Its columns of "
            "them only rank the trials, and its log loss and calibration are undefined."
        )
    size = study.protocol.size_name
    for name, rows in guessed[guessed[size] != 0].groupby("model", sort=False):
        yield (
            f"With {size} = {listing(rows[size].unique())}, model {name!r} only guesses for some "
            f"or all subjects, as it has too few trials{' of a class' * bool(study.classes)}. "
            "It is not compared there."
        )
    if any(map(_is_cross_fitted, study.features)) and 1 in (study.protocol.n_per_class or ()):
        yield "With one trial per class, spatial filters leave no trial for a model to learn from."
    yield from _replay_notes(study)
    is_timed = study.protocol.trial_lengths or (study.protocol.is_replay and not study.speller)
    if is_timed and _seconds(study).isna().any():
        yield "For bits a minute, set pause_seconds: the time from one trial's end to the next."
    if study.speller:
        yield from study.speller.notes
